"""Lists the bytes of global memory that a dispatch read, wrote and updated, from the shadow memory."""

from cdna import native
from cdna.native import Ptr, function, inline, u32, u64
from engines.memory_model import AccessTrait
from engines.ordering import history, read_log
from engines.ordering.state import PAGE_BITS, PAGE_CELLS, ModelState


@inline
def _bytes_with(state: ModelState, index: u32, traits: u32) -> u32:
    touched = u32(0)
    while index:
        entry = history.record(state, index)
        if entry.traits & (AccessTrait.WRITES | AccessTrait.UPDATES) == traits:
            touched |= history.bytes_of(entry)
        index = entry.next
    return touched


@function
def ranges(state: ModelState, traits: u32, out: Ptr[u64], available: u64) -> u64:
    """Writes (start, end) for each run of bytes that an access with exactly these of WRITES and UPDATES met.

    The runs are in no order. Gives how many there are, which may be more than there is space for.
    """
    read_log.enter_all(state)
    count, end = u64(0), ~u64(0)
    for page in range(1, state.pages_used + 1):
        cells, base = state.pages[page].cells, u64(state.page_info[page].number) << PAGE_BITS
        last, touched = u32(0), u32(0)
        for cell in range(PAGE_CELLS):
            if cells[cell] != last:
                last = cells[cell]
                touched = _bytes_with(state, last, traits)
            left = touched
            while left:
                first = native.trailing_zeros(left)
                size = native.trailing_zeros(~(left >> first))
                left &= u32(15) << first + size
                count += u64(base + cell * 4 + first != end)
                if count <= available and base + cell * 4 + first != end:
                    out[2 * count - 2] = base + cell * 4 + first
                end = base + cell * 4 + first + size
                if count <= available:
                    out[2 * count - 1] = end
    return count

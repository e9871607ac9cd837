"""The shadow memory: finds the cells that an access touches, and updates the history of each."""

from typing import Annotated

from cdna import native
from cdna.events import AddressForm, Part
from cdna.native import Ptr, Vector, function, i64, inline, u32, u64
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import history, pairs
from engines.ordering.rule import has
from engines.ordering.state import (
    MEMO_ENTRIES,
    PAGE_BITS,
    PAGE_CELLS,
    TABLE_ENTRIES,
    Loss,
    ModelState,
    PageFlags,
    Transition,
)

Addresses = Annotated[Vector, u64, 64]

_NO_HISTORY = 0xFFFFFFFF  # matches no cell
_HOST_PAGE_CELLS = 1024
_ANY_VALUE = 16  # in a memo key, in place of the changed bytes


@inline
def addresses_of(part: Part) -> Vector:
    payload = native.address(part) + native.sizeof(Part)
    if part.form == AddressForm.STRIDED:
        return part.base + u64(native.iota(i64, 64) * part.stride)
    if part.form == AddressForm.OFFSETS:
        return part.base + u64(native.load(native.vector(u32, 64), payload))
    return native.load(Addresses, payload)


@inline
def find_page(state: ModelState, number: u32) -> u32:
    """The index of the page that shadows 64 KiB of global memory, or 0."""
    table = state.directory[number >> 16]
    return state.directory[u64(table) * TABLE_ENTRIES + number % TABLE_ENTRIES] if table else 0


@function
def make_page(state: ModelState, number: u32) -> u32:
    """Finds or makes a page, and gives its index. Page 0 absorbs what there is no space for."""
    index = find_page(state, number)
    if not index:
        if state.tables + 1 >= state.table_capacity or state.pages_used + 1 >= state.page_capacity:
            state.losses |= Loss.MEMORY
            return 0
        if not state.directory[number >> 16]:
            state.tables += 1
            state.directory[number >> 16] = state.tables
        state.pages_used += 1
        index = state.pages_used
        state.directory[u64(state.directory[number >> 16]) * TABLE_ENTRIES + number % TABLE_ENTRIES] = index
        state.page_info[index].number = number
    return index


@inline
def _locate(state: ModelState, address: u64) -> tuple[Ptr[u32], Ptr[u32], u64]:
    """The cell and the value for an address, and how many cells follow it in one piece."""
    if state.in_lds:
        index = min(address >> 2, state.lds_cells)
        cell = state.group[0].cells + index
        return cell, cell + state.lds_cells, state.lds_cells - index
    made = make_page(state, u32(address >> PAGE_BITS))
    state.page_info[made].flags |= (
        u32(has(state.now, AccessTrait.WRITES)) * PageFlags.WRITTEN | PageFlags.VISITED
    )
    page, index = state.pages[made], (address >> 2) % PAGE_CELLS
    if native.unlikely(not state.page_info[made].mapped >> index // _HOST_PAGE_CELLS & 1):
        # If the first access were a read, the host would map a page of zeros and then have to replace it.
        state.page_info[made].mapped |= u32(1) << index // _HOST_PAGE_CELLS
        native.compare_exchange(page.cells + index, 0, 0)
        if has(state.now, AccessTrait.HAS_VALUE):
            native.compare_exchange(page.values + index, 0, 0)
    return page.cells + index, page.values + index, PAGE_CELLS - index


def _spread(touched: u32) -> u32:
    """A mask of bytes as a mask of bits."""
    return (touched * 0x204081 & 0x01010101) * 255


def differing_bytes(first: u32, second: u32) -> u32:
    result: u32 = native.pack(native.bitcast(first ^ second, native.u8) != 0)
    return result


def _memo(state: ModelState, old: u32, touched: u32, changed: u32) -> tuple[Transition, u64]:
    key = u64(old) << 16 | touched << 8 | changed
    return state.memo[key * 0x9E3779B97F4A7C15 >> 64 - (MEMO_ENTRIES - 1).bit_length()], key


@inline
def _visit(
    state: ModelState, old: u32, kept: Ptr[u32], dword: u64, touched: u32, value: u32
) -> tuple[u32, u32]:
    """Checks the access to one dword. Gives its old history if others with it may follow, and its new one."""
    new = _next_history(state, old, kept, dword, touched, value)
    return old if state.alike else u32(_NO_HISTORY), new


@function
def _next_history(state: ModelState, old: u32, kept: Ptr[u32], dword: u64, touched: u32, value: u32) -> u32:
    changed, state.alike = touched, False
    if has(state.now, AccessTrait.HAS_VALUE):
        changed &= differing_bytes(kept[0], value)
        # Bytes of a changing number stay equal by chance. Telling them apart would give each dword a history
        # of its own, so a value that replaces a whole earlier one differs in all its bytes or in none.
        replaced = history.bytes_of(history.record(state, history.first_writer(state, old)))
        if changed and replaced & touched == touched:
            changed = touched
        kept[0] = kept[0] & ~_spread(touched) | value & _spread(touched)
    if old >= state.watermark:
        again = history.bytes_of(history.record(state, old)) & touched
        if again & changed and has(state.now, AccessTrait.HAS_VALUE):
            pairs.report(state, state.now, MissingEdge.LANES, 0, dword, again)
            state.lanes_disagree = True
        if again == touched:
            return old
    if state.records.used != state.watermark:  # otherwise this is the part's first step
        for variant in (u32(_ANY_VALUE), changed):
            entry, key = _memo(state, old, touched, variant)
            if entry.stamp == state.stamp and entry.key == key:
                state.alike = variant == _ANY_VALUE
                return entry.result
    new = history.step(state, old, touched, changed, dword)
    if state.shortcuts and not state.repeat:
        entry, key = _memo(state, old, touched, changed if state.values_matter else u32(_ANY_VALUE))
        entry.stamp, entry.key, entry.result = state.stamp, key, new
        state.alike = not state.values_matter
    return new


@function
def _visit_lane(state: ModelState, address: u64, width: u32, values: Ptr[u32]) -> None:
    """One lane's access, at any alignment. `values` points to its entry in the first row."""
    skew, spill = u32(address & 3), u64(0)
    for index in range((skew + width + 3) // 4):
        dword = address - skew + index * 4
        if has(state.now, AccessTrait.HAS_VALUE) and index * 4 < width:
            spill |= u64(values[index * 64]) << skew * 8
        first, last = (skew if index == 0 else 0), min(skew + width - index * 4, 4)
        cell, kept, available = _locate(state, dword)
        if available:
            touched = (u32(1) << last) - (u32(1) << first)
            cell[0] = _next_history(state, cell[0], kept, dword, touched, u32(spill))
        spill >>= 32


@inline
def _visit_runs(
    state: ModelState, base: u64, offsets: Vector, lanes: u64, width: u32, values: Ptr[u32] | None
) -> u64:
    """Whole dwords, neighbouring lanes together. Gives the lanes that are left for the slow path."""
    by_lane, dwords, stores = native.local(u32, 64), width // 4, values is not None
    native.store(by_lane, offsets)
    previous = native.shuffle(offsets, [0, *native.unrolled(63)])
    if not stores:  # broadcasts, within a row of lanes and across rows
        lanes &= ~(native.pack(offsets == previous) & lanes << 1)
        above = native.pack(offsets[16:] == offsets[:48])
        lanes &= ~((above & lanes) << 16)
    continues = native.pack(offsets - previous == width) & lanes & lanes << 1
    starts, left = lanes & ~continues, u64(0)
    old, new = u32(_NO_HISTORY), u32(0)
    while starts:
        lane = native.trailing_zeros(starts)
        starts &= starts - 1
        length = 1 + native.trailing_zeros(~(continues >> lane >> 1))
        address, count = base + by_lane[lane], length * dwords
        cells, kept, available = _locate(state, address)
        if count > available or by_lane[lane + length - 1] < by_lane[lane]:
            left |= ~u64(0) >> 64 - length << lane
            continue
        index = u64(0)
        while index < count:
            if cells[index] != old:
                if stores or cells[index] < state.watermark:
                    value = (
                        values[u32(index) % dwords * 64 + lane + u32(index) // dwords]
                        if values is not None
                        else 0
                    )
                    old, new = _visit(state, cells[index], kept + index, address + index * 4, 15, value)
                else:
                    old, new = u32(_NO_HISTORY), cells[index]
            index += _advance(cells + index, count - index, old, new)
        if values is not None:
            for row in range(dwords):
                for member in range(length):
                    kept[member * dwords + row] = values[row * 64 + lane + member]
    return left


@inline
def _advance(cells: Ptr[u32], count: u64, old: u32, new: u32) -> u64:
    """Moves on as many cells as it can in one go from `old` to `new`, and the first in any case."""
    for size in (16, 4):
        if count >= size and native.all_of(native.load(native.vector(u32, size), cells) == old):
            native.store(cells, native.splat(new, size))
            return size
    cells[0] = new
    return 1


@inline
def _offsets_of(part: Part, lanes: u64) -> tuple[u64, Vector, u64]:
    """A base, each lane's distance from it in 32 bits, and the lanes for which that is exact."""
    if part.form == AddressForm.OFFSETS:
        return (
            part.base,
            native.load(native.vector(u32, 64), native.address(part) + native.sizeof(Part)),
            lanes,
        )
    addresses = addresses_of(part)
    base = (addresses[native.trailing_zeros(lanes)] & ~3) - (1 << 31)
    return base, u32(addresses - base), native.pack(addresses - base < 1 << 32) & lanes


@function
def _keep_highest(state: ModelState, part: Part, lanes: u64, values: Ptr[u32]) -> u64:
    """Drops each lane that stores where a higher one does: other waves only meet the value that is kept."""
    addresses, remaining = addresses_of(part), lanes
    while remaining:
        highest = 63 - native.leading_zeros(remaining)
        lower = native.pack(addresses == addresses[highest]) & remaining ^ u64(1) << highest
        remaining, lanes = remaining & ~lower ^ u64(1) << highest, lanes & ~lower
        for row in range(u32(part.width + 3 >> 2) if lower else u32(0)):
            if (
                native.pack(
                    native.load(native.vector(u32, 64), values + 64 * row) != values[64 * row + highest]
                )
                & lower
            ):
                shared = (u32(1) << min(part.width, 4)) - 1
                pairs.report(state, state.now, MissingEdge.LANES, 0, addresses[highest] + 4 * row, shared)
    return lanes


@function
def visit_part(state: ModelState, part: Part, lanes: u64) -> None:
    """Checks some lanes of a part as the access `state.now`."""
    if state.in_lds and not state.group[0].has_cells:
        state.group[0].has_cells = True
        native.fill(state.group[0].cells, 0, u64(state.lds_cells) * 8)
    state.stamp += 1
    state.watermark = state.records.used
    native.fill(state.alone, 0, 64)
    width = u32(part.width)
    values = native.pointer(u32, native.address(part) + part.size - (width + 3) // 4 * 256)
    if state.lanes_disagree and has(state.now, AccessTrait.HAS_VALUE):
        lanes = _keep_highest(state, part, lanes, values)
    if state.shortcuts and width % 4 == 0:
        base, offsets, near = _offsets_of(part, lanes)
        if near == lanes and not native.pack(offsets + u32(base) & 3 != 0) & lanes:
            if has(state.now, AccessTrait.HAS_VALUE):
                lanes = _visit_runs(state, base, offsets, lanes, width, values)
            else:
                lanes = _visit_runs(state, base, offsets, lanes, width, None)
    if lanes:
        spilled = native.local(Addresses)
        spilled[0] = addresses_of(part)
        while lanes:
            lane = native.trailing_zeros(lanes)
            lanes &= lanes - 1
            _visit_lane(state, native.pointer(u64, spilled)[lane], width, values + lane)

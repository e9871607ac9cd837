"""Keeps reads of global memory that the dispatch has not written out of the shadow memory.

Such a read conflicts with nothing so far, so it is only logged. The whole log is entered in the shadow
memory before any other access to one of its pages. For a kernel's inputs that is never.
"""

from cdna import native
from cdna.events import Effect, Part
from cdna.native import Ptr, Vector, boolean, function, inline, u32, u64
from engines.ordering import collector, patterns, shadow
from engines.ordering.state import PAGE_BITS, LoggedRead, ModelState, PageFlags, Row

_MOST_PAGES = 32  # that one logged read spans
_PER_PAGE = 1024  # entries, on average; more would outgrow the shadow memory that they stand for
_LONGEST = 1 << 28
_MIXER = 0x9E3779B97F4A7C15


@function
def enter_all(state: ModelState) -> None:
    log = state.reads
    for position in range(log.count):
        entry = log.entries[position]
        patterns.visit_deferred(state, entry, entry.workgroup, native.pointer(Row, 0), in_lds=False)
        collector.collect_if_due(state)
    for position in range(log.count):
        first, last = _pages(state, log.entries[position].base, log.entries[position].pattern)
        for number in range(first, last + 1):
            state.page_info[shadow.find_page(state, number)].flags &= ~u32(PageFlags.LOGGED)
    log.count, log.pages = 0, 0


def _pages(state: ModelState, base: u64, pattern: u32) -> tuple[u32, u32]:
    return u32(base >> PAGE_BITS), u32(base + patterns.pattern_at(state, pattern).extent - 1 >> PAGE_BITS)


@inline
def before_unlogged(state: ModelState, part: Part) -> None:
    if state.reads.count and _meets_log(state, part):
        enter_all(state)


@function
def _meets_log(state: ModelState, part: Part) -> boolean:
    addresses, flags = shadow.addresses_of(part), u32(0)
    for ends in (addresses, addresses + u64(part.width - 1)):
        numbers: Vector = u32(ends >> PAGE_BITS)
        lanes = part.lanes
        while lanes:
            number = numbers[native.trailing_zeros(lanes)]
            lanes &= native.pack(numbers != number)
            flags |= state.page_info[shadow.find_page(state, number)].flags
    return flags & PageFlags.LOGGED != 0


@inline
def _identity(state: ModelState, entry: LoggedRead) -> tuple[u64, u64, u64]:
    likeness = u64(entry.site) << 32 | entry.pattern << 16 | entry.traits
    return entry.base, likeness, collector.actor_of(state, entry)


@inline
def _drop_repeats(state: ModelState) -> None:
    """As the collector does in a history, lets a newer read stand for an older one."""
    log = state.reads
    shift = native.leading_zeros(u64(log.count) | 1) - 1
    slots = native.external("calloc", Ptr[u32], (~u64(0) >> shift) + 1, 4)
    if not slots:
        return
    first = log.count  # those that are kept gather at the end
    for position in range(log.count, 0, -1):
        entry = log.entries[position - 1]
        base, likeness, actor = _identity(state, entry)
        slot = ((base * _MIXER >> 7 ^ likeness) * _MIXER + actor) * _MIXER >> shift
        while slots[slot]:
            newer = _identity(state, log.entries[slots[slot] - 1])
            if (newer[0] == base) & (newer[1] == likeness) & (newer[2] == actor):
                break
            slot = slot + 1 & ~u64(0) >> shift
        if not slots[slot]:
            slots[slot], log.entries[first - 1] = first, entry
            first -= 1
    native.external("free", None, slots)
    log.count -= first
    native.copy(log.entries, log.entries + first, u64(log.count) * native.sizeof(LoggedRead))


@function
def _make_room(state: ModelState) -> boolean:
    log, slack = state.reads, state.slack // 8 + 1
    _drop_repeats(state)
    if log.count > min(u64(log.pages) * _PER_PAGE + slack, _LONGEST):
        enter_all(state)
    wanted = 3 * log.count + slack
    if wanted > log.capacity:
        size = u64(wanted) * native.sizeof(LoggedRead)
        if larger := native.external("realloc", Ptr[LoggedRead], log.entries, size):
            log.entries, log.capacity = larger, wanted
        else:
            enter_all(state)
    return log.count < log.capacity


@inline
def defer(state: ModelState, part: Part, traits: u32) -> boolean:
    """Takes an access that has a pattern. False if it must be checked."""
    log, (first, last) = state.reads, _pages(state, part.base, part.pattern)
    if part.effect != Effect.LOAD or last - first >= _MOST_PAGES or last == 0xFFFFFFFF:
        return False
    if native.unlikely(log.count == log.capacity) and not _make_room(state):
        return False
    is_new = False
    for number in range(first, last + 1):
        flags = state.page_info[shadow.find_page(state, number)].flags
        if flags & PageFlags.WRITTEN:
            return False
        is_new |= flags & PageFlags.LOGGED == 0
    for number in range(first, last + 1 if is_new else first):
        page = state.page_info[shadow.make_page(state, number)]
        log.pages += u32(page.flags & PageFlags.LOGGED == 0)
        page.flags |= PageFlags.LOGGED
    patterns.describe(log.entries[log.count], state.now, part.base, part.pattern, traits)
    log.entries[log.count].workgroup = state.now.workgroup
    log.count += 1
    return True

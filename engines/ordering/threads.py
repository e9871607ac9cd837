"""Compares the shadows of two threads. Their workgroups read no flags, so nothing orders them."""

from cdna import native
from cdna.native import boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait
from engines.ordering import collector, history, pairs, read_log, rule
from engines.ordering.shadow import differing_bytes, find_page
from engines.ordering.state import PAGE_BITS, PAGE_CELLS, AccessRecord, ModelState, PageFlags, Row


@inline
def _compare_records(state: ModelState, earlier: AccessRecord, differing: u32, dword: u64) -> None:
    now = state.now
    shared = history.bytes_of(earlier) & history.bytes_of(now)
    if shared and rule.conflicts(earlier, now):
        stale = (earlier.bytes_and_stale | now.bytes_and_stale) >> 4
        if earlier.traits & now.traits & AccessTrait.HAS_VALUE and not (stale | differing) & shared:
            pairs.count_same_value(state)
        else:
            pairs.report(state, earlier, rule.unconnected(earlier, now), 0, dword, shared)


@function
def _compare_histories(
    state: ModelState, other: ModelState, ours: u32, theirs: u32, differing: u32, dword: u64
) -> None:
    while theirs:
        state.now = history.record(other, theirs)
        writes = rule.has(state.now, AccessTrait.WRITES)
        index = ours if writes else history.first_writer(state, ours)
        while index:
            earlier = history.record(state, index)
            _compare_records(state, earlier, differing, dword)
            index = earlier.next if writes else earlier.writer
        theirs = state.now.next


@function
def _enter_reads(reader: ModelState, writer: ModelState) -> None:
    for index in range(1, writer.pages_used + 1):
        page = writer.page_info[index]
        is_logged = reader.page_info[find_page(reader, page.number)].flags & PageFlags.LOGGED
        if page.flags & PageFlags.WRITTEN and is_logged:
            read_log.enter_all(reader)


@inline
def _shared_page(state: ModelState, other: ModelState, index: u32) -> u32:
    """The index in `state` of a page of `other`, if both have it and one has written it; else 0."""
    own = find_page(state, other.page_info[index].number)
    return own if (state.page_info[own].flags | other.page_info[index].flags) & PageFlags.WRITTEN else u32(0)


@function
def _share_a_cell(state: ModelState, other: ModelState) -> boolean:
    for index in range(1, other.pages_used + 1):
        own = _shared_page(state, other, index)
        for start in range(0, PAGE_CELLS if own else 0, 64):
            ours, theirs = state.pages[own].cells + start, other.pages[index].cells + start
            if native.any_of(native.minimum(native.load(Row, ours), native.load(Row, theirs)) != 0):
                return True
    return False


@function
def compare(state: ModelState, other: ModelState) -> None:
    """Adds to `state` the conflicts between its accesses and those of `other`."""
    _enter_reads(state, other)
    _enter_reads(other, state)
    if not _share_a_cell(state, other):
        return
    for each in (state, other):
        if each.records.used != each.records.collected:
            collector.collect(each)
    state.in_lds = False
    for index in range(1, other.pages_used + 1):
        number, own = other.page_info[index].number, _shared_page(state, other, index)
        if not own:
            continue
        ours, theirs = state.pages[own], other.pages[index]
        last, harmless = u64(0), True
        for cell in range(PAGE_CELLS):
            one, two = ours.cells[cell], theirs.cells[cell]
            if not one or not two:
                continue
            if u64(one) << 32 | two != last:
                last = u64(one) << 32 | two
                harmless = not history.first_writer(state, one) and not history.first_writer(other, two)
                state.events += 1
            if not harmless:
                differing = differing_bytes(ours.values[cell], theirs.values[cell])
                _compare_histories(state, other, one, two, differing, (u64(number) << PAGE_BITS) + cell * 4)

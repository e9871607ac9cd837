"""The table of conflicts: one entry for each pair of sites."""

from cdna import native
from cdna.events import Space
from cdna.native import boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import grid, usage
from engines.ordering.rule import has, same_wave
from engines.ordering.state import PAIR_SLOTS, AccessRecord, Loss, ModelState, Pair

_READ_BACK_AND_STORE = AccessTrait.READS_BACK | AccessTrait.HAS_VALUE


@inline
def _is_entry_for(pair: Pair, earlier: AccessRecord, later: AccessRecord, fault: u32, space: u32) -> boolean:
    in_order = pair.earlier.site == earlier.site and pair.later.site == later.site
    swapped = pair.earlier.site == later.site and pair.later.site == earlier.site
    same_kind = max(pair.fault, MissingEdge.WAIT) == max(fault, MissingEdge.WAIT)  # all up to WAIT are races
    return (in_order or swapped) and same_kind and pair.space == space


@function
def report(state: ModelState, earlier: AccessRecord, fault: u32, place: u32, dword: u64, shared: u32) -> None:
    """Counts a conflict between `earlier` and now over the bytes `shared` of the dword at an address."""
    now, space = state.now, u32(Space.LDS if state.in_lds else Space.GLOBAL)
    stale = fault == MissingEdge.ACQUIRE or fault == MissingEdge.SCOPE
    provisional = stale and state.grid.round != 0 and grid.makes_fresh(state, earlier, dword)
    either = earlier.traits | now.traits
    reads_back = either & _READ_BACK_AND_STORE == _READ_BACK_AND_STORE and earlier.workgroup != now.workgroup
    slot = (min(earlier.site, now.site) * 0x9E3779B1 + max(earlier.site, now.site)) * 0x85EBCA6B >> 12
    while state.pair_slots[slot]:
        known = state.pairs[state.pair_slots[slot] - 1]
        same_excuse = known.provisional == provisional and known.reads_back == reads_back
        if _is_entry_for(known, earlier, now, fault, space) and same_excuse:
            break
        slot = (slot + 1) % PAIR_SLOTS
    if not state.pair_slots[slot]:
        if state.pairs_used == PAIR_SLOTS // 2:
            state.losses |= Loss.PAIRS
            return
        state.pairs_used += 1
        state.pair_slots[slot] = state.pairs_used
    pair = state.pairs[state.pair_slots[slot] - 1]
    start, end = dword + native.trailing_zeros(shared), dword + 32 - native.leading_zeros(shared)
    if fault > pair.fault:
        pair.earlier, pair.later, pair.fault, pair.place, pair.space = earlier, now, fault, place, space
        pair.start, pair.end, pair.first_event, pair.provisional = start, end, state.events, provisional
        pair.reads_back = reads_back
    if pair.first_event == state.events and same_wave(pair.earlier, earlier):
        state.repeat = True
        if start <= pair.end and end >= pair.start:
            pair.start, pair.end = min(pair.start, start), max(pair.end, end)
    for access in (earlier, now):
        if not has(access, AccessTrait.WRITES):
            usage.note_conflict(state, access, state.pair_slots[slot] - 1)
    if pair.last_event != state.events:
        pair.last_event = state.events
        pair.count += 1


@inline
def count_same_value(state: ModelState) -> None:
    if state.last_same_value != state.events:
        state.last_same_value = state.events
        state.same_values += 1

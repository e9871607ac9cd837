"""Validates chunks of events, and applies each event to the model."""

from itertools import product

from cdna import native
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Queue, Scope, Space
from cdna.native import Ptr, boolean, function, inline, u8, u32, u64
from engines.memory_model import ATOMICITY, WIDEST_ATOMIC, AccessTrait, traits_of
from engines.ordering import collector, grid, shadow, usage, waves
from engines.ordering.state import ENDED_PUBLISHED, MAX_WAVES, Loss, ModelState, SiteFlags, WorkgroupState
from engines.ordering.vector_clock import union

_TRAITS = [int(traits_of(*each)) for each in product(Effect, map(Scope, range(4)), (False, True))]
_LAST_OP = 0xFFFFFFFF


@inline
def _traits(event: Event, part: Part, role: u32) -> u32:
    in_lds = part.space == Space.LDS
    # The scope bits of a direct-to-LDS load speak of its global side.
    scope = u32(0) if in_lds and event.queue == Queue.VECTOR else u32(event.scope & 3)
    traits = u32(native.table(u32, _TRAITS)[part.effect * 8 + scope * 2 + u32(in_lds)])
    if part.effect == Effect.STORE and part.has_values:
        traits |= AccessTrait.HAS_VALUE
    if role & SiteFlags.POLL and in_lds:
        traits |= AccessTrait.POLL
    if role & SiteFlags.SEED:
        traits |= AccessTrait.SEED
    if role & SiteFlags.VOLATILE:
        traits |= AccessTrait.VOLATILE
    return traits


@inline
def _unaligned_lanes(part: Part) -> u64:
    """The lanes of a load or store that scope bits do not make atomic."""
    if part.width > WIDEST_ATOMIC:
        return part.lanes
    size = u64(4 if part.width == 12 else part.width)
    return u64(native.pack(shadow.addresses_of(part) & size - 1 != 0) & part.lanes)


@inline
def _check_part(state: ModelState, event: Event, part: Part, role: u32) -> None:
    traits, in_lds = _traits(event, part, role), part.space == Space.LDS
    is_flag = traits & (AccessTrait.PAST_L1 | AccessTrait.POLL) != 0
    listened_to = state.lds_flags if in_lds else state.global_flags
    state.in_lds = in_lds
    # An atomic that returns nothing cannot tell its wave what it saw, so it acquires nothing.
    state.reads_flag = (
        listened_to and is_flag and part.effect != Effect.STORE and part.effect != Effect.UPDATE
    )
    state.now.release = 0
    if listened_to and traits & AccessTrait.WRITES and (is_flag or in_lds):
        state.now.release = waves.publication(state, in_lds and event.queue == Queue.DS)
        state.group[0].published |= not in_lds
    if part.effect != Effect.LOAD:
        usage.note_store(state)
    if listened_to and not in_lds:
        grid.before_access(state, part, shadow.addresses_of(part), traits)
    elsewhere = state.incoming
    torn = _unaligned_lanes(part) if traits & ATOMICITY and part.effect <= Effect.STORE else u64(0)
    for lanes, lost in ((part.lanes & ~torn, 0), (torn, ATOMICITY)):
        if lanes:
            state.now.traits = traits & ~u32(lost)
            shadow.visit_part(state, part, lanes)
    if listened_to and not in_lds:
        grid.after_access(state, traits)
    if in_lds and event.queue == Queue.FLAT and state.incoming != elsewhere:
        wave = state.wave[0]
        wave.scalar_incoming = union(state, wave.scalar_incoming, state.incoming)
        if not state.tgsplit:
            state.incoming = elsewhere


@inline
def _is_valid(part: Part, available: u64) -> boolean:
    if available < native.sizeof(Part) or part.size > available or not 0 < part.width <= 64:
        return False
    if part.form > AddressForm.ABSOLUTE or part.space > Space.GLOBAL or part.effect > Effect.FAILED_EXCHANGE:
        return False
    rows = (part.width + 3) // 4 if part.has_values else 0
    return part.size == native.sizeof(Part) + (part.form + rows) * 256


@function
def _access(state: ModelState, event: Event) -> None:
    role, offset = state.sites + (event.site >> 2), u64(native.sizeof(Event))
    for _ in range(event.parts):
        part = native.at(Part, native.address(event) + offset)
        if not _is_valid(part, event.size - offset):
            state.losses |= Loss.DAMAGED
            return
        if part.lanes:
            role[0] |= SiteFlags.RECORDED
            _check_part(state, event, part, role[0])
        offset += part.size


@inline
def _enter(state: ModelState, event: Event) -> boolean:
    """Makes the event's wave the current one; False if there is no such wave."""
    if event.workgroup >= state.workgroups or event.site >= state.site_limit or event.queue > Queue.FLAT:
        return False
    group = native.pointer(WorkgroupState, state.groups[event.workgroup])
    if not group and event.kind == EventKind.START and 0 < event.operand <= MAX_WAVES:
        group = waves.open_group(state, event.workgroup, event.operand)
    if native.address(group) <= ENDED_PUBLISHED or event.wave >= group[0].size:
        return False
    state.group, state.wave = group, group[0].waves + event.wave
    now = state.now
    now.workgroup, now.site, now.wave_and_queue = event.workgroup, event.site, event.wave << 2 | event.queue
    return not state.wave[0].ended


@inline
def _apply(state: ModelState, event: Event) -> None:
    if event.kind == EventKind.START:
        return
    if event.kind == EventKind.END:
        waves.end(state)
        return
    state.sites[event.site >> 2] |= SiteFlags.EXECUTED
    if event.kind == EventKind.WAIT:
        waves.wait(state, event.operand & 0xFF, event.operand >> 8)
        return
    mine = waves.own(state)
    if mine.issued == _LAST_OP:  # the count must never wrap
        state.losses |= Loss.TOO_LONG
        return
    mine.issued += 1
    state.now.op, state.incoming = mine.issued, 0
    if event.kind == EventKind.BARRIER:
        waves.arrive(state)
        return
    if event.kind == EventKind.ACCESS:
        state.accesses += 1
        _access(state, event)
    elif event.kind == EventKind.WRITE_BACK:
        waves.write_back(state, event.scope)
    elif event.kind == EventKind.INVALIDATE:
        waves.invalidate(state, event.scope)
    elif event.kind == EventKind.SCALAR_WRITE_BACK:
        waves.write_back_scalars(state)
    elif event.kind == EventKind.SCALAR_INVALIDATE:
        waves.invalidate_scalars(state)
    else:
        state.losses |= Loss.DAMAGED
    waves.issue(state, event.queue)


@function
def consume(state: ModelState, chunk: Ptr[u8], size: u64) -> None:
    """Checks a chunk. It stops once an edge may have been lost, since it could then invent races."""
    offset = u64(0)
    while offset < size and not state.losses & ~u32(Loss.PAIRS | Loss.SIGNALS):
        event = native.at(Event, chunk + offset)
        whole = size - offset >= native.sizeof(Event) and native.sizeof(Event) <= event.size <= size - offset
        if not whole or not _enter(state, event):
            state.losses |= Loss.DAMAGED
            return
        state.events += 1
        _apply(state, event)
        offset += event.size
        if state.records.used > state.records.collect_at or state.nodes.used > state.nodes.collect_at:
            collector.collect(state)


@function
def close(state: ModelState) -> None:
    """Frees the workgroups that never ended."""
    while state.live:
        waves.close_group(state, state.live[0])

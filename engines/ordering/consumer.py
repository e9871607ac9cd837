"""Validates chunks of events, and applies each event to the model."""

from itertools import product

from cdna import native
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Queue, Scope, Space
from cdna.native import Ptr, boolean, function, inline, u8, u32, u64
from engines.memory_model import ATOMICITY, WIDEST_ATOMIC, AccessTrait, traits_of
from engines.ordering import collector, grid, lds_log, patterns, read_log, shadow, usage, waves
from engines.ordering.state import (
    ENDED_PUBLISHED,
    LOG_ENTRIES,
    MAX_WAVES,
    Loss,
    ModelState,
    PatternTables,
    ReadLog,
    Row,
    SiteFlags,
    WorkgroupState,
)
from engines.ordering.vector_clock import union

_TRAITS = [int(traits_of(*each)) for each in product(Effect, map(Scope, range(4)), (False, True))]
_ADDRESS_ROWS = (0, 1, 2, 1, 0)  # of the payload, by AddressForm
_LAST_OP = 0xFFFFFFFF
_EVENT, _PART = native.sizeof(Event), native.sizeof(Part)
# The first eight bytes of two kinds of event, the second with one part.
_WAIT = _EVENT | EventKind.WAIT << 32
_LDS_READ = _EVENT | EventKind.LDS_READ << 32 | Queue.DS << 40 | 1 << 56
_LARGEST_BASES = ((1 << lds_log.BASE_BITS) - 1) * 0x1_0000_0001
_PLAIN = SiteFlags.EXECUTED | SiteFlags.RECORDED  # a site with no role that has been seen before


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


@function
def _check_part(state: ModelState, event: Event, part: Part, traits: u32) -> None:
    in_lds = part.space == Space.LDS
    if not in_lds:
        read_log.before_unlogged(state, part)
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
def _is_deferred(state: ModelState, part: Part, traits: u32) -> boolean:
    """Whether a log has taken the access, so that it needs no check now."""
    is_eligible = (part.form >= AddressForm.DEFINED) & (traits & ATOMICITY == 0) & state.shortcuts
    if part.space == Space.GLOBAL:
        if not is_eligible or traits & AccessTrait.PAST_L1 or not read_log.defer(state, part, traits):
            return False
        if state.global_flags:
            offsets = patterns.pattern_at(state, part.pattern).offsets
            grid.before_access(state, part, part.base + u64(offsets), traits)
        return True
    if is_eligible and not state.lds_flags:
        return lds_log.defer(state, part, traits)
    lds_log.before_unlogged(state)
    return False


@inline
def _take_part(state: ModelState, event: Event, part: Part, role: u32) -> None:
    traits = _traits(event, part, role)
    if part.effect != Effect.LOAD:
        usage.note_store(state)
    if _is_deferred(state, part, traits):
        return
    if part.form >= AddressForm.DEFINED:
        given, part = part, native.at(Part, native.local(u8, patterns.EXPANDED_BYTES))
        values = patterns.values_of(given) if given.has_values else native.pointer(Row, 0)
        patterns.expand(state, part, given.pattern, given.base, values)
        part.space, part.effect = given.space, given.effect
    _check_part(state, event, part, traits)


@inline
def _is_valid(part: Part, available: u64) -> boolean:
    if available < native.sizeof(Part) or part.size > available or not 0 < part.width <= 64:
        return False
    if part.form > AddressForm.REPEATED or part.space > Space.GLOBAL or part.effect > Effect.FAILED_EXCHANGE:
        return False
    rows = (part.width + 3) // 4 if part.has_values else 0
    address_rows: u32 = native.table(u32, _ADDRESS_ROWS)[part.form]
    return part.size == _PART + (address_rows + rows) * 256


@inline
def _access(state: ModelState, event: Event) -> None:
    role, offset = state.sites + (event.site >> 2), u64(native.sizeof(Event))
    for _ in range(event.parts):
        part = native.at(Part, native.address(event) + offset)
        if not _is_valid(part, event.size - offset) or (
            part.form >= AddressForm.DEFINED and not patterns.is_known(state, part)
        ):
            state.losses |= Loss.DAMAGED
            return
        if part.lanes:
            role[0] |= SiteFlags.RECORDED
            _take_part(state, event, part, role[0])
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


def _word_at(event: Event, field: str) -> u64:
    """Several small fields as one number."""
    word: u64 = native.load(u64, native.field_pointer(event, field))
    return word


@inline
def _with_parts(state: ModelState, event: Event) -> Event:
    """The ACCESS for which an LDS_READ stands. A faulty one gets a part that is not valid."""
    whole, parts = native.at(Event, native.local(u8, _EVENT + 2 * _PART)), min(event.parts, 2)
    whole.size, whole.kind, whole.queue = _EVENT + parts * _PART, EventKind.ACCESS, event.queue
    whole.scope, whole.parts, whole.site = 0, event.parts, event.site
    for index in range(parts):
        part = native.at(Part, native.address(whole) + _EVENT + index * _PART)
        part.base, part.pattern, part.size, part.width = (
            u32(event.sequence >> 32 * index),
            event.operand,
            _PART,
            0,
        )
        part.space, part.effect, part.form, part.has_values = Space.LDS, Effect.LOAD, AddressForm.REPEATED, 0
        if state.patterned:
            pattern = patterns.pattern_at(state, event.operand)
            part.lanes, part.width = pattern.lanes, pattern.width
    return whole


@function
def _take_reads(state: ModelState, start: u64, end: u64) -> u64:
    """Takes the current wave's next events, while they are waits or reads that need only be logged.

    These are most of the events of a loop over a tile in LDS. Gives the address of the first other one.
    """
    wave, log, mine = state.wave[0], state.group[0].log[0], waves.own(state)
    state = native.assume(state, sites=state.sites, site_limit=state.site_limit, patterned=state.patterned)
    who = u64(state.now.wave_and_queue >> 2) << 32 | state.now.workgroup
    wave_and_queue, first_op, first = state.now.wave_and_queue & ~3 | Queue.DS, mine.issued, start
    room = min(LOG_ENTRIES - log.count >> 1, _LAST_OP - first_op)
    end = min(end, start + u64(room) * _EVENT)
    while start + _EVENT <= end:
        event = native.at(Event, start)
        if _word_at(event, "workgroup") << 16 != who << 16 or event.site >= state.site_limit:
            break
        head, role, bases = _word_at(event, "size"), state.sites[event.site >> 2], event.sequence
        if head == _WAIT and role & SiteFlags.EXECUTED:
            waves.wait(state, event.operand & 0xFF, event.operand >> 8)
        else:
            is_read = (head - _LDS_READ & ~(1 << 56) == 0) & (bases & ~_LARGEST_BASES == 0) & (role == _PLAIN)
            if not is_read or not patterns.pattern_at(state, event.operand).lanes:
                break
            op, count = mine.issued + 1, log.count
            now = native.assume(state.now, op=op, site=event.site, wave_and_queue=wave_and_queue)
            pattern = u32(event.operand)
            for index in native.unrolled(2):  # the second is left out of the count if there is none
                lds_log.describe(log.entries[count + index], now, u32(bases >> 32 * index), pattern, 0)
            mine.issued, log.count = op, count + u32(head >> 56)
            waves.enqueue(state, wave.ds, Queue.DS, op, 0)
        start += _EVENT
    state.events += (start - first) // _EVENT
    state.accesses += mine.issued - first_op
    return start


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
        if lds_log.takes_reads(state.group[0]):
            start = native.address(event)
            if taken := _take_reads(state, start, start + size - offset) - start:
                offset += taken
                collector.collect_if_due(state)
                continue
        state.events += 1
        offset += event.size
        _apply(state, _with_parts(state, event) if event.kind == EventKind.LDS_READ else event)
        collector.collect_if_due(state)


@function
def close(state: ModelState) -> None:
    """Frees the workgroups that never ended, and the logs."""
    while state.live:
        waves.close_group(state, state.live[0])
    while state.patterned and state.patterned[0].free_log:
        log = state.patterned[0].free_log
        state.patterned[0].free_log = log[0].next_free
        native.external("free", None, log)
    native.external("free", None, state.patterned)
    native.external("free", None, state.reads.entries)
    state.patterned = native.pointer(PatternTables, 0)
    native.fill(state.reads, 0, native.sizeof(ReadLog))

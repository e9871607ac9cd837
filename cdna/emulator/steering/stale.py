"""Lets a global load return the oldest value that the fences allow, by "Memory Model GFX942" of AMDGPUUsage.

Memory always holds the latest values, and a history has what each store replaced. Each workgroup is taken to
have caches of its own. A plain store leaves them when a write-back completes, and a coherent one when it
completes itself. Another workgroup must see it only if it has invalidated its caches since, or bypasses them.
Where in doubt the newer value is given, which is always legal.
"""

from cdna import native
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import RING, Action, ResidentWave, Span, Step
from cdna.emulator.core.regions import reach
from cdna.emulator.core.reporting import mix
from cdna.emulator.steering.state import (
    BUCKETS,
    ENTRIES,
    NEVER,
    NO_SITE,
    Caches,
    Entry,
    EntryKind,
    Incomplete,
    SteeringState,
    steering,
    wave_state,
)
from cdna.emulator.steering.winner import lane_byte
from cdna.events import Effect, EventKind, Queue, Scope
from cdna.native import boolean, function, inline, u8, u32, u64

_LINE = 128
_MOST_ENTRIES_OF_A_SPAN = 64 * 2 * 5


def _caches(slot: ResidentWave) -> Caches:
    return steering(slot).caches[slot.group.index]


def _incomplete(slot: ResidentWave, queue: u32, position: u64) -> Incomplete:
    return wave_state(slot).incomplete[RING * u64(queue) + position % RING]


def _bucket(address: u64) -> u64:
    return mix(address) % BUCKETS


def _is_coherent(step: Step) -> boolean:
    return (step.scope & Scope.SC1 != 0) | (step.atomic != 0)


@function
def _add(slot: ResidentWave, address: u64, mask: u32, kind: u32, old: u32, visible: u64) -> None:
    state, caches = steering(slot), _caches(slot)
    state.entry_count += 1
    entry = state.entries[state.entry_count]
    entry.address, entry.mask, entry.kind, entry.old = address, mask, kind, old
    entry.time, entry.visible, entry.workgroup = state.time, visible, slot.group.index
    entry.in_bucket, entry.in_workgroup = state.buckets[_bucket(address)], caches.latest
    state.buckets[_bucket(address)] = caches.latest = state.entry_count


@function
def _see_latest(slot: ResidentWave, address: u64, mask: u32) -> None:
    """What a workgroup has read of another's is in memory, and nothing older can come back."""
    state = steering(slot)
    number, open_bits, is_news = state.buckets[_bucket(address)], mask, False
    while number and open_bits:
        entry = state.entries[number]
        number, is_own = entry.in_bucket, entry.workgroup == slot.group.index
        if entry.address == address and entry.mask & open_bits and (is_own or entry.kind != EntryKind.SEEN):
            open_bits &= ~entry.mask
            if not is_own:
                entry.visible, is_news = min(entry.visible, state.time), True
    if is_news:
        _add(slot, address, mask, EntryKind.SEEN, 0, state.time)


@inline
def _must_see(slot: ResidentWave, step: Step, entry: Entry) -> boolean:
    state, caches = steering(slot), _caches(slot)
    if entry.workgroup == slot.group.index:
        in_vector_cache = step.scalar and not _is_coherent(step) and entry.kind != EntryKind.SEEN
        return not in_vector_cache or entry.time <= caches.scalar_invalidated
    if _is_coherent(step):
        return entry.visible <= state.time
    since = max(caches.invalidated, state.all_empty)
    return entry.visible <= (min(since, caches.scalar_invalidated) if step.scalar else since)


@inline
def _is_in_flight(state: SteeringState, entry: Entry, number: u32) -> boolean:
    leaves = entry.kind == EntryKind.COHERENT or number <= state.caches[entry.workgroup].writing_back
    return leaves and entry.visible == NEVER


@function
def _oldest(slot: ResidentWave, step: Step, address: u64, mask: u32) -> u32:
    state, value = steering(slot), native.load(u32, address)
    number = state.buckets[_bucket(address)]
    while number and mask:
        entry = state.entries[number]
        if entry.address == address and entry.mask & mask:
            if entry.kind == EntryKind.SEEN and entry.workgroup != slot.group.index:
                pass
            elif _must_see(slot, step, entry):
                mask &= ~entry.mask
            else:
                value ^= (value ^ entry.old) & entry.mask & mask
                if _is_in_flight(state, entry, number):  # not for ever, or a poll would never see it
                    entry.visible = state.time + 1
        number = entry.in_bucket
    return u32(value)


@inline
def _deliver(
    slot: ResidentWave, step: Step, span: Span, lane: u64, first: u32, count: u32, value: u32
) -> None:
    """Replaces `count` bytes of what a lane has loaded, from its byte `first` on."""
    for index in range(count):
        byte = u8(value >> 8 * u32(index))
        if step.scalar:
            native.store(native.address(slot.wave.scalars + step.op.sdst) + first + index, byte)
        else:
            native.store(lane_byte(slot.thread.loaded + span.row, lane, first + u32(index)), byte)


@inline
def _visit_lane(slot: ResidentWave, step: Step, span: Span, lane: u64, effect: u32) -> None:
    state, done = steering(slot), u32(0)
    while done < span.width:
        start = span.base + offsets_of(span)[lane] + done
        address, shift = start & ~3, 8 * u32(start & 3)
        count = min(4 - u32(start & 3), span.width - done)
        mask = u32(0xFFFFFFFF) >> 32 - 8 * count << shift
        # The scalar cache has write-backs of its own, so what it stores is taken to be visible at once.
        visible = state.time if step.scalar else u64(NEVER)
        if effect == Effect.STORE:
            kind = u32(EntryKind.COHERENT) if _is_coherent(step) else u32(EntryKind.CACHED)
            _add(slot, address, mask, kind, native.load(u32, address), visible)
        elif effect == Effect.LOAD and step.site == state.stale:
            _deliver(slot, step, span, lane, done, count, _oldest(slot, step, address, mask) >> shift)
        else:
            _see_latest(slot, address, mask)
            if effect != Effect.LOAD and effect != Effect.FAILED_EXCHANGE and slot.thread.changed:
                old = native.load(u32, lane_byte(slot.thread.loaded + span.row, lane, done))
                _add(slot, address, mask, EntryKind.COHERENT, old, visible)
        if step.scalar and effect != Effect.LOAD:
            _add(slot, address, mask, EntryKind.SEEN, 0, state.time)
        done += count


@inline
def _set_empty(slot: ResidentWave, is_empty: u32) -> None:
    state, caches = steering(slot), _caches(slot)
    state.empty_caches += u64(is_empty) - u64(caches.is_empty)
    caches.is_empty = is_empty


@inline
def access(slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32) -> None:
    state = steering(slot)
    if state.entry_count >= ENTRIES - _MOST_ENTRIES_OF_A_SPAN:
        state.stale = NO_SITE
        return
    low, high = reach(span, span.offsets, lanes)
    if step.atomic and state.empty_caches == slot.thread.dispatch.workgroups:
        state.all_empty = state.time  # a grid barrier: all invalidate before they arrive, and none after
    elif not _is_coherent(step) and not step.scalar and low // _LINE != (high - 1) // _LINE:
        _set_empty(slot, 0)
    while lanes:
        _visit_lane(slot, step, span, native.trailing_zeros(lanes), effect)
        lanes &= lanes - 1


@inline
def start_wave(slot: ResidentWave) -> None:
    own = wave_state(slot)
    own.reached, own.at_barrier = steering(slot).time, 0
    native.fill(own.completed, 0, 8 * len(Queue))
    native.fill(own.incomplete, 0, native.sizeof(Incomplete) * len(Queue) * RING)


@inline
def before_step(slot: ResidentWave, step: Step) -> None:
    state, own = steering(slot), wave_state(slot)
    if own.at_barrier:
        own.reached = state.time
    own.at_barrier = u32(step.action == Action.BARRIER)
    state.time += 1
    state.before_step = _caches(slot).latest


@inline
def _complete(slot: ResidentWave, queue: u32) -> None:
    state, own, caches = steering(slot), wave_state(slot), _caches(slot)
    for position in range(own.completed[queue], slot.rings[queue].head):
        done = _incomplete(slot, queue, position)
        own.reached, number = max(own.reached, done.time), done.last
        after = caches.written_back if done.is_write_back else done.after
        while number > after:
            entry = state.entries[number]
            entry.visible, number = min(entry.visible, state.time), entry.in_workgroup
        if done.is_write_back:
            caches.written_back = max(caches.written_back, done.last)
        done.last = 0
    own.completed[queue] = slot.rings[queue].head


@inline
def after_step(slot: ResidentWave, step: Step) -> None:
    if step.action == Action.ALU:
        return
    state, own, caches = steering(slot), wave_state(slot), _caches(slot)
    if step.action == Action.END and slot.group.live == u32(1) << slot.index:
        return  # no barrier can pass on what the last wave completes by ending, so that may take its time
    for queue in range(len(Queue)):
        _complete(slot, u32(queue))
    if step.action != Action.MEMORY:
        return
    issued = _incomplete(slot, step.queue, slot.rings[step.queue].tail - 1)
    issued.is_write_back = u32(step.event == EventKind.WRITE_BACK and _is_coherent(step))
    issued.time, issued.after = state.time, state.before_step
    issued.last = caches.latest if _is_coherent(step) and step.event != EventKind.INVALIDATE else u32(0)
    if step.queue == Queue.FLAT:  # its lanes in LDS complete with the scalar accesses
        _incomplete(slot, Queue.SCALAR, slot.rings[Queue.SCALAR].tail - 1).time = state.time
    # An invalidation may take effect as soon as the wave's last wait was over.
    if issued.is_write_back:
        caches.writing_back = caches.latest
    elif step.event == EventKind.INVALIDATE and _is_coherent(step):
        caches.invalidated = max(caches.invalidated, own.reached)
        _set_empty(slot, 1)
    elif step.event == EventKind.SCALAR_INVALIDATE:
        caches.scalar_invalidated = max(caches.scalar_invalidated, own.reached)

"""Native code that puts the waves' own streams of events into causal order, however they arrive.

An event is released once all that could have come before it has been: the wave's earlier events, every
other wave's arrival at the barrier that it follows, and the synchronizing access with the sequence number
before its own. What is released is therefore causally complete at every moment. If records are lost, the
events that depend on them stay behind, and so can never look unordered.
"""

from enum import IntEnum
from typing import Annotated

from cdna import native
from cdna.events import Effect, Event, EventKind, Part, Queue
from cdna.native import Array, Ptr, Struct, boolean, function, i32, inline, u8, u32, u64

WAVES_MAX = 16
_BUCKETS = 1 << 12
_EVENT = native.sizeof(Event)
_POLL_BYTES = _EVENT + 2 * (native.sizeof(Part) + 512)
_POLL_TAIL = 4
_REPEATS_KEPT = 2  # the fences of one round may serve the read of the round before


class Status(IntEnum):
    STARVED = 0  # it has no event to give
    READY = 1
    AT_BARRIER = 2
    AWAITING_TURN = 3
    ENDED = 4


class Run(Struct):
    """Events of one wave, which follow in memory."""

    next: "Ptr[Run]"
    size: u64
    done: u64


class Poll(Struct):
    """A wave's last synchronizing read, while it has done nothing since but wait and invalidate."""

    writes: u64  # how many synchronizing writes had been released before it
    repeats: u32
    is_settled: boolean  # it has been waited for
    is_silent: boolean  # this round is being left out
    tail_size: u32
    tail: Annotated[Array[u64], _POLL_TAIL]  # the sites of those waits and invalidations
    event: Annotated[Array[u8], _POLL_BYTES]


class Stream(Struct):
    first: Ptr[Run]
    last: Ptr[Run]
    next: "Ptr[Stream]"  # in the list of those that are ready, or that await a turn
    group: "Ptr[Group]"
    poll: Ptr[Poll]
    is_polling: boolean
    is_cut: boolean  # events of it were dropped, so all later ones are too
    status: u8


class Group(Struct):
    next: "Ptr[Group]"
    workgroup: u32
    waves: u32  # 0 until one of them starts
    arrived: u32
    ended: u32
    streams: Annotated[Array[Stream], WAVES_MAX]


class Sequencer(Struct):
    output: Ptr[u8]
    capacity: u64  # `release` stops once it has written this much, and may overshoot by one event
    backlog_limit: u64
    backlog: u64
    accepted: u64  # events; each is in the end released, collapsed or neither
    released: u64
    collapsed: u64
    waves_ended: u64
    turn: u64  # the last sequence number released
    writes: u64
    stamp: u32  # that of the next read, unless another dispatch writes a flag first
    ready: Ptr[Stream]
    groups: Annotated[Array[Ptr[Group]], _BUCKETS]
    waiting: Annotated[Array[Ptr[Stream]], _BUCKETS]


@inline
def _free(place: object) -> None:
    native.external("free", None, place)


@inline
def _head(stream: Stream) -> Event:
    run = stream.first[0]
    return native.at(Event, native.address(run) + native.sizeof(Run) + run.done)


@inline
def _number(event: Event) -> u64:
    return event.sequence & 0xFFFFFFFF


@function
def _group(state: Sequencer, workgroup: u32) -> Ptr[Group]:
    group = state.groups[workgroup % _BUCKETS]
    while group:
        if group[0].workgroup == workgroup:
            return group
        group = group[0].next
    new: Ptr[Group] = native.external("calloc", Ptr[Group], u64(1), u64(native.sizeof(Group)))
    if new:
        new[0].workgroup, new[0].next = workgroup, state.groups[workgroup % _BUCKETS]
        state.groups[workgroup % _BUCKETS] = new
    return new


@function
def _discard(state: Sequencer, group: Group) -> None:
    link = state.groups + group.workgroup % _BUCKETS
    while native.address(link[0]) != native.address(group):
        link = native.field_pointer(link[0][0], "next")
    link[0] = group.next
    for wave in range(WAVES_MAX):
        while group.streams[wave].first:
            _drop_run(state, group.streams[wave])
        _free(group.streams[wave].poll)
    _free(group)


@function
def _drop_run(state: Sequencer, stream: Stream) -> None:
    run = stream.first
    stream.first = run[0].next
    state.backlog -= run[0].size
    _free(run)


@function
def _wake(state: Sequencer, stream: Stream) -> None:
    stream.status, stream.next = Status.READY, state.ready
    state.ready = native.pointer(Stream, stream)


@function
def _append(state: Sequencer, events: Ptr[u8], size: u64) -> None:
    first = native.at(Event, events)
    group = _group(state, first.workgroup)
    if not group:
        return
    stream = group[0].streams[first.wave % WAVES_MAX]
    stream.group = group
    is_held = stream.status != Status.STARVED and stream.status != Status.READY
    if stream.is_cut or (is_held and state.backlog + size > state.backlog_limit):
        stream.is_cut = True
        return
    run = native.external("malloc", Ptr[Run], native.sizeof(Run) + size)
    if not run:
        stream.is_cut = True
        return
    run[0].next, run[0].size, run[0].done = native.pointer(Run, 0), size, 0
    native.copy(run + 1, events, size)
    state.backlog += size
    if stream.first:
        stream.last[0].next = run
    else:
        stream.first = run
    stream.last = run
    if stream.status == Status.STARVED:
        _wake(state, stream)


@function
def accept(state: Sequencer, events: Ptr[u8], size: u64) -> None:
    """Takes whole events of any waves, each wave's in its own order."""
    start, end = u64(0), u64(0)
    while end < size:
        first, event = native.at(Event, events + start), native.at(Event, events + end)
        if event.workgroup != first.workgroup or event.wave != first.wave:
            _append(state, events + start, end - start)
            start = end
        state.accepted += 1
        end += event.size
    if start < end:
        _append(state, events + start, end - start)


@function
def _only_reads(event: Event) -> boolean:
    part = native.at(Part, native.address(event) + _EVENT)
    for _ in range(u32(event.parts)):
        if part.effect != Effect.LOAD and part.effect != Effect.FAILED_EXCHANGE:
            return False
        part = native.at(Part, native.address(part) + part.size)
    return True


@function
def _is_same_read(poll: Poll, event: Event) -> boolean:
    last = native.at(Event, poll.event)
    if last.site != event.site or last.size != event.size:
        return False
    parts, size = native.address(event) + _EVENT, u64(event.size - _EVENT)
    differs: boolean = (
        native.external("memcmp", i32, poll.event + _EVENT, native.pointer(u8, parts), size) != 0
    )
    return not differs


@function
def _repeats_poll(state: Sequencer, stream: Stream, event: Event) -> boolean:
    """Whether a synchronizing access reads again what the wave read last, and so tells nothing new."""
    was_polling, stream.is_polling = stream.is_polling, False
    if not _only_reads(event):
        state.writes += 1
        return False
    if not stream.poll:
        stream.poll = native.external("malloc", Ptr[Poll], u64(native.sizeof(Poll)))
    if event.size > _POLL_BYTES or not stream.poll:
        return False
    poll, stream.is_polling = stream.poll[0], True
    if was_polling and poll.is_settled and poll.writes == state.writes and _is_same_read(poll, event):
        poll.repeats = min(poll.repeats + 1, _REPEATS_KEPT)
    else:
        poll.repeats, poll.tail_size, poll.writes = 0, 0, state.writes
        native.copy(poll.event, event, event.size)
    poll.is_silent = poll.repeats == _REPEATS_KEPT
    poll.is_settled = poll.is_silent
    return poll.is_silent


@function
def _repeats_tail(stream: Stream, event: Event) -> boolean:
    """Whether an event after a poll only repeats what followed it in the rounds that were kept."""
    poll = stream.poll[0]
    if event.kind != EventKind.WAIT and event.kind != EventKind.INVALIDATE:
        stream.is_polling = False
        return False
    if event.kind == EventKind.WAIT:
        queue = native.at(Event, poll.event).queue
        vector_done = event.operand & 0xFF == 0 or queue == Queue.DS or queue == Queue.SCALAR
        poll.is_settled |= vector_done and (event.operand >> 8 == 0 or queue == Queue.VECTOR)
    for index in range(poll.tail_size):
        if poll.tail[index] == event.site:
            return poll.is_silent
    poll.is_silent, poll.repeats = False, 0
    if poll.tail_size < _POLL_TAIL:
        poll.tail[poll.tail_size] = event.site
        poll.tail_size += 1
    return False


@function
def _pass_turn(state: Sequencer) -> None:
    state.turn += 1
    link = state.waiting + (state.turn + 1) % _BUCKETS
    while link[0]:
        stream = link[0][0]
        if _number(_head(stream)) == state.turn + 1:
            link[0] = stream.next
            _wake(state, stream)
            return
        link = native.field_pointer(stream, "next")


@function
def _meet(state: Sequencer, group: Group) -> None:
    """Barriers pair by count, and a wave that has ended is not waited for."""
    if group.waves == 0 or group.arrived + group.ended < group.waves:
        return
    if group.arrived == 0:
        for wave in range(WAVES_MAX):
            status = group.streams[wave].status
            if status == Status.READY or status == Status.AWAITING_TURN:
                return  # a list still leads to a wave that the workgroup should not have
        _discard(state, group)
        return
    group.arrived = 0
    for wave in range(WAVES_MAX - 1, -1, -1):
        if group.streams[wave].status == Status.AT_BARRIER:
            _wake(state, group.streams[wave])


@function
def _advance(state: Sequencer, stream: Stream, start: u64) -> u64:
    """Releases a stream's events until it must wait or the output is full; gives the output's new size."""
    used, group = start, stream.group[0]
    while stream.first:
        if used >= state.capacity:
            _wake(state, stream)
            return used
        event = _head(stream)
        kind, is_silent = event.kind, False
        if event.sequence:
            if _number(event) != state.turn + 1:
                stream.status, stream.next = Status.AWAITING_TURN, state.waiting[_number(event) % _BUCKETS]
                state.waiting[_number(event) % _BUCKETS] = native.pointer(Stream, stream)
                return used
            stamp = u32(event.sequence >> 32)
            state.writes += u64(stamp >> 1 != state.stamp >> 1)
            state.stamp = stamp + (stamp & 1)
            is_silent = _repeats_poll(state, stream, event)
            _pass_turn(state)
        elif stream.is_polling:
            is_silent = _repeats_tail(stream, event)
        if is_silent:
            state.collapsed += 1
        else:
            native.copy(state.output + used, event, event.size)
            used += event.size
            state.released += 1
        if kind == EventKind.START:
            group.waves = event.operand
        run = stream.first[0]
        run.done += event.size
        if run.done == run.size:
            _drop_run(state, stream)
        if kind == EventKind.BARRIER or kind == EventKind.END:
            stream.status = Status.ENDED if kind == EventKind.END else Status.AT_BARRIER
            group.arrived += u32(kind == EventKind.BARRIER)
            group.ended += u32(kind == EventKind.END)
            state.waves_ended += u64(kind == EventKind.END)
            _meet(state, group)
            return used
    stream.status = Status.STARVED
    return used


@function
def release(state: Sequencer) -> u64:
    """Writes the next events in causal order to the output, and gives their size; 0 if none can go yet."""
    used = u64(0)
    while state.ready and used < state.capacity:
        stream = state.ready[0]
        state.ready = stream.next
        used = _advance(state, stream, used)
    return used


@function
def clear(state: Sequencer) -> None:
    """Frees all that is still held."""
    state.ready = native.pointer(Stream, 0)
    for bucket in range(_BUCKETS):
        state.waiting[bucket] = native.pointer(Stream, 0)
        while state.groups[bucket]:
            _discard(state, state.groups[bucket][0])

"""Cuts launches that overlapped on a GPU into stretches, in the order of their synchronizing accesses.

The probes of record-replay stamp each such access, in the upper half of its event's `sequence`. A stamp is
twice the number of writes among those before it, plus 1 if it may write, so it orders reads with writes.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

from cdna import native
from cdna.events import Event
from cdna.native import Ptr, function, i32, u8, u32, u64
from engines.streams.observer import Stretch
from engines.streams.replay import Step

_STAMPS = 1 << 32  # after which they wrap


@function
def _first_above(chunk: Ptr[u8], start: u64, size: u64, bound: u32, has_bound: u32) -> u64:
    """The offset of the next event whose stamp lies above the bound, or that has one at all."""
    offset = start
    while offset < size:
        event = native.at(Event, chunk + offset)
        if event.sequence and (not has_bound or i32(u32(event.sequence >> 32) - bound) > 0):
            break
        offset += event.size
    return offset


@cache
def _library() -> native.Library:
    return native.load_library("stamps", {"first_above": _first_above})


class _Cursor:
    """What is left of a step."""

    def __init__(self, step: Step, index: int) -> None:
        self.step, self.index = step, index
        stretch = step.operation.stretch
        self._chunks = deque(stretch.chunks if stretch and step.recording else ())
        self._offset = 0
        self.stamp: int | None = None  # of its next event; None before it starts

    @property
    def is_over(self) -> bool:
        return not self._chunks

    def take(self, bound: int | None) -> Step:
        """Its next stretch: up to a stamp above the bound, or with none up to any stamp."""
        taken: list[bytes] = []
        while self._chunks:
            chunk = self._chunks[0]
            end = _library()["first_above"](chunk, self._offset, len(chunk), bound or 0, bound is not None)
            taken.append(chunk[self._offset : end])
            if end < len(chunk):
                self._offset, self.stamp = (
                    end,
                    native.ctype(Event).from_buffer_copy(chunk, end).sequence >> 32,
                )
                break
            self._chunks.popleft()
            self._offset = 0
        if not (recording := self.step.recording):
            return self.step
        stretch = Stretch(recording, taken, self.is_over)
        return replace(self.step, operation=replace(self.step.operation, stretch=stretch))


def has_stamps(step: Step) -> bool:
    cursor = _Cursor(step, 0)
    cursor.take(None)
    return not cursor.is_over


def interleaved(steps: Sequence[Step]) -> Iterator[Step]:
    """`steps` are whole operations, in the order in which they ended. What has no stamp goes first."""
    queues: dict[str, deque[_Cursor]] = {}
    for index, step in enumerate(steps):
        queues.setdefault(step.operation.actor, deque()).append(_Cursor(step, index))

    def can_run(step: Step) -> bool:
        return all(
            queues[actor][0].step.number > count for actor, count in step.after.items() if actor in queues
        )

    while queues:
        ready = [queue[0] for queue in queues.values() if can_run(queue[0].step)]
        cursor, bound = _next_turn(ready)
        yield cursor.take(bound)
        actor = cursor.step.operation.actor
        if cursor.is_over:
            queues[actor].popleft()
            if not queues[actor]:
                del queues[actor]


def _next_turn(ready: list[_Cursor]) -> tuple[_Cursor, int | None]:
    """Of two reads with one stamp, that of the launch which ended first goes first.

    Its stream may have gone on to a write with no stamp, which the other read then saw.
    """
    if fresh := [each for each in ready if each.stamp is None]:
        return min(fresh, key=lambda each: each.index), None
    origin = (ready[0].stamp or 0) - _STAMPS // 2
    first, *others = sorted(ready, key=lambda each: (((each.stamp or 0) - origin) % _STAMPS, each.index))
    if not others:
        return first, ((first.stamp or 0) + _STAMPS // 4) % _STAMPS
    return first, ((others[0].stamp or 0) - (others[0].index < first.index)) % _STAMPS

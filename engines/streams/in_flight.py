"""The operations that some actor may not have waited for, indexed by the bytes that they touch."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count, takewhile

from engines.streams.observer import Operation, Touch, Use

_Level = tuple[Use, int]  # the second is the log2 of the size of a cell
_Cell = dict[str, dict[int, Operation]]  # each actor's operations by their numbers, oldest first


@dataclass
class _Actor:
    rank: int
    numbers: dict[Operation, int] = field(default_factory=dict)  # oldest first


def may_conflict(first: Use, second: Use) -> bool:
    return first != second or first not in (Use.READ, Use.ATOMIC)


class InFlight:
    """A touch lies in the cell that holds its first byte, on the level whose cells are just larger than it.

    Of equal operations only the newest is kept.
    """

    def __init__(self) -> None:
        self._actors: dict[str, _Actor] = {}
        self._ranks = count()
        self._buffers: dict[str, dict[_Level, dict[int, _Cell]]] = {}

    def __bool__(self) -> bool:
        return bool(self._actors)

    def add(self, operation: Operation, number: int) -> None:
        name = operation.actor
        if name not in self._actors:
            self._actors[name] = _Actor(next(self._ranks))
        numbers = self._actors[name].numbers
        earlier, numbers[operation] = numbers.pop(operation, 0), number
        for buffer, level, index in _places(operation):
            cell = self._buffers.setdefault(buffer, {}).setdefault(level, {}).setdefault(index, {})
            own = cell.setdefault(name, {})
            own.pop(earlier, None)
            own[number] = operation

    def drop(self, actor: str, last: int) -> None:
        """Forgets an actor's operations up to a number."""
        if actor not in self._actors:
            return
        numbers = self._actors[actor].numbers
        for operation, number in list(takewhile(lambda each: each[1] <= last, numbers.items())):
            del numbers[operation]
            for buffer, level, index in _places(operation):
                _remove(self._buffers, buffer, level, index, actor, number)
        if not numbers:
            del self._actors[actor]

    def unordered(self, later: Operation, clock: Mapping[str, int]) -> list[tuple[Operation, int]]:
        """Those that the clock does not cover and that may conflict: by actor, and the newest first."""
        found = {}
        for cell in self._cells_near(later) if len(self._actors) > (later.actor in self._actors) else ():
            for actor, operations in cell.items():
                for number, operation in reversed(operations.items()):
                    if number <= clock.get(actor, 0):
                        break
                    found[self._actors[actor].rank, -number] = operation, number
        return [found[key] for key in sorted(found)]

    def _cells_near(self, operation: Operation) -> Iterator[_Cell]:
        for touch in operation.touches:
            for (use, bits), cells in self._buffers.get(touch.buffer, {}).items() if touch.ranges else ():
                if may_conflict(use, touch.use):
                    near = range((touch.ranges[0][0] >> bits) - 1, (touch.ranges[-1][1] - 1 >> bits) + 1)
                    for index in min(near, cells, key=len):
                        if index in near and index in cells:
                            yield cells[index]


def _places(operation: Operation) -> set[tuple[str, _Level, int]]:
    return {_place(touch) for touch in operation.touches if touch.ranges}


def _place(touch: Touch) -> tuple[str, _Level, int]:
    start, end = touch.ranges[0][0], touch.ranges[-1][1]
    bits = (end - start).bit_length()
    return touch.buffer, (touch.use, bits), start >> bits


def _remove(tree: dict, key: object, *rest: object) -> None:  # type: ignore[type-arg]
    """Deletes an entry of nested dicts, and those that it leaves empty."""
    if rest:
        _remove(tree[key], *rest)
    if not rest or not tree[key]:
        del tree[key]

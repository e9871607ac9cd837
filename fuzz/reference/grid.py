"""The reference model of a grid barrier before which every workgroup invalidates its caches."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from cdna.events import Effect
from fuzz.reference.order import Cache, HappensBefore, ReferenceAccess

_LINE = 128


@dataclass(eq=False)
class GridBarrier:
    arrivals: int  # the read-modify-writes of the counter, one for each workgroup
    published: int
    stale_lines: set[int]
    holds: bool = True  # nothing has filled a cache, or ended, without waiting for it

    def is_known(self, known: HappensBefore) -> bool:
        return known.issued & self.arrivals == self.arrivals


def evictions(workgroup: int) -> Cache:
    """The key in `HappensBefore.fresh` of a workgroup's own accesses that an invalidation has followed."""
    return Cache("evictions", workgroup, None)


def _lines(access: ReferenceAccess) -> set[int]:
    return {address // _LINE for address in access.touch.bytes}


def _reads_one_line(access: ReferenceAccess) -> bool:
    return access.touch.effect is Effect.LOAD and len(_lines(access)) == 1


class GridBarriers:
    def __init__(self, workgroups: int) -> None:
        self._workgroups = workgroups
        self._opened: list[GridBarrier] = []
        self._fills: defaultdict[int, list[ReferenceAccess]] = defaultdict(list)  # since the last barrier
        self._arrivals: dict[int, int] = {}
        self._lines: defaultdict[int, set[int]] = defaultdict(set)
        self.invalidated: set[int] = set()  # workgroups, since the last barrier

    def fill(self, access: ReferenceAccess, known: HappensBefore) -> None:
        """A vector access to global memory that goes through the caches."""
        workgroup = access.step.workgroup
        self._fills[workgroup].append(access)
        if _reads_one_line(access):
            self._lines[workgroup] |= _lines(access)
        else:
            self._arrivals.pop(workgroup, None)
        for latest in self._opened[-1:]:
            latest.holds &= latest.is_known(known) or _lines(access) <= latest.stale_lines

    def update(self, access: ReferenceAccess, known: HappensBefore, counted: HappensBefore) -> None:
        """A read-modify-write, after which its counter has published `counted`."""
        workgroup = access.step.workgroup
        evicted = known.fresh_in(evictions(workgroup))
        left = [each for each in self._fills[workgroup] if not each.bit & evicted]
        if workgroup not in self.invalidated or not all(map(_reads_one_line, left)):
            return
        self._arrivals.setdefault(workgroup, access.bit)
        self._lines[workgroup] = set().union(*map(_lines, left))
        barrier = GridBarrier(
            sum(self._arrivals.values()), counted.published, set().union(*self._lines.values())
        )
        if len(self._arrivals) == self._workgroups and barrier.is_known(counted):
            self._opened.append(barrier)
            for each in (self._fills, self._arrivals, self._lines, self.invalidated):
                each.clear()

    def end(self, workgroup: int, known: list[HappensBefore]) -> None:
        self._arrivals.pop(workgroup, None)
        for latest in self._opened[-1:]:
            latest.holds &= any(map(latest.is_known, known))

    def between(
        self, first: ReferenceAccess, second: ReferenceAccess, known: HappensBefore
    ) -> GridBarrier | None:
        """The latest barrier that stands in for an acquire between two accesses."""
        barrier = next((each for each in reversed(self._opened) if each.is_known(known)), None)
        if barrier is None or second.is_scalar or first.beside(second) or not barrier.published & first.bit:
            return None
        return None if _lines(first) & _lines(second) & barrier.stale_lines else barrier

"""A stream checker that also follows flags in memory, between kernels, devices and the host.

Streams and events order most operations. Where they leave two unordered and a flag is in play, the ordering
model decides, from the events that were recorded since the host last knew all work to be over.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace as changed
from itertools import islice

from msgspec.structs import replace

from engines.findings import Access, Bytes, Finding, Missing
from engines.gaps import Gap, GapKind
from engines.locations import describe, mention
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import Actor, Conflict
from engines.result import EngineResult
from engines.streams.checker import Clock, Hazard, StreamChecker, describe_operation, join
from engines.streams.observer import Operation, Placement
from engines.streams.ranges import overlaps
from engines.streams.replay import Member, Replay, Step

_MOST_BYTES = 1 << 30  # of events, and
_MOST_STEPS = 1 << 17  # of operations, before the log starts anew
_PROBLEMS = {
    MissingEdge.RELEASE: (
        "A flag connects the two, but the write is never released: a release at system scope, such as "
        "__threadfence_system(), belongs before {place}."
    ),
    MissingEdge.ACQUIRE: (
        "A flag connects the two, but the second access may meet a stale cache line: an acquire at system "
        "scope belongs after the flag's read."
    ),
    MissingEdge.SCOPE: "A fence or a flag lacks the system scope that another device or the host needs.",
    MissingEdge.WAIT: (
        "A flag connects the two, but the first access or its write-back is still in flight: a release, "
        "with its wait, belongs before {place}."
    ),
}


class SystemChecker(StreamChecker):
    """It must be told where each buffer lies, and a launch that uses flags must come with its events."""

    def __init__(self) -> None:
        super().__init__()
        self._placements: dict[str, Placement] = {}
        self._forgotten: list[str] = []
        self._steps: dict[tuple[str, int], Step] = {}
        self._settlements: dict[int, Clock] = {}  # what was settled, by the count of steps before that
        self._bytes = 0
        self._has_flags = False  # some operation that the host does not know to be over uses one
        self._undecided: list[tuple[Hazard, Step | None, Step]] = []
        self._gaps: dict[Gap, None] = {}

    def place(self, buffer: str, placement: Placement) -> None:
        self._placements[buffer] = placement

    def operate(self, operation: Operation) -> None:
        self._log(operation)
        # It would keep the events alive.
        super().operate(changed(operation, stretch=None) if operation.stretch else operation)

    def assume(self, operation: Operation) -> None:
        """An operation that may or may not have happened: it orders what it could, and races with nothing."""
        self._log(operation)
        super().operate(changed(operation, touches=()))

    def _log(self, operation: Operation) -> None:
        clock, stretch = self._clock(operation.actor), operation.stretch
        if self._bytes > _MOST_BYTES or len(self._steps) > _MOST_STEPS:
            self._start_anew()
        number = self._counts.get(operation.actor, 0) + 1
        self._steps[operation.actor, number] = Step(operation, number, dict(clock))
        self._bytes += sum(map(len, stretch.chunks)) if stretch else 0
        self._has_flags |= stretch is not None or (operation.is_flag and not operation.on_cpu)

    def forget(self, buffer: str) -> None:
        super().forget(buffer)
        self._forgotten.append(buffer)

    def settle(self, actor: str) -> None:
        join(self._settlements.setdefault(len(self._steps), {}), self._clock(actor))
        super().settle(actor)
        if not self._in_flight:
            self._start_anew()
            self._has_flags = False

    def evidence(self) -> EngineResult:
        self._decide()
        return replace(super().evidence(), gaps=tuple(self._gaps))

    def _start_anew(self) -> None:
        self._decide()
        for step in self._steps.values():
            if step.recording:
                step.recording.lost = True  # for the stretches that are still to come
        for buffer in self._forgotten:
            self._placements.pop(buffer, None)
        self._steps, self._settlements, self._bytes, self._forgotten = {}, {}, 0, []

    def _report(self, hazard: Hazard) -> None:
        if not self._has_flags:
            self._count_hazard(hazard)
            return
        earlier, later = (
            self._steps.get((hazard.earlier.actor, hazard.number)),
            next(reversed(self._steps.values())),
        )
        self._undecided.append((hazard, earlier, later))
        if earlier:
            # Between two operations that have no events, one range stands for all.
            most = None if earlier.recording or later.recording else 1
            for first, second in hazard.touches:
                ranges = tuple(islice(overlaps(first.ranges, second.ranges), most))
                earlier.contested.append(changed(first, ranges=ranges))
                later.contested.append(changed(second, ranges=ranges))

    def _in_order(self) -> list[Step]:
        """Their clocks get back what was settled before them."""
        settled: Clock = {}
        for index, step in enumerate(self._steps.values()):
            join(settled, self._settlements.get(index, {}))
            join(step.after, settled)
        return list(self._steps.values())

    def _decide(self) -> None:
        undecided, self._undecided = self._undecided, []
        if not undecided:
            return
        steps = list(self._steps.values())
        replay = Replay(self._in_order(), self._placements)
        conflicts = replay.conflicts()
        lost = [each.operation for each in steps if each.operation.stretch and not each.recording]
        hazards: dict[Hashable, Hazard] = {}
        for hazard, earlier, later in undecided:
            if earlier and replay.is_complete and not lost:
                hazards.setdefault(frozenset({earlier.whole, later.whole}), hazard)
            elif hazard.later.on_cpu or any(map(_may_listen, steps)):
                self._gaps[GapKind.FLAGS_UNKNOWN.gap(first=hazard.earlier.name, second=hazard.later.name)] = (
                    None
                )
            else:
                self._count_hazard(hazard)
        for conflict in conflicts:
            first, second = replay.member_at(conflict.earlier.site), replay.member_at(conflict.later.site)
            if known := hazards.get(frozenset({first.step.whole, second.step.whole})):
                self._count_conflict(replay, conflict, known)

    def _count_conflict(self, replay: Replay, conflict: Conflict, hazard: Hazard) -> None:
        sides = [(replay.member_at(actor.site), actor) for actor in (conflict.earlier, conflict.later)]
        if conflict.fault not in _PROBLEMS:
            self._count_hazard(hazard, tuple(_access(*side) for side in sides if side[0].info))
            return
        key = frozenset(
            (
                member.step.operation.name,
                actor.site - member.first_site if member.info else member.step.operation.site,
            )
            for member, actor in sides
        )
        self._count(key, lambda: _finding(replay, conflict, hazard, sides))


def _may_listen(step: Step) -> bool:
    operation = step.operation
    has_paused = operation.stretch is not None and not operation.stretch.is_last
    return has_paused or (operation.is_flag and not operation.on_cpu) or operation.listens()


def _access(member: Member, actor: Actor) -> Access:
    traits, recording = actor.traits, member.step.recording
    action = "atomic" if traits & AccessTrait.UPDATES else "write" if traits & AccessTrait.WRITES else "read"
    if recording is None:
        return describe_operation(member.step.operation, action)
    launch, site = recording.launch, actor.site - member.first_site
    workgroup = launch.workgroup_at(actor.workgroup - member.first_workgroup)
    return describe(recording.code, launch.kernel, site, action, workgroup, actor.wave)


def _finding(
    replay: Replay, conflict: Conflict, hazard: Hazard, sides: list[tuple[Member, Actor]]
) -> Finding:
    name, placement = replay.buffer_at(conflict.address)
    owner, place = replay.member_at(conflict.place or 0), None
    if conflict.place and conflict.place >= owner.first_site and (recording := owner.step.recording):
        place = describe(recording.code, recording.launch.kernel, conflict.place - owner.first_site)
    missing, (first, second) = Missing[conflict.fault.name], (member.step.operation for member, _ in sides)
    accesses = tuple(_access(*side) for side in sides)
    problem = _PROBLEMS[conflict.fault].format(place=mention(place) if place else "the flag's write")
    return replace(
        hazard.finding(),
        missing=missing,
        group=f"{missing} between {first.name} and {second.name}",
        accesses=accesses,
        tags=("-after-".join("read" if each.action == "read" else "write" for each in accesses[::-1]),),
        message=f"{problem} The first access is in {first.actor}, and the second in {second.actor}.",
        bytes=Bytes(buffer=name, start=conflict.address - placement.address, size=conflict.size),
        place=place,
    )

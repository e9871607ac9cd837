"""Runs launches, copies and the CPU's accesses through one ordering model, in the order in which they ran.

Each launch gets its own workgroups and sites. Each stream, and the host, is one more wave, which makes the
accesses of its other operations. The order of streams becomes releases and acquires on flags of our own.
"""

from __future__ import annotations

import ctypes
from bisect import bisect_right
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache
from itertools import permutations
from typing import Any

from cdna import native
from cdna.events import Effect, Event, EventKind
from engines.ordering import Conflict, DispatchInfo, OrderingModel
from engines.result_builder import ResultBuilder
from engines.streams import relay
from engines.streams.observer import Operation, Placement, Recording, Touch, Use
from engines.streams.ranges import joined, overlaps
from engines.streams.relay import Sharing
from engines.streams.script import SYSTEM, Script

_FIRST_FLAG = 1 << 47  # above every address of a program
_EFFECTS = {Use.READ: Effect.LOAD, Use.ATOMIC: Effect.FETCH_UPDATE}
_HOST = -1  # among the agents


@dataclass(eq=False)
class Step:
    """An operation, or one stretch of a launch, as it ran."""

    operation: Operation
    number: int  # among its actor's
    after: dict[str, int]
    contested: list[Touch] = field(default_factory=list)  # the bytes that others use with no order

    @property
    def recording(self) -> Recording | None:
        stretch = self.operation.stretch
        return stretch.recording if stretch and not stretch.recording.lost else None

    @property
    def whole(self) -> Hashable:
        """Equal for the stretches of one launch."""
        return self.recording or self


@dataclass(frozen=True)
class Member:
    """A launch or another operation, with its place in the model."""

    step: Step
    first_site: int
    first_workgroup: int
    info: DispatchInfo | None

    @property
    def agent(self) -> int | None:
        """None for a copy, which no cache can mislead."""
        recording = self.step.recording
        return recording.device if recording else _HOST if self.step.operation.on_cpu else None


@cache
def _library() -> native.Library:
    return native.load_library("stream relay", {"rewrite": relay.rewrite}, [relay.__name__])


class Replay:
    def __init__(self, steps: Sequence[Step], placements: Mapping[str, Placement]) -> None:
        self._steps, self._placements = steps, placements
        self._actors = {name: index for index, name in enumerate({step.operation.actor: 0 for step in steps})}
        self._flags: dict[Hashable, int] = {}
        self._members: dict[Hashable, Member] = {}
        self.is_complete = True
        site, workgroup = 16, len(self._actors)
        for step in steps:
            if step.whole not in self._members:
                recording = step.recording
                info = (
                    ResultBuilder(recording.code, None).dispatch_info(recording.launch) if recording else None
                )
                self._members[step.whole] = Member(step, site, workgroup, info)
                site += info.site_limit + -info.site_limit % 8 if info else 8
                workgroup += info.workgroups if info else 0
        self._ordered = list(self._members.values())
        self._info = self._joint_info(site, workgroup)
        self._kept: list[object] = []  # what the relays point to
        shared = self._shared_ranges()
        self._relays = {key: self._relay(each, shared) for key, each in self._members.items() if each.info}

    def member_at(self, site: int) -> Member:
        return self._ordered[bisect_right(self._ordered, site, key=lambda each: each.first_site) - 1]

    def conflicts(self) -> list[Conflict]:
        """Those between different operations."""
        found = {conflict.key: conflict for conflict in self._run()}
        if any(each.any_too_narrow for each in self._relays.values()):
            for each in self._relays.values():
                each.strict = True
            for conflict in filter(self._needs_system_scope, self._run()):
                found.setdefault(conflict.key, conflict)
        return list(found.values())

    def buffer_at(self, address: int) -> tuple[str, Placement]:
        return next(
            item for item in self._placements.items() if 0 <= address - item[1].address < item[1].size
        )

    def _needs_system_scope(self, conflict: Conflict) -> bool:
        first, second = (self.member_at(each.site).agent for each in (conflict.earlier, conflict.later))
        return first != second and not self.buffer_at(conflict.address)[1].uncached

    def _joint_info(self, site_limit: int, workgroups: int) -> DispatchInfo:
        infos = [(each.first_site, each.info) for each in self._ordered if each.info]
        sets: dict[str, Any] = {
            name: frozenset(first + site for first, info in infos for site in getattr(info, name))
            for name in (each.name for each in fields(DispatchInfo) if each.default == frozenset())
        }
        return DispatchInfo(
            workgroups=workgroups,
            lds_bytes=max((info.lds_bytes for _, info in infos), default=0),
            site_limit=site_limit,
            **sets,
        )

    def _flag(self, key: Hashable) -> int:
        return self._flags.setdefault(key, _FIRST_FLAG + 4 * len(self._flags))

    def _addresses(self, touch: Touch) -> list[tuple[int, int]]:
        placement = self._placements.get(touch.buffer)
        return (
            [(placement.address + start, placement.address + end) for start, end in touch.ranges]
            if placement
            else []
        )

    def _shared_ranges(self) -> dict[int, list[tuple[int, int, int]]]:
        """For each GPU, the bytes that pass between it and another agent."""
        used: dict[str, dict[int, tuple[list[tuple[int, int]], list[tuple[int, int]]]]] = {}
        for step in self._steps:
            if (agent := self._members[step.whole].agent) is not None:
                for touch in step.operation.touches:
                    every, written = used.setdefault(touch.buffer, {}).setdefault(agent, ([], []))
                    every += self._addresses(touch)
                    written += self._addresses(touch) if touch.use is not Use.READ else []
        shared: dict[int, list[tuple[int, int, int]]] = {}
        for name, agents in used.items():
            common: dict[int, list[tuple[int, int]]] = {}
            for writer, other in permutations(agents, 2):
                for agent in (writer, other):
                    common.setdefault(agent, []).extend(
                        overlaps(joined(agents[writer][1]), joined(agents[other][0]))
                    )
            for agent, ranges in common.items():
                placement = self._placements[name]
                sharing = Sharing.SHARED | Sharing.REMOTE * (
                    placement.device != agent and not placement.uncached
                )
                for span in joined(ranges):
                    with_host = any(overlaps([span], joined(common.get(_HOST, ()))))
                    shared.setdefault(agent, []).append((*span, sharing | Sharing.WITH_HOST * with_host))
        return shared

    def _relay(self, member: Member, shared: Mapping[int, list[tuple[int, int, int]]]) -> Any:
        def address(data: Any) -> int:
            self._kept.append(data)
            return ctypes.addressof(data)

        def template(script: Script) -> Any:
            events = script.take()
            return native.ctype(relay.Template)(address(ctypes.create_string_buffer(events)), len(events))

        assert member.info and member.agent is not None
        prologue, epilogue, ranges = Script(), Script(), sorted(shared.get(member.agent, ()))
        prologue.acquire(self._flag((member.step.whole, "start")))
        epilogue.release(self._flag((member.step.whole, "end")))
        return native.ctype(relay.Relay)(
            first_workgroup=member.first_workgroup,
            first_site=member.first_site,
            prologue=template(prologue),
            epilogue=template(epilogue),
            ranges=address((native.ctype(relay.SharedRange) * len(ranges))(*ranges)),
            range_count=len(ranges),
            groups=address((native.ctype(relay.GroupState) * member.info.workgroups)()),
            too_narrow=address(ctypes.create_string_buffer(member.info.site_limit // 4 + 1)),
        )

    def _run(self) -> Iterator[Conflict]:
        model = OrderingModel(self._info)
        for chunk in self._chunks():
            model.consume(chunk)
        result = model.finish()
        self.is_complete &= not result.losses
        for conflict in result.conflicts:
            if self.member_at(conflict.earlier.site) is not self.member_at(conflict.later.site):
                yield conflict

    def _chunks(self) -> Iterator[bytes]:
        scripts = {name: Script(index) for name, index in self._actors.items()}
        known: dict[str, Mapping[str, int]] = {name: {} for name in scripts}
        for script in scripts.values():
            script.event(EventKind.START, operand=1)
        for step in self._steps:
            actor, stretch, member = step.operation.actor, step.operation.stretch, self._members[step.whole]
            script = scripts[actor]
            news = (
                each for each in step.after.items() if each[0] != actor and each not in known[actor].items()
            )
            script.acquire(*map(self._flag, news))
            known[actor] = step.after
            if stretch is None or member.info is None:
                self._write_accesses(script, step, member.first_site)
            else:
                if member.step is step:
                    script.release(self._flag((step.whole, "start")))
                yield script.take()
                yield from self._rewritten(self._relays[step.whole], stretch.chunks)
                if stretch.is_last:
                    script.acquire(self._flag((step.whole, "end")))
            script.release(self._flag((actor, step.number)))
            yield script.take()

    def _write_accesses(self, script: Script, step: Step, site: int) -> None:
        is_flag = step.operation.is_flag
        for touch in step.operation.touches if is_flag else step.contested:
            effect = _EFFECTS.get(touch.use, Effect.STORE)
            for start, end in self._addresses(touch):
                script.access(site, effect, start, end, SYSTEM if is_flag else 0)
        if is_flag:
            script.acquire()

    def _rewritten(self, state: Any, chunks: Iterable[bytes]) -> Iterator[bytes]:
        growth = 2 + max(state.prologue.size, state.epilogue.size) // native.sizeof(Event)
        out = ctypes.create_string_buffer(0)
        for chunk in chunks:
            if len(out) < growth * len(chunk):
                out = ctypes.create_string_buffer(2 * growth * len(chunk))
            yield ctypes.string_at(out, _library()["rewrite"](state, chunk, len(chunk), out))

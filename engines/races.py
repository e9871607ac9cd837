"""Explains a conflict as a finding: both accesses, the bytes, and what is missing where."""

from __future__ import annotations

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import cached_property

from cdna.codeobject import CodeObject
from cdna.device import Device, Launch
from cdna.events import Queue, Space
from engines.findings import Access, Bytes, Finding, FindingKind, Missing, Severity
from engines.locations import describe, mention
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import Actor, Conflict
from engines.sites import Class, Sites


def bytes_at(device: Device | None, address: int, size: int) -> Bytes:
    """A range of global memory, named by its allocation if it has one."""
    allocation = device.find(address) if device else None
    if allocation is None or not allocation.name:
        return Bytes(buffer=None, start=address, size=size)
    return Bytes(buffer=allocation.name, start=address - allocation.address, size=size)


def _action(actor: Actor) -> str:
    if actor.traits & AccessTrait.UPDATES:
        return "atomic"
    return "write" if actor.traits & AccessTrait.WRITES else "read"


def wait_for(queue: Queue, space: Space = Space.GLOBAL) -> str:
    """The wait that completes an access."""
    if queue == Queue.FLAT:
        return "s_waitcnt lgkmcnt(0)" if space == Space.LDS else "s_waitcnt vmcnt(0) lgkmcnt(0)"
    return "s_waitcnt vmcnt" if queue == Queue.VECTOR else "s_waitcnt lgkmcnt"


@dataclass(frozen=True)
class Explainer:
    """Explains the conflicts of one dispatch. `sites` is None if the kernel's code cannot be followed."""

    code: CodeObject
    launch: Launch
    sites: Sites | None
    device: Device | None

    def finding(self, conflict: Conflict) -> Finding:
        first, second = (self._access(actor) for actor in (conflict.earlier, conflict.later))
        in_lds = conflict.space == Space.LDS
        memory = (
            Bytes(buffer=None, start=conflict.address, size=conflict.size)
            if in_lds
            else bytes_at(self.device, conflict.address, conflict.size)
        )
        space, kernel = conflict.space.name.lower(), self.launch.kernel
        if conflict.fault == MissingEdge.LANES:
            return Finding(
                kind=FindingKind.LANE_CONFLICT,
                severity=Severity.WARNING,
                space=space,
                group=f"{kernel.name}: lanes of {first.offset:#x}",
                count=conflict.count,
                accesses=(first,),
                message="Lanes of one store put different values at one address; only one of them is kept.",
                bytes=memory,
            )
        if cause := self._needs_atomic(conflict, first, second):
            return Finding(
                kind=FindingKind.RACE,
                severity=Severity.ERROR,
                space=space,
                missing=Missing.ATOMICITY,
                group=f"{kernel.name}: atomicity on {memory.buffer or space}",
                count=conflict.count,
                accesses=(first, second),
                message=f"{cause} Use an atomic, or give each its own address.",
                bytes=memory,
            )
        missing = Missing.WAIT if conflict.fault == MissingEdge.OWN_WAIT else Missing[conflict.fault.name]
        address, group = self._place(conflict, memory)
        place = None if address is None else describe(self.code, kernel, address)
        distance = self._distance(conflict.earlier.site, address) if missing == Missing.WAIT else None
        return Finding(
            kind=FindingKind.MISSING_WAIT if conflict.fault == MissingEdge.OWN_WAIT else FindingKind.RACE,
            severity=Severity.ERROR,
            space=space,
            missing=missing,
            group=f"{kernel.name}: {missing} {group}",
            count=conflict.count,
            accesses=(first, second),
            message=_message(conflict, first, second, mention(place) if place else "the flag's write"),
            bytes=memory,
            place=place,
            distance=distance,
            tags=("latency",) * (distance is not None),
        )

    def _needs_atomic(self, conflict: Conflict, first: Access, second: Access) -> str:
        """Why no barrier could order the two accesses, if that is so."""
        sites = conflict.earlier.site, conflict.later.site
        one_group = conflict.earlier.workgroup == conflict.later.workgroup
        unordered = MissingEdge.BARRIER if one_group else MissingEdge.ORDERING
        if self.sites is None or conflict.fault != unordered or not all(map(self.sites.at.get, sites)):
            return ""
        who, updates = "waves" if one_group else "workgroups", self.sites.updates
        if updates.is_lost(*sites, one_group):
            return f"Two {who} update one address with a plain load and store, so an update can be lost."
        places = {(each.file, each.line or each.offset, each.inlined_at) for each in (first, second)}
        if (
            len(places) == 1
            and first.action == second.action == "write"
            and all(map(updates.is_indirect, sites))
        ):
            return f"An index that is read from memory sends the stores of two {who} to one address."
        return ""

    def _access(self, actor: Actor) -> Access:
        workgroup = self.launch.workgroup_at(actor.workgroup)
        return describe(self.code, self.launch.kernel, actor.site, _action(actor), workgroup, actor.wave)

    @cached_property
    def _barriers(self) -> list[int]:
        return [site.address for site in self.sites or () if site.kind is Class.BARRIER]

    def _place(self, conflict: Conflict, memory: Bytes) -> tuple[int | None, str]:
        """The site before which the edge belongs, and a name shared by all conflicts that it would mend."""
        if conflict.fault == MissingEdge.BARRIER and conflict.earlier.workgroup == conflict.later.workgroup:
            # Which wave came first is the schedule's doing, so go by the code. Where a barrier lies between
            # the two already, they can only meet around a loop.
            low, high = sorted((conflict.earlier.site, conflict.later.site))
            stretches = [bisect_right(self._barriers, site) for site in (low, high)]
            place = high if stretches[0] == stretches[1] else low
            where = f"in {conflict.space.name.lower()}, stretches {stretches[0]} and {stretches[1]}"
            return (None if low == high else place), where
        if conflict.fault == MissingEdge.ACQUIRE:
            return conflict.place, "after the flag's read"
        if conflict.place is None:
            return None, f"on {memory.buffer or 'global memory'}"
        return conflict.place, f"before {conflict.place:#x}"

    def _distance(self, start: int, goal: int | None) -> int | None:
        """The fewest instructions from one site to another."""
        if self.sites is None or goal is None or not {start, goal} <= self.sites.at.keys():
            return None
        graph = self.sites.graph
        (block, position), (target, target_position) = graph.locate(start), graph.locate(goal)
        if block is target and position < target_position:
            return target_position - position
        lengths = dict.fromkeys(block.successors, len(block.body.offsets) - position)
        pending = deque(lengths)
        while pending:
            current = graph.blocks[pending.popleft()]
            length = lengths[current.index] + len(current.body.offsets)
            for successor in current.successors:
                if length < lengths.get(successor, length + 1):
                    lengths[successor] = length
                    pending.append(successor)
        return lengths[target.index] + target_position if target.index in lengths else None


def _message(conflict: Conflict, first: Access, second: Access, place: str) -> str:
    problem, remedy = _diagnosis(conflict, first, second)
    return f"{problem}: {remedy} belongs before {place}." if remedy else f"{problem}."


def _diagnosis(conflict: Conflict, first: Access, second: Access) -> tuple[str, str]:
    """What is wrong, and what to insert if that is one thing."""
    earlier, later = conflict.earlier, conflict.later
    one_group, wait = earlier.workgroup == later.workgroup, wait_for(earlier.queue, conflict.space)
    match conflict.fault:
        case MissingEdge.BARRIER if earlier.site == later.site and one_group:
            return "Two waves reach the same bytes through this one instruction, with no barrier between", ""
        case MissingEdge.BARRIER if one_group:
            return "Nothing makes either wave wait for the other", "a barrier"
        case MissingEdge.BARRIER:
            return f"The wave that writes the flag does not wait for the other's {first.action}", "a barrier"
        case MissingEdge.OWN_WAIT:
            return f"The wave reads what its own {first.action} has yet to deliver", wait
        case MissingEdge.WAIT if (
            not one_group
            and earlier.traits & (AccessTrait.WRITES | AccessTrait.COHERENT) == AccessTrait.WRITES
        ):
            return "Nothing waits for the release's buffer_wbl2", "s_waitcnt vmcnt(0)"
        case MissingEdge.WAIT:
            return f"The {first.action} is still in flight when its wave moves on", wait
        case MissingEdge.RELEASE:
            fence = "s_dcache_wb" if earlier.queue == Queue.SCALAR else "buffer_wbl2 sc1"
            return "The write is never released", f"{fence}, with its wait,"
        case MissingEdge.ACQUIRE:
            vector = "buffer_inv sc0" if one_group else "buffer_inv sc1"
            scalar = "s_dcache_inv" if one_group else "buffer_inv sc1 and s_dcache_inv"
            fence = scalar if later.queue == Queue.SCALAR else vector
            return f"The {second.action} may meet a stale cache line", f"an acquire ({fence})"
        case MissingEdge.SCOPE:
            return "A fence or access has workgroup scope (sc0) where two workgroups need sc1", ""
        case MissingEdge.ATOMICITY:
            return "A plain access meets another workgroup's atomic: make it atomic, or order the two", ""
        case _:
            return "Nothing orders the two workgroups: they need their own bytes, an atomic or a flag", ""

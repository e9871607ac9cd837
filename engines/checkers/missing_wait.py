"""Finds registers that are read or overwritten before the wait that covers their load."""

from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from cdna.device import Allocation, Fault
from cdna.emulator.core import sets
from cdna.emulator.core.layout import RING, Action, ResidentWave, Step
from cdna.emulator.observer import Observer, Reported, RunningDispatch
from cdna.emulator.state import ALL_LANES, active_lanes
from cdna.events import Queue
from cdna.isa import access_of
from cdna.isa.waitcnt import IN_ORDER
from cdna.native import inline, u64
from engines.faults import Blame, FaultExplainer, ValueFault
from engines.findings import Finding, FindingKind, Missing
from engines.locations import instruction_at, mention
from engines.races import wait_for

_IN_ORDER = sum(1 << queue for queue in IN_ORDER)
_READ, _OVERWRITTEN = range(2)


@dataclass(frozen=True, kw_only=True)
class EarlyUse(ValueFault):
    """`origin` is the load."""

    distance: int  # instructions that the wave executed from the one to the other
    overwrites: bool

    def finding(self, explainer: FaultExplainer) -> Finding:
        load, use = explainer.accesses(self, "load", "overwrite" if self.overwrites else "use")
        instruction = instruction_at(explainer.code, self.origin)
        access = access_of(instruction) if instruction else None
        wait = wait_for(access.queue) if access else "s_waitcnt"
        verb = "overwritten" if self.overwrites else "used"
        return explainer.finding(
            self,
            FindingKind.MISSING_WAIT,
            f"A register is {verb} before its load is in: {wait} belongs before {mention(use)}.",
            space="register",
            missing=Missing.WAIT,
            group=f"{load.kernel}: {wait} after {load.offset:#x}",
            accesses=(load, use),
            place=explainer.access(self.site, ""),
            distance=self.distance,
            tags=("latency",),
        )

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        return Blame.PROBE if self.site in probes and self.origin in probes else Blame.KERNEL


class _MissingWait(Observer):
    @inline
    def early_use(self, slot: ResidentWave, step: Step) -> None:
        lanes = u64(ALL_LANES) if step.crosses_lanes else active_lanes(slot.wave)
        for queue in range(len(Queue)):
            ring = slot.rings[queue]
            in_order = step.action == Action.MEMORY and step.queue == queue and _IN_ORDER >> queue & 1
            for position in range(ring.head, ring.tail):
                entry = ring.entries[position % RING]
                load = entry.step
                if not entry.lanes or not sets.overlap(load.writes, step.touches):
                    continue
                if not load.scalar and entry.lanes & lanes == 0:
                    continue
                distance = slot.executed - entry.issued
                if sets.overlap(load.writes, step.reads):
                    self.handle.report(slot, _READ, step.site, load.site, distance)
                elif not in_order:
                    self.handle.report(slot, _OVERWRITTEN, step.site, load.site, distance)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        for each in reported:
            yield each.to(
                EarlyUse, origin=each.other, distance=each.detail, overwrites=each.kind == _OVERWRITTEN
            )


CHECKER = _MissingWait()

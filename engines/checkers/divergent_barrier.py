"""Warns of a barrier that only some waves or lanes reach, while the others go on to a later one.

The hardware pairs barriers by count alone, and ignores EXEC. So waves may meet at different barriers in
equal numbers, and a wave may end early. But a wave that skips a barrier runs one ahead of the others, and
lanes that are off at a barrier have not reached it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from cdna import native
from cdna.device import Fault
from cdna.emulator.core.layout import Action, EmulatorThread, ResidentWave, ResidentWorkgroup, Step
from cdna.emulator.core.reporting import mix
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.emulator.state import active_lanes
from cdna.isa import Flow, Instruction
from cdna.native import Struct, function, inline, u64
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Finding, FindingKind, Severity
from engines.locations import mention

_WAVES, _LANES = range(2)


@dataclass(frozen=True, kw_only=True)
class DivergentBarrier(ValueFault):
    """Some reach the barrier at `origin`, and the others go on to that at `site`."""

    within_wave: bool

    def finding(self, explainer: FaultExplainer) -> Finding:
        skipped, later = explainer.accesses(self, "waits", "waits")
        who = "lanes of a wave" if self.within_wave else "waves of the workgroup"
        message = (
            f"Only some {who} reach {mention(skipped)}, while the others go on to {mention(later)}. "
            "Every work-item that has not ended must reach each barrier, so move it out of the condition."
        )
        return explainer.finding(
            self, FindingKind.DIVERGENT_BARRIER, message, severity=Severity.WARNING, accesses=(skipped, later)
        )


class _Barriers(Struct):
    """The barriers that one wave has reached."""

    count: u64
    last: u64  # its site
    highest: u64  # of their sites
    is_repeat: u64  # the last is in a loop, as its address suggests
    path: u64  # a hash of all their sites
    earlier_path: u64  # without the last
    at_split: u64  # where it waited when the waves first met at different barriers
    lanes: u64  # that were on at the last barrier that had any
    lanes_site: u64
    peers: u64  # once it has ended: a bit for each wave that had taken the same path, itself among them


class _Phase(Struct):
    """A workgroup's latest barrier."""

    count: u64
    site: u64  # at which the first wave arrived
    split: u64  # the first count for which the waves met at different sites, or 0


_HANDLE: Handle[_Barriers, _Phase, Struct] = Handle(_Barriers, _Phase)


@inline
def _arrive(slot: ResidentWave, site: u64) -> None:
    own, phase, lanes = _HANDLE.wave(slot), _HANDLE.group(slot.group), active_lanes(slot.wave)
    if lanes:
        if own.lanes and lanes & ~own.lanes:
            _HANDLE.report(slot, _LANES, site, own.lanes_site)
        own.lanes, own.lanes_site = lanes, site
    own.count, own.last = own.count + 1, site
    own.is_repeat, own.highest = site <= own.highest, max(site, own.highest)
    own.earlier_path, own.path = own.path, mix(own.path + site)
    if phase.count != own.count:
        phase.count, phase.site = own.count, site
    elif phase.site != site and not phase.split:
        phase.split = own.count
    if not phase.split or phase.split == own.count:
        own.at_split = site


@inline
def _end(slot: ResidentWave) -> None:
    own = _HANDLE.wave(slot)
    for index in range(slot.group.waves):
        other = _HANDLE.wave(slot.group.slots[index])
        own.peers |= u64(own.path == (other.earlier_path if other.count > own.count else other.path)) << index


@function
def _look_for_skippers(slot: ResidentWave) -> None:
    """Reports a wave that passed this wave's last barrier too soon and ended, with all that took its path."""
    own, slots = _HANDLE.wave(slot), slot.group.slots
    for index in range(slot.group.waves):
        other = _HANDLE.wave(slots[index])
        # Waves that go round one loop a barrier apart take turns, and need no extra barrier at the end.
        is_ahead = other.count + other.is_repeat < own.count
        if other.peers and is_ahead and other.last == own.last and other.at_split != own.at_split:
            furthest = u64(0)
            for peer in range(slot.group.waves):
                furthest = max(furthest, _HANDLE.wave(slots[peer]).count * (other.peers >> peer & 1))
            if furthest == other.count:
                _HANDLE.report(slot, _WAVES, other.at_split, own.at_split)


class _DivergentBarriers(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        barriers = [address for address, each in found.items() if each.mnemonic == "s_barrier"]
        return dict.fromkeys(
            [*barriers, *(address for address, each in found.items() if each.flow is Flow.END)], 1
        )

    @inline
    def start_workgroup(self, thread: EmulatorThread, group: ResidentWorkgroup) -> None:
        native.fill(_HANDLE.group(group), 0, native.sizeof(_Phase))

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        native.fill(_HANDLE.wave(slot), 0, native.sizeof(_Barriers))

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if native.unlikely(_HANDLE.group(slot.group).split):
            _look_for_skippers(slot)
        if step.action == Action.BARRIER:
            _arrive(slot, step.site)
        else:
            _end(slot)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        return (
            each.to(DivergentBarrier, origin=each.other, within_wave=each.kind == _LANES) for each in reported
        )


CHECKER = _DivergentBarriers(_HANDLE)

"""Runs kernels that carry the inline-shadow probes, and explains their hits and their gaps."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch, Schedule
from cdna.events import Space
from engines.engine import EngineOptions
from engines.findings import Finding
from engines.gaps import GapKind
from engines.inline_shadow import layout
from engines.inline_shadow.flags import Flags
from engines.inline_shadow.flights import LONGEST
from engines.inline_shadow.hidden import hidden_waits
from engines.inline_shadow.layout import Lack, Shadow, Trouble
from engines.inline_shadow.probes import INSTRUMENTER
from engines.locations import describe, mention
from engines.memory_model import MissingEdge
from engines.ordering import RaceResult
from engines.patching import report_buffer
from engines.patching.engine import PatchingEngine
from engines.patching.pairs import explain_pair
from engines.patching.report_buffer import WAVE_BITS, Hit, ReportBuffer
from engines.patching.report_session import ReportingSession
from engines.races import Explainer
from engines.result import EngineResult, merge_findings
from engines.sites import Class, Site, Sites
from patcher.probes import Instrumenter

_TROUBLES = {
    Trouble.NO_FRAME: GapKind.SHADOW_FULL,
    Trouble.SLOT_TAKEN: GapKind.SHADOW_SLOT_TAKEN,
    Trouble.CLOCK_FULL: GapKind.SHADOW_CLOCK_FULL,
}
_FAULTS = {
    Lack.ORDER: None,
    Lack.WAIT: MissingEdge.WAIT,
    Lack.RELEASE: MissingEdge.RELEASE,
    Lack.ACQUIRE: MissingEdge.ACQUIRE,
}


@dataclass(frozen=True)
class _Earlier:
    """The access whose key a hit holds."""

    site: Site
    who: int
    lack: Lack
    # Of an access to global memory: the barriers that its wave had passed, and whether the wave had made more
    # accesses than a key can count.
    barriers: int = 0
    is_unnumbered: bool = False

    @staticmethod
    def of(hit: Hit, shadow: Shadow, launch: Launch) -> _Earlier | None:
        """A hit has the key's clock, which in LDS counts from the later wave's, and its low half."""
        index, highest = hit.word & (1 << shadow.site_bits) - 1, (1 << shadow.operation_bits) - 1
        if index >= len(shadow.report.sites):
            return None
        site, wave = shadow.report.sites[index], hit.word >> layout.WAVE_SHIFT
        if hit.in_lds:
            who = hit.who >> WAVE_BITS << WAVE_BITS | wave
            lingers = any(touch.use.lingers for touch in shadow.touches.get(site.address, ()))
            is_old = lingers and hit.other < shadow.rows[Space.LDS].longest
            return _Earlier(site, who, Lack.WAIT if is_old or who == hit.who else Lack.ORDER)
        workgroup, barriers = divmod(hit.other - 1, 1 << layout.clock_shift(launch))
        lack = Lack(hit.word >> layout.COUNTER_SHIFT & 3)
        is_unnumbered = lack is not Lack.ORDER and hit.word >> shadow.site_bits & highest == highest
        return _Earlier(site, workgroup << WAVE_BITS | wave, lack, barriers, is_unnumbered)


class ShadowSession(ReportingSession):
    workgroups_max = layout.WORKGROUPS_MAX

    def __init__(
        self, instrumenter: Instrumenter, code: CodeObject, device: Device, options: EngineOptions
    ) -> None:
        super().__init__(instrumenter, code, device, options)
        self._shadows: dict[Sites, Shadow] = {}
        self._executed: dict[Sites, set[int]] = {}

    def prepare(self, launch: Launch, schedule: Schedule, sites: Sites) -> tuple[ReportBuffer, Allocation]:
        if sites not in self._shadows:
            self._shadows[sites] = Shadow(sites)
        return self._shadows[sites].report, self._shadows[sites].allocate(self.device, launch)

    def written(self, sites: Sites, buffer: Allocation) -> Sequence[range]:
        return self._shadows[sites].written(self.device, buffer)

    def read(
        self, launch: Launch, sites: Sites, report: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, list[Finding]]:
        executed, troubles = report.executed(data), report_buffer.engine_counter(data)
        self._executed.setdefault(sites, set()).update(executed)
        self.builder.add_gaps(kind.gap(launch.kernel) for each, kind in _TROUBLES.items() if troubles & each)
        for address in sorted(self._shadows[sites].unbounded & executed)[:1]:
            access = mention(describe(self.target.original, launch.kernel, address))
            self.builder.add_gap(GapKind.LONG_FLIGHT.gap(launch.kernel, access=access, barriers=LONGEST))
        explainer, flags = Explainer(self.target.original, launch, sites, self.device), Flags(sites, executed)
        findings = []
        # A clock that has run over is another workgroup's, so no hit can be trusted.
        for hit in () if troubles & Trouble.CLOCK_FULL else report.hits(data):
            earlier = _Earlier.of(hit, self._shadows[sites], launch)
            if earlier is None:
                self.builder.add_gap(GapKind.SHADOW_OVERWRITTEN.gap(launch.kernel))
            elif earlier.is_unnumbered:
                self.builder.add_gap(GapKind.SHADOW_COUNT_FULL.gap(launch.kernel))
            elif _may_be_ordered(earlier, hit, flags) or flags.may_be_one(earlier.site, hit.site):
                self._undecided(launch, earlier.site, hit.site)
            elif not (troubles & Trouble.SLOT_TAKEN and _rests_on_slot(earlier, hit)):
                is_own_wait = earlier.lack is Lack.WAIT and earlier.who == hit.who
                fault = MissingEdge.OWN_WAIT if is_own_wait else _FAULTS[earlier.lack]
                findings.append(explain_pair(explainer, earlier.site, earlier.who, hit, fault))
        return RaceResult((), executed, executed, report_buffer.accesses(data), 0, ()), findings

    def result(self) -> EngineResult:
        result, code = super().result(), self.target.original
        hidden = (each for sites, ran in self._executed.items() for each in hidden_waits(code, sites, ran))
        return replace(result, findings=merge_findings([*result.findings, *hidden]))

    def _undecided(self, launch: Launch, first: Site, second: Site) -> None:
        one, another = (
            mention(describe(self.target.original, launch.kernel, at.address)) for at in (first, second)
        )
        self.builder.add_gap(GapKind.FLAG_ORDER.gap(launch.kernel, first=one, second=another))


def _may_be_ordered(earlier: _Earlier, hit: Hit, flags: Flags) -> bool:
    """The probe has said whether flags were read in time. The code says whether any was written."""
    is_own = earlier.who == hit.who
    if earlier.lack is Lack.WAIT and is_own:
        return False
    if earlier.lack in (Lack.WAIT, Lack.ACQUIRE) and not hit.in_lds and not is_own and flags.are_released:
        return True
    if hit.slot != layout.UNDECIDED:
        return False
    if earlier.lack in (Lack.RELEASE, Lack.ACQUIRE):
        return flags.are_written
    is_near = earlier.who >> WAVE_BITS == hit.who >> WAVE_BITS
    return flags.may_follow(earlier.site) if is_near else flags.may_publish(earlier.site, earlier.barriers)


def _rests_on_slot(earlier: _Earlier, hit: Hit) -> bool:
    """Whether it depends on what another workgroup in the same slot overwrites: counts, or the mirror."""
    stores = (
        each.kind is Class.STORE or (each.access and each.access.to_lds) for each in (earlier.site, hit.site)
    )
    return earlier.lack is not Lack.ORDER or (hit.in_lds and all(stores))


ENGINE = PatchingEngine(INSTRUMENTER, ShadowSession)

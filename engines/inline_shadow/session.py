"""Runs kernels that carry the inline-shadow probes, and explains what they caught and what they could not."""

from __future__ import annotations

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
from engines.inline_shadow.hidden import hidden_waits
from engines.inline_shadow.layout import Lack, Shadow, Trouble
from engines.inline_shadow.probes import INSTRUMENTER
from engines.locations import describe, mention
from engines.ordering import RaceResult
from engines.ordering.state import MissingEdge
from engines.patching import report_buffer
from engines.patching.pairs import explain_pair
from engines.patching.report_buffer import WAVE_BITS, Hit, ReportBuffer
from engines.patching.report_session import NotingSession
from engines.races import Explainer
from engines.result import EngineResult, merge_findings
from engines.sites import Class, Site, Sites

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
    """The access whose key a catch holds."""

    site: Site
    who: int
    lack: Lack
    # Of an access to global memory: the barriers that its wave had passed, and whether the wave had made more
    # accesses than a key can count.
    barriers: int = 0
    is_unnumbered: bool = False

    @staticmethod
    def of(catch: Hit, shadow: Shadow, launch: Launch) -> _Earlier | None:
        """A catch has the key's clock, which in LDS counts from the catcher's, and its low half."""
        index, highest = catch.word & (1 << shadow.site_bits) - 1, (1 << shadow.operation_bits) - 1
        if index >= len(shadow.book.sites):
            return None
        site, wave = shadow.book.sites[index], catch.word >> layout.WAVE_SHIFT
        if catch.in_lds:
            who = catch.who >> WAVE_BITS << WAVE_BITS | wave
            lingers = any(touch.use.lingers for touch in shadow.touches.get(site.address, ()))
            is_old = lingers and catch.other < shadow.rows[Space.LDS].longest
            return _Earlier(site, who, Lack.WAIT if is_old or who == catch.who else Lack.ORDER)
        workgroup, barriers = divmod(catch.other - 1, 1 << layout.clock_shift(launch))
        lack = Lack(catch.word >> layout.COUNTER_SHIFT & 3)
        is_unnumbered = lack is not Lack.ORDER and catch.word >> shadow.site_bits & highest == highest
        return _Earlier(site, workgroup << WAVE_BITS | wave, lack, barriers, is_unnumbered)


class Shadowing(NotingSession):
    workgroups_max = layout.WORKGROUPS_MAX

    def __init__(self, code: CodeObject, device: Device, options: EngineOptions) -> None:
        super().__init__(code, device, options, INSTRUMENTER)
        self._shadows: dict[Sites, Shadow] = {}
        self._executed: dict[Sites, set[int]] = {}

    def prepare(self, launch: Launch, schedule: Schedule, sites: Sites) -> tuple[ReportBuffer, Allocation]:
        if sites not in self._shadows:
            self._shadows[sites] = Shadow(sites)
        return self._shadows[sites].book, self._shadows[sites].allocate(self.device, launch)

    def read(
        self, launch: Launch, sites: Sites, book: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, list[Finding]]:
        executed, troubles = book.executed(data), report_buffer.engine_counter(data)
        self._executed.setdefault(sites, set()).update(executed)
        self.builder.add_gaps(kind.gap(launch.kernel) for each, kind in _TROUBLES.items() if troubles & each)
        explainer, flags = Explainer(self.target.original, launch, sites, self.device), Flags(sites, executed)
        findings = []
        # A clock that has run over is another workgroup's, so nothing that was caught can be trusted.
        for catch in () if troubles & Trouble.CLOCK_FULL else book.catches(data):
            earlier = _Earlier.of(catch, self._shadows[sites], launch)
            if earlier is None:
                self.builder.add_gap(GapKind.SHADOW_OVERWRITTEN.gap(launch.kernel))
            elif earlier.is_unnumbered:
                self.builder.add_gap(GapKind.SHADOW_COUNT_FULL.gap(launch.kernel))
            elif _may_be_ordered(earlier, catch, flags):
                self._undecided(launch, earlier.site, catch.site)
            elif not (troubles & Trouble.SLOT_TAKEN and _rests_on_slot(earlier, catch)):
                is_own_wait = earlier.lack is Lack.WAIT and earlier.who == catch.who
                fault = MissingEdge.OWN_WAIT if is_own_wait else _FAULTS[earlier.lack]
                findings.append(explain_pair(explainer, earlier.site, earlier.who, catch, fault))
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


def _may_be_ordered(earlier: _Earlier, catch: Hit, flags: Flags) -> bool:
    """The probe has said whether flags were read in time. The code says whether any was written."""
    is_own = earlier.who == catch.who
    if earlier.lack is Lack.WAIT and is_own:
        return False
    if earlier.lack in (Lack.WAIT, Lack.ACQUIRE) and not catch.in_lds and not is_own and flags.are_released:
        return True
    if catch.slot != layout.UNDECIDED:
        return False
    if earlier.lack in (Lack.RELEASE, Lack.ACQUIRE):
        return flags.are_written
    is_near = earlier.who >> WAVE_BITS == catch.who >> WAVE_BITS
    return flags.may_follow(earlier.site) if is_near else flags.may_publish(earlier.site, earlier.barriers)


def _rests_on_slot(earlier: _Earlier, catch: Hit) -> bool:
    """Whether it depends on what another workgroup in the same slot overwrites: counts, or the mirror."""
    stores = (
        each.kind is Class.STORE or (each.access and each.access.to_lds)
        for each in (earlier.site, catch.site)
    )
    return earlier.lack is not Lack.ORDER or (catch.in_lds and all(stores))

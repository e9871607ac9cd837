"""Runs kernels that carry the sampled engine's probes, and explains the watchpoints that were hit."""

import os

from msgspec.structs import replace

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch, Schedule
from engines.engine import EngineError, EngineOptions
from engines.findings import Finding
from engines.gaps import GapKind
from engines.ordering import RaceResult
from engines.patching import report_buffer
from engines.patching.engine import PatchingEngine
from engines.patching.pairs import explain_pair
from engines.patching.report_buffer import ReportBuffer
from engines.patching.report_session import ReportingSession
from engines.races import Explainer
from engines.result import EngineResult
from engines.sampled import plan, probes, watchpoints
from engines.sampled.uses import use_of
from engines.sites import Sites
from patcher.probes import Instrumenter

PERIOD_VARIABLE = "WAVESAN_SAMPLE_PERIOD"
_PERIOD_MAX = 1 << 16
_BLIND_SPOTS = (
    "sampled cannot see races through a missing wait, release or acquire, nor a fence that is too narrow."
)


def _chosen_period() -> int:
    text = os.environ.get(PERIOD_VARIABLE, "").strip() or str(plan.DEFAULT_PERIOD)
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _PERIOD_MAX):
        raise EngineError(
            f"{PERIOD_VARIABLE} must be a whole number from 1 to {_PERIOD_MAX:,}, not {text!r}."
        )
    return int(text)


class SampledSession(ReportingSession):
    """`plan` says what the period means. By default it is what the environment says."""

    def __init__(
        self,
        instrumenter: Instrumenter,
        code: CodeObject,
        device: Device,
        options: EngineOptions,
        period: int | None = None,
    ) -> None:
        self._period = period or _chosen_period()
        super().__init__(instrumenter, code, device, options)
        self._watched = self._accesses = 0

    def prepare(self, launch: Launch, schedule: Schedule, sites: Sites) -> tuple[ReportBuffer, Allocation]:
        report = ReportBuffer(sites)
        return report, probes.allocate(self.device, launch, report, schedule.seed, self._period)

    def read(
        self, launch: Launch, sites: Sites, report: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, list[Finding]]:
        watched, executed = report_buffer.engine_counter(data), report.executed(data)
        self._watched += watched
        self._accesses += max(report_buffer.accesses(data), watched)
        if not watched and any(use_of(sites.at[address]) for address in executed):
            self.builder.add_gap(GapKind.EMPTY_SAMPLE.gap(launch.kernel, variable=PERIOD_VARIABLE))
        explainer = Explainer(self.target.original, launch, sites, self.device)
        hits = [hit for hit in report.hits(data) if hit.word >> watchpoints.SITE_SHIFT < len(report.sites)]
        findings = [
            explain_pair(explainer, report.sites[hit.word >> watchpoints.SITE_SHIFT], hit.other, hit)
            for hit in hits
        ]
        return RaceResult((), executed, executed, watched, 0, ()), findings

    def result(self) -> EngineResult:
        result = super().result()
        share = self._watched / max(self._accesses, 1)
        sample = (
            f"This is a sample: {self._watched:,} of {self._accesses:,} accesses ({share:.1%}) were watched."
        )
        return replace(result, notes=(sample, _BLIND_SPOTS, *result.notes))


ENGINE = PatchingEngine(probes.INSTRUMENTER, SampledSession)

"""Runs kernels that carry the sampled engine's probes, and explains the watchpoints that were hit."""

from __future__ import annotations

from msgspec.structs import replace

from cdna.codeobject import CodeObject
from cdna.device import Allocation, Device, Launch, Schedule
from engines.engine import EngineOptions
from engines.findings import Finding
from engines.gaps import GapKind
from engines.ordering import RaceResult
from engines.patching import report_buffer
from engines.patching.pairs import explain_pair
from engines.patching.report_buffer import ReportBuffer
from engines.patching.report_session import NotingSession
from engines.races import Explainer
from engines.result import EngineResult
from engines.sampled import PERIOD_VARIABLE, probes, watchpoints
from engines.sampled.uses import use_of
from engines.sites import Sites

_BLIND_SPOTS = (
    "sampled cannot see races through a missing wait, release or acquire, nor a fence that is too narrow."
)


class Sampling(NotingSession):
    def __init__(self, code: CodeObject, device: Device, options: EngineOptions, period: int) -> None:
        super().__init__(code, device, options, probes.INSTRUMENTER)
        self._setting = probes.setting_for(period)
        self._watched = self._accesses = 0

    def prepare(self, launch: Launch, schedule: Schedule, sites: Sites) -> tuple[ReportBuffer, Allocation]:
        book = ReportBuffer(sites)
        return book, book.allocate(self.device, launch, schedule.seed, watchpoints.TABLE_BYTES, self._setting)

    def read(
        self, launch: Launch, sites: Sites, book: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, list[Finding]]:
        watched, executed = report_buffer.engine_counter(data), book.executed(data)
        self._watched += watched
        self._accesses += max(report_buffer.accesses(data), watched)
        if not watched and any(use_of(sites.at[address]) for address in executed):
            self.builder.add_gap(GapKind.EMPTY_SAMPLE.gap(launch.kernel, variable=PERIOD_VARIABLE))
        explainer = Explainer(self.target.original, launch, sites, self.device)
        catches = [
            catch for catch in book.catches(data) if catch.word >> watchpoints.SITE_SHIFT < len(book.sites)
        ]
        findings = [
            explain_pair(explainer, book.sites[catch.word >> watchpoints.SITE_SHIFT], catch.other, catch)
            for catch in catches
        ]
        return RaceResult((), executed, executed, watched, 0, ()), findings

    def result(self) -> EngineResult:
        result = super().result()
        share = self._watched / max(self._accesses, 1)
        sample = (
            f"This is a sample: {self._watched:,} of {self._accesses:,} accesses ({share:.1%}) were watched."
        )
        return replace(result, notes=(sample, _BLIND_SPOTS, *result.notes))

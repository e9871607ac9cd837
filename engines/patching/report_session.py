"""The base session of an engine whose probes find races on the device and record them in a report buffer."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from cdna.device import Allocation, Completion, Launch, Schedule
from engines.findings import Finding, FindingKind
from engines.gaps import GapKind
from engines.locations import mention
from engines.ordering import RaceResult
from engines.patching import report_buffer
from engines.patching.report_buffer import ReportBuffer
from engines.patching.session import ProbedSession
from engines.sites import Sites

_NOTHING = RaceResult((), frozenset(), frozenset(), 0, 0, ())


def split(who: int) -> tuple[int, int]:
    """A wave's workgroup, by its flat index, and its index there."""
    return divmod(who, 1 << report_buffer.WAVE_BITS)


class ReportingSession(ProbedSession, ABC):
    workgroups_max = report_buffer.WORKGROUPS_MAX

    def prepare(self, launch: Launch, schedule: Schedule, sites: Sites) -> tuple[ReportBuffer, Allocation]:
        """A blank report buffer for one dispatch, followed by whatever tables the engine has."""
        report = ReportBuffer(sites)
        return report, report.allocate(self.device, launch, schedule.seed)

    def written(self, sites: Sites, buffer: Allocation) -> Sequence[range]:
        """The offsets in a buffer that a finished dispatch may have changed."""
        return [range(buffer.size)]

    @abstractmethod
    def read(
        self, launch: Launch, sites: Sites, report: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, Iterable[Finding]]:
        """What a filled report buffer says was covered, and what was found."""

    def dispatch(self, launch: Launch, schedule: Schedule) -> Completion:
        sites, races = self.probed_sites(launch), _NOTHING
        if sites is None:
            outcome = self.run(launch, schedule)
        elif math.prod(launch.workgroups) > self.workgroups_max:
            self.builder.add_gap(GapKind.GRID_TOO_LARGE.gap(limit=self.workgroups_max))
            outcome = self.run(launch, schedule)
        else:
            report, buffer = self.prepare(launch, schedule, sites)
            written: Sequence[range] = ()
            try:
                outcome = self.run(launch, schedule, buffer)
                data = self.device.read(buffer.address, report.end)
                if outcome.completion.finished and not outcome.faults:
                    written = self.written(sites, buffer)
            finally:
                self.device.free(buffer, written=written)
            races, findings = self.read(launch, sites, report, data)
            self.builder.add_findings(each for each in findings if self._is_used(launch, sites, each))
        self.builder.add_findings(outcome.faults)
        self.builder.add_gaps(outcome.gaps)
        self.builder.add_dispatch(launch, races, outcome.completion)
        return outcome.completion

    def _is_used(self, launch: Launch, sites: Sites, finding: Finding) -> bool:
        """A load races only if its wave uses the value. Where only a trace could tell, that is a gap."""
        read = next((each for each in finding.accesses if each.action == "read"), None)
        stores = sites.consumers.of(read.offset) if read and finding.kind is FindingKind.RACE else None
        if read is None or stores is None:
            return True
        in_place = finding.space == "global" and all(
            each is read or (each.offset in stores and each.workgroup == read.workgroup)
            for each in finding.accesses
        )
        if stores and in_place and sites.consumers.may_be_skipped(read.offset):
            self.builder.add_gap(GapKind.MAYBE_UNUSED.gap(launch.kernel, load=mention(read)))
            return False
        return bool(stores)

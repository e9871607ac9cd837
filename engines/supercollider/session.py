"""Runs kernels that carry the supercollider's probes, and reports the changes that they saw."""

from cdna.codeobject import CodeObject
from cdna.device import Launch
from cdna.isa import TARGETS, decode_range
from engines.findings import Bytes, Finding, FindingKind, Missing, Severity
from engines.locations import describe
from engines.ordering import RaceResult
from engines.patching import report_buffer
from engines.patching.engine import PatchingEngine
from engines.patching.report_buffer import Hit, ReportBuffer
from engines.patching.report_session import ReportingSession, split
from engines.races import bytes_at
from engines.sites import Class, Sites
from engines.supercollider.probes import INSTRUMENTER
from patcher.manifest import KernelMap

_LIMITS = (
    "supercollider sees a race only if a write changes a value while another wave is delayed at it, so "
    "finding none is no proof; more --schedules find more. Its own waits hide missing-wait bugs, and it "
    "cannot see a missing release or acquire."
)


def _sleeps(code: CodeObject, start: int, end: int) -> list[int]:
    listing = decode_range(TARGETS[code.target], code.read(start, end - start), start)
    pairs = zip(listing.addresses, listing.instructions, strict=True)
    return [address for address, instruction in pairs if instruction.mnemonic == "s_sleep"]


class SuperColliderSession(ReportingSession):
    notes = (_LIMITS,)

    def delays(self, layout: KernelMap) -> set[int]:
        code = self.target.patched
        found: set[int] = set()
        ends = [*layout.starts[1:], layout.end]
        for span in zip(layout.starts, layout.places, strict=True), zip(layout.afters, ends, strict=True):
            for start, end in span:
                if start < end:
                    found.update(_sleeps(code, start, end))
        return found

    def read(
        self, launch: Launch, sites: Sites, report: ReportBuffer, data: bytes
    ) -> tuple[RaceResult, list[Finding]]:
        executed = report.executed(data)
        races = RaceResult((), executed, executed, report_buffer.accesses(data), 0, ())
        return races, [self._finding(launch, hit) for hit in report.hits(data)]

    def _finding(self, launch: Launch, hit: Hit) -> Finding:
        site, (workgroup, wave) = hit.site, split(hit.who)
        assert site.access is not None
        action, size = "read" if site.kind is Class.LOAD else "write", site.access.width
        access = describe(
            self.target.original, launch.kernel, site.address, action, launch.workgroup_at(workgroup), wave
        )
        if hit.in_lds:
            space, missing = "lds", Missing.BARRIER
            memory = Bytes(buffer=None, start=hit.address & 0xFFFFFFFF, size=size)
        else:
            space, missing, memory = "global", Missing.ORDERING, bytes_at(self.device, hit.address, size)
        return Finding(
            kind=FindingKind.RACE,
            severity=Severity.ERROR,
            space=space,
            missing=missing,
            group=f"{launch.kernel.name}: changes in {memory.buffer or space}",
            count=hit.times,
            accesses=(access,),
            message=f"Another wave changed these bytes while this wave was delayed at its {action}; "
            "--engine record-replay names the other access.",
            bytes=memory,
        )


ENGINE = PatchingEngine(INSTRUMENTER, SuperColliderSession)

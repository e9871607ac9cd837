"""A checker from another package needs one module and one entry point."""

import os
import subprocess
import sys

from cdna.asmkernel import AsmKernel

MODULE = """
from cdna import native
from cdna.emulator.observer import Observer
from engines.faults import CheckerFault
from engines.findings import FindingKind


class Misaligned(CheckerFault):
    def finding(self, explainer):
        return explainer.finding(self, FindingKind.OUT_OF_BOUNDS, "The access is not aligned.")


class Alignment(Observer):
    @native.inline
    def access(self, slot, step, span, lanes, effect, rows):
        if not step.scalar and native.pack(span.offsets & 3 != 0) & lanes:
            self.handle.report(slot, 0, step.site)

    def faults(self, reported, run):
        return [each.to(Misaligned) for each in reported]


CHECKER = Alignment()
"""
BODY = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_lshlrev_b32 v1, 3, v0
    s_waitcnt lgkmcnt(0)
    global_store_dword v1, v0, s[4:5]
    global_store_dword v1, v0, s[4:5] offset:513
"""
SCRIPT = """
import sys, numpy, wavesan
report = wavesan.check(sys.argv[1], grid=1, block=64, args=[numpy.zeros(512, "u4")])
print(report.verdict, [(each.message, each.accesses[0].instruction[-3:]) for each in report.findings])
"""


def test_its_finding_reaches_the_report(tmp_path):
    (tmp_path / "alignment.py").write_text(MODULE)
    metadata = tmp_path / "alignment-1.0.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: alignment\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text("[wavesan.checkers]\nalignment = alignment:CHECKER\n")
    kernel = tmp_path / "kernel.hsaco"
    kernel.write_bytes(AsmKernel(BODY, args=("ptr",)).build().data)

    def answer(**environment):
        command = [sys.executable, "-c", SCRIPT, kernel]
        return subprocess.check_output(command, env=os.environ | environment, text=True).strip()

    assert answer() == "pass []"
    assert answer(PYTHONPATH=str(tmp_path)) == "fail [('The access is not aligned.', '513')]"

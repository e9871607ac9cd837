"""`pytest --wavesan` on a torch user's suite, which runs once, in a process of its own."""

import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

PROGRAMS = Path(__file__).parent / "programs"
CASES = {
    name: finding
    for finding, name in re.findall(
        r'^(?:@expect\("(.*)"\)\n)?def (test_\w+)', (PROGRAMS / "cases.py").read_text(), re.MULTILINE
    )
}


def run_pytest(folder, *arguments):
    saved = [f"--junitxml={folder}/junit.xml", f"--wavesan-report={folder}/report.json"]
    options = ["--wavesan", "-q", "-c", "/dev/null", f"--rootdir={folder}", "--noconftest", *saved]
    ran = subprocess.run(
        [sys.executable, "-m", "pytest", *options, *arguments], cwd=folder, capture_output=True, text=True
    )
    assert (folder / "report.json").exists(), ran.stdout + ran.stderr
    failures = {
        case.get("name"): "".join(each.text for each in case if each.tag in ("failure", "error"))
        for case in ElementTree.parse(folder / "junit.xml").iter("testcase")
    }
    whole = json.loads((folder / "report.json").read_text())
    reports = {each["name"].rpartition("::")[2]: each for each in whole["reports"]}
    return SimpleNamespace(ran=ran, failures=failures, whole=whole, reports=reports)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    return run_pytest(tmp_path_factory.mktemp("session"), PROGRAMS / "cases.py")


def test_each_case_passes_or_fails_for_its_own_reason(session):
    """One test, so that pytest-xdist does not run the suite once for each of its workers."""
    assert {name.partition("[")[0] for name in session.failures} == set(CASES)
    for name, failure in session.failures.items():
        report, expected = session.reports.get(name), CASES[name.partition("[")[0]]
        if not expected:
            assert not failure, f"{name}: {failure}"
            assert report is None or report["verdict"] == "pass", report
        else:
            assert failure.startswith("wavesan: "), f"{name}: {failure}"
            assert {each["kind"] for each in report["findings"]} == {expected} or expected in report["reason"]

    loop = session.reports["test_a_benchmark_loop"]
    assert sum(each["count"] for each in loop["dispatches"]) == 208
    assert loop["coverage"]["dispatches"] <= 10
    assert session.reports["test_every_configuration_is_checked"]["coverage"]["dispatches"] == 3
    (race,) = session.reports["test_a_side_stream_does_not_wait_for_the_default_one"]["findings"]
    assert [Path(each["file"]).name for each in race["accesses"]] == ["cases.py"] * 2
    assert (race["missing"], race["bytes"]["buffer"]) == ("stream-order", "source")
    (race,) = session.reports["test_freed_memory_is_reused_while_another_stream_reads_it"]["findings"]
    assert race["bytes"]["buffer"] == "source" and "record_stream" in race["message"]
    assert (session.whole["verdict"], session.ran.returncode) == ("fail", 1)
    assert re.search(
        r"^wavesan: fail: \d+ launches in \d+ tests \(\d+ pass, ", session.ran.stdout, re.MULTILINE
    )


SUITE = f"""
import sys
import pytest, torch
sys.path.insert(0, {str(PROGRAMS)!r})
from kernels import total

@pytest.fixture(scope="module")
def summed():
    total[(4,)](torch.arange(256.0, device="cuda"), torch.zeros(1, device="cuda"), False)

def test_summed(summed):
    pass

def test_target():
    total[(4,)](torch.ones(256, device="cuda"), torch.zeros(1, device="cuda"), True)
    assert "MI300X" in torch.cuda.get_device_name()
"""


def test_the_controller_of_xdist_reports_what_happened_outside_the_tests_too(tmp_path):
    (tmp_path / "test_suite.py").write_text(SUITE)
    session = run_pytest(tmp_path, "-n1", "--wavesan-target=gfx942", "--wavesan-expect-dispatches=3")
    assert not any(session.failures.values()), session.failures
    verdicts = {name: report["verdict"] for name, report in session.reports.items()}
    assert verdicts == {"test_target": "pass", "outside the tests": "fail"}
    assert session.ran.returncode == 1
    assert "error: race" in session.ran.stdout and "Expected 3 dispatches" in session.ran.stdout


def test_what_a_suite_needs_of_rocm_is_named(tmp_path):
    (tmp_path / "test_import.py").write_text("import ctypes\nctypes.CDLL('librocwavesan.so')\n")
    (tmp_path / "test_call.py").write_text("def test_build():\n    raise OSError('ROCM_HOME is not set')\n")
    reports = run_pytest(tmp_path, "--continue-on-collection-errors").reports
    for name, part in (("outside the tests", "librocwavesan.so"), ("test_build", "ROCM_HOME")):
        assert f"{part}, a part of ROCm" in str(reports[name])


def test_a_session_that_launches_nothing_is_no_pass(tmp_path):
    (tmp_path / "test_suite.py").write_text("def test_nothing():\n    pass\n")
    session = run_pytest(tmp_path)
    assert (session.whole["verdict"], session.ran.returncode) == ("not_checked", 1)

"""Programs that we did not write the runtime of: IREE's, Triton's, and ROCm's device library."""

import sys

import numpy as np
import pytest

from tests.wavesan.server.building import PROGRAMS, build_program
from tests.wavesan.server.running import IREE_RUN_MODULE, compile_for_iree, run


@pytest.fixture(scope="module")
def layer(tmp_path_factory):
    return compile_for_iree(PROGRAMS / "layer.mlir", tmp_path_factory.mktemp("iree") / "layer.vmfb")


def test_iree_run_module(layer, on, tmp_path):
    random = np.random.default_rng(0)
    a, b = (random.uniform(-1, 1, (rows, 64)).astype(np.float32) for rows in (32, 64))
    np.save(tmp_path / "a.npy", a)
    np.save(tmp_path / "b.npy", b)
    files = [f"--input=@{tmp_path}/a.npy", f"--input=@{tmp_path}/b.npy", f"--output=@{tmp_path}/out.npy"]
    report = run(IREE_RUN_MODULE, "--device=hip", f"--module={layer}", *files, device=on)
    assert (report.verdict, report.coverage.dispatches) == ("pass", 2), report.reason
    assert report.engine == {"emulator": "exact", "hip": "record-replay"}[on]
    powers = np.exp(a @ b)
    np.testing.assert_allclose(np.load(tmp_path / "out.npy"), powers / powers.sum(1)[:, None], rtol=1e-4)


@pytest.fixture(scope="module")
def triton_cache(tmp_path_factory):
    return {"TRITON_CACHE_DIR": str(tmp_path_factory.mktemp("triton"))}


def test_a_triton_program_on_tritons_own_driver(triton_cache, on, capfd):
    report = run(sys.executable, PROGRAMS / "row_sums.py", device=on, env=triton_cache)
    assert report.verdict == "pass", report.reason
    assert capfd.readouterr().out == f"{sum(range(512))} {sum(range(512, 1024))}\n"


def test_a_triton_programs_race_is_told_by_its_python_line(triton_cache):
    (finding,) = run(sys.executable, PROGRAMS / "row_sums.py", "bug", env=triton_cache).findings
    line = (PROGRAMS / "row_sums.py").read_text().splitlines()[finding.accesses[0].line - 1]
    assert (finding.kind, finding.space, "tl.store" in line) == ("race", "global", True)


@pytest.fixture(scope="module")
def talk(tmp_path_factory):
    return build_program(PROGRAMS / "talk.hip", tmp_path_factory.mktemp("talk"))


def test_printf_comes_in_order_with_the_programs_own_output(talk, on, capfd):
    report = run(talk, device=on)
    assert capfd.readouterr().out == "before\n" + "wave of 64\n" * 4 + "hipSuccess\n"
    assert report.verdict == "pass", (report.reason, report.findings)


def test_a_failed_assert_is_a_finding_and_the_program_is_told(talk, capfd):
    (finding,) = run(talk, "fail").findings
    assert (finding.kind, "!fail" in finding.message) == ("trap", True)
    printed = capfd.readouterr()
    assert (printed.out, "!fail" in printed.err) == ("before\nhipErrorLaunchFailure\n", True)

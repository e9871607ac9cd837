"""Triton launches in this process, and the pytest plugin over them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import triton
from triton.tools.tensor_descriptor import TensorDescriptor

from tests.wavesan.triton_kernels import add_each, copy_tile, scale, total
from wavesan import UsageError
from wavesan.triton import emulate, tensor

X = np.arange(256, dtype=np.float32)


def test_launches_write_their_arrays_and_share_one_report():
    first, second = np.zeros(100, np.float32), np.zeros(100, np.float32)
    with emulate() as run:
        for _ in range(2):
            scale[lambda meta: (triton.cdiv(meta["n"], meta["BLOCK"]),)](
                X[::2], first, 2, 0.5, n=np.int32(100)
            )
        scale[(2,)](first, second, 1, 3.0, 100)
        scale[(0,)](first, second, 1, 9.0, 100)
    report = run.report()
    assert second.tolist() == (3 * X[:100]).tolist()
    assert report.verdict == "pass", str(report)
    assert [each.count for each in report.dispatches] == [2, 1]
    assert report.coverage.dispatches == 3


def test_a_race_is_one_finding_at_its_line_however_often_it_is_launched():
    with emulate() as once:
        total[(4,)](X, np.zeros(1, np.float32), False)
    with emulate() as twice:
        for _ in range(2):
            total[(4,)](X, np.zeros(1, np.float32), False)
    findings = twice.report().errors
    assert len(findings) == len(once.report().errors) > 0
    assert {Path(access.file).name for each in findings for access in each.accesses} == {"triton_kernels.py"}


def test_autotuning_checks_every_configuration_each_time_and_keeps_no_choice():
    configs = [triton.Config({"ATOMIC": atomic}) for atomic in (True, False)]
    tuned = triton.autotune(configs, key=[], reset_to_zero=["out"])(total)
    for _ in range(2):
        with emulate() as run:
            tuned[(4,)](X, np.zeros(1, np.float32))
        assert (run.launches, run.report().verdict) == (3, "fail")
    assert tuned.cache == {}


def test_tuples_and_tensor_descriptors():
    source, out = tensor(X.reshape(16, 16)), np.zeros((4, 16), np.float32)
    with emulate(target="gfx942") as run:
        copy_tile[(1,)](TensorDescriptor.from_tensor(source, [4, 16]), (out, 2.0))
    assert out.tolist() == (source[4:8] + 2).tolist()
    assert [each.target for each in run.report().objects] == ["gfx942"]


def test_a_cpu_tensor_is_used_in_place_and_bounded_by_its_view():
    torch = pytest.importorskip("torch")
    storage = torch.zeros(80)
    with emulate() as run:
        scale[(1,)](torch.from_numpy(X)[4:], storage[8:72], 1, 1.0, 64)
        assert (run.report().verdict, storage.tolist()) == ("pass", [0] * 8 + X[4:68].tolist() + [0] * 8)
        scale[(1,)](torch.from_numpy(X), storage[8:71], 1, 1.0, 64)
    assert [(each.kind, each.bytes.buffer) for each in run.report().findings] == [("out-of-bounds", "out")]


def test_a_scalar_atomic_on_one_half_float():
    out = np.zeros(1, np.float16)
    with emulate() as run:
        add_each[(5,)](np.ones(6, np.float16), out)
    assert (run.report().verdict, out[0]) == ("pass", 5), str(run.report())


def test_a_read_only_array_is_not_written():
    frozen = np.frombuffer(bytes(256), np.float32)
    with emulate() as run:
        scale[(1,)](X, frozen, 1, 1.0, 64)
    assert ([each.kind for each in run.report().findings], frozen.any()) == (["out-of-bounds"], False)


def test_no_launch_is_no_pass_and_triton_is_left_as_it_was():
    before = triton.JITFunction.run, triton.runtime.driver._active
    with emulate() as run:
        pass
    assert (run.report().verdict, run.report().reason) == ("not_checked", "No Triton kernel was launched.")
    assert (triton.JITFunction.run, triton.runtime.driver._active) == before


@pytest.mark.parametrize("settings", [{"shedules": 2}, {"engine": "waitcheck"}, {"target": "gfx90a"}])
def test_wrong_settings_are_refused_at_once(settings):
    with pytest.raises(UsageError), emulate(**settings):
        pass


USERS_TESTS = """
import sys
import numpy as np
import pytest

def test_nothing_is_loaded_until_it_is_wanted():
    assert not {"triton", "wavesan.api"} & set(sys.modules)

@pytest.mark.wavesan(schedules=2)
@pytest.mark.parametrize("atomic", [True, False])
def test_total(atomic):
    from tests.wavesan.triton_kernels import total
    total[(4,)](np.arange(256, dtype=np.float32), np.zeros(1, np.float32), atomic)

@pytest.mark.wavesan
def test_idle():
    pass
"""


def test_the_plugin_fails_the_test_that_raced_and_the_one_that_launched_nothing(tmp_path):
    (tmp_path / "test_users.py").write_text(USERS_TESTS)
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "--disable-plugin-autoload",
        "-p",
        "wavesan.pytest_plugin",
    ]
    command += ["-c", "/dev/null", "--rootdir", str(tmp_path), str(tmp_path)]
    output = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True).stdout
    failed = [line.split("::")[1].split()[0] for line in output.splitlines() if line.startswith("FAILED")]
    assert failed == ["test_total[False]", "test_idle"], output
    assert "2 failed, 2 passed" in output
    assert "triton_kernels.py:" in output

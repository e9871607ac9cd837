"""torch programs under `wavesan run`."""

import sys
import sysconfig
import venv
from importlib.util import find_spec
from pathlib import Path

from tests.wavesan.server.running import run

PROGRAMS = Path(__file__).parent / "programs"
NEEDED = "torch torchgen functorch triton typing_extensions sympy mpmath numpy"


def python_without_wavesan(folder):
    """An environment of its own, which has torch, Triton and a sitecustomize."""
    venv.create(folder, symlinks=True)
    packages = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    ours = Path(find_spec("torch").origin).parents[1]
    for each in (path for name in (*NEEDED.split(), "nvidia") for path in ours.glob(f"{name}*")):
        (packages / each.name).unlink(missing_ok=True)
        (packages / each.name).symlink_to(each)
    (packages / "sitecustomize.py").write_text("import sys\nsys.customized = True\n")
    return folder / "bin" / "python"


def test_a_program_in_another_environment(tmp_path, capfd):
    report = run(python_without_wavesan(tmp_path), PROGRAMS / "racy.py", target="gfx942")
    assert capfd.readouterr().out == "AMD Instinct MI300X 1024.0 True False\n", str(report)
    (finding,) = report.findings
    assert (finding.kind, Path(finding.accesses[0].file).name) == ("race", "kernels.py")
    assert finding.bytes.buffer == "out"
    assert len({each.process for each in report.dispatches}) == 2
    assert any("torch's own operators" in note for note in report.notes)


def test_a_compiled_training_step_matches_eager_torch(tmp_path):
    report = run(sys.executable, PROGRAMS / "train.py", env={"TORCHINDUCTOR_CACHE_DIR": str(tmp_path)})
    assert report.verdict == "pass", str(report)
    assert any("layer_norm_backward" in each.kernel for each in report.dispatches)
    assert [each.name for each in tmp_path.iterdir()] == ["wavesan"]


def test_ranks_exchange_device_tensors(tmp_path):
    report = run(sys.executable, PROGRAMS / "ranks.py", tmp_path / "store", env={"GLOO_SOCKET_IFNAME": "lo"})
    assert (report.verdict, report.program_exit) == ("pass", 0), str(report)


def test_another_triton_is_refused_in_one_sentence(tmp_path):
    (tmp_path / "triton.py").write_text('__version__ = "3.4.0"\n')
    report = run(sys.executable, "-c", "import triton", env={"PYTHONPATH": str(tmp_path)})
    assert report.verdict == "not_checked"
    assert report.reason == "wavesan cannot emulate a GPU for Triton 3.4.0, only for versions 3.5 to 3.9."


def test_a_library_that_dies_for_want_of_rocm_is_a_gap():
    report = run(sys.executable, "-c", "import ctypes, torch; ctypes.CDLL('librocwavesan.so')")
    assert (report.verdict, report.program_exit) == ("not_checked", 1)
    assert report.reason == "wavesan cannot emulate librocwavesan.so, a part of ROCm that this program needs."

"""The GPU path through AMD's own HIP and ROCr. `make long-real-runtime` runs the whole corpus there."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
WAVESAN, FUZZ = (Path(sys.executable).with_name(name) for name in ("wavesan", "fuzz"))


def on_rig(*command, folder=ROOT):
    command = [ROOT / "tools/real-runtime", *command]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=7200)


def built(name, folder):
    source = Path(__file__).with_name(f"{name}.hip")
    subprocess.run([WAVESAN, "cc", "--offload-arch=gfx942", source, "-o", folder / name], check=True)
    return folder / name


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return built("program", tmp_path_factory.mktemp("program"))


@pytest.fixture(scope="module")
def all_reduce(tmp_path_factory):
    return built("all_reduce", tmp_path_factory.mktemp("all_reduce"))


def test_the_device_tests_pass():
    files = "tests/cdna/hip/test_device.py", "tests/engines/record_replay/test_draining.py"
    done = on_rig(sys.executable, "-m", "pytest", "-q", "--device", "hip", *files)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("scene", "output"), [("speak", "from the kernel 127\nfirst 127\n"), ("meet", "first 1000000\n")]
)
def test_a_program_runs_on_the_runtime_alone(program, scene, output):
    done = on_rig(program, scene)
    assert (done.returncode, done.stdout) == (0, output), done.stderr


def test_a_memory_fault_ends_the_program_as_on_a_gpu(program):
    done = on_rig(program, "wild")
    assert done.returncode < 0 and "Memory access fault in reverse" in done.stderr


@pytest.mark.parametrize(
    ("scene", "kind", "words"),
    [
        ("speak", None, ""),
        ("leave", None, ""),
        ("race", "race", ""),
        ("overflow", "out-of-bounds", "which has 500 bytes"),
        ("freed", "out-of-bounds", "has been freed"),
    ],
)
def test_run_finds_what_is_wrong(program, scene, kind, words):
    report = json.loads(on_rig(WAVESAN, "run", "--device", "hip", "--json", "--", program, scene).stdout)
    assert report["verdict"] == ("fail" if kind else "pass"), report["reason"]
    assert {each["kind"] for each in report["findings"]} == {kind} - {None}
    assert all(words in each["message"] for each in report["findings"])


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_kernel_that_faults_keeps_its_evidence(program, command):
    launch = ["--kernel", "reverse", "--grid", "1", "--block", "128", "--arg", "null", "--arg", "u8=0"]
    rest = ["--", program, "wild-race"] if command == "run" else [program, *launch]
    done = on_rig(WAVESAN, command, "--device", "hip", "--json", *rest)
    messages = {each["kind"]: each["message"] for each in json.loads(done.stdout)["findings"]}
    assert "Memory access fault" in done.stderr and done.returncode == 1
    assert messages.keys() == {"race", "out-of-bounds"} and "null pointer" in messages["out-of-bounds"]


@pytest.mark.parametrize(
    ("fault", "missing"), [("none", None), ("release", "release"), ("wait", "stream-order")]
)
def test_two_kernels_that_need_each_other_finish_and_are_judged(all_reduce, fault, missing):
    report = json.loads(on_rig(WAVESAN, "run", "--device", "hip", "--json", "--", all_reduce, fault).stdout)
    assert report["verdict"] == ("fail" if missing else "pass"), report["reason"]
    assert missing is None or missing in {each["missing"] for each in report["findings"]}


def test_check_compiles_for_the_gpu_and_sees_an_overflow():
    source, launch = Path(__file__).with_name("program.hip"), "--kernel reverse --grid 1 --block 128"
    options = f"{launch} --arg i32[127] --arg u8=1 --device hip --json".split()
    [finding] = json.loads(on_rig(WAVESAN, "check", source, *options).stdout)["findings"]
    assert (finding["kind"], finding["bytes"]["start"], finding["count"]) == ("out-of-bounds", 508, 1)


def test_the_doctor_tests_the_gpu_and_writes_one_file(tmp_path):
    done = on_rig(WAVESAN, "doctor", "--device", "hip", "--seconds", "0", "--json", folder=tmp_path)
    checks = {each["name"]: each["detail"] for each in json.loads(done.stdout)["checks"]}
    assert done.returncode == 0, checks
    assert "0 of 256" in checks["GPU test: scalar atomics"] and "GPU time" in checks["GPU test: sampled"]
    [file] = tmp_path.iterdir()
    assert json.loads(file.read_text())["gpu"]["mock"]


def test_the_driver_is_asked_to_keep_probe_buffers_coherent():
    script = """
import ctypes
from cdna.hip import HipDevice, runtime, runtime_main
from tools.real_runtime.gpu import mappings
library = ctypes.CDLL(runtime.find_runtime())
class InThisProcess(runtime.Runtime):
    invoke = peek = poke = lambda self, *request: runtime_main._answer(library, *request)
for name in ("wavesan trace buffer", "arg0"):
    address = HipDevice(InThisProcess()).allocate(64, name).address
    print(*(flags >> 24 & 3 for start, size, flags in mappings() if start <= address < start + size))
"""
    tool, own = map(int, on_rig(sys.executable, "-c", script).stdout.split())
    assert tool and not own  # the two bits are KFD's EXT_COHERENT and UNCACHED


@pytest.mark.parametrize(
    ("access", "verdict"),
    [
        ("__hip_atomic_fetch_add(&bins[threadIdx.x % 7], 1, RELAXED)", "pass"),
        ("__hip_atomic_fetch_add(&bins[threadIdx.x % 9], 1, RELAXED)", "fail"),
        ("((int *)bins)[threadIdx.x % 4] = 1", "fail"),
    ],
)
def test_only_a_narrow_atomic_may_reach_into_the_dword_that_ends_a_buffer(access, verdict, tmp_path):
    source = tmp_path / "bins.hip"
    head = "#include <hip/hip_runtime.h>\n#define RELAXED __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT\n"
    source.write_text(f"{head}__global__ void count(_Float16 *bins) {{ {access}; }}")
    flags = ["--target", "gfx942", "--device", "hip", "--grid", "1", "--block", "64", "--arg", "f16[7]=0"]
    assert json.loads(on_rig(WAVESAN, "check", source, *flags, "--json").stdout)["verdict"] == verdict

"""The speed, start-up time and memory of `exact`, each beside a peer that runs on the same machine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cdna.codeobject import CodeObject
from cdna.device import Schedule
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.engine import EngineOptions
from engines.exact import ENGINE
from examples import triton

_CHECKOUT = Path(__file__).parent.parent
_CHECK = (sys.executable, "-m", "wavesan", "check")
_OCLGRIND_SIZE = 128
_TILE = 16

# One body for both sides: the HIP and the OpenCL heading each define the names that it uses.
_MATMUL = """
void tiled_matmul(GLOBAL const float *left, GLOBAL const float *right, GLOBAL float *product, int size) {
  LDS float rows[16 * 16], columns[16 * 16];
  int down = ITEM / 16, across = ITEM % 16, i = GROUP_Y * 16 + down, j = GROUP_X * 16 + across;
  float total = 0;
  for (int first = 0; first < size; first += 16) {
    rows[ITEM] = left[i * size + first + across];
    columns[ITEM] = right[(first + down) * size + j];
    BARRIER;
    for (int k = 0; k < 16; k++) total += rows[down * 16 + k] * columns[k * 16 + across];
    BARRIER;
  }
  product[i * size + j] = total;
}
"""
_AS_HIP = """
#include <hip/hip_runtime.h>
#define GLOBAL
#define LDS __shared__
#define ITEM threadIdx.x
#define GROUP_X blockIdx.x
#define GROUP_Y blockIdx.y
#define BARRIER __syncthreads()
extern "C" __global__"""
_AS_OPENCL = """
#define GLOBAL __global
#define LDS __local
#define ITEM get_local_id(0)
#define GROUP_X get_group_id(0)
#define GROUP_Y get_group_id(1)
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
__kernel"""

_SMOOTH = """
extern "C" __attribute__((global)) void smooth(const float *in, float *out, int rounds) {
  __attribute__((shared)) float tile[256];
  unsigned t = __builtin_amdgcn_workitem_id_x(), g = __builtin_amdgcn_workgroup_id_x() * 256 + t;
  for (int round = 0; round < rounds; round++) {
    tile[t] = in[g] + out[g];
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    out[g] = (tile[t] + tile[(t + 1) % 256]) / 4;
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
  }
}
"""


@dataclass(frozen=True)
class _Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


def _run(command: Sequence[object], folder: Path = _CHECKOUT, **variables: str) -> _Cost:
    words, started = [str(word) for word in command], time.perf_counter()
    with subprocess.Popen(
        words,
        cwd=folder,
        env=os.environ | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as child:
        assert child.stdout is not None
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(words)} failed:\n{output}")
    return _Cost(
        time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output
    )


def _best(command: Sequence[object], folder: Path = _CHECKOUT) -> _Cost:
    """The quickest of three, so a cold cache does not count."""
    return min((_run(command, folder) for _ in range(3)), key=lambda cost: cost.seconds)


def _row(what: str, ours: str, peer: str, ratio: str, goal: str) -> None:
    print(f"{what:<52}{ours:>10}{peer:>10}{ratio:>9}  {goal}", flush=True)


def _times(what: str, ours: float, peer: float, ratio: float, goal: str = "") -> None:
    _row(what, f"{ours:.3f} s", f"{peer:.3f} s", f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x", goal)


def _oclgrind(folder: Path) -> _Cost:
    tiles, matrix = _OCLGRIND_SIZE // _TILE, f"<size={4 * _OCLGRIND_SIZE**2} float fill=1>"
    launch = [f"{tiles * _TILE**2} {tiles} 1", f"{_TILE**2} 1 1"]
    arguments = [matrix, matrix, matrix, f"<size=4 int> {_OCLGRIND_SIZE}"]
    (folder / "matmul.cl").write_text(_AS_OPENCL + _MATMUL)
    (folder / "matmul.sim").write_text("\n".join(["matmul.cl", "tiled_matmul", *launch, *arguments, ""]))
    return _best(["oclgrind-kernel", "--num-threads", 1, "--data-races", "matmul.sim"], folder)


def _tiled_matmul(folder: Path) -> None:
    path = folder / "matmul.hsaco"
    path.write_bytes(compile_hip(_AS_HIP + _MATMUL).data)

    def check(size: int, threads: int) -> _Cost:
        matrix, tiles = f"f32[{size * size}]", size // _TILE
        launch = ["--grid", f"{tiles},{tiles}", "--block", _TILE**2, "--threads", threads]
        arguments = [
            word for each in (matrix, matrix, f"{matrix}=0", f"i32={size}") for word in ("--arg", each)
        ]
        return _best([*_CHECK, path, *launch, *arguments])

    alone = {size: check(size, 1) for size in (512, 1024)}
    if shutil.which("oclgrind-kernel"):
        peer = _oclgrind(folder)
        ours, work = alone[512], (512 / _OCLGRIND_SIZE) ** 3
        title = "tiled_matmul, work a second against oclgrind"
        _times(title, ours.seconds, peer.seconds, work * peer.seconds / ours.seconds, "at least 300x")
        _times(
            "  by CPU time", ours.cpu_seconds, peer.cpu_seconds, work * peer.cpu_seconds / ours.cpu_seconds
        )
    else:
        print("oclgrind is not installed, so there is nothing to hold tiled_matmul against.")
    for size, one in alone.items():
        two = check(size, 2)
        title = f"tiled_matmul, n = {size}, two threads against one"
        _times(title, two.seconds, one.seconds, one.seconds / two.seconds, "at least 1.7x")


def time_triton_matmul(threads: int) -> None:
    """Prints the seconds of a whole check, from loading the object on, and those of NumPy."""
    example = triton.matmul(1024, 1024, 1024, tile=(128, 128, 64))
    left, right = (np.asarray(example.arguments[name], np.float32) for name in "ab")
    ours, peer = [], []
    for _ in range(5):
        device = Emulator()
        buffers = example.upload(device)
        started = time.perf_counter()
        code = CodeObject(example.path.read_bytes())
        session = ENGINE.open(code, device, EngineOptions())
        session.dispatch(example.launch(code, buffers), Schedule(threads=threads))
        assert not session.result().findings
        ours.append(time.perf_counter() - started)
        example.check(example.download(device, buffers))
    for _ in range(20):  # afterwards, as the threads of BLAS spin for a while
        started = time.perf_counter()
        np.matmul(left, right)
        peer.append(time.perf_counter() - started)
    print(min(ours), min(peer))


def _triton_matmul() -> None:
    for threads in (1, 2):
        call = f"from benchmarks.emulator import time_triton_matmul; time_triton_matmul({threads})"
        output = _run([sys.executable, "-c", call], OPENBLAS_NUM_THREADS=str(threads)).output
        ours, peer = map(float, output.split()[-2:])
        title = f"Triton matmul, 1024 cubed, against NumPy, {threads} thread{'s' * (threads > 1)}"
        _times(title, ours, peer, ours / peer, "at most 25x")


def _start_and_memory(folder: Path) -> None:
    path = folder / "smooth.hsaco"
    path.write_bytes(compile_hip(_SMOOTH).data)

    def check(groups: int, rounds: int) -> list[object]:
        array = f"f32[{256 * groups}]"
        arguments = ["--arg", array, "--arg", f"{array}=0", "--arg", f"i32={rounds}"]
        return [*_CHECK, path, "--threads", 1, "--grid", groups, "--block", 256, *arguments]

    peer, small = _best([sys.executable, "-c", "import numba"]), _best(check(2, 2))
    cold = _run(check(2, 2), WAVESAN_CACHE=str(folder / "cache"))
    for cache, cost, goal in (("warm", small, 3), ("empty", cold, 50)):
        title = f"a small check, {cache} cache, against import numba"
        _times(title, cost.seconds, peer.seconds, cost.seconds / peer.seconds, f"at most {goal}x")
    says = "says" if "compiling" in cold.output else "DOES NOT SAY"
    print(f"  with the empty cache it {says} that it is compiling")
    usual = _run(check(4096, 8)).megabytes - small.megabytes
    for what, groups, rounds, goal in (("run's length", 4096, 80, 1), ("bytes", 40960, 8, 10)):
        more = _run(check(groups, rounds)).megabytes - small.megabytes
        title = f"memory over a small check's, 10x the {what}"
        _row(title, f"{more:.0f} MB", f"{usual:.0f} MB", f"{more / usual:.2f}x", f"about {goal}x")


def main() -> None:
    _row("", "wavesan", "peer", "ratio", "goal")
    with tempfile.TemporaryDirectory() as scratch:
        _tiled_matmul(Path(scratch))
        _triton_matmul()
        _start_and_memory(Path(scratch))


if __name__ == "__main__":
    main()

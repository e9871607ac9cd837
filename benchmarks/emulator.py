"""The speed, start-up time and memory of `exact`, each beside a peer that runs on the same machine."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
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

_HISTOGRAM = """
#include <hip/hip_runtime.h>
extern "C" __global__ void histogram(const float *samples, unsigned *bins) {
  __shared__ unsigned counts[256];
  counts[threadIdx.x] = 0;
  __syncthreads();
  float own = samples[blockIdx.x * 256 + threadIdx.x];
  for (int other = threadIdx.x; other < 16384; other += 256)
    atomicAdd(counts + (unsigned(fabsf(own - samples[other]) * 128) & 255), 1);
  __syncthreads();
  atomicAdd(bins + threadIdx.x, counts[threadIdx.x]);
}
"""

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
    print(f"{what:<58}{ours:>10}{peer:>10}{ratio:>9}  {goal}", flush=True)


def _times(what: str, ours: float, peer: float, ratio: float, goal: str = "") -> None:
    _row(what, f"{ours:.3f} s", f"{peer:.3f} s", f"{ratio:.2f}x" if ratio < 10 else f"{ratio:.0f}x", goal)


def _oclgrind(folder: Path) -> _Cost:
    tiles, matrix = _OCLGRIND_SIZE // _TILE, f"<size={4 * _OCLGRIND_SIZE**2} float fill=1>"
    launch = [f"{tiles * _TILE**2} {tiles} 1", f"{_TILE**2} 1 1"]
    arguments = [matrix, matrix, matrix, f"<size=4 int> {_OCLGRIND_SIZE}"]
    (folder / "matmul.cl").write_text(_AS_OPENCL + _MATMUL)
    (folder / "matmul.sim").write_text("\n".join(["matmul.cl", "tiled_matmul", *launch, *arguments, ""]))
    return _best(["oclgrind-kernel", "--num-threads", 1, "--data-races", "matmul.sim"], folder)


def _two_threads(what: str, one: float, two: float) -> None:
    _times(f"{what}, two threads against one", two, one, one / two, "at least 1.8x")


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
        for size, ours in alone.items():
            work = (size / _OCLGRIND_SIZE) ** 3
            title = f"tiled_matmul, n = {size}, work a second against oclgrind"
            _times(title, ours.seconds, peer.seconds, work * peer.seconds / ours.seconds, "at least 1000x")
            ratio = work * peer.cpu_seconds / ours.cpu_seconds
            _times("  by CPU time", ours.cpu_seconds, peer.cpu_seconds, ratio)
    else:
        print("oclgrind is not installed, so there is nothing to hold tiled_matmul against.")
    for size, one in alone.items():
        _two_threads(f"tiled_matmul, n = {size}", one.seconds, check(size, 2).seconds)


def _seconds(action: Callable[[], object]) -> float:
    started = time.perf_counter()
    action()
    return time.perf_counter() - started


def _check_seconds(example: triton.Example, threads: int) -> float:
    """One dispatch under `exact`, from reading the object to having the findings."""
    device = Emulator()
    buffers = example.upload(device)

    def check() -> None:
        code = CodeObject(example.path.read_bytes())
        session = ENGINE.open(code, device, EngineOptions())
        completion = session.dispatch(example.launch(code, buffers), Schedule(threads=threads))
        assert completion.finished and not session.result().findings

    seconds = _seconds(check)
    example.check(example.download(device, buffers))
    return seconds


def _attend(queries: np.ndarray, keys: np.ndarray, values: np.ndarray, *, causal: bool) -> np.ndarray:
    scores = queries @ keys.swapaxes(1, 2) * np.float32(queries.shape[-1] ** -0.5)
    if causal:
        scores = np.where(np.tri(scores.shape[-1], dtype=bool), scores, np.float32(-np.inf))
    weights = np.exp(scores - scores.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True) @ values)


def _command_seconds(example: triton.Example, threads: int) -> float:
    with tempfile.TemporaryDirectory() as folder:
        return _best([*_CHECK, example.path, *example.flags(Path(folder)), "--threads", threads]).seconds


def _against_numpy(what: str, example: triton.Example, peer: Callable[..., object], goal: int) -> float:
    """Gives NumPy's seconds."""
    arrays = [np.asarray(each, np.float32) for each in example.arguments.values() if each.ndim][:-1]
    rounds = [
        (_check_seconds(example, 1), _check_seconds(example, 2), _seconds(lambda: peer(*arrays)))
        for _ in range(4)
    ]
    one, two, numpy = map(min, zip(*rounds, strict=True))
    _times(f"{what}, against NumPy", one, numpy, one / numpy, f"at most {goal}x")
    _two_threads(what, one, two)
    return float(numpy)


def triton_rows() -> None:
    """For a process whose BLAS has one thread."""
    _against_numpy("Triton matmul", triton.matmul(1024, 1024, 1024, tile=(128, 128, 64)), np.matmul, 5)
    for what, causal, tile in (("causal flash attention", True, 64), ("flash attention", False, 128)):
        example = triton.attention(8, 2048, 64, causal=causal, tile=(tile, 64))
        numpy = _against_numpy(what, example, partial(_attend, causal=causal), 2)
        whole = _command_seconds(example, 1)
        _times("  as a command, with its start-up, against NumPy", whole, numpy, whole / numpy)
    example = triton.split_k(512, 512, 8192, tile=(64, 64, 64))
    one, two = (min(_check_seconds(example, threads) for _ in range(3)) for threads in (1, 2))
    _two_threads("split-K under a spin lock", one, two)
    _two_threads("  as a command, in all its orders", *(_command_seconds(example, each) for each in (1, 2)))


def _atomics(folder: Path) -> None:
    path, groups = folder / "histogram.hsaco", 4096
    path.write_bytes(compile_hip(_HISTOGRAM).data)
    arguments = ["--arg", "f32[1048576]", "--arg", "u32[256]=0", "--grid", groups, "--block", 256]
    one, two = (_best([*_CHECK, path, *arguments, "--threads", threads]) for threads in (1, 2))
    _two_threads("histogram with global atomics", one.seconds, two.seconds)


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
        call = "from benchmarks.emulator import triton_rows; triton_rows()"
        print(_run([sys.executable, "-c", call], OPENBLAS_NUM_THREADS="1").output, end="")
        _atomics(Path(scratch))
        _start_and_memory(Path(scratch))


if __name__ == "__main__":
    main()

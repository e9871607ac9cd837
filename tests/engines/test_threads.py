"""Kernels with atomics and flags on several host threads: the results and findings of one thread."""

import struct

import numpy as np
import pytest

from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule, Stop
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.engine import EngineOptions
from engines.exact import ENGINE
from examples import triton

GROUPS = 1200
SOURCE = """
#include <hip/hip_runtime.h>
#define KERNEL extern "C" __global__ void
__device__ unsigned work(unsigned x) {
  for (int i = 0; i < 400; i++) asm volatile("v_add_u32 %0, 1, %0" : "+v"(x));
  return x - 400;
}
KERNEL count(unsigned *out, unsigned *flags, int bug) {
  atomicAdd(out + threadIdx.x, work(1));
  if (bug && blockIdx.x == gridDim.x - 1) out[threadIdx.x] = 0;
}
KERNEL shift(unsigned *out, unsigned *flags, int bug) {
  unsigned i = blockIdx.x * 64 + threadIdx.x;
  out[i] += work(out[(i + 6400) % (gridDim.x * 64)] + 1);
}
KERNEL unwritten(unsigned *out, unsigned *flags, int bug) {
  if (flags[blockIdx.x] == work(7)) out[blockIdx.x] = 1;
  flags[blockIdx.x] = 1;
}
KERNEL chain(unsigned *out, unsigned *flags, int bug) {
  unsigned g = blockIdx.x, sum = work(1), is_late = g > gridDim.x - 100;
  if (g) {
    while (!__hip_atomic_load(flags + g - 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT)) {}
    if (bug != 1 || !is_late) __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
    sum += out[(g - 1) * 64 + threadIdx.x];
  }
  out[g * 64 + threadIdx.x] = sum;
  if (bug != 2 || !is_late) __hip_atomic_store(flags + g, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_AGENT);
}
"""


def check(name, bug, threads):
    """Gives the Completion, the findings and the output."""
    code, device = compile_hip(SOURCE), Emulator()
    out, flags = device.allocate(GROUPS * 256, "out"), device.allocate(GROUPS * 4, "flags")
    if name == "unwritten":
        device.mark_unwritten(flags.address + 2000, 2800)
    session = ENGINE.open(code, device, EngineOptions())
    kernarg = struct.pack("<QQi", out.address, flags.address, bug)
    launch = Launch(code.kernel(name), (GROUPS * 64, 1, 1), (64, 1, 1), kernarg)
    completion = session.dispatch(launch, Schedule(threads=threads, undoable=name == "chain"))
    assert not any(any(data) for _, data in completion.overwritten or ())
    return completion, session.result().findings, np.frombuffer(device.read(out.address, out.size), np.uint32)


def test_no_update_is_lost_and_no_flag_is_missed():
    completion, findings, out = check("count", 0, 3)
    assert (completion.stop, completion.threads, findings, set(out[:64])) == (None, 3, (), {GROUPS})
    completion, findings, out = check("chain", 0, 3)
    assert (completion.stop, completion.threads, findings) == (None, 3, ())
    assert np.array_equal(out, np.arange(1, GROUPS + 1).repeat(64))


@pytest.mark.parametrize("name", ["count", "chain", "shift", "unwritten"])
def test_threads_report_what_one_reports_and_leave_the_same_bytes(name):
    (_, alone, expected), (_, findings, out) = (check(name, 1, threads) for threads in (1, 2))
    assert alone and findings == alone
    assert np.array_equal(out, expected)


def test_a_flag_that_is_never_set_is_a_hang():
    assert check("chain", 2, 2)[0].stop is Stop.HANG


def test_a_triton_kernel_under_a_lock_takes_both_threads(monkeypatch):
    monkeypatch.setattr("cdna.emulator.run._ALONE", 0)
    example, device = triton.split_k(256, 256, 1024), Emulator()
    code, buffers = CodeObject(example.path.read_bytes()), example.upload(device)
    session = ENGINE.open(code, device, EngineOptions())
    assert session.dispatch(example.launch(code, buffers), Schedule(threads=2)).threads == 2
    assert not session.result().findings
    example.check(example.download(device, buffers))

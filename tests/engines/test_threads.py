"""Kernels with atomics and flags on several host threads: the results and findings of one thread."""

import numpy as np
import pytest

from cdna.device import Launch, Schedule, Stop
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.engine import EngineOptions
from engines.exact import ENGINE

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
    code, device = compile_hip(SOURCE), Emulator()
    out, flags = device.allocate(GROUPS * 256, "out"), device.allocate(GROUPS * 4, "flags")
    kernarg = b"".join(each.to_bytes(8, "little") for each in (out.address, flags.address)) + bytes(
        [bug, 0, 0, 0]
    )
    session = ENGINE.open(code, device, EngineOptions())
    launch = Launch(code.kernel(name), (GROUPS * 64, 1, 1), (64, 1, 1), kernarg)
    completion = session.dispatch(launch, Schedule(threads=threads, undoable=True))
    assert completion.threads == threads
    assert not any(any(data) for _, data in completion.overwritten)
    found = {
        (each.kind, each.missing, frozenset(it.offset for it in each.accesses))
        for each in session.result().findings
    }
    return completion.stop, found, np.frombuffer(device.read(out.address, out.size), np.uint32)


def test_no_update_is_lost_and_no_flag_is_missed():
    stop, found, out = check("count", 0, 3)
    assert (stop, found, set(out[:64])) == (None, set(), {GROUPS})
    stop, found, out = check("chain", 0, 3)
    assert (stop, found) == (None, set())
    assert np.array_equal(out, np.arange(1, GROUPS + 1).repeat(64))


@pytest.mark.parametrize("name", ["count", "chain"])
def test_threads_find_what_one_finds(name):
    alone = check(name, 1, 1)[:2]
    assert alone[1] and check(name, 1, 2)[:2] == alone


def test_a_flag_that_is_never_set_is_a_hang():
    assert check("chain", 2, 2)[0] is Stop.HANG

"""The trace is read while the kernel runs. With `pytest --device hip`, these run on the machine's GPU."""

import struct
from contextlib import closing
from functools import cache

import pytest

from cdna.device import DeviceLost, Launch, Schedule, Stop
from cdna.emulator import Emulator
from cdna.hip import HipDevice
from cdna.toolchain import compile_hip
from engines.engine import EngineOptions
from engines.exact import ENGINE as EXACT
from engines.record_replay import layout
from engines.record_replay.replay import Replay
from engines.record_replay.session import ENGINE
from tests.engines.record_replay.test_engine import with_chunks

SOURCE = """
#include <hip/hip_runtime.h>
// The barrier of round `faulty` is missing.
extern "C" __global__ void rounds(int4 *data, int count, int faulty) {
  __shared__ int4 tile[128];
  int4 own = data[blockIdx.x * 128 + threadIdx.x];
  for (int round = 0; round < count; ++round) {
    tile[threadIdx.x] = own;
    if (round != faulty) __syncthreads();
    own = tile[127 - threadIdx.x];
    own.x += round;
    __syncthreads();
  }
  data[blockIdx.x * 128 + threadIdx.x] = own;
}

// The second wave idles at the last barrier, and has not published that it passed the first.
extern "C" __global__ void lopsided(int4 *data, int count, int) {
  __shared__ int tile[128];
  tile[threadIdx.x] = count;
  __syncthreads();
  for (int round = 0; round < count && threadIdx.x < 64; ++round) {
    tile[threadIdx.x] = tile[127 - threadIdx.x] + round;
    asm volatile("" ::: "memory");
  }
  __syncthreads();
  data[blockIdx.x * 128 + threadIdx.x].x = tile[127 - threadIdx.x];
}

// No wave reaches a place at which it would publish its records.
extern "C" __global__ void endless(int *data, int, int) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  data[threadIdx.x] = tile[127 - threadIdx.x];
  for (unsigned long laps = 1; laps; ++laps) asm volatile("s_sleep 1" : "+s"(laps));
}
"""


@cache
def code(target):
    return compile_hip(SOURCE, target=target)


def check(engine, device, kernel, count=0, faulty=-1, *, target, seconds=120):
    data = device.allocate(16 * 256, "data")
    arguments = struct.pack("<Q2i", data.address, count, faulty)
    launch = Launch(code(target).kernel(kernel), (256, 1, 1), (128, 1, 1), arguments)
    with closing(engine.open(code(target), device, EngineOptions())) as session:
        return session.dispatch(launch, Schedule(seconds=seconds)), session.result(), data


def races(result):
    return {
        frozenset(access.offset for access in each.accesses)
        for each in result.findings
        if each.kind == "race"
    }


@pytest.mark.parametrize("faulty", [-1, 2999])
def test_a_trace_a_hundred_times_its_buffer_loses_nothing(device, monkeypatch, faulty):
    sizes, feed, chunks = [], Replay.feed, 5
    monkeypatch.setattr(Replay, "feed", lambda self, it: sizes.append(feed(self, it)) or sizes[-1])
    target, emulator = getattr(device, "target", "gfx950"), Emulator()
    _, ours, data = check(with_chunks(chunks), device, "rounds", 3000, faulty, target=target)
    _, exact, expected = check(EXACT, emulator, "rounds", 3000, faulty, target=target)
    assert sum(sizes) > 100 * chunks * layout.CHUNK_BYTES
    assert not ours.gaps and ours.coverage == exact.coverage
    assert races(ours) == races(exact)
    assert bool(ours.findings) == (faulty >= 0)
    if faulty < 0:
        assert device.read(data.address, data.size) == emulator.read(expected.address, data.size)


def test_a_wave_that_idles_at_a_barrier_holds_up_no_other(device):
    target = getattr(device, "target", "gfx950")
    _, ours, _ = check(with_chunks(6, backlog_bytes=1 << 20), device, "lopsided", 10_000, target=target)
    _, exact, _ = check(EXACT, Emulator(), "lopsided", 10_000, target=target)
    assert not ours.gaps and not ours.findings and ours.coverage == exact.coverage


def test_a_kernel_that_never_ends_keeps_its_race(request):
    if request.config.getoption("--device") != "hip":
        pytest.skip("it needs a GPU, or tools/real-runtime")
    device = HipDevice()
    check(ENGINE, device, "rounds", 1, target=device.target)  # so that all has started
    completion, result, _ = check(ENGINE, device, "endless", target=device.target, seconds=2)
    assert completion.stop is Stop.TIME_LIMIT and races(result)
    with pytest.raises(DeviceLost, match="time limit"):
        device.close()
    HipDevice().close()

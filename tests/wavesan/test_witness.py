import shlex

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel, kernels_source
from tests.wavesan.server.building import build_program

HEADER = "#include <hip/hip_runtime.h>\n"
SOFTMAX = "--grid 4 --block 256 --arg f32[1024] --arg f32[1024]=0"
# Each wave writes LDS, meets the other, and stores what the other wrote.
EXCHANGE = """
s_load_dwordx2 s[4:5], s[0:1], 0
v_lshlrev_b32 v1, 2, v0
v_xor_b32 v2, 256, v1
v_mov_b32 v3, 0
ds_write_b32 v1, v3
s_waitcnt lgkmcnt(0)
s_barrier
ds_write_b32 v1, v0
{between}
s_barrier
ds_read_b32 v3, v2
s_waitcnt lgkmcnt(0)
global_store_dword v1, v3, s[4:5]
"""
EXCHANGE_LAUNCH = "--grid 1 --block 128 --arg i32[128]=0"


def replayed(wavesan, command, witness):
    """The element's value under the plain command, and under the witness's flags."""
    wavesan(command, "--save usual")
    wavesan(command, "--save other", witness["reproduce"])
    return [
        np.load(f"{it}/{witness['buffer']}.npy").flat[witness["index"]].item() for it in ("usual", "other")
    ]


def witnessed(wavesan, command):
    first = wavesan(command, "--witness --json").json["findings"][0]
    usual, other = first["witness"]["values"]
    assert usual != other and replayed(wavesan, command, first["witness"]) == [usual, other]
    return first["witness"]


def test_a_witness_replays_from_its_flags_and_changes_nothing_else(wavesan, examples):
    command = f"check {examples}/demo/softmax_racy.hip {SOFTMAX}"
    assert witnessed(wavesan, command)["element"].startswith("out[")
    plain, searched = (
        wavesan(command, flag, f"--json --save s{len(flag)}").json for flag in ("", "--witness")
    )
    assert plain["coverage"] == searched["coverage"] and "witness" not in plain["findings"][0]
    assert np.array_equal(np.load("s0/arg1.npy"), np.load("s9/arg1.npy"))


def test_an_update_between_workgroups_is_lost(wavesan, write):
    write("k.hip", HEADER + "__global__ void count(int *total) { *total += blockIdx.x + 1; }")
    witness = witnessed(wavesan, "check k.hip --grid 16 --block 1 --arg i32[1]=0")
    assert witness["element"] == "total[0]" and witness["values"][1] <= 16


def test_a_late_load_shows_a_missing_wait(wavesan, examples):
    command = (
        f"check {examples}/nightly/kernels/early_use.hip --grid 1 --block 64 --arg f32[64] --arg f32[64]=0"
    )
    assert "--hostile" in witnessed(wavesan, command)["reproduce"]


def test_a_write_stays_in_flight_across_a_barrier_only_if_nothing_waits_for_it(wavesan, write):
    def build(between):
        write("k.s", kernels_source([AsmKernel(EXCHANGE.format(between=between), args=("ptr",), lds=512)]))

    build("s_nop 0")
    witness = witnessed(wavesan, f"check k.s {EXCHANGE_LAUNCH}")
    assert witness["values"] == [witness["index"] ^ 64, 0]
    build("s_waitcnt lgkmcnt(0)")
    delay = shlex.split(witness["reproduce"])[-1]
    for seed in range(6):
        assert wavesan(f"check k.s {EXCHANGE_LAUNCH} --schedule {seed} --delay {delay} --save out").code == 0
        assert np.array_equal(np.load("out/arg0.npy"), np.arange(128) ^ 64)


def test_a_race_that_changes_nothing_has_no_witness_though_atomics_reorder(wavesan, write):
    source = """
    __global__ void queue(int *next, int *order, float *sum, int *limit) {
      if (threadIdx.x == 64) *limit = 2000;
      if (*limit > 0 && threadIdx.x % 64 == 0) {
        order[atomicAdd(next, 1)] = threadIdx.x;
        atomicAdd(sum, 1.0f / (threadIdx.x + 3));
      }
    }
    """
    write("k.hip", HEADER + source)
    launch = "--grid 1 --block 1024 --arg i32[1]=0 --arg i32[16]=0 --arg f32[1]=0 --arg i32[1]=1000"
    answer = wavesan("check k.hip --witness --json", launch)
    assert answer.code == 1
    assert all(each["witness"] is None and each["tries"] == 8 for each in answer.json["findings"])


def test_witnessed_findings_come_first(wavesan, write):
    source = """
    __global__ void two(int *limit, int *total) {
      if (blockIdx.x == 1) *limit = 2000;
      __syncthreads();
      if (*(volatile int *)limit > 0) *total += blockIdx.x + 1;
    }
    """
    write("k.hip", HEADER + source)
    found = wavesan("check k.hip --witness --json --grid 4 --block 1 --arg i32[1]=1000 --arg i32[1]=0").json
    has = [bool(each["witness"]) for each in found["findings"]]
    assert has[0] and has == sorted(has, reverse=True)


def test_a_program_sees_the_witnessed_value(wavesan, write, tmp_path):
    source = """
    #include <cstdio>
    __global__ void count(int *total) { *total += blockIdx.x + 1; }
    int main(int, char **words) {
      int *total, seen;
      (void)hipMalloc(&total, 4), (void)hipMemset(total, 0, 4);
      count<<<16, 1>>>(total);
      (void)hipMemcpy(&seen, total, 4, hipMemcpyDeviceToHost);
      fprintf(fopen(words[1], "w"), "%d", seen);
    }
    """
    program = build_program(write("app.hip", HEADER + source), tmp_path)
    witness = wavesan("run --witness --json --", program, "usual").json["findings"][0]["witness"]
    wavesan("run", witness["reproduce"], "--", program, "other")
    assert [int((tmp_path / name).read_text()) for name in ("usual", "other")] == witness["values"]


@pytest.mark.parametrize("flags", ["--witness --engine sampled", "--delay here"])
def test_wrong_flags_are_refused(wavesan, examples, flags):
    assert wavesan("check", examples / "demo/softmax_racy.hip", SOFTMAX, flags).code == 2

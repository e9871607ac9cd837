import numpy as np
import pytest

from cdna.asmkernel import AsmKernel, kernels_source
from tests.wavesan.server.building import build_program
from tests.wavesan.steered import correct_cases, false_witnesses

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
HANDOFF = """
__global__ void handoff(int *data, int *ready, int *out) {
  if (blockIdx.x == 0) {
    data[threadIdx.x] = 42;
    %s
    atomicExch(ready, 1);
  } else {
    while (atomicAdd(ready, 0) == 0) {}
    %s
    *out = data[threadIdx.x];
  }
}
"""
HANDOFF_LAUNCH = "--grid 2 --block 1 --arg i32[1]=5 --arg i32[1]=0 --arg i32[1]=0"
FENCE, NARROW = "__threadfence();", "__threadfence_block();"
WRITE_BACK = 'asm volatile("buffer_wbl2 sc1" ::: "memory");'
# Correct kernels with flags, fences, locks, a grid barrier, scalar caches and accesses in flight.
SYNCHRONIZED = (
    *("fences_in_flight", "grid_sync_invalidates_first", "acquire_passed_on_in_lds", "relay_of_three"),
    *("ticket_lock", "look_back_scan", "volatile_is_a_flag", "scalar_cache_is_stale", "lds_flag"),
    *("lds_release_needs_no_wait", "lgkmcnt_capacity", "tgsplit_by_hand", "waves_that_end_early"),
)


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


def test_an_update_is_lost_though_it_looks_like_a_flag(wavesan, write):
    body = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_waitcnt lgkmcnt(0)
    global_load_dword v1, v0, s[4:5] sc0 sc1
    s_waitcnt vmcnt(0)
    v_add_u32 v1, 1, v1
    global_store_dword v0, v1, s[4:5] sc0 sc1
    s_waitcnt vmcnt(0)
    """
    write("k.s", kernels_source([AsmKernel(body, args=("ptr",))]))
    assert sorted(witnessed(wavesan, "check k.s --grid 2 --block 1 --arg i32[1]=0")["values"]) == [1, 2]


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
    assert "--late" in witness["reproduce"]
    for seed in range(3):
        flags = f"{witness['reproduce']} --schedule {seed} --save out"
        assert wavesan("check k.s", EXCHANGE_LAUNCH, flags).code == 0
        assert np.array_equal(np.load("out/arg0.npy"), np.arange(128) ^ 64)


@pytest.mark.parametrize(
    ("release", "acquire", "missing"),
    [("", FENCE, "release"), (FENCE, "", "acquire"), (FENCE, NARROW, "acquire"), (WRITE_BACK, FENCE, "wait")],
)
def test_a_load_is_stale_for_want_of_a_fence(wavesan, write, release, acquire, missing):
    write("k.hip", HEADER + HANDOFF % (release, acquire))
    finding = wavesan("check k.hip --json", HANDOFF_LAUNCH).json["findings"][0]
    assert finding["missing"] == missing and "this fault is the compiler's" in finding["advice"]
    witness = witnessed(wavesan, f"check k.hip {HANDOFF_LAUNCH}")
    assert (witness["element"], witness["values"]) == ("out[0]", [42, 5])
    assert "--stale" in witness["reproduce"]


def test_a_stale_load_never_goes_back_on_what_its_workgroup_has_read(wavesan, write):
    again = 'out[1] = *(volatile int *)data; asm volatile("" ::: "memory");'
    write("k.hip", HEADER + HANDOFF % ("", again))
    command = "check k.hip --grid 2 --block 1 --arg i32[1]=5 --arg i32[1]=0 --arg i32[2]=0"
    loads = [each["accesses"][1] for each in wavesan(command, "--json").json["findings"]]
    assert len(loads) == 2
    for load in loads:
        wavesan(command, f"--stale {load['offset']:#x} --save out")
        assert list(np.load("out/arg2.npy")) == [42, 5 if "sc1" in load["instruction"] else 42]


def test_a_poll_of_too_narrow_a_scope_never_ends(wavesan, write):
    source = """
    __global__ void k(int *ready, int *out) {
      if (blockIdx.x == 0) atomicExch(ready, 1);
      else {
        while (!__hip_atomic_load(ready + threadIdx.x, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_WORKGROUP)) {}
        *out = 7;
      }
    }
    """
    write("k.hip", HEADER + source)
    command = "check k.hip --grid 2 --block 1 --arg i32[1]=0 --arg i32[1]=0"
    witness = witnessed(wavesan, command)
    assert (witness["values"], witness["endings"]) == ([7, 0], ["finished", "hang"])
    assert "out[0] is usually 7, but 0 (the kernel hangs) with" in wavesan(command, "--witness").out


@pytest.mark.parametrize(("element", "spec"), [("char", "i8"), ("int", "i32"), ("long", "i64")])
def test_another_lane_wins_a_store(wavesan, write, element, spec):
    write(
        "k.hip", HEADER + f"__global__ void k({element} *out) {{ out[threadIdx.x / 4] = threadIdx.x + 1; }}"
    )
    witness = witnessed(wavesan, f"check k.hip --grid 1 --block 64 --arg {spec}[16]=0")
    assert witness["values"] == [4, 1] and np.array_equal(np.load("other/arg0.npy"), np.arange(1, 65, 4))


def test_one_workgroup_gets_many_rounds_ahead(wavesan, write):
    source = """
    __global__ void k(volatile int *done, int *out) {
      int first = 1;
      _Pragma("nounroll") for (int round = 0; round < 40; ++round) {
        int seen = done[round + threadIdx.x];
        if (!round) first = seen;
      }
      out[blockIdx.x] = first;
      if (blockIdx.x == 7) done[threadIdx.x] = 1;
    }
    """
    write("k.hip", HEADER + source)
    witness = witnessed(wavesan, "check k.hip --grid 8 --block 1 --arg i32[40]=0 --arg i32[8]=0")
    assert witness["values"] == [0, 1]


def test_a_race_has_a_witness_though_a_work_queue_reorders_too(wavesan, write):
    source = """
    __global__ void k(int *next, int *order, int *total) {
      __shared__ int count;
      if (threadIdx.x == 0) count = 0;
      if (threadIdx.x % 64 == 0) order[atomicAdd(next, 1)] = threadIdx.x, atomicAdd(&count, 1);
      __syncthreads();
      if (threadIdx.x == 0) *total = count;
    }
    """
    write("k.hip", HEADER + source)
    launch = "--grid 1 --block 128 --arg i32[1]=0 --arg i32[2]=0 --arg i32[1]=0"
    assert witnessed(wavesan, f"check k.hip {launch}")["element"] == "total[0]"


def test_no_steering_gives_a_correct_kernel_a_witness(tmp_path):
    found = {case.name: false_witnesses(case, tmp_path, seeds=1) for case in correct_cases(*SYNCHRONIZED)}
    assert found == {name: [] for name in SYNCHRONIZED}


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
    assert all(each["witness"] is None and each["tries"] >= 8 for each in answer.json["findings"])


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


@pytest.mark.parametrize(
    "flags", ["--witness --engine sampled", "--delay here", "--stale 0x1754 --engine sampled"]
)
def test_wrong_flags_are_refused(wavesan, examples, flags):
    assert wavesan("check", examples / "demo/softmax_racy.hip", SOFTMAX, flags).code == 2

import subprocess

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel, kernels_source
from cdna.codeobject import CodeObject
from patcher.manifest import read_manifest
from patcher.validate import validate
from tests.wavesan.server.building import build_program

HEADER = "#include <hip/hip_runtime.h>\n"
SOFTMAX = "--grid 4 --block 256 --arg f32[1024] --arg f32[1024]=0"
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
HANDOFF_LAUNCH = "--grid 2 --block 1 --arg i32[1]=0 --arg i32[1]=0 --arg i32[1]=0"
EARLY = """
s_load_dwordx2 s[4:5], s[0:1], 0
v_lshlrev_b32 v0, 2, v0
s_waitcnt lgkmcnt(0)
global_load_dword v1, v0, s[4:5]
global_load_dword v2, v0, s[4:5] offset:256
v_add_u32 v1, v1, v1
s_waitcnt vmcnt(0)
v_add_u32 v1, v1, v2
v_mov_b32_dpp v1, v1 row_shr:1
global_store_dword v0, v1, s[4:5]
"""


def kinds(answer):
    return [repair["kind"] for repair in answer.json["repairs"]]


def test_a_missing_barrier_is_inserted_and_the_result_is_a_drop_in(wavesan, examples, tmp_path):
    racy, fixed = examples / "demo/softmax_racy.hip", examples / "demo/softmax_fixed.hip"
    answer = wavesan("fix", racy, SOFTMAX, "-o out.hsaco --json")
    result = answer.json
    assert (answer.code, result["verdict"], result["outcome"], result["unrepaired"]) == (
        0,
        "pass",
        "modified",
        [],
    )
    assert [(each["kind"], each["line"], each["cost"]) for each in result["repairs"]] == [("barrier", 21, 2)]

    wavesan("compile", racy, "-o in.hsaco")
    data = (tmp_path / "out.hsaco").read_bytes()
    assert not validate((tmp_path / "in.hsaco").read_bytes(), data)
    assert read_manifest(data).mutant and CodeObject(data).symbol("__wavesan_table") is None
    assert wavesan("check out.hsaco --schedule 11 --schedules 4 --save ours", SOFTMAX).code == 0
    assert wavesan("check out.hsaco --engine record-replay", SOFTMAX).code == 0
    wavesan("check --save right", fixed, SOFTMAX)
    assert np.array_equal(np.load("ours/arg1.npy"), np.load("right/arg1.npy"))


def test_the_diff_applies_and_cures_the_source(wavesan, write, examples):
    write("k.hip", (examples / "demo/softmax_racy.hip").read_text())
    answer = wavesan("fix k.hip -o out.hsaco --json", SOFTMAX)
    assert "+  __syncthreads();\n   if (lane == 0) partial[wave] = sum;" in answer.json["diff"]
    subprocess.run(["git", "apply", "-p0"], input=answer.json["diff"], text=True, check=True)
    assert wavesan("check k.hip", SOFTMAX).code == 0


@pytest.mark.parametrize(
    ("release", "acquire", "wanted"),
    [
        ("", "__threadfence();", ["release"]),
        ("__threadfence();", "", ["acquire"]),
        ("", "", ["acquire", "release"]),
    ],
)
def test_only_the_fences_that_are_missing_are_inserted(wavesan, write, release, acquire, wanted):
    write("k.hip", HEADER + HANDOFF % (release, acquire))
    answer = wavesan("fix k.hip -o out.hsaco --json", HANDOFF_LAUNCH)
    assert (answer.code, sorted(kinds(answer))) == (0, wanted)
    assert answer.json["diff"].count("+    __threadfence();") == len(wanted)


def test_only_the_scopes_that_matter_are_widened(wavesan, write):
    body = """
    s_load_dwordx4 s[4:7], s[0:1], 0
    v_mov_b32 v1, 1
    s_waitcnt lgkmcnt(0)
    global_load_dword v3, v0, s[6:7] offset:4 sc0
    s_cmp_eq_u32 s2, 0
    s_cbranch_scc0 reader
    global_store_dword v0, v1, s[4:5]
    buffer_wbl2 sc1
    s_waitcnt vmcnt(0)
    global_store_dword v0, v1, s[6:7] sc1
    s_endpgm
    reader:
    global_load_dword v2, v0, s[6:7] sc1
    s_waitcnt vmcnt(0)
    v_cmp_eq_u32 vcc, 0, v2
    s_cbranch_vccnz reader
    buffer_inv sc0
    global_load_dword v2, v0, s[4:5]
    s_waitcnt vmcnt(0)
    global_store_dword v0, v2, s[4:5] offset:4
    """
    write("k.s", kernels_source([AsmKernel(body, args=("ptr", "ptr"))]))
    answer = wavesan("fix k.s -o out.hsaco --json --grid 2 --block 1 --arg i32[2]=0 --arg i32[2]=0")
    assert answer.code == 0
    assert [(each["code"], each["cost"]) for each in answer.json["repairs"]] == [(["buffer_inv sc1"], 0)]
    assert "+    buffer_inv sc1" in answer.json["diff"]


def test_a_barrier_goes_outside_the_branch_that_only_some_waves_take(wavesan, write):
    write(
        "k.hip",
        HEADER
        + """
__global__ void sum(int *out, int n) {
  __shared__ int tile[256];
  tile[threadIdx.x] = threadIdx.x;
  if (threadIdx.x < n) {
    out[threadIdx.x] = tile[255 - threadIdx.x];
  }
  __syncthreads();
  out[256 + threadIdx.x] = tile[threadIdx.x ^ 1];
}
""",
    )
    launch = "--grid 1 --block 256 --arg i32[512]=0"
    answer = wavesan("fix k.hip -o out.hsaco --json --arg", "i32[512]=0 --arg i32=64 --grid 1 --block 256")
    assert (answer.code, kinds(answer)) == (0, ["barrier"])
    assert "+  __syncthreads();\n   if (threadIdx.x < n) {" in answer.json["diff"]
    for count in (0, 130, 256):
        assert wavesan("check out.hsaco", launch, f"--arg i32={count}").code == 0


def test_no_barrier_goes_where_some_waves_never_arrive(wavesan, write, tmp_path):
    write(
        "k.hip",
        HEADER
        + """
__global__ void pair(int *out) {
  __shared__ int tile[128];
  if (__builtin_amdgcn_readfirstlane(threadIdx.x) < 128) {
    tile[threadIdx.x] = threadIdx.x;
    out[threadIdx.x] = tile[127 - threadIdx.x];
  }
}
""",
    )
    answer = wavesan("fix k.hip -o out.hsaco --json --grid 1 --block 256 --arg i32[128]=0")
    assert (answer.code, answer.json["repairs"], answer.json["out"]) == (1, [], None)
    assert not (tmp_path / "out.hsaco").exists()
    assert wavesan("fix k.hip -o out.hsaco --grid 1 --block 128 --arg i32[128]=0").code == 0


@pytest.mark.parametrize("amount", ["1", "threadIdx.x"])
def test_a_lost_update_is_not_hidden_behind_a_barrier(wavesan, write, amount):
    write(
        "k.hip",
        HEADER
        + f"__global__ void count(int *n) {{ if (threadIdx.x % 64 == 0) n[threadIdx.x % 2] += {amount}; }}",
    )
    answer = wavesan("fix k.hip -o out.hsaco --json --grid 1 --block 256 --arg i32[2]=0")
    assert (answer.code, answer.json["repairs"]) == (1, [])
    assert "atomic" in answer.json["unrepaired"][0]["message"]


def test_what_insertion_cannot_repair_is_listed_beside_what_it_can(wavesan, write):
    write(
        "k.hip",
        HEADER
        + """
__global__ void shift(int *out) {
  __shared__ int tile[128];
  tile[threadIdx.x] = threadIdx.x;
  out[threadIdx.x + 1] = tile[127 - threadIdx.x];
}
""",
    )
    answer = wavesan("fix k.hip -o out.hsaco --grid 1 --block 128 --arg i32[128]=0")
    assert answer.code == 1
    assert "repair: a barrier before k.hip:6" in answer.out
    assert "error: out-of-bounds" in answer.out and "error: race" not in answer.out


def test_waitcheck_repairs_every_kernel_with_the_loosest_waits(wavesan, write):
    kernels = [AsmKernel(EARLY, name, ("ptr",)) for name in ("first", "second")] + [AsmKernel("", "sound")]
    write("k.s", kernels_source(kernels))
    answer = wavesan("fix k.s -o out.hsaco --engine waitcheck --json")
    assert (answer.code, answer.json["verdict"]) == (0, "pass")
    assert [(each["kernel"], each["code"]) for each in answer.json["repairs"]] == [
        (name, [code]) for name in ("first", "second") for code in ("s_waitcnt vmcnt(1)", "s_nop 1")
    ]
    assert answer.json["diff"].count("\n+s_") == 4
    assert wavesan("check out.hsaco --engine waitcheck --json").json["findings"] == []


@pytest.mark.parametrize(
    ("loads", "wait"),
    [
        ("global_load_dword v6, v0, s[0:1]\nglobal_load_dword v90, v0, s[0:1]", "s_waitcnt vmcnt(1)"),
        ("ds_read_b32 v6, v0\nds_read_b32 v7, v0", "s_waitcnt lgkmcnt(0)"),
        ("flat_load_dword v6, v[2:3]", "s_waitcnt vmcnt(0) lgkmcnt(0)"),
    ],
)
def test_an_index_that_may_reach_a_pending_load_gets_one_wait(wavesan, write, loads, wait):
    indexed = "s_set_gpr_idx_on s2, gpr_idx(SRC0)\nv_mov_b32 v1, v4\nv_mov_b32 v2, v5\ns_set_gpr_idx_off"
    write("k.s", kernels_source([AsmKernel(f"{loads}\n{indexed}", lds=256)]))
    assert wavesan("check k.s --engine waitcheck").code == 3
    answer = wavesan("fix k.s -o out.hsaco --engine waitcheck --json")
    assert [each["code"] for each in answer.json["repairs"]] == [[wait]]
    assert (answer.code, wavesan("check out.hsaco --engine waitcheck").code) == (0, 0)


def test_a_suppressed_finding_is_left_alone(wavesan, write):
    write("k.s", kernels_source([AsmKernel(EARLY, args=("ptr",))]))
    write("known.toml", '[[suppress]]\nreason = "Measured."\nkind = "wait-state"')
    answer = wavesan("fix k.s -o out.hsaco --engine waitcheck --suppressions known.toml --json")
    assert (answer.code, kinds(answer)) == (0, ["wait"])


def test_a_sound_kernel_is_copied(wavesan, examples, tmp_path):
    wavesan("compile", examples / "demo/softmax_fixed.hip", "-o in.hsaco")
    answer = wavesan("fix in.hsaco -o out.hsaco --json", SOFTMAX)
    assert (answer.code, answer.json["outcome"], answer.json["repairs"]) == (0, "unchanged", [])
    assert (tmp_path / "out.hsaco").read_bytes() == (tmp_path / "in.hsaco").read_bytes()


def test_a_recipe_that_expects_its_race_is_repaired(wavesan, examples):
    answer = wavesan("fix", examples / "nightly/recipes/softmax-racy.toml", "-o out.hsaco --json")
    assert (answer.code, kinds(answer)) == (0, ["barrier"])


@pytest.mark.parametrize(
    ("out", "words"), [("in.hsaco", "in.hsaco"), ("out.hip", "source file"), ("no/out.hsaco", "no folder")]
)
def test_a_wrong_output_is_refused_and_costs_nothing(wavesan, examples, tmp_path, out, words):
    wavesan("compile", examples / "demo/softmax_racy.hip", "-o in.hsaco")
    before = (tmp_path / "in.hsaco").read_bytes()
    answer = wavesan(f"fix in.hsaco -o {out}", SOFTMAX)
    assert answer.code == 2 and words in answer.err
    assert (tmp_path / "in.hsaco").read_bytes() == before


def test_a_host_binary_gives_a_folder_of_repaired_objects(wavesan, write, examples, tmp_path):
    source = (examples / "nightly/kernels/early_use.hip").read_text() + "int main() {}"
    answer = wavesan(
        "fix", build_program(write("app.hip", source), tmp_path), "--engine waitcheck -o out --json"
    )
    assert (answer.code, kinds(answer)) == (0, ["wait"])
    [repaired] = (tmp_path / "out").iterdir()
    assert wavesan("check", repaired, "--grid 1 --block 64 --arg f32[64] --arg f32[64]=0 --hostile").code == 0

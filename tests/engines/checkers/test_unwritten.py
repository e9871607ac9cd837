import numpy as np
import pytest

from cdna.device import Schedule
from cdna.toolchain import compile_hip
from engines.checkers.uninitialized import UninitializedUse
from tests.cdna.emulator.harness import WAIT, build, run, save, zeros

# v4 is written in the lower 32 lanes only; v5 has a written byte and three of padding.
READ = f"""
    v_cmp_gt_u32 s[20:21], 32, v1
    s_mov_b64 exec, s[20:21]
    ds_write_b32 v2, v1
    s_mov_b64 exec, -1
    ds_read_b32 v4, v2
    {WAIT}
"""
PADDED = f"ds_write_b8 v2, v1 offset:256\nds_read_b32 v5, v2 offset:256\n{WAIT}\n"
COPY_THROUGH_LDS = f"ds_write_b32 v2, v4 offset:256\nds_read_b32 v4, v2 offset:256\n{WAIT}\n"
COPY_THROUGH_SCRATCH = f"scratch_store_dword off, v4, off\nscratch_load_dword v4, off, off\n{WAIT}\n"
PRIVATE = "s_mov_b64 s[22:23], src_private_base\nv_mov_b64 v[6:7], s[22:23]\n"
COPY_THROUGH_FLAT = f"{PRIVATE}flat_store_dword v[6:7], v4\nflat_load_dword v4, v[6:7]\n{WAIT}\n"
FEW = "s_bfm_b64 exec, 35, 0\n"  # 12 unwritten bytes may be padding
ADD = "v_add_u32 v4, 1, v4\n"


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize(
    ("body", "use"),
    [
        (save("v4"), "store"),
        (FEW + save("v4"), None),
        (ADD + save("v4"), "store"),
        (ADD + "v_mov_b32 v6, v4" + save("v6"), "store"),
        (ADD + "v_cndmask_b32 v4, 0, v4, s[20:21]" + save("v4"), None),
        (ADD + "v_cndmask_b32 v4, v4, 0, s[20:21]" + save("v4"), "store"),
        (ADD + "s_mov_b64 exec, s[20:21]" + save("v4"), None),
        (ADD + "v_mov_b32 v4, 1" + save("v4"), None),
        (ADD + f"global_load_dword v4, v2, s[8:9]\n{WAIT}\n" + ADD + save("v4"), None),
        (ADD + "scratch_store_dword off, v4, off", None),
        (FEW + COPY_THROUGH_SCRATCH + save("v4"), None),
        (COPY_THROUGH_SCRATCH + ADD + save("v4"), "store"),
        (ADD + COPY_THROUGH_SCRATCH + save("v4"), "store"),
        (ADD + COPY_THROUGH_FLAT + save("v4"), "store"),
        (ADD + COPY_THROUGH_FLAT + "s_mov_b64 exec, s[20:21]" + save("v4"), None),
        (ADD + COPY_THROUGH_FLAT + "v_mov_b32 v4, 1\n" + COPY_THROUGH_FLAT + ADD + save("v4"), None),
        (ADD + "v_mad_u64_u32 v[6:7], vcc, v2, 1, s[8:9]\nflat_store_dword v[6:7], v4", "store"),
        ("v_max_f32 v4, 1.0, v4" + save("v4"), "store"),
        ("v_min_f32 v4, 1.0, v4" + save("v4"), "store"),
        ("v_and_b32 v4, 12, v4\nglobal_load_dword v6, v4, s[8:9]", "address"),
        ("v_cmp_eq_u32 vcc, 777, v4\ns_cbranch_vccz 0", "branch"),
        ("v_cmp_eq_u32 vcc, 777, v4\ns_and_saveexec_b64 s[22:23], vcc", "branch"),
        ("v_cmp_eq_u32 vcc, 777, v4\ns_and_b64 vcc, vcc, s[20:21]\ns_cbranch_vccz 0", None),
        ("v_readlane_b32 s22, v4, 3\ns_cmp_eq_u32 s22, 9\ns_cbranch_scc1 0", None),
        ("v_readlane_b32 s22, v4, 40\ns_cmp_eq_u32 s22, 9\ns_cbranch_scc1 0", "branch"),
        (f"v_and_b32 v6, 124, v2\nds_bpermute_b32 v4, v6, v4\n{WAIT}\n" + ADD + save("v4"), None),
        (COPY_THROUGH_LDS + ADD + save("v4"), "store"),
        (PADDED + save("v5"), None),
        (PADDED + "v_and_b32 v4, 0xff, v5\n" + ADD + save("v4"), None),
        (PADDED + "v_bfe_u32 v4, v5, 8, 8\n" + ADD + save("v4"), "store"),
        (PADDED + "v_add_u32 v4, 1, v5\nglobal_store_byte v2, v4, s[8:9]", None),
        ("ds_add_u32 v2, v1", "store"),
        ("ds_wrxchg_rtn_b32 v6, v2, v1\nds_add_u32 v2, v1", None),
    ],
    ids=lambda value: str(value)[:60].replace("\n", ";"),
)
def test_only_a_value_that_matters_is_reported(body, use, hostile):
    result = run(build(READ + body, lds=512, scratch=4), zeros(), schedule=Schedule(hostile=hostile))
    assert [(type(fault), fault.use.name.lower()) for fault in result.execution.faults] == [
        (UninitializedUse, use)
    ] * bool(use)


@pytest.mark.parametrize("copy", ["", COPY_THROUGH_FLAT], ids=["straight", "through the stack"])
def test_the_fault_names_the_read(copy):
    result = run(build(READ + ADD + copy + save("v4"), lds=256, scratch=4), zeros(), groups=5)
    assert (result.mnemonic(result.fault.origin), result.fault.count) == ("ds_read_b32", 5)


def test_data_that_looks_like_the_garbage_is_still_data():
    garbage = run(build(f"ds_read_b32 v4, v2{save('v4')}", lds=256), zeros()).arrays[0]
    assert len(set(garbage)) > 32
    body = f"global_load_dword v4, v2, s[10:11]\n{WAIT}\nds_write_b32 v2, v4\nds_read_b32 v4, v2\n{WAIT}\n"
    assert np.array_equal(run(build(body + ADD + save("v4"), lds=256), zeros(), garbage).out, garbage + 1)


@pytest.mark.parametrize(
    ("storage", "found"), [("float tile[65]", 1), ("char tile[260] __attribute__((aligned(4)))", 0)]
)
def test_one_copied_element_of_an_array_of_numbers_is_no_padding(storage, found):
    code = compile_hip(f"""
        #include <hip/hip_runtime.h>
        __global__ void k(float *out) {{
          __shared__ {storage};
          ((float *)tile)[threadIdx.x] = out[threadIdx.x];
          __syncthreads();
          out[threadIdx.x] = ((float *)tile)[threadIdx.x + 1];
        }}""")
    faults = run(code, zeros(64)).execution.faults
    assert [(type(each), each.address) for each in faults] == [(UninitializedUse, 256)] * found

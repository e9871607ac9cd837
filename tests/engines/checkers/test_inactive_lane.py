import pytest

from cdna.device import Schedule
from engines.checkers.inactive_lane import InactiveLaneUse
from tests.cdna.emulator.harness import WAIT, run, save, zeros

NEGATIVE, POSITIVE = "v_sub_u32 v4, -1, v1\n", "v_add_u32 v4, 1, v1\n"
SHUFFLE = f"v_add_u32 v5, 32, v2\nds_bpermute_b32 v6, v5, v4\n{WAIT}\n"  # from 8 lanes up
SHIFT = "row_shl:1 row_mask:0xf bank_mask:0xf"
AS_FLOAT = "v_cvt_f32_i32 v4, v4\n"
TAKE_GREATER = """
    v_cmp_gt_i32 vcc, v6, v4
    s_and_saveexec_b64 s[20:21], vcc
    s_cbranch_execz 1
    v_mov_b32 v4, v6
    s_mov_b64 exec, s[20:21]
"""
FIRST_LANES = "s_mov_b64 exec, 0xff\n"


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize(
    ("body", "is_fault"),
    [
        (POSITIVE + SHUFFLE + "v_mov_b32 v4, v6", True),
        (POSITIVE + SHUFFLE + "v_mov_b32 v4, v6\n" + FIRST_LANES, False),
        (POSITIVE + SHUFFLE + "v_cmp_gt_u32 vcc, 32, v1\nv_cndmask_b32 v4, v4, v6, vcc", False),
        (POSITIVE + SHUFFLE + "v_add_u32 v4, v4, v6", False),
        (POSITIVE + SHUFFLE + "v_or_b32 v4, v4, v6", False),
        (POSITIVE + SHUFFLE + "v_and_b32 v4, v4, v6", True),
        (POSITIVE + SHUFFLE + "v_mul_lo_u32 v4, v4, v6", True),
        (POSITIVE + AS_FLOAT + SHUFFLE + "v_mul_f32 v6, -2.0, v6\nv_add_f32 v4, v4, v6", False),
        (POSITIVE + SHUFFLE + "v_max_i32 v4, v4, v6", False),
        (POSITIVE + SHUFFLE + "v_max_i32 v4, 1, v6", False),
        (POSITIVE + SHUFFLE + "v_min_i32 v4, v4, v6", True),
        (NEGATIVE + SHUFFLE + "v_max_i32 v4, v4, v6", True),
        (NEGATIVE + AS_FLOAT + SHUFFLE + "v_max_f32 v6, v4, v6\nv_sub_f32 v4, v4, v6", True),
        (NEGATIVE + SHUFFLE + TAKE_GREATER, True),
        (NEGATIVE + SHUFFLE + TAKE_GREATER + FIRST_LANES, False),
        (POSITIVE + "ds_swizzle_b32 v4, v4 offset:0x401f", True),
        (NEGATIVE + f"v_max_i32_dpp v4, v4, v4 {SHIFT} bound_ctrl:1", True),
        (NEGATIVE + f"v_max_i32_dpp v4, v4, v4 {SHIFT}", False),
        (NEGATIVE + f"v_add_u32_dpp v4, v4, v4 {SHIFT} bound_ctrl:1", False),
        (
            NEGATIVE
            + f"v_mov_b32 v6, 0\nv_mov_b32_dpp v6, v4 {SHIFT}\ns_bfm_b64 exec, 8, 32\nv_max_i32 v4, v4, v6",
            True,
        ),
        (NEGATIVE + f"v_bfrev_b32 v6, 1\nv_mov_b32_dpp v6, v4 {SHIFT}\nv_max_i32 v4, v4, v6", False),
        (POSITIVE + "v_mov_b32 v6, 1\nv_permlane32_swap_b32 v6, v4", True),
        (POSITIVE + "v_mov_b32 v6, 1\nv_permlane32_swap_b32 v4, v6", False),
        (POSITIVE + "v_readlane_b32 s20, v4, 63\nv_add_u32 v4, s20, v4", True),
        (POSITIVE + "v_readlane_b32 s20, v4, 39\nv_add_u32 v4, s20, v4", False),
        (POSITIVE + FIRST_LANES + "v_readlane_b32 s20, v4, 39\nv_add_u32 v4, s20, v4", False),
        (POSITIVE + "s_and_b64 exec, exec, exec\nv_readlane_b32 s20, v4, 63\nv_add_u32 v4, s20, v4", True),
        ("v_mov_b32 v4, 1\nv_writelane_b32 v4, 5, 63\nv_readlane_b32 s20, v4, 63\nv_mov_b32 v4, s20", False),
        (
            f"s_or_saveexec_b64 s[22:23], -1\n{POSITIVE}s_mov_b64 exec, s[22:23]\n"
            "v_readlane_b32 s20, v4, 63\nv_mov_b32 v4, s20",
            False,
        ),
    ],
    ids=lambda value: str(value)[-70:].replace("\n", ";"),
)
def test_in_a_wave_of_forty(body, is_fault, hostile):
    faults = run(body + save("v4"), zeros(), block=40, schedule=Schedule(hostile=hostile)).execution.faults
    assert [type(fault) for fault in faults] == [InactiveLaneUse] * is_fault


def test_the_fault_names_the_shuffle_and_the_lane():
    result = run(POSITIVE + SHUFFLE + save("v6"), zeros(), block=40)
    assert (result.mnemonic(result.fault.origin), result.fault.lane) == ("ds_bpermute_b32", 40)

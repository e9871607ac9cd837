import numpy as np
import pytest

from cdna.device import Schedule
from engines.checkers.missing_wait import EarlyUse
from tests.cdna.emulator.harness import LANES, WAIT, build, run, save, zeros

GLOBAL = "global_load_dword v4, v2, s[8:9]\n"
OTHER = "global_load_dword v5, v2, s[8:9]\n"
LDS = "ds_read_b32 v4, v2\n"
FLAT = "v_mov_b64 v[6:7], s[8:9]\nflat_load_dword v4, v[6:7]\n"
FLAT_LDS = "s_mov_b64 s[16:17], src_shared_base\nv_mov_b64 v[6:7], s[16:17]\nflat_load_dword v4, v[6:7]\n"
SCALAR = "s_load_dword s16, s[8:9], 0\n"
USE = "\nv_add_u32 v3, v4, v4"


def faults(body, **options):
    return run(build("ds_write_b32 v2, v1\n" + body, lds=256, agprs=4), zeros(), **options).execution.faults


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize(
    ("body", "early"),
    [
        (GLOBAL + OTHER + "s_waitcnt vmcnt(1)" + USE, False),
        (OTHER + GLOBAL + "s_waitcnt vmcnt(1)" + USE, True),
        (GLOBAL + "global_store_dword v2, v1, s[8:9]\ns_waitcnt vmcnt(1)" + USE, False),
        (GLOBAL + "s_waitcnt lgkmcnt(0)" + USE, True),
        (GLOBAL + GLOBAL + "s_waitcnt vmcnt(0)" + USE, False),
        (GLOBAL + GLOBAL + "s_waitcnt vmcnt(1)" + USE, True),
        (GLOBAL + LDS, True),
        (GLOBAL + "v_mov_b32 v4, 0", True),
        (GLOBAL + OTHER * 62 + USE, True),
        (GLOBAL + OTHER * 63 + USE, False),
        (LDS + "ds_read_b32 v5, v2\n" * 14 + USE, True),
        (LDS + "ds_read_b32 v5, v2\n" * 15 + USE, False),
        (LDS + SCALAR + "s_waitcnt lgkmcnt(1)" + USE, True),
        (SCALAR + LDS + "s_waitcnt lgkmcnt(1)\ns_mov_b32 s17, s16", True),
        (SCALAR + SCALAR, True),
        (FLAT + "s_waitcnt vmcnt(0)" + USE, True),
        (FLAT + "s_waitcnt vmcnt(0)\ns_waitcnt lgkmcnt(0)" + USE, False),
        (OTHER + FLAT + "s_waitcnt vmcnt(1)\nv_mov_b32 v3, v5", True),
        (FLAT + OTHER + "global_load_dword v8, v2, s[8:9]\ns_waitcnt vmcnt(1)\nv_mov_b32 v3, v5", False),
        (FLAT_LDS + "s_waitcnt lgkmcnt(0)" + USE, False),
        (FLAT_LDS + "s_waitcnt vmcnt(0)" + USE, True),
        ("s_mov_b64 exec, 1\n" + GLOBAL + "s_mov_b64 exec, 2" + USE, False),
        ("s_mov_b64 exec, 1\n" + GLOBAL + "s_mov_b64 exec, 2\nv_readlane_b32 s16, v4, 0", True),
        (GLOBAL + "s_setvskip 1, 0\n" + OTHER + "s_setvskip 0, 0\ns_waitcnt vmcnt(1)" + USE, True),
        ("global_load_dword a1, v2, s[8:9]\nv_mov_b32 v3, v33", True),
        (GLOBAL + "s_set_gpr_idx_on 2, gpr_idx(SRC0)\nv_mov_b32 v3, v2", True),
        (GLOBAL + "s_set_gpr_idx_on 2, gpr_idx(SRC0)\nv_mov_b32 v3, v4", False),
    ],
    ids=lambda value: str(value)[-40:].replace("\n", ";"),
)
def test_a_register_is_unusable_until_its_wait(body, early, hostile):
    assert [type(fault) for fault in faults(body, schedule=Schedule(hostile=hostile))] == [EarlyUse] * early


def test_the_fault_names_both_instructions_and_their_distance():
    result = run(GLOBAL + "s_nop 0\ns_nop 0\nv_mov_b32 v4, 1", zeros(128), groups=2, block=128)
    fault = result.fault
    assert (result.mnemonic(fault.origin), result.mnemonic(fault.site)) == ("global_load_dword", "v_mov_b32")
    assert (fault.distance, fault.overwrites, fault.count) == (3, True, 4)


def test_a_hostile_schedule_lands_loads_at_their_waits():
    body = f"""
        v_mov_b32 v4, 7
        ds_write_b32 v2, v4
        {WAIT}
        s_mov_b32 m0, 0
        global_load_lds_dword v2, s[10:11]
        global_load_dword v4, v2, s[10:11]
        v_mov_b32 v5, v4
        ds_read_b32 v6, v2
        {WAIT}
        ds_read_b32 v7, v2
    """
    code = build(body + save("v4", "v5", "v6", "v7"), lds=256)
    assert np.array_equal(run(code, zeros((4, 64)), LANES).arrays[0], [LANES] * 4)
    late = run(code, zeros((4, 64)), LANES, schedule=Schedule(hostile=True)).arrays[0]
    assert np.array_equal(late, [LANES, [7] * 64, [7] * 64, LANES])


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize(("count", "early"), [(1, False), (2, True)])
def test_in_tgsplit_mode_flat_is_counted_in_order_on_vmcnt(count, early, hostile):
    code = build(f"{FLAT}{OTHER}s_waitcnt vmcnt({count}){USE}", directives={"tg_split": 1})
    found = run(code, zeros(), schedule=Schedule(hostile=hostile)).execution.faults
    assert [type(fault) for fault in found] == [EarlyUse] * early

import numpy as np
import pytest

from cdna.codeobject import CodeObject
from engines.checkers.inactive_lane import InactiveLaneUse
from engines.checkers.lane_race.checker import LaneRace
from engines.checkers.uninitialized import UninitializedUse
from fuzz.faults.catalogue import InjectedFault
from fuzz.faults.mutants import find_mutants, inject
from tests.cdna.emulator.harness import WAIT, build, run, save, zeros

BODY = f"""
    v_add_u32 v3, 1, v1
    ds_write_b32 v2, v3
    {WAIT}
    s_barrier
    ds_write_b32 v2, v3 offset:256
    ds_read_b32 v4, v2
    v_xor_b32 v5, 4, v2
    ds_bpermute_b32 v6, v5, v3
    ds_swizzle_b32 v7, v3 offset:0x401f
    {WAIT}
    v_min_u32 v4, v4, v6
    v_add_u32 v4, v4, v7
    s_nop 1
    v_min_u32_dpp v4, v4, v4 quad_perm:[2,3,0,1] row_mask:0xf bank_mask:0xf bound_ctrl:1
    v_add_u32 v4, v4, v1
"""


@pytest.mark.parametrize(
    ("fault", "mnemonics", "kind"),
    [
        (InjectedFault.FIRST_STORE_DROPPED, ["ds_write_b32"], UninitializedUse),
        (InjectedFault.SHUFFLE_DIVERGED, ["ds_bpermute_b32", "v_min_u32_dpp"], InactiveLaneUse),
        (InjectedFault.LANES_COLLIDE, ["ds_write_b32", "ds_write_b32", "global_store_dword"], LaneRace),
    ],
)
def test_a_mutant_changes_the_result_and_has_a_fault_of_its_kind(fault, mnemonics, kind):
    code = build(BODY + save("v4"), lds=512)
    mutants, right = find_mutants(code, faults=[fault]).mutants, run(code, zeros()).out
    assert [each.instruction.split()[0] for each in mutants] == mnemonics
    for mutant in mutants:
        result = run(CodeObject(inject(code, mutant).data), zeros())
        matters = "offset:256" not in mutant.instruction
        assert np.array_equal(result.arrays[0], right) != matters
        assert bool(result.execution.faults) == matters
    assert kind in map(type, result.execution.faults)

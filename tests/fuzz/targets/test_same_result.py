"""A difference is the patcher's only if the original's result does not depend on addresses or garbage."""

import pytest

from cdna.asmkernel import AsmKernel
from fuzz.targets.differential import computes_the_same
from fuzz.targets.target import Broken

STORE = """
    s_load_dwordx2 s[6:7], s[0:1], 0
    v_lshlrev_b32 v2, 2, v0
    v_mov_b32 v1, {value}
    s_waitcnt lgkmcnt(0)
    global_store_dword v2, v1, s[6:7]
"""


def storing(value):
    return AsmKernel(STORE.format(value=value), args=("ptr",)).build()


def test_another_result_is_a_finding():
    with pytest.raises(Broken):
        computes_the_same(storing(1), storing(2), "kernel", "exact", 0)


def test_a_result_that_depends_on_the_high_half_of_an_address_is_not_compared():
    assert not computes_the_same(storing("s1"), storing(2), "kernel", "exact", 0)


@pytest.mark.parametrize("test", ["s_cmp_eq_u32 s20, 0", "s_cmp_lt_u32 s20, 16", "s_cmp_eq_u32 s20, 1"])
def test_a_result_that_only_small_garbage_changes_is_not_compared(test):
    body = f"{test}\ns_cselect_b32 s8, 2, 1\n{STORE.format(value='s8')}"
    assert not computes_the_same(AsmKernel(body, args=("ptr",)).build(), storing(2), "kernel", "exact", 1)


def test_a_result_that_depends_on_where_scratch_lies_is_not_compared():
    body = f"s_cmp_eq_u32 flat_scratch_hi, 0\ns_cselect_b32 s8, 3, 1\n{STORE.format(value='s8')}"
    assert not computes_the_same(AsmKernel(body, args=("ptr",)).build(), storing(2), "kernel", "exact", 0)

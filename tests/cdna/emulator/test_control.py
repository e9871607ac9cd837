import numpy as np
import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.device import Schedule
from cdna.emulator import MissingInstruction, RanOffCode, Trap, missing
from engines.checkers.bounds import RegisterOutOfRange
from tests.cdna.emulator.harness import LANES, build, run, save, zeros


def test_calls_direct_and_through_registers():
    body = """
        v_mov_b32 v3, 0
        s_call_b64 s[30:31], double_and_add
        s_getpc_b64 s[20:21]
    here:
        s_add_u32 s20, s20, add - here
        s_addc_u32 s21, s21, 0
        s_swappc_b64 s[20:21], s[20:21]
        s_call_b64 s[30:31], double_and_add
    """
    after = """
    double_and_add:
        v_lshl_add_u32 v3, v3, 1, v1
        s_setpc_b64 s[30:31]
    add:
        v_add_u32 v3, 5, v3
        s_setpc_b64 s[20:21]
    """
    assert np.array_equal(run(build(body + save("v3"), after=after), zeros()).out, 3 * LANES + 10)


def test_indexing_skipping_and_the_mode_register():
    body = """
        v_mov_b32 v6, 60
        v_accvgpr_write_b32 a2, 50
        s_set_gpr_idx_on 2, gpr_idx(SRC0,DST)
        v_add_u32 v8, v4, v1
        v_accvgpr_read_b32 v9, a0
        s_set_gpr_idx_off
        s_setvskip 1, 0
        v_mov_b32 v10, 0
        s_getreg_b32 s20, hwreg(HW_REG_MODE, 27, 2)
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 28, 1), 0
        v_mov_b32 v12, s20
        s_mov_b64 vcc, 0
        v_mov_b32 v13, src_vccz
    """
    out = run(build(body + save("v10", "v11", "v12", "v13"), agprs=4), zeros((4, 64))).out
    assert np.array_equal(out, [LANES + 60, [50] * 64, [2] * 64, [1] * 64])


def test_registers_and_scratch_start_as_seeded_garbage():
    code = build("scratch_load_dword v3, off, off\nv_mov_b32 v4, s25" + save("v3", "v4", "v20"), scratch=4)
    first, again, other = (run(code, zeros((3, 64)), schedule=Schedule(seed=seed)).out for seed in (1, 1, 2))
    assert np.array_equal(first, again) and (first != other).all()


@pytest.mark.parametrize(
    ("body", "register"),
    [("v_mov_b32 v32, 0", "v32"), ("v_accvgpr_write_b32 a0, 0", "a0"), ("s_mov_b32 s40, 0", "s40")],
)
def test_a_register_beyond_the_descriptor(body, register):
    fault = run(body).fault
    assert (type(fault), fault.register) == (RegisterOutOfRange, register)


def test_a_trap_ends_the_dispatch_and_a_debug_trap_does_not():
    result = run("s_trap 3\ns_cmp_eq_u32 s2, 4\ns_cbranch_scc0 1\ns_trap 2", groups=100)
    assert (type(result.fault), result.fault.code, result.fault.workgroup) == (Trap, 2, (4, 0, 0))
    assert not result.execution.finished and "trapped" in result.execution.reason


@pytest.mark.parametrize("body", ["s_nop 0", "s_branch -20000", "s_mov_b64 s[0:1], 0\ns_setpc_b64 s[0:1]"])
def test_leaving_the_code(body):
    code = build_kernels([AsmKernel(body, end=False), AsmKernel("s_trap 2", name="next")])
    assert isinstance(run(code).fault, RanOffCode)


def test_a_missing_instruction_matters_only_when_reached():
    code = build("s_cmp_eq_u32 s2, 1\ns_cbranch_scc0 1\ns_sethalt 1")
    assert missing(code) == ("s_sethalt",)
    assert missing(build("")) == ()
    assert run(code).execution.finished
    result = run(code, groups=2)
    assert (type(result.fault), result.fault.name) == (MissingInstruction, "s_sethalt")
    assert "s_sethalt" in result.execution.reason


def test_an_interrupt_calls_the_host_for_each_wave():
    calls = []
    run("s_sendmsg sendmsg(MSG_INTERRUPT)", block=192, interrupt=lambda: calls.append(1))
    assert len(calls) == 3

import pytest

from cdna.asmkernel import AsmKernel
from cdna.emulator import Emulator
from cdna.flow import Program
from engines.gaps import GapKind
from engines.wait_states import wait_state_gaps
from engines.waitcheck.spacing import too_close
from tests.cdna.emulator.harness import build
from tests.engines.checkers.launching import findings

STORE = "global_store_dword v2, v3, s[8:9]\n"
HAZARD = "v_add_u32 v3, v1, v1\n{}\nv_mov_b32_dpp v3, v3 row_shr:1\n"


def check(body, engine, third=0):
    device, code = Emulator(), build(body)
    return findings(code, code.kernels[0].name, device, device.allocate(256), 0, third, engine=engine)


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
def test_too_few_wait_states_are_an_error(engine):
    assert check(HAZARD.format("s_nop 1") + STORE, engine) == ()
    (finding,) = check(HAZARD.format("s_nop 0") + STORE, engine)
    assert (finding.kind, finding.severity) == ("wait-state", "error") and "1 of the 2" in finding.message


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
@pytest.mark.parametrize("taken", [0, 1])
def test_only_code_that_ran_counts(engine, taken):
    body = (
        f"v_mov_b32 v3, 0\ns_cmp_eq_u32 s12, 0\ns_cbranch_scc1 skip\n{HAZARD.format('')}{STORE}skip:\n{STORE}"
    )
    assert len(check(body, engine, taken)) == taken


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
@pytest.mark.parametrize("taken", [0, 1])
def test_a_path_counts_only_if_a_wave_took_its_branch(engine, taken):
    guarded = f"s_cbranch_scc0 skip\ns_nop 1\n{STORE}skip:"
    assert len(check("s_cmp_eq_u32 s12, 0\n" + HAZARD.format(guarded) + STORE, engine, taken)) == taken


def test_a_rule_that_only_llvm_keeps_is_left_to_waitcheck():
    carry = "v_add_co_u32 v3, vcc, v1, v1\nv_addc_co_u32 v3, vcc, v1, v1, vcc\n"
    assert check(carry + STORE, "exact") == ()


@pytest.mark.parametrize(("between", "gaps"), [("s_nop 1", []), ("", [GapKind.UNPLACED_WAIT_STATES])])
def test_a_hazard_in_code_that_cannot_be_followed_is_a_gap(between, gaps):
    code = build(HAZARD.format(between) + "s_cbranch_execnz 1\ns_setpc_b64 s[8:9]")
    assert [gap.kind for gap in wait_state_gaps(code, code.kernels[0])] == gaps


@pytest.mark.parametrize(("second", "too_soon"), [("24:27", False), ("32:35", True)])
def test_an_mfma_waits_only_for_the_latest_writer_of_its_accumulator(second, too_soon):
    lines = f"""
        v_mfma_f32_16x16x4_f32 v[26:29], v1, v2, 0
        v_mfma_f32_16x16x4_f32 v[{second}], v1, v2, v[26:29]
        v_mfma_f32_16x16x4_f32 v[24:27], v1, v2, v[24:27]
    """
    code = AsmKernel(lines).build()
    program = Program(code)
    assert bool(list(too_close(program, program.graph(code.kernels[0])))) == too_soon

"""Registers used before their wait, on a device that reports nothing itself, as a GPU does not."""

from functools import cache

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from engines.exact import ENGINE as EXACT
from engines.record_replay.playback import replay_trace
from engines.record_replay.session import ENGINE
from engines.result import merge_findings
from tests.engines.patching.kernels import patched, run
from tests.engines.record_replay.test_engine import summary

START = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_load_dword s6, s[0:1], 8
    v_lshlrev_b32 v1, 2, v0
    s_waitcnt lgkmcnt(0)
    ds_write_b32 v1, v0
    s_waitcnt lgkmcnt(0)
"""
LOAD = "global_load_dword v2, v1, s[4:5]\n"
OTHER = "global_load_dword v4, v1, s[4:5]\n"
USE = "v_add_u32 v3, v2, v2\n"
UNLESS_BUG = "s_cmp_eq_u32 s6, 0\n s_cbranch_scc1 1f\n"
LOW_HALF = "v_cmp_gt_u32 vcc, 32, v0\n s_and_saveexec_b64 s[8:9], vcc\n"
FLAT = "v_mov_b32 v7, s5\n v_add_u32 v6, s4, v1\n flat_load_dword v2, v[6:7]\n"
FLAT_LDS = (
    "s_mov_b64 s[8:9], src_shared_base\n v_mov_b32 v7, s9\n v_mov_b32 v6, v1\n flat_load_dword v2, v[6:7]\n"
)
ATOMIC = "global_atomic_add v2, v1, v0, s[4:5] sc0\n"

# Each has an early use, at least where its second argument is 1.
WRONG = {
    "plain": LOAD + USE,
    "overwritten": LOAD + "v_mov_b32 v2, 0",
    "count_too_high": LOAD + OTHER + "s_waitcnt vmcnt(2)\n" + USE,
    "other_counter": LOAD + "s_waitcnt lgkmcnt(0)\n" + USE,
    "scalar": "s_load_dword s10, s[4:5], 0\n s_waitcnt lgkmcnt(1)\n s_mov_b32 s12, s10",
    "as_an_operand_of_a_site": LOAD + "ds_write_b32 v1, v2",
    "flag": ATOMIC + USE,
    "flat": FLAT + "s_waitcnt lgkmcnt(0)\n" + USE,
    "not_aged_by_flat": LOAD + FLAT.replace("dword v2", "dword v4") + "s_waitcnt vmcnt(1)\n" + USE,
    "fewer_lanes": LOAD + LOW_HALF + USE + OTHER,
    "more_lanes": LOW_HALF + LOAD + "s_or_b64 exec, exec, s[8:9]\n" + USE,
    "next_round": "s_mov_b32 s7, 2\n 0:"
    + USE
    + LOAD
    + "s_sub_u32 s7, s7, 1\n s_cmp_eq_u32 s7, 0\n s_cbranch_scc0 0b",
}
WRONG_WITH_BUG = {
    "load_on_a_branch": UNLESS_BUG + LOAD + "1:" + USE,
    "use_on_a_branch": LOAD + UNLESS_BUG + USE + OTHER + "1:",
    "wait_on_a_branch": LOAD + UNLESS_BUG.replace("scc1", "scc0") + "s_waitcnt vmcnt(0)\n 1:" + USE,
    "aged_on_a_branch": LOAD + UNLESS_BUG.replace("scc1", "scc0") + OTHER + "1: s_waitcnt vmcnt(1)\n" + USE,
    "aged_unless_skipped": LOAD
    + "s_setvskip s6, 0\n"
    + OTHER
    + "s_setvskip 0, 0\n s_waitcnt vmcnt(1)\n"
    + USE,
}
RIGHT = {"flat_in_lds": FLAT_LDS + "s_waitcnt lgkmcnt(0)\n" + USE}
# The log is the same whether or not the use meets the load. With 0 as the second argument it does not.
DOUBTFUL = {
    "branch_with_no_site": LOAD + UNLESS_BUG + USE + "1:",
    "other_lanes": LOW_HALF + LOAD + "s_xor_b64 exec, exec, s[8:9]\n" + USE,
    "flag_on_a_branch": ATOMIC + UNLESS_BUG + USE + "1:",
}


@cache
def code():
    bodies = WRONG | WRONG_WITH_BUG | RIGHT | DOUBTFUL
    return build_kernels(
        [AsmKernel(START + body, name, ("ptr", "i32"), lds=512) for name, body in bodies.items()]
    )


@cache
def probed():
    return patched(ENGINE.name, code())


def recorded(kernel, bug=0, **options):
    return run(ENGINE, probed(), kernel, bug=bug, groups=1, **options)


@pytest.mark.parametrize("kernel", WRONG | WRONG_WITH_BUG)
def test_it_finds_what_exact_finds(kernel):
    ours = recorded(kernel, bug=1)
    assert ours.errors == {("missing-wait", "register")} and not ours.engine_result.gaps
    assert summary(ours) == summary(run(EXACT, code(), kernel, bug=1, groups=1))


@pytest.mark.parametrize("kernel", WRONG_WITH_BUG | RIGHT)
def test_a_path_that_no_wave_took_is_no_finding(kernel):
    assert run(EXACT, code(), kernel, groups=1).is_clean and recorded(kernel).is_clean


@pytest.mark.parametrize("kernel", DOUBTFUL)
def test_what_the_log_cannot_tell_is_a_warning_and_for_a_flag_a_gap(kernel):
    assert run(EXACT, code(), kernel, groups=1).is_clean
    engine_result = recorded(kernel).engine_result
    assert [(each.kind, each.severity) for each in engine_result.findings] == [("missing-wait", "warning")]
    assert bool(engine_result.gaps) == (kernel == "flag_on_a_branch")


@pytest.mark.parametrize("kernel", ["plain", "flag"])
def test_on_the_emulator_each_use_counts_once_whether_or_not_a_probe_hides_it(kernel):
    (ours,), (exact,) = (
        run(*each, kernel, groups=1).engine_result.findings for each in ((ENGINE, probed()), (EXACT, code()))
    )
    assert (ours.count, ours.message) == (exact.count, exact.message)


def test_a_trace_gives_the_same(tmp_path):
    engine_result = recorded("flag", trace=tmp_path / "trace").engine_result
    assert replay_trace(tmp_path / "trace")[0] == engine_result


def test_a_doubt_in_one_dispatch_does_not_hide_an_error_in_another():
    (warning,) = recorded("branch_with_no_site").engine_result.findings
    (error,) = run(ENGINE, probed(), "branch_with_no_site", bug=1, groups=1).engine_result.findings
    assert [
        each.severity for each in (*merge_findings([warning, error]), *merge_findings([error, warning]))
    ] == ["error"] * 2

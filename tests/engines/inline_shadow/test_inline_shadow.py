import struct
from contextlib import closing

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from engines.engine import EngineOptions
from engines.exact import ENGINE as EXACT
from engines.gaps import GapKind
from engines.inline_shadow import layout
from engines.inline_shadow.probes import INSTRUMENTER
from engines.inline_shadow.session import ENGINE
from fuzz.reference.programs import branch_on_loads
from patcher.probes import DELETE, Hook, Instrumentation
from patcher.rewrite import rewrite
from tests.engines.patching.generated import (
    assert_fast_paths_agree,
    assert_inline_shadow_agrees,
    assert_probes_are_clean,
    in_runs,
    without_polls,
)
from tests.engines.patching.kernels import patched, programs, run

# s6 is the wave, s7 the bug's switch, v1 the lane times 16, v2 that in the wave's KiB and v3 in the other's.
START = """
    s_load_dwordx2 s[8:9], s[0:1], 0
    s_load_dword s7, s[0:1], 8
    v_readfirstlane_b32 s6, v0
    s_lshr_b32 s6, s6, 6
    v_lshlrev_b32 v2, 4, v0
    v_and_b32 v1, 1023, v2
    v_xor_b32 v3, 1024, v2
    v_mov_b32 v8, 0
    v_mov_b32 v9, 0
    v_mov_b32 v10, 0
    v_mov_b32 v11, 0
    ds_write_b128 v2, v[8:11]
    s_waitcnt lgkmcnt(0)
    s_barrier
"""
UNLESS_BUG = "s_cmp_eq_u32 s7, 1\ns_cbranch_scc1 .Lbug\\@\n\\text\n.Lbug\\@:"

BODIES = {
    "neighbouring_bytes": """
        s_sub_u32 s10, 1, s7
        s_mul_i32 s10, s10, s6
        v_add_u32 v4, s10, v1
        v_mov_b32 v8, s6
        ds_write_b8 v4, v8 offset:5
    """,
    "narrow_read_of_wide_write": """
        v_lshl_add_u32 v4, s7, 10, v2
        v_and_b32 v4, 2047, v4
        ds_write_b128 v2, v[8:11]
        ds_read_u16 v5, v4 offset:14
    """,
    "one_of_two_readers_writes": """
        ds_read_b32 v5, v1
        s_waitcnt lgkmcnt(0)
        s_sleep 1
        unless_bug s_barrier
        s_cmp_eq_u32 s6, 0
        s_cbranch_scc1 .Lreader
        ds_write_b32 v1, v0
        .Lreader:
    """,
    "equal_but_for_one_half": """
        s_mul_i32 s10, s7, s6
        v_lshlrev_b32 v10, 16, s10
        ds_write_b128 v1, v[8:11]
        ds_write_b16 v1, v9 offset:8
    """,
    "equal_but_for_the_last_dword": """
        s_mul_i32 s10, s7, s6
        v_mov_b32 v11, s10
        ds_write_b128 v1, v[8:11]
    """,
    "wait_on_one_path": """
        ds_write_b32 v2, v0
        ds_write_b32 v2, v0 offset:4
        unless_bug "s_waitcnt lgkmcnt(1)"
        s_barrier
        ds_read_b32 v5, v3
    """,
    "direct_load_two_barriers_ahead": """
        s_lshl_b32 m0, s6, 10
        s_nop 0
        global_load_lds_dwordx4 v2, s[8:9]
        global_load_dword v6, v2, s[8:9]
        s_barrier
        unless_bug "s_waitcnt vmcnt(1)"
        s_barrier
        ds_read_b64 v[4:5], v3 offset:8
    """,
    "own_direct_load": """
        s_lshl_b32 m0, s6, 10
        s_nop 0
        global_load_lds_dwordx4 v2, s[8:9]
        unless_bug "s_waitcnt vmcnt(0)"
        ds_read_b32 v4, v2
    """,
    "global_in_a_workgroup": """
        s_lshl_b32 s10, s2, 12
        v_add_u32 v2, s10, v2
        v_add_u32 v3, s10, v3
        global_store_dwordx3 v2, v[0:2], s[8:9]
        unless_bug s_barrier
        global_load_ubyte v4, v3, s[8:9] offset:9
    """,
    "wide_loads_and_a_store_across_two_of_them": """
        global_load_dwordx4 v[12:15], v1, s[8:9]
        global_load_dwordx4 v[16:19], v1, s[8:9] offset:2048
        s_waitcnt vmcnt(0)
        s_lshl_b32 s10, s7, 2
        s_add_u32 s10, s10, 2040
        v_mov_b32 v4, s10
        global_store_dwordx2 v4, v[8:9], s[8:9]
    """,
    "wide_load_after_a_store": """
        s_cmp_eq_u32 s6, 0
        s_cbranch_scc1 .Lwide
        s_lshl_b32 s10, s7, 2
        s_sub_u32 s10, 1024, s10
        v_mov_b32 v4, s10
        global_store_dword v4, v8, s[8:9]
        s_endpgm
        .Lwide:
        global_load_dwordx4 v[12:15], v1, s[8:9]
    """,
    "read_by_all_written_by_one": """
        global_load_dword v4, v2, s[8:9]
        s_barrier
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc0 .Lnot_first
        unless_bug "v_add_u32 v2, 4, v2"
        global_store_dword v2, v0, s[8:9]
        .Lnot_first:
    """,
    "range_check_cuts_a_lane": """
        s_mul_i32 s10, s2, 2040
        s_add_u32 s8, s8, s10
        s_lshl2_add_u32 s10, s7, 2040
        s_mov_b32 s11, 0x20000
        v_add_u32 v8, 1, v0
        v_add_u32 v10, 1, v0
        buffer_store_dwordx4 v[8:11], v2, s[8:11], 0 offen
    """,
    "wait_counts_on_a_skipped_load": """
        s_lshl_b32 m0, s6, 10
        s_nop 0
        global_load_lds_dwordx4 v2, s[8:9]
        s_setvskip s7, 0
        s_nop 1
        global_load_dword v6, v2, s[8:9]
        s_setvskip 0, 0
        s_waitcnt vmcnt(1)
        s_barrier
        ds_read_b32 v4, v3
    """,
    "cleared_then_added_to": """
        s_cmp_lt_u32 s2, s7
        s_cbranch_scc0 .Lcleared
        global_store_dword v2, v8, s[8:9]
        .Lcleared:
        s_barrier
        global_atomic_add v2, v0, s[8:9]
    """,
    "misaligned_neighbours": """
        s_lshl_b32 s10, s6, 2
        s_mul_i32 s11, s6, s7
        s_sub_u32 s10, s10, s11
        v_add3_u32 v4, v1, s10, 2
        s_mul_i32 s10, s6, 0x01010101
        v_mov_b32 v8, s10
        ds_write_b32 v4, v8
    """,
    "aligned_read_of_a_split_cell": """
        s_cmp_eq_u32 s6, 0
        s_cbranch_scc1 .Laligned
        s_sub_u32 s10, 4, s7
        v_add_u32 v4, s10, v1
        ds_write_b16 v4, v0
        ds_write_b32 v1, v0 offset:9
        s_endpgm
        .Laligned:
        ds_read_b32 v4, v1
    """,
    "equal_only_at_the_end": """
        s_cmp_lt_u32 s6, s7
        s_cbranch_scc0 .Lend
        v_mov_b32 v9, 5
        ds_write_b32 v1, v9
        .Lend:
        ds_write_b32 v1, v8
    """,
    "workgroups_equal_only_at_the_end": """
        s_cmp_lt_u32 s2, s7
        s_cbranch_scc0 .Lequal
        v_mov_b32 v9, 5
        global_store_dword v2, v9, s[8:9]
        .Lequal:
        s_barrier
        global_store_dword v2, v8, s[8:9]
    """,
    "equal_with_and_without_scope_bits": """
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 .Lplain
        v_mov_b32 v8, s7
        global_store_dword v2, v8, s[8:9] sc1
        s_endpgm
        .Lplain:
        global_store_dword v2, v8, s[8:9]
    """,
    "finished_direct_load_hides_nothing": """
        s_lshl_b32 m0, s6, 10
        s_nop 0
        global_load_lds_dwordx4 v2, s[8:9]
        s_cmp_eq_u32 s2, 99
        s_cbranch_scc1 .Lno_wait
        s_waitcnt vmcnt(0)
        .Lno_wait:
        s_barrier
        ds_write_b32 v2, v0
        s_waitcnt lgkmcnt(0)
        unless_bug s_barrier
        ds_read_b32 v4, v3
        s_barrier
        s_barrier
    """,
    "source_of_a_direct_load_in_part": """
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 .Lload
        s_lshl_b32 s10, s7, 2
        s_sub_u32 s10, 8, s10
        v_mov_b32 v4, s10
        global_store_dword v4, v8, s[8:9]
        s_endpgm
        .Lload:
        s_mov_b32 s10, 8
        s_mov_b32 s11, 0x20000
        s_lshl_b32 m0, s6, 10
        s_nop 0
        buffer_load_dwordx4 v1, s[8:11], 0 offen lds
    """,
    "exchange_that_fails_only_reads": """
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc1 .Lread
        s_xor_b32 s10, s7, 1
        v_mov_b32 v9, s10
        global_atomic_cmpswap v2, v[8:9], s[8:9]
        s_endpgm
        .Lread:
        global_load_dword v4, v2, s[8:9]
    """,
    "flags_of_workgroup_scope": """
        s_xor_b32 s10, s7, 1
        s_mul_i32 s10, s10, s2
        v_lshl_add_u32 v4, s10, 12, v1
        s_lshl1_add_u32 s10, s2, s6
        v_mov_b32 v8, s10
        global_store_dword v4, v8, s[8:9] sc0
    """,
    "a_ticket_orders_nothing_after_it": """
        v_mov_b32 v9, 1
        global_atomic_add v4, v8, v9, s[8:9] sc0
        s_waitcnt vmcnt(0)
        s_xor_b32 s10, s7, 1
        s_mul_i32 s10, s10, s2
        v_lshl_add_u32 v4, s10, 12, v2
        v_mov_b32 v9, s2
        global_store_dword v4, v9, s[8:9] offset:64
    """,
    "another_wave_invalidates_the_scalar_cache": """
        s_lshl_b32 s10, s2, 12
        v_add_u32 v2, s10, v2
        global_store_dword v2, v0, s[8:9]
        s_waitcnt vmcnt(0)
        s_barrier
        s_cmp_eq_u32 s6, 0
        s_cbranch_scc1 .Lkeep
        s_dcache_inv
        .Lkeep:
        unless_bug s_barrier
        s_load_dword s11, s[8:9], s10
    """,
}
OTHERS = {
    "in_flight_for_long": "ds_write_b32 v2, v8\n" + "s_barrier\n" * 16,
    "register_without_a_wait": """
        global_load_dword v4, v2, s[8:9]
        s_lshl_b32 s10, s2, 12
        global_store_dword v2, v8, s[8:9] offset:4
        v_add_u32 v5, 1, v4
    """,
    "many_stores_then_a_scalar_load": """
        s_mov_b32 s10, 1100
        .Lmore:
        global_store_dword v2, v8, s[8:9]
        s_sub_u32 s10, s10, 1
        s_cbranch_scc0 .Lmore
        s_waitcnt vmcnt(0)
        s_barrier
        s_load_dword s11, s[8:9], 0 glc
    """,
}


def used(body):
    """A load whose value is not used races with nothing."""
    uses = "\n".join(branch_on_loads([line.strip() for line in body.splitlines()]))
    return f"{body}\ns_endpgm".replace("s_endpgm", f"{uses}\ns_endpgm")


@pytest.fixture(scope="module")
def original():
    macro = f".macro unless_bug text\n{UNLESS_BUG}\n.endm\n"
    bodies = BODIES | OTHERS
    return build_kernels(
        [
            AsmKernel(macro * (index == 0) + START + used(body), name, ("ptr", "i32"), lds=2048)
            for index, (name, body) in enumerate(bodies.items())
        ]
    )


def summary(result):
    return {
        (each.kind, each.severity, each.space, each.missing, frozenset(at.offset for at in each.accesses))
        for each in result.engine_result.findings
    }


@pytest.mark.parametrize("name", BODIES)
def test_it_agrees_with_exact(original, name):
    code = patched(ENGINE.name, original)
    for seed in range(3):
        assert run(ENGINE, code, name, seed=seed).is_clean
        ours, exact = (run(*each, name, bug=1, seed=seed) for each in ((ENGINE, code), (EXACT, original)))
        assert set() != summary(ours) <= summary(exact)
        assert not ours.engine_result.gaps


def test_generated_programs():
    assert assert_inline_shadow_agrees(without_polls, range(30)) >= 5


def test_runs_of_accesses_on_the_fast_path_and_on_the_slow_one():
    assert assert_inline_shadow_agrees(in_runs, range(6)) >= 2
    assert_fast_paths_agree(range(6))


def test_its_slow_paths_have_no_race_of_their_own():
    assert assert_probes_are_clean(ENGINE, range(30)) >= 15


def test_it_warns_of_a_wait_that_its_own_would_hide(original):
    (finding,) = run(ENGINE, patched(ENGINE.name, original), "register_without_a_wait").engine_result.findings
    assert (finding.kind, finding.space, finding.severity) == ("missing-wait", "register", "warning")


class Moving:
    """Makes a mutant that only lacks a shift whose result is not used, so that all its code moves."""

    name, trace_version = "moving", 1

    def instrument(self, code, program, graph):
        return Instrumentation({list(graph)[-4][0]: Hook(instead=DELETE)})


def test_it_warns_of_that_in_a_mutant_too(original):
    name = "register_without_a_wait"
    mutant = CodeObject(rewrite(original, Moving(), (name,)).data)
    findings = run(
        ENGINE, CodeObject(rewrite(mutant, INSTRUMENTER, (name,)).data), name
    ).engine_result.findings
    assert ("missing-wait", "warning") in [(each.kind, each.severity) for each in findings]


def test_an_access_in_flight_across_too_many_barriers_is_a_gap(original):
    (gap,) = run(ENGINE, patched(ENGINE.name, original), "in_flight_for_long").engine_result.gaps
    assert gap.kind is GapKind.LONG_FLIGHT


def test_operations_past_counting_are_a_gap_and_no_race(original, monkeypatch):
    name = "many_stores_then_a_scalar_load"
    assert run(ENGINE, patched(ENGINE.name, original), name, groups=1).is_clean
    monkeypatch.setattr(layout, "_FEWEST_SITE_BITS", 16)
    code = CodeObject(rewrite(original, INSTRUMENTER, (name,)).data)
    engine_result = run(ENGINE, code, name, groups=1).engine_result
    assert not engine_result.findings and engine_result.gaps[0].kind is GapKind.SHADOW_COUNT_FULL


def test_only_what_a_flag_may_order_is_left_undecided():
    code = patched(ENGINE.name, programs())
    locked, unlocked = run(ENGINE, code, "lock"), run(ENGINE, code, "lock", bug=1)
    assert not locked.engine_result.findings and locked.engine_result.gaps[0].kind is GapKind.FLAG_ORDER
    assert unlocked.errors == {("race", "global")}


def test_equal_stores_are_no_race():
    code = patched(ENGINE.name, programs())
    assert run(ENGINE, code, "same_value").is_clean
    assert run(ENGINE, code, "same_value", bug=1).errors == {("race", "global")}


def test_workgroups_take_turns_in_slots_and_never_alias(monkeypatch):
    code = patched(ENGINE.name, programs())
    monkeypatch.setattr(layout, "_SLOTS_MAX", 13)
    assert run(ENGINE, code, "exchange", groups=24).is_clean
    monkeypatch.setattr(layout, "_SLOTS_MAX", 1)
    crowded = run(ENGINE, code, "exchange", groups=24).engine_result
    assert not crowded.findings and crowded.gaps[0].kind is GapKind.SHADOW_SLOT_TAKEN


def test_more_pages_than_frames_are_a_gap(monkeypatch):
    monkeypatch.setattr(layout, "_BYTES_MAX", 80 << 20)
    body = """
        s_load_dwordx2 s[4:5], s[0:1], 0
        v_lshl_add_u32 v1, s2, 6, v0
        v_lshlrev_b32 v1, 16, v1
        s_waitcnt lgkmcnt(0)
        global_store_dword v1, v0, s[4:5]
    """
    code = CodeObject(rewrite(AsmKernel(body, args=("ptr",)).build(), INSTRUMENTER).data)
    for groups, gaps in ((1, 0), (4, 1)):
        with closing(Emulator()) as device, closing(ENGINE.open(code, device, EngineOptions())) as session:
            kernarg = struct.pack("<Q", device.allocate(groups << 22).address)
            session.dispatch(Launch(code.kernels[0], (64 * groups, 1, 1), (64, 1, 1), kernarg), Schedule())
            engine_result = session.result()
        assert not engine_result.findings
        assert [gap.kind for gap in engine_result.gaps] == [GapKind.SHADOW_FULL] * gaps


def test_a_clock_that_runs_over_is_a_gap_and_no_race(monkeypatch):
    monkeypatch.setattr(layout, "clock_shift", lambda launch: 6)
    engine_result = run(ENGINE, patched(ENGINE.name, programs()), "exchange").engine_result
    assert not engine_result.findings and engine_result.gaps[0].kind is GapKind.SHADOW_CLOCK_FULL

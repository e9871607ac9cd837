import dataclasses
import struct
from contextlib import closing
from functools import partial

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from cdna.events import Space
from engines.engine import EngineError, EngineOptions
from engines.exact import ENGINE as EXACT
from engines.patching.report_buffer import ReportBuffer
from engines.sampled import watchpoints
from engines.sampled.session import ENGINE, PERIOD_VARIABLE, SampledSession
from tests.engines.patching.generated import answers, in_runs, without_polls
from tests.engines.patching.kernels import ACCESSES, every_access, patched, programs, run

EVERYTHING = dataclasses.replace(ENGINE, new_session=partial(SampledSession, period=1))


@pytest.fixture(scope="module")
def code():
    return patched(ENGINE.name, programs())


def pairs(result):
    return {frozenset(access.offset for access in each.accesses) for each in result.engine_result.findings}


def test_it_names_both_accesses_of_a_race_that_exact_finds(code):
    result = run(EVERYTHING, code, "exchange", bug=1)
    assert result.errors == {("race", "lds")}
    assert pairs(result) <= pairs(run(EXACT, programs(), "exchange", bug=1))
    first, second = result.engine_result.findings[0].accesses
    assert first.workgroup == second.workgroup and first.wave != second.wave


def test_watchpoints_that_a_barrier_or_a_flag_has_made_stale_are_no_finding(code):
    for kernel in ("exchange", "lock", "hand_over", "long_spin"):
        for seed in range(3):
            assert run(EVERYTHING, code, kernel, seed=seed, groups=3).is_clean


def test_stores_race_only_if_their_values_differ(code):
    assert run(EVERYTHING, code, "same_value").is_clean
    assert run(ENGINE, code, "same_value", bug=1).errors == {("race", "global")}


@pytest.mark.parametrize("byte", [0, 6, 9, 15])
def test_each_dword_of_a_wide_store_is_compared(byte):
    def stores(value):
        """One wave stores the bytes 0 to 15, and the other one of them."""
        body = f"""
            s_load_dwordx2 s[4:5], s[0:1], 0
            v_mov_b32 v1, 0
            v_readfirstlane_b32 s6, v0
            s_waitcnt lgkmcnt(0)
            s_cmp_eq_u32 s6, 0
            s_cbranch_scc1 .Lwide{value}
            v_mov_b32 v2, {0x7700 + value}
            global_store_byte v1, v2, s[4:5] offset:{byte}
            s_endpgm
            .Lwide{value}:
            .irp n, 4, 5, 6, 7
            v_mov_b32 v\\n, 0x03020100 + (\\n - 4) * 0x04040404
            .endr
            global_store_dwordx4 v1, v[4:7], s[4:5]
        """
        return AsmKernel(body, f"stores{value}", ("ptr",))

    code = patched(ENGINE.name, build_kernels([stores(byte), stores(byte + 16)]))
    for seed in range(4):  # so that either wave comes first
        assert run(EVERYTHING, code, f"stores{byte}", groups=1, seed=seed).is_clean
        assert run(EVERYTHING, code, f"stores{byte + 16}", groups=1, seed=seed).errors == {("race", "global")}


@pytest.mark.parametrize(("generate", "count"), [(without_polls, 30), (in_runs, 8)])
def test_it_names_only_races_in_generated_programs(generate, count):
    found = 0
    for seed, ours, exact in answers(EVERYTHING, generate, range(count)):
        assert ours.races.keys() <= exact.races.keys() and ours.memory == exact.memory, seed
        found += bool(ours.races)
    assert found >= count // 10 + 1


def test_a_large_grid_shows_a_race_of_which_each_workgroup_has_one_pair():
    body = """
        v_readfirstlane_b32 s6, v0
        v_mov_b32 v1, 0
        ds_write_b32 v1, v0
        s_cmp_lt_u32 s6, 128
        s_cbranch_scc1 .Lnot_short
        .rept 8
        ds_write_b32 v1, v1 offset:4
        .endr
        .Lnot_short:
    """
    code = patched(ENGINE.name, AsmKernel(body, args=("ptr",), lds=8).build())
    kernel = code.kernels[0]
    for seed in range(4):
        with closing(Emulator()) as device, closing(ENGINE.open(code, device, EngineOptions())) as session:
            session.dispatch(Launch(kernel, (128 * 8192, 1, 1), (128, 1, 1), bytes(8)), Schedule(seed))
            assert [each.space for each in session.result().findings] == ["lds"]


def test_a_later_access_of_its_wave_does_not_displace_a_write():
    body = """
        s_load_dwordx2 s[4:5], s[0:1], 0
        v_lshlrev_b32 v1, 2, v0
        s_waitcnt lgkmcnt(0)
        s_cmp_eq_u32 s2, 0
        s_cbranch_scc0 .Lcleared
        global_store_dword v1, v0, s[4:5]
        .Lcleared:
        global_atomic_add v1, v0, s[4:5]
    """
    code = patched(ENGINE.name, AsmKernel(body, args=("ptr",)).build())
    for seed in range(4):
        assert run(EVERYTHING, code, "kernel", seed=seed).errors == {("race", "global")}


@pytest.mark.parametrize(("writer", "is_found"), [(1 << 4, True), (2 << 4, False)])
def test_a_value_that_belongs_to_another_watchpoint_is_no_finding(code, monkeypatch, writer, is_found):
    device, allocate = Emulator(), ReportBuffer.allocate

    def planted(book, device, launch, *rest):
        """Workgroup 1's write of p[0], and the 5 that some wave stored there, in every slot of the table."""
        allocation, address = (
            allocate(book, device, launch, *rest),
            int.from_bytes(launch.kernarg[:4], "little"),
        )
        word, (first, second) = (
            watchpoints.word_of(book.sites[-1], len(book.sites) - 1),
            watchpoints.STAMP_FACTORS,
        )
        stamp = ((writer * first ^ 1) + word) * second & 0xFFFFFFFF ^ address
        slot = struct.pack("<16x4I32x4I48x", address, word, 1 << 4, 1, 5, 0, 0, stamp)
        start = watchpoints.table_of(Space.GLOBAL)
        device.write(
            allocation.address + book.end + start, slot * ((watchpoints.TABLE_BYTES - start) // len(slot))
        )
        return allocation

    monkeypatch.setattr(ReportBuffer, "allocate", planted)
    assert bool(run(ENGINE, code, "idle", bug=1, block=64, device=device).engine_result.findings) == is_found


def test_the_report_says_what_share_was_watched(code):
    whole, some = (run(engine, code, "exchange").engine_result for engine in (EVERYTHING, ENGINE))
    assert whole.notes[0] == "This is a sample: 328 of 328 accesses (100.0%) were watched."
    assert some.notes[0].startswith(f"This is a sample: {some.coverage.records} of 328 accesses")
    assert 0 < some.coverage.records < 100


def test_every_kind_of_address_keeps_waves_apart():
    for family in ACCESSES:
        assert run(EVERYTHING, patched(ENGINE.name, every_access()), family, block=96).is_clean


@pytest.mark.parametrize("text", ["0", "-3", "often", "1e3", "9" * 5000])
def test_a_wrong_period_is_a_usage_error(code, monkeypatch, text):
    monkeypatch.setenv(PERIOD_VARIABLE, text)
    with pytest.raises(EngineError, match=PERIOD_VARIABLE):
        run(ENGINE, code, "idle")

import numpy as np
import pytest

import wavesan
from cdna.device import Capability, Schedule
from cdna.emulator import Emulator
from engines.checkers.lane_race.checker import LaneRace
from tests.cdna.emulator.harness import WAIT, build, run, save, zeros

PAIRS = "v_and_b32 v3, -8, v2\n"  # two lanes have each address
STORE = {"lds": "ds_write_b32 v3, {}\n", "global": "global_store_dword v3, {}, s[10:11]\n"}
LOAD = {"lds": f"ds_read_b32 v4, v3\n{WAIT}\n", "global": f"global_load_dword v4, v3, s[10:11]\n{WAIT}\n"}
TEST = "v_cmp_eq_u32 vcc, v4, v1\ns_and_b64 exec, exec, vcc\nv_mov_b32 v4, 1"
REDUCTION = "v_add_f32_dpp v9, v1, v1 quad_perm:[1,0,3,2] row_mask:0xf bank_mask:0xf\n"


def races(body, space, hostile=False):
    """In `body`, <store REGISTER> and <load> stand for accesses to `space` that pairs of lanes share."""
    body = body.replace("<load>", LOAD[space])
    for register in ("v1", "v3", "v4"):
        body = body.replace(f"<store {register}>", STORE[space].format(register))
    code = build(f"v_mov_b32 v4, 0\nds_write_b32 v2, v4\n{PAIRS}{body}", lds=256)
    faults = run(code, zeros(), zeros(128), schedule=Schedule(hostile=hostile)).execution.faults
    assert all(isinstance(fault, LaneRace) and fault.in_lds == (space == "lds") for fault in faults)
    return ["update" if fault.is_update else "choice" for fault in faults]


@pytest.mark.parametrize("hostile", [False, True])
@pytest.mark.parametrize("space", STORE)
@pytest.mark.parametrize(
    ("body", "race"),
    [
        ("<store v1><load>", "choice"),
        ("<store v3><load>", None),
        ("<store v1><load>" + TEST, None),
        ("<store v1><store v3><load>", None),
        ("<load>v_add_u32 v4, 1, v4\n<store v4><load>", "update"),
        ("<load>v_add_u32 v4, v1, v4\n<store v4><load>", "update"),
        ("<load>v_add_u32 v4, 1, v4\nv_min_u32 v4, 9, v4\n<store v4><load>", "update"),
        ("<load>v_add_u32 v4, 0, v4\n<store v4><load>", None),
        ("<load>v_or_b32 v4, 1, v4\n<store v4><load>", None),
        ("<load>v_add_u32 v5, 3, v3\nv_max_u32 v4, v5, v4\n<store v4><load>", None),
        ("<load>v_max_u32 v4, v1, v4\n<store v4><load>", "choice"),
        ("<load>s_bcnt1_i32_b64 s20, exec\nv_add_u32 v4, s20, v4\n<store v4><load>", None),
        ("<load>v_add_u32 v4, 1, v4\nv_add_u32 v3, 4, v3\n<store v4><load>", None),
        ("s_mov_b64 exec, 5\n<load>v_add_u32 v4, 1, v4\n<store v4><load>", None),
    ],
    ids=lambda value: str(value)[-60:].replace("\n", ";"),
)
def test_a_value_that_is_read_back(body, race, space, hostile):
    assert races(body + save("v4"), space, hostile) == [race] * bool(race)


@pytest.mark.parametrize("body", ["<store v1>", "<load>v_add_u32 v4, 1, v4\n<store v4>"])
def test_what_nobody_reads_is_a_result_only_in_global_memory(body):
    assert (len(races(body, "global")), races(body, "lds")) == (1, [])


def test_lds_that_is_reused_in_another_layout_is_no_update():
    """Pairs of lanes hold copies of one value. Only the first pair stores where it loaded."""
    body = "<load>v_add_u32 v4, 1, v4\nv_lshrrev_b32 v3, 1, v3\n<store v4><load>"
    assert races(body + save("v4"), "lds") == []


def test_wide_stores_that_overlap_in_part():
    body = "v_mov_b32 v4, v1\nv_mov_b32 v5, {}\nglobal_store_dwordx2 v2, v[4:5], s[10:11]"
    assert races(body.format("v1"), "global") == ["choice"]
    assert races("v_add_u32 v6, 1, v1\n" + body.format("v6"), "global") == []


@pytest.mark.parametrize("space", STORE)
@pytest.mark.parametrize(
    ("start", "step", "reduces", "is_race"),
    [
        (0x3F800000, 0, True, False),
        (0x3F800000, 0, False, True),
        (0x3F800000, 18, True, True),
        (5, 0, True, True),
    ],
)
def test_only_floats_from_a_reduction_may_differ_by_rounding(start, step, reduces, is_race, space):
    values = f"v_and_b32 v4, 1, v1\nv_lshlrev_b32 v4, {step}, v4\nv_add_u32 v4, {start}, v4\n"
    body = REDUCTION * reduces + values + "<store v4><load>" + save("v4")
    assert races(body, space) == ["choice"] * is_race


@pytest.mark.parametrize(("term", "is_race"), [(1.0, False), (2.0**-20, True)])
def test_a_sum_that_cancels_keeps_the_rounding_of_its_terms(term, is_race):
    reduction = f"v_mov_b32 v8, {term}\n" + REDUCTION.replace("v1", "v8")
    noise = "v_and_b32 v4, 1, v1\nv_cvt_f32_u32 v4, v4\nv_mul_f32 v4, 1e-7, v4\n"
    assert races(reduction + noise + "<store v4><load>" + save("v4"), "lds") == ["choice"] * is_race


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        (STORE["global"].format("v1"), ("race", "global")),
        (STORE["global"].format("v1") + LOAD["global"] + TEST, ("lane-conflict", "global")),
        (STORE["lds"].format("v1") + save("v1"), ("lane-conflict", "lds")),
    ],
)
def test_a_gpus_trace_shows_a_race_only_where_the_value_stays_unread(body, answer, tmp_path, monkeypatch):
    monkeypatch.setattr(Emulator, "capabilities", Emulator.capabilities & ~Capability.EVENTS)
    monkeypatch.setattr("engines.patching.session.findings_of", lambda *_: [])
    path = tmp_path / "kernel.hsaco"
    path.write_bytes(build(PAIRS + body, lds=256).data)
    arrays = [np.zeros(64, np.uint32) for _ in range(3)]
    report = wavesan.check(path, grid=1, block=64, args=arrays, engine="record-replay")
    assert [(each.kind, each.space) for each in report.findings] == [answer]
    assert any("does not follow values" in note for note in report.notes)

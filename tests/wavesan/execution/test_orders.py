from pathlib import Path

import numpy as np
import pytest

from wavesan import check

SOURCE = Path(__file__).with_name("handoffs.hip")
ENGINES = ["exact", "record-replay"]


def sum_parts(bug, **settings):
    arrays = [np.zeros(size, np.int32) for size in (40, 1, 1)]
    return check(SOURCE, kernel="sum_parts", grid=40, block=128, args=[*arrays, 40, bug], **settings), arrays


@pytest.mark.parametrize("engine", ENGINES)
def test_other_orders_leave_the_results_and_the_count_of_dispatches(engine):
    report, (_, done, total) = sum_parts(0, engine=engine, expect={"dispatches": 1})
    assert (report.verdict, report.coverage.dispatches, report.stats.orders) == ("pass", 1, 6)
    assert (done[0], total[0]) == (40, 820)
    assert report.notes == ("The waves of sum_parts communicate, so it ran in 6 orders.",)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bug_that_needs_the_first_workgroup_to_finish_last(engine):
    report, (_, _, total) = sum_parts(1, engine=engine)
    assert ([finding.kind for finding in report.findings], total[0]) == (["out-of-bounds"], 820)
    assert "first showed when the last workgroup" in report.notes[0]


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize(("bug", "verdict"), [(0, "pass"), (1, "fail")])
def test_a_bug_that_needs_the_last_wave_to_win_a_flag_in_lds(engine, bug, verdict):
    launch = {"grid": 1, "block": 1024, "args": ["i32[2048]", bug]}
    report = check(SOURCE, kernel="first_wave_wins", **launch, engine=engine)
    assert (report.verdict, report.stats.orders) == (verdict, 4)
    assert any("the last wave, ran ahead" in note for note in report.notes) == bool(bug)


@pytest.mark.parametrize("engine", ENGINES)
def test_a_lock_that_is_tested_and_set_in_two_steps_fails_under_any_seed(engine):
    launch = {"kernel": "test_then_set", "grid": 2, "block": 1, "args": ["i32[1]=0", "i32[1]=0"]}
    reports = [check(SOURCE, **launch, engine=engine, schedule=seed) for seed in range(6)]
    assert {report.verdict for report in reports} == {"fail"}
    assert any("in lockstep" in note for report in reports for note in report.notes)


@pytest.mark.parametrize(("kernel", "args"), [("stream", ["i32[512]", "i32[128]"]), ("count", ["i32[1]"])])
def test_a_kernel_that_does_not_communicate_runs_once(kernel, args):
    report = check(SOURCE, kernel=kernel, grid=4, block=128, args=args)
    assert (report.verdict, report.stats.orders, report.notes) == ("pass", 1, ())


def test_a_trace_holds_the_order_that_showed_a_bug(tmp_path):
    report, _ = sum_parts(1, trace=tmp_path / "trace")
    (live,), (replayed,) = report.findings, check(tmp_path / "trace").findings
    assert (replayed.kind, replayed.count, replayed.bytes.start) == (live.kind, live.count, live.bytes.start)

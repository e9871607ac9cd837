import pytest

from tests.wavesan.server.building import PROGRAMS, build_program, line_of
from tests.wavesan.server.running import run

SOURCE = PROGRAMS / "together.hip"
# For each scene, what each of its bugs is found as.
SCENES = {
    "persistent_kernel": ["acquire", "release", "stream-order", "stream-order"],
    "registered_mailbox": [],
    "slow_registered_mailbox": [],
    "two_streams": ["acquire", "release", "hang"],
    "flag_set_by_a_copy": ["stream-order"],
    "flag_set_by_a_sleeper": ["hang"],
    "wait_with_a_time_limit": [],
    "stream_values": ["stream-order", "hang"],
    "large_result_behind_a_flag": ["stream-order"],
    "early_read": ["stream-order"],
    "same_value_written": ["stream-order"],
    "managed_total": ["stream-order"],
    "file_into_the_other_half": ["stream-order"],
    "own_fault_handler": [],
    "idle_blocking_stream": ["stream-order"],
    "pinned_to_pinned": ["stream-order"],
    "any_order": ["stream-order"],
    "small_pageable_upload": ["stream-order"],
}


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    return build_program(SOURCE, tmp_path_factory.mktemp("together"))


@pytest.fixture(scope="module")
def all_reduce(tmp_path_factory):
    return build_program(PROGRAMS / "all_reduce.hip", tmp_path_factory.mktemp("all_reduce"))


def causes(report):
    return {finding.missing or finding.kind for finding in report.findings if finding.severity == "error"}


@pytest.mark.parametrize("scene", SCENES)
def test_a_right_program_passes(together, scene):
    report = run(together, scene)
    assert (report.verdict, report.findings) == ("pass", ()), report.reason


@pytest.mark.parametrize(
    ("scene", "bug", "cause"), [(name, *each) for name in SCENES for each in enumerate(SCENES[name], 1)]
)
def test_each_bug_is_found_as_what_it_is(together, scene, bug, cause):
    assert causes(run(together, scene, bug)) == {cause}


def test_an_early_read_is_placed_at_the_hosts_own_line(together):
    (finding,) = run(together, "early_read", 1).findings
    copy, read = finding.accesses
    assert (copy.kernel, read.kernel, read.line) == (
        "hipMemcpyAsync",
        "a CPU read",
        line_of(SOURCE, "reads early"),
    )
    assert (finding.bytes.start, finding.bytes.size) == (36, 4)


def test_a_hang_says_who_waits_for_whom(together):
    (finding,) = run(together, "two_streams", 3).findings
    assert [each.action for each in finding.accesses] == ["spins", "queued", "waits"]
    assert finding.accesses[-1].line == line_of(SOURCE, "waits for ever")
    serve = "serve(Mailbox*, int, int) on stream 1"
    assert f"{serve} waits for a store to hipMalloc #1." in finding.message
    assert f"ask(Mailbox*, int*) on stream 1 cannot start until {serve} ends." in finding.message
    assert f"The host waits in hipDeviceSynchronize for {serve}." in finding.message


def test_a_wait_that_a_thread_may_yet_end_is_no_error(together):
    report = run(together, "flag_that_a_sleeper_forgets", timeout=4)
    assert (report.verdict, causes(report)) == ("not_checked", set())


def test_an_unoptimized_build_gets_the_same_verdicts(tmp_path):
    program = build_program(SOURCE, tmp_path, "-O0")
    assert [causes(run(program, "any_order", bug)) for bug in (0, 1)] == [set(), {"stream-order"}]


@pytest.mark.parametrize(
    ("kind", "ranks", "hosts"),
    [
        ("one-shot", 2, "threads"),
        ("one-shot", 8, "one"),
        ("two-shot", 2, "one"),
        ("two-shot", 8, "processes"),
    ],
)
def test_an_all_reduce_passes(all_reduce, kind, ranks, hosts):
    report = run(all_reduce, kind, ranks, hosts, gpus=ranks)
    assert (report.verdict, report.findings) == ("pass", ()), report.reason


@pytest.mark.parametrize(
    ("kind", "hosts", "fault", "meeting", "cause"),
    [
        ("one-shot", "processes", 1, 0, "stream-order"),
        ("one-shot", "threads", 1, 1, "stream-order"),
        ("two-shot", "processes", 2, 1, "release"),
        ("two-shot", "one", 3, 0, "acquire"),
        ("one-shot", "one", 4, 0, "scope"),
        ("two-shot", "one", 5, 1, "scope"),
    ],
)
def test_an_all_reduce_that_lacks_one_part_fails(all_reduce, kind, hosts, fault, meeting, cause):
    assert cause in causes(run(all_reduce, kind, 2, hosts, fault, meeting))


def test_the_same_seed_gives_the_same_run(all_reduce):
    reports = [run(all_reduce, "two-shot", 3, "one", 3, 1, gpus=3, schedule=5) for _ in range(2)]
    assert reports[0].findings == reports[1].findings != ()

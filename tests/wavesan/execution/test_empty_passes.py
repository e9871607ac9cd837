from pathlib import Path

import pytest

from cdna import status

SOURCE = Path(__file__).with_name("handoffs.hip")


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
@pytest.mark.parametrize(("n", "verdict"), [(0, "not_checked"), (1, "pass")])
def test_a_kernel_that_only_read_its_size_was_not_checked(wavesan, engine, n, verdict):
    launch = f"--kernel fill_some --grid 1 --block 64 --arg i32[64] --arg i32[1]={n}"
    report = wavesan("check", SOURCE, launch, f"--engine {engine} --json").json
    assert (report["verdict"], "never did" in report["reason"]) == (verdict, not n)


@pytest.mark.parametrize(("workgroups", "verdict"), [(1, "warn"), (4, "pass"), (9, "pass")])
def test_a_subset_of_the_grid_only_earns_a_warning(wavesan, workgroups, verdict):
    launch = f"--kernel count --grid 4 --block 64 --arg i32[1] --workgroups {workgroups}"
    answer = wavesan("check", SOURCE, launch, "--json")
    assert (answer.code, answer.json["verdict"]) == (0, verdict)
    assert answer.json["gaps"] == ["Only 1 of the 4 workgroups of count ran."] * (verdict == "warn")


def test_a_subset_hides_no_other_gap(wavesan):
    launch = "--kernel fill_some --grid 2 --block 64 --arg i32[64] --arg i32[1]=0 --workgroups 1"
    report = wavesan("check", SOURCE, launch, "--json").json
    assert (report["verdict"], "never did" in report["reason"]) == ("not_checked", True)


@pytest.mark.parametrize(
    ("flags", "verdict"), [("--engine waitcheck", "not_checked"), ("--policy lenient", "warn")]
)
def test_a_file_with_no_kernel_does_not_pass(wavesan, write, flags, verdict):
    source = write("empty.hip", "__attribute__((device)) int variable;\n")
    report = wavesan("check", source, flags, "--json").json
    assert (report["verdict"], report["reason"]) == (verdict, "There is no kernel to check.")


def test_an_endless_kernel_says_where_it_loops(wavesan, monkeypatch):
    monkeypatch.setattr(status, "FIRST_REPORT_SECONDS", 0.05)
    lines = SOURCE.with_suffix(".h").read_text().splitlines()
    place = f"handoffs.h:{next(number for number, line in enumerate(lines, 1) if 'for ever' in line)}"
    launch = "--kernel odd_steps --grid 1 --block 64 --arg i32[1] --arg i32={} --json"
    assert wavesan("check", SOURCE, launch.format(4)).code == 0  # so that nothing is left to compile
    answer = wavesan("check", SOURCE, launch.format(1), "--timeout 2")
    assert (answer.code, "may loop for ever" in answer.err) == (3, True)
    assert place in answer.err and place in answer.json["notes"][0]

import json
from dataclasses import replace

import pytest

from fuzz.cli import app
from fuzz.corpus import runner
from fuzz.corpus.cases import FOLDER, load_cases
from fuzz.corpus.expectations import right_answers, safe_on_hardware
from fuzz.corpus.trials import Conditions
from fuzz.triage import HANDLER, HANDLER_NAME
from quarantine.entry import EntryState, Failure, FailureCase
from quarantine.store import QuarantineStore
from wavesan_support.commandline import invoke

RACY = (FOLDER / "lds_read_pending_at_barrier.s").read_text().replace('"kernel', f'"{FOLDER}/kernel')
STATED = "// bug: race lds wait"


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "store"))

    def run(text, *flags):
        (tmp_path / "case.s").write_bytes(text.encode())
        code = invoke(app, ["run", "corpus", str(tmp_path / "case.s"), "--jobs", "1", *flags], "fuzz")
        printed = capsys.readouterr().out
        return code, json.loads(printed) if "--json" in flags else printed

    return run


def test_one_table_for_a_file_as_windows_saves_it(run):
    code, printed = run("\ufeff" + RACY.replace("\n", "\r\n"), "--engine", "exact", "--engine", "patcher")
    rows = [line.split() for line in printed.splitlines()[:3]]
    assert rows == [
        ["case", "exact", "patcher"],
        ["case", "pass", "modified"],
        ["case:bug", "race", "modified"],
    ]
    assert code == 0


@pytest.mark.parametrize(
    ("header", "case"),
    [
        ("// bug: pass", "case:bug"),
        ("// bug: race lds barrier", "case:bug"),
        ("// bug: race global", "case:bug"),
        ("// bug: race lds, hang", "case:bug"),
        (f"{STATED}\n// bug exact: not_checked", "case:bug"),
        (f"{STATED}\n// expect: race lds", "case"),
        (f"{STATED}\n// output: arg1=u32[128]=iota", "case"),
    ],
)
def test_any_other_answer_is_a_difference(run, header, case):
    code, document = run(RACY.replace(STATED, header), "--engine", "exact", "--json")
    assert (code, document["ok"]) == (1, False)
    assert [each["case"] for each in document["results"] if not each["ok"]] == [case]


@pytest.mark.parametrize(
    ("header", "words"),
    [
        ("// bug: rase", "'rase' is neither"),
        ("// bug exakt: race", "no engine named 'exakt'"),
        ("// bug exact: race", "no line that says"),
        ("// expects: pass", "no field `expects:`"),
        ("// launch: --grid x", "whole numbers"),
    ],
)
def test_a_wrong_header_is_a_usage_error(run, header, words):
    code, document = run(RACY.replace(STATED, header), "--json")
    assert code == 2
    assert words in document["error"]


def test_source_that_does_not_build_is_a_difference(run):
    code, printed = run(RACY + "no_such_instruction\n", "--engine", "exact")
    assert code == 1
    assert "does not build" in printed


def test_a_case_that_outlasts_its_bound_is_a_difference(monkeypatch):
    monkeypatch.setattr(runner, "_SECONDS", 1)
    monkeypatch.setattr(runner, "_SECONDS_EACH_SCHEDULE", 0)
    [endless] = load_cases([FOLDER / "endless_but_busy.hip"])
    [cell] = runner.run_cases(
        [replace(endless, recipe={**endless.recipe, "timeout": 600})], ["exact"], Conditions()
    )
    assert (cell.ok, cell.got) == (False, "aborted")


def test_it_runs_what_the_quarantine_exports(run, tmp_path):
    failure = Failure("aborted", "The decoder crashed: once.", "crash")
    exported = HANDLER.regression(FailureCase(b"\x00\x00\x81\xbf", {"fuzz": "decoder"}), failure)
    assert run(exported, "--json")[1]["results"][0]["got"] == "pass"
    options = {"fuzz": "patcher", "engine": "record-replay", "force": None, "launch": 0}
    for data, outcome in (
        (b"\x7fELF, cut short", "malformed"),
        (load_cases([FOLDER / "empty_exec.s"])[0].build(), "modified"),
    ):
        code, document = run(HANDLER.regression(FailureCase(data, options), failure), "--json")
        assert (code, [each["got"] for each in document["results"]]) == (0, [outcome])
    assert QuarantineStore().entries() == []


def test_a_saved_finding_counts_until_it_is_resolved(run):
    # With no engine in its options, the target fails on any sound object.
    data = load_cases([FOLDER / "empty_exec.s"])[0].build()
    entry = QuarantineStore().record(
        HANDLER_NAME, Failure("aborted", "It crashed.", "crash"), data, {"fuzz": "patcher"}
    )
    code, printed = run(RACY, "--engine", "waitcheck", "--findings")
    assert (code, f"quarantine:{entry.id}" in printed) == (1, True)
    QuarantineStore().resolve(entry.id, EntryState.EXPECTED)
    assert run(RACY, "--engine", "waitcheck", "--findings")[0] == 0


def test_expectations_follow_from_the_truth():
    names = ("spin_lock.hip", "tiled_gemm.hip", "transpose_tile.hip", "runs_off_its_end.s")
    cases = {each.name: each for each in load_cases([FOLDER / name for name in names])}

    def spelled(name, engine):
        return [
            str(answer).replace(", maybe uninitialized-read", "")
            for answer in right_answers(cases[name], engine)
        ]

    assert spelled("tiled_gemm:bug", "record-replay") == ["race lds barrier"]
    assert spelled("tiled_gemm:bug", "inline-shadow") == ["race lds"]
    assert spelled("transpose_tile:bug", "sampled") == ["race lds"]
    assert spelled("tiled_gemm:bug2", "sampled") == ["pass, maybe race lds"]
    assert spelled("spin_lock:bug", "inline-shadow") == ["race global", "not_checked"]
    assert spelled("runs_off_its_end", "record-replay") == ["not_checked", "out-of-bounds"]
    assert {name for name, each in cases.items() if not safe_on_hardware(each)} == {
        "spin_lock:bug5",
        "runs_off_its_end",
    }

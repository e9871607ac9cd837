"""A campaign over one small kernel, in which the truth about each mutant is known."""

import json
import re

import numpy as np
import pytest
from msgspec import structs

from cdna.asmkernel import AsmKernel
from engines.findings import Access, Finding, FindingKind, Severity
from fuzz.campaign.cli import campaign
from fuzz.campaign.oracle import Control, Truth
from fuzz.campaign.run import run_campaign
from fuzz.campaign.scores import Score, score_control, score_mutant
from wavesan.report.model import Report, Verdict
from wavesan_support.commandline import invoke, new_app

# Each work-item passes its id to its twin in the other wave. Each line of interest names its truth.
EXCHANGE = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    v_lshlrev_b32 v1, 2, v0
    v_xor_b32 v2, 256, v1
    ds_write_b32 v1, v0
    s_waitcnt lgkmcnt(0)        ; race
    s_barrier                   ; race
    s_waitcnt vmcnt(0)          ; equivalent
    ds_read_b32 v3, v2
    s_waitcnt lgkmcnt(0)        ; output
    s_cbranch_execnz 1f
    s_barrier                   ; not-reached
    1: global_store_dword v1, v3, s[4:5]
    s_waitcnt vmcnt(0)          ; undecided
"""
RECIPE = 'object = "kernel.hsaco"\n[[launch]]\ngrid = [1]\nblock = [128]\nargs = ["i32[128]=0"]\n'
CAMPAIGN = """
recipes = ["exchange.toml"]
engines = ["exact", "waitcheck"]
faults = ["wait-dropped", "barrier-dropped"]
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("campaign")
    (folder / "kernel.hsaco").write_bytes(AsmKernel(EXCHANGE, args=("ptr",), lds=512).build().data)
    (folder / "exchange.toml").write_text(RECIPE)
    (folder / "campaign.toml").write_text(CAMPAIGN)
    return folder


@pytest.fixture(scope="module")
def results(folder):
    return run_campaign(folder / "campaign.toml", folder / "out", jobs=1)


def command(capsys, file, out):
    app = new_app("")
    app.command()(campaign)
    code = invoke(app, [str(file), "--out", str(out), "--jobs", "1", "--json"], "fuzz")
    return code, json.loads(capsys.readouterr().out)


def test_each_mutant_is_judged_apart_from_the_engines(results):
    truths = [each.truth.value for each in sorted(results.mutants, key=lambda each: each.offset)]
    assert truths == [line.partition("; ")[2] for line in EXCHANGE.splitlines() if ";" in line]


def test_the_tables(results):
    rows = {table.title: {row[0]: row[1:] for row in table.rows} for table in results.tables}
    assert rows["exact"]["all but fences"] == (6, 5, 1, 1, 3, 1, 2, 0, 0, 0)
    assert rows["Detection"]["exact"] == ("2 of 2 (100%)", "2 of 2 (100%)", "none", "2 of 3 (66%)", "none")
    assert rows["waitcheck"]["barrier-dropped"][6:8] == (0, 1)
    assert results.problems == ()


def test_a_wrong_result_that_a_checker_owes_is_scored(folder, capsys):
    text = re.sub(r"faults = .*", 'faults = ["first-store-dropped"]', CAMPAIGN)
    (folder / "values.toml").write_text(text)
    _, document = command(capsys, folder / "values.toml", folder / "values")
    assert {row[0]: row[-1] for row in document["tables"][-1]["rows"]} == {
        "exact": "1 of 1 (100%)",
        "waitcheck": "0 of 1 (0%)",
    }


def test_a_run_resumes_and_a_changed_campaign_does_not(results, folder, capsys):
    code, document = command(capsys, folder / "campaign.toml", folder / "out")
    assert (code, document["hash"]) == (0, results.hash)
    assert not list((folder / "out").glob("cells/*/attempt-2"))
    (folder / "changed.toml").write_text(CAMPAIGN + "seed = 1")
    code, document = command(capsys, folder / "changed.toml", folder / "out")
    assert code == 2 and "another campaign" in document["error"]


def test_a_miss_fails_the_run_if_the_engine_must_detect(folder, capsys):
    (folder / "strict.toml").write_text(
        CAMPAIGN.replace('"wait-dropped", ', "") + 'must_detect = "waitcheck"'
    )
    code, document = command(capsys, folder / "strict.toml", folder / "strict")
    assert code == 1 and "does not find the race in lds" in document["problems"][0]


@pytest.mark.parametrize(
    "text",
    [
        "",
        'recipes = ["absent.toml"]',
        'cases = ["absent"]',
        CAMPAIGN.replace("exact", "x"),
        'faults = ["x"]',
        "sample = 0",
        CAMPAIGN + "samples = { absent = 1 }",
    ],
)
def test_a_wrong_file_gets_one_sentence(folder, capsys, text):
    (folder / "wrong.toml").write_text(text)
    code, document = command(capsys, folder / "wrong.toml", folder / "wrong")
    assert code == 2 and document["error"]


def test_a_workload_may_have_a_sample_of_its_own(folder):
    (folder / "few.toml").write_text(CAMPAIGN + 'sample = 3\nsamples = { "exch*" = 1 }')
    assert len(run_campaign(folder / "few.toml", folder / "few", jobs=1).mutants) == 2


def test_a_control_with_a_defect_of_its_own_serves_and_its_baseline_hides_nothing(tmp_path):
    """Its output is right only while loads land early, as with some of a vendor's kernels."""
    leaning = EXCHANGE.replace("s_waitcnt lgkmcnt(0)        ; output", "s_waitcnt lgkmcnt(1)")
    leaning = leaning.replace("ds_write_b32", "s_waitcnt lgkmcnt(0)\n ds_write_b32")
    (tmp_path / "kernel.hsaco").write_bytes(AsmKernel(leaning, args=("ptr",), lds=512).build().data)
    np.save(tmp_path / "twins.npy", np.arange(128, dtype=np.int32) ^ 64)
    expectation = '[[expect.outputs]]\nbuffer = "arg0"\nequals = "@twins.npy"'
    (tmp_path / "exchange.toml").write_text(f'suppressions = "baseline.toml"\n{RECIPE}{expectation}')
    (tmp_path / "baseline.toml").write_text('[[suppress]]\nkind = "race"\nreason = "Known."')
    (tmp_path / "campaign.toml").write_text('recipes = ["exchange.toml"]\nfaults = ["barrier-dropped"]')
    results = run_campaign(tmp_path / "campaign.toml", tmp_path / "out", jobs=1)
    assert results.problems == ()
    for table in results.tables[:2]:
        rows = {row[0]: row[1:] for row in table.rows}
        assert rows["barrier-dropped"] == (2, 1, 0, 0, 1, 0, 1, 0, 0, 0)
        assert rows["controls with defects"] == ("", 1, "", "", 1, "", 1, 0, 0, 0)


def control(*defects, whole=True):
    rest = {"executed": {}, "conflicts": frozenset(), "stable": {}, "instructions": 1}
    return Control(defects=frozenset(map(frozenset, defects)), whole=whole, bears_hostility=True, **rest)


def failing(*offsets, kind=FindingKind.RACE):
    accesses = tuple(Access(kernel="k", offset=each, instruction="") for each in offsets)
    finding = Finding(kind=kind, severity=Severity.ERROR, accesses=accesses)
    return Report(verdict=Verdict.FAIL, findings=(finding,))


def test_only_an_error_that_the_control_lacks_is_scored():
    clean, race = Report(verdict=Verdict.PASS), failing(4, 8)
    assert score_mutant(Truth.RACE, race, clean, control([4, 12])) is Score.DETECTED
    assert score_mutant(Truth.RACE, race, race, control()) is Score.MISSED
    assert score_mutant(Truth.RACE, race, clean, control([4, 8])) is Score.MISSED
    assert (
        score_mutant(Truth.RACE, failing(4, kind=FindingKind.OUT_OF_BOUNDS), clean, control()) is Score.MISSED
    )
    assert (
        score_mutant(Truth.RACE, Report(verdict=Verdict.NOT_CHECKED), clean, control()) is Score.UNSUPPORTED
    )
    declined = structs.replace(failing(4, kind=FindingKind.OUT_OF_BOUNDS), gaps=("A flag may order them.",))
    assert score_mutant(Truth.RACE, declined, clean, control()) is Score.UNSUPPORTED
    assert score_mutant(Truth.EQUIVALENT, race, clean, control()) is Score.FALSE_ALARM
    assert score_mutant(Truth.UNDECIDED, race, clean, control()) is Score.FLAGGED


def test_a_controls_defect_excuses_no_other_error():
    assert score_control(failing(4, 8), control([4, 8])) is Score.FLAGGED
    assert score_control(failing(4, 8), control()) is Score.FALSE_ALARM
    assert score_control(failing(4, 8), control([4, 12], [8, 12])) is Score.FALSE_ALARM
    assert score_control(failing(4, 8), control(whole=False)) is Score.FLAGGED

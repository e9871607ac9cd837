"""The whole corpus: every engine under many schedules, every rung of the patcher, and the reference model."""

import os
from collections import Counter

import pytest

from fuzz.corpus.cases import PATCHER, TRUTH, load_cases
from fuzz.corpus.expectations import safe_on_hardware
from fuzz.corpus.runner import run_cases, usable_engines
from fuzz.corpus.trials import Conditions, check
from patcher import transaction
from patcher.manifest import RegisterSource
from patcher.outcome import Outcome, PatchRequest
from tests.fuzz.reference.agreement import assert_agreement, assert_reference_knows
from wavesan.recipe.model import DeviceName

pytestmark = pytest.mark.long

VARIANTS = load_cases()
JOBS = os.cpu_count()


def truth(variant):
    return str(variant.answers[TRUTH][0]) if TRUTH in variant.answers else ""


@pytest.mark.parametrize("judge", [*usable_engines(DeviceName.EMULATOR), PATCHER])
def test_twenty_schedules(judge):
    cells = run_cases(VARIANTS, [judge], Conditions(schedules=20), JOBS)
    racy = {each.name for each in VARIANTS if truth(each).startswith("race")}
    found = sum(cell.case in racy and "race" in cell.got for cell in cells)
    print(f"\n{judge}: {len(cells)} answers; finds {found} of {len(racy)} races")
    assert [cell for cell in cells if not cell.ok] == []


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O3", "-Os"])
def test_correct_kernels_pass_however_they_are_compiled(level):
    correct = [each for each in VARIANTS if each.path.suffix == ".hip" and truth(each) == "pass"]
    cells = run_cases(correct, ["exact"], Conditions(flags=(level,)), JOBS)
    assert [cell for cell in cells if not cell.ok] == []


def test_each_rung_leaves_the_same_bytes(tmp_path):
    def outputs(variant, data, engine):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        report = check(variant, data, engine, Conditions(schedules=1), folder)
        assert not report.verdict.inconclusive, (variant.name, report.reason)
        return {path.name: path.read_bytes() for path in folder.iterdir()}

    tally, different = Counter(), []
    for variant in (each for each in VARIANTS if not each.bug and truth(each) and safe_on_hardware(each)):
        original = variant.build()
        expected = outputs(variant, original, "exact")
        for rung in RegisterSource:
            request = PatchRequest(force=rung, fail_closed=True)
            result = transaction.patch(original, request, quarantine=False, cache=False)
            assert result.outcome in (Outcome.MODIFIED, Outcome.UNSUPPORTED), (
                variant.name,
                rung,
                result.reason,
            )
            tally[str(rung), str(result.outcome)] += 1
            if result.data and outputs(variant, result.data, "record-replay") != expected:
                different.append((variant.name, rung))
    print(f"\n{dict(tally)}")
    assert different == []
    assert all(tally[rung, "modified"] > tally[rung, "unsupported"] for rung in RegisterSource)


def test_the_reference_model_gives_the_stated_answers(tmp_path):
    for variant in VARIANTS:
        if truth(variant) and safe_on_hardware(variant):
            assert_reference_knows(variant, tmp_path)


@pytest.mark.parametrize(
    ("engine", "seeds"), [("exact", range(1500, 2700)), ("record-replay", range(1000, 1400))]
)
def test_many_generated_programs(engine, seeds):
    racy = sum(assert_agreement(seeds[first : first + 100], engine) for first in range(0, len(seeds), 100))
    print(f"\n{engine}: agrees on {len(seeds)} programs, {racy} of them with a race")
    assert 0 < racy < len(seeds)

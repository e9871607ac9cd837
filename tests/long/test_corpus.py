"""The whole corpus: every engine under many schedules, and the reference model."""

import os

import pytest

from fuzz.corpus.cases import PATCHER, TRUTH, load_cases
from fuzz.corpus.expectations import safe_on_hardware
from fuzz.corpus.runner import run_cases, usable_engines
from fuzz.corpus.trials import Conditions
from tests.fuzz.reference.agreement import assert_agreement, assert_reference_knows
from tests.wavesan.steered import correct_cases, false_witnesses
from wavesan.recipe.model import DeviceName

pytestmark = pytest.mark.long

VARIANTS = load_cases()
JOBS = os.cpu_count()
FLOORS = {"sampled": 75, "supercollider": 68}  # races found, about a tenth below what was measured


def truth(variant):
    return str(variant.answers[TRUTH][0]) if TRUTH in variant.answers else ""


@pytest.mark.parametrize("engine", [*usable_engines(DeviceName.EMULATOR), PATCHER])
def test_twenty_schedules(engine):
    cells = run_cases(VARIANTS, [engine], Conditions(schedules=20), JOBS)
    racy = {each.name for each in VARIANTS if truth(each).startswith("race")}
    found = sum(cell.case in racy and "race" in cell.got for cell in cells)
    print(f"\n{engine}: {len(cells)} answers; finds {found} of {len(racy)} races")
    assert [cell for cell in cells if not cell.ok] == []
    assert found >= FLOORS.get(engine, 0)


@pytest.mark.parametrize("level", ["-O0", "-O1", "-O3", "-Os"])
def test_correct_kernels_pass_however_they_are_compiled(level):
    correct = [each for each in VARIANTS if each.path.suffix == ".hip" and truth(each) == "pass"]
    correct = [each for each in correct if "-O" not in each.settings.get("compile", "")]
    cells = run_cases(correct, ["exact"], Conditions(flags=(level,)), JOBS)
    assert [cell for cell in cells if not cell.ok] == []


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


def test_no_steering_gives_a_correct_kernel_a_witness(tmp_path):
    found = {case.name: false_witnesses(case, tmp_path, seeds=2) for case in correct_cases("*")}
    # Its output names the lane that won a store, which the hardware may pick too.
    assert all("--winner" in each.reproduce for each in found.pop("lanes_elect_a_winner"))
    assert {name: wrong for name, wrong in found.items() if wrong} == {}

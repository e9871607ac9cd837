"""The corpus itself. `make long-corpus` runs all of it with every engine and many schedules."""

import tomllib

import pytest

from fuzz.corpus.cases import FOLDER, PATCHER, load_cases
from fuzz.corpus.runner import run_cases, usable_engines
from fuzz.corpus.trials import Conditions
from wavesan.recipe.model import DeviceName

VARIANTS = load_cases()
EVERYWHERE = ("exact", "record-replay")
SHARES = 4  # so that test workers can divide the corpus


def differences(variants, engines, device):
    cells = run_cases(variants, engines, Conditions(DeviceName(device)))
    assert cells
    return [cell for cell in cells if not cell.ok]


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.mark.parametrize("share", range(SHARES))
def test_every_case_with_the_engines_that_must_find_every_race(share, device):
    engines = [name for name in usable_engines(DeviceName(device)) if name in EVERYWHERE]
    assert differences(VARIANTS[share::SHARES], engines, device) == []


def test_a_sample_with_the_other_engines(device):
    engines = [name for name in usable_engines(DeviceName(device)) if name not in EVERYWHERE]
    assert differences(VARIANTS[::17], engines, device) == []


@pytest.mark.parametrize("engine", ["sampled", "supercollider"])
def test_the_engines_that_rely_on_chance_find_their_races(engine):
    variants = [each for each in VARIANTS if engine in each.found_by]
    assert len(variants) == len(tomllib.loads((FOLDER / "floors.toml").read_text())[engine]) > 25
    assert differences(variants, [engine], "emulator") == []


def test_what_the_patcher_must_refuse_or_survive():
    assert differences([each for each in VARIANTS if each.outcome != "modified"], [PATCHER], "emulator") == []

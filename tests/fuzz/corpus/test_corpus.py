"""The corpus itself. `make long-corpus` runs all of it with every engine and many schedules."""

import pytest

from fuzz.corpus.cases import PATCHER, load_cases
from fuzz.corpus.runner import run_cases, usable_engines
from fuzz.corpus.trials import Conditions
from wavesan.recipe.model import DeviceName

VARIANTS = load_cases()
EVERYWHERE = ("exact", "record-replay")
SHARES = 4  # so that test workers can divide the corpus


def differences(variants, judges, device):
    cells = run_cases(variants, judges, Conditions(DeviceName(device)))
    assert cells
    return [cell for cell in cells if not cell.ok]


@pytest.fixture
def device(request):
    return request.config.getoption("--device")


@pytest.mark.parametrize("share", range(SHARES))
def test_every_case_with_the_engines_that_must_find_every_race(share, device):
    judges = [name for name in usable_engines(DeviceName(device)) if name in EVERYWHERE]
    assert differences(VARIANTS[share::SHARES], judges, device) == []


def test_a_sample_with_the_other_engines(device):
    judges = [name for name in usable_engines(DeviceName(device)) if name not in EVERYWHERE]
    assert differences(VARIANTS[::17], judges, device) == []


def test_what_the_patcher_must_refuse_or_survive():
    assert differences([each for each in VARIANTS if each.outcome != "modified"], [PATCHER], "emulator") == []

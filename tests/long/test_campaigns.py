"""The example campaigns: what each engine must catch, and that none reports a control."""

import subprocess
import sys
from pathlib import Path

import pytest

from fuzz.campaign.oracle import Truth
from fuzz.campaign.run import run_campaign
from fuzz.campaign.scores import Score

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def folder():
    subprocess.run([sys.executable, "-m", "examples.campaign"], cwd=ROOT, check=True)
    return ROOT / "examples/campaign"


@pytest.mark.parametrize(("name", "fewest"), [("held_out", 1000), ("campaign", 500)])
def test_the_engines_find_what_they_must(folder, name, fewest, tmp_path):
    results = run_campaign(folder / f"{name}.toml", tmp_path / name)
    assert results.problems == ()
    assert sum(each.truth in (Truth.RACE, Truth.OUTPUT) for each in results.mutants) >= fewest
    plain = [each for each in results.mutants if each.truth is Truth.RACE and not each.flags]
    assert sum(each.scores["inline-shadow"] is Score.DETECTED for each in plain) >= 0.95 * len(plain) > 0

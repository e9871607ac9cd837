"""Hand-written aiter kernels run from their recipes: they match NumPy, and no engine changes a bit."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from examples import aiter

pytestmark = pytest.mark.long

PATCHING = ("record-replay", "inline-shadow", "sampled", "supercollider")
SOUND = [name for name in aiter.EXAMPLES if name != "fmoe_race"]


def check(recipe, engine):
    """The report, and the output's bits."""
    saved = recipe.parent / f"{recipe.stem}-{engine}"
    command = [
        Path(sys.executable).with_name("wavesan"),
        "check",
        recipe,
        "--engine",
        engine,
        "--save",
        saved,
        "--json",
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    report = json.loads(done.stdout)
    assert report.get("verdict") in ("pass", "warn", "fail"), report.get("reason") or report
    return report, np.load(saved / "out.npy")


@pytest.fixture(scope="module")
def recipes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("aiter") / "recipes"
    shutil.copytree(aiter.FOLDER, folder, ignore=shutil.ignore_patterns("data", "*.py*"))
    for name in aiter.EXAMPLES:
        aiter.prepare(name, folder)
    return {name: folder / f"{name}.toml" for name in aiter.EXAMPLES}


@pytest.fixture(scope="module")
def unpatched(recipes):
    return {name: check(recipe, "exact") for name, recipe in recipes.items()}


@pytest.mark.parametrize("name", SOUND)
def test_it_matches_numpy_with_no_finding_beyond_its_baseline(unpatched, name):
    report, _ = unpatched[name]
    assert report["verdict"] == "pass", report["reason"]
    assert [output["matches"] for output in report["outputs"]] == [True]
    assert all(entry["count"] for entry in report.get("suppressed", ())), "a baseline entry is stale"


def test_the_kernel_that_lacks_a_barrier_is_reported(unpatched):
    races = [finding for finding in unpatched["fmoe_race"][0]["findings"] if finding["kind"] == "race"]
    assert {(race["space"], race["missing"]) for race in races} == {("lds", "barrier")}
    assert {0x54B0, 0x5268} in [{access["offset"] for access in race["accesses"]} for race in races]


@pytest.mark.parametrize("engine", PATCHING)
@pytest.mark.parametrize("name", SOUND)
def test_patched_it_gives_the_same_bits_and_passes(recipes, unpatched, name, engine):
    report, output = check(recipes[name], engine)
    assert output.tobytes() == unpatched[name][1].tobytes()
    assert report["verdict"] == "pass", report["reason"]

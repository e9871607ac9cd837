"""Hand-written aiter kernels run from their recipes: they match NumPy, and no engine changes a bit."""

import json
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import wavesan
from examples import aiter
from wavesan.execution import runner
from wavesan.repair.run import fix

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


def rewritten(recipe, name, **keys):
    """A copy of a recipe with other top-level keys, and with no suppressions."""
    lines = recipe.read_text().splitlines()
    kept = [line for line in lines if line.partition(" =")[0] not in (*keys, "suppressions")]
    copy = recipe.with_stem(f"{recipe.stem}-{name}")
    copy.write_text("\n".join([*(f"{key} = {json.dumps(value)}" for key, value in keys.items()), *kept]))
    return copy


@pytest.mark.parametrize("name", SOUND)
def test_repaired_with_no_launch_it_is_clean_and_matches_numpy(recipes, name):
    recipe = recipes[name]
    out = recipe.with_suffix(".fixed.hsaco")
    result = fix(runner.load_job(rewritten(recipe, "static", engine="waitcheck")), out)
    assert (result.verdict, result.unrepaired) == ("pass", ())
    report = wavesan.check_recipe(rewritten(recipe, "fixed", object=str(out), schedules=2))
    assert report.verdict == "pass" and [output.matches for output in report.outputs] == [True]
    print(f"{name}: {len(result.repairs)} repairs")


@pytest.mark.parametrize("name", ["pa", "fmoe_race"])
def test_which_findings_have_a_witness(recipes, name):
    report = wavesan.check_recipe(rewritten(recipes[name], "witness", witness=True))
    print(name, Counter((str(it.kind), bool(it.witness)) for it in report.findings))
    assert any(finding.witness for finding in report.findings)

"""The corpus and aiter's examples compute the same bits whichever source the probes' registers come from."""

import shutil

import pytest

from cdna.codeobject import CodeObject
from examples import aiter
from fuzz.corpus import trials
from fuzz.corpus.cases import load_cases
from patcher.manifest import RegisterSource
from patcher.outcome import Outcome
from patcher.probes import find_instrumenter
from tests.long.test_aiter import SOUND, check
from tests.patcher.harness import patched

pytestmark = pytest.mark.long

CORRECT = [
    each
    for each in load_cases()
    if not each.bug and each.recipe.get("launch") and each.outcome == Outcome.MODIFIED
]


def saved(variant, data, engine, folder):
    report = trials.check(variant, data, engine, trials.Conditions(schedules=1), folder)
    return report.verdict, {path.name: path.read_bytes() for path in folder.glob("*.npy")}


@pytest.mark.parametrize("variant", CORRECT, ids=lambda variant: variant.name)
def test_forced_register_sources_keep_the_output_of_the_corpus(variant, tmp_path):
    data = variant.build()
    _, expected = saved(variant, data, "exact", tmp_path / "exact")
    verdicts = set()
    for source in RegisterSource:
        copy = patched(CodeObject(data), find_instrumenter("record-replay"), source)
        verdict, found = saved(variant, copy.data, "record-replay", tmp_path / source)
        assert found == expected, source
        verdicts.add(verdict)
    assert len(verdicts) == 1


@pytest.mark.parametrize("name", SOUND)
def test_forced_register_sources_keep_the_output_of_aiter(name, tmp_path):
    folder = tmp_path / "recipes"
    shutil.copytree(aiter.FOLDER, folder, ignore=shutil.ignore_patterns("data", "*.py*"))
    aiter.prepare(name, folder)
    recipe, kernel = folder / f"{name}.toml", folder / "data" / name / "kernel.co"
    code = CodeObject(kernel.read_bytes())
    _, expected = check(recipe, "exact")
    for source in (RegisterSource.SPARE, RegisterSource.SCRATCH):
        kernel.write_bytes(patched(code, find_instrumenter("record-replay"), source).data)
        shutil.rmtree(folder / f"{name}-record-replay", ignore_errors=True)
        report, output = check(recipe, "record-replay")
        assert report["verdict"] == "pass", (source, report["reason"])
        assert output.tobytes() == expected.tobytes(), source

"""atheris finds each bug that is planted in the patcher, starting from its seeds alone."""

import time

import pytest

from fuzz.targets.session import Settings, fuzz
from fuzz.targets.target import check_case, load_target
from tests.fuzz.targets import planted
from tests.fuzz.targets.test_targets import plant_in_children

pytestmark = pytest.mark.long

# Plants the bug as the fuzzer starts, which is after it has instrumented the patcher.
PLANT = """
import atheris
setup = atheris.Setup
def plant_and_set_up(*arguments, **keywords):
    from tests.fuzz.targets import planted
    planted.{}(setattr)
    return setup(*arguments, **keywords)
atheris.Setup = plant_and_set_up
"""


@pytest.mark.parametrize("bug", planted.BUGS)
def test_the_fuzzer_finds(bug, tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))
    plant_in_children(tmp_path, monkeypatch, PLANT.format(bug.__name__))
    outcome, words = bug(lambda *arguments: None)
    target = load_target("patcher")
    with monkeypatch.context() as patched:
        bug(patched.setattr)
        assert not any(check_case("patcher", target.unpack(seed)).failure for seed in target.seeds())
    executions, started = 0, time.monotonic()
    for seed in range(1, 20):
        runs = 200 * seed
        summary = fuzz(Settings("patcher", tmp_path / "corpus", 3600, seed, runs, 0), lambda *progress: None)
        executions += summary.executions
        if any(
            each.failure.outcome == outcome and words in each.failure.cause for each in summary.open_findings
        ):
            print(f"\n{bug.__name__}: found in {executions:,} runs, {time.monotonic() - started:.0f} s")
            return
    pytest.fail(f"not found in {executions:,} executions")


def test_two_jobs_fuzz_one_corpus(tmp_path, monkeypatch):
    monkeypatch.setenv("WAVESAN_QUARANTINE", str(tmp_path / "quarantine"))
    summary = fuzz(Settings("decoder", tmp_path / "corpus", 3600, 1, 2001), lambda *progress: None, jobs=2)
    assert (summary.executions, summary.findings) == (2001, {})
    assert len(list((tmp_path / "corpus").iterdir())) > len(load_target("decoder").seeds())

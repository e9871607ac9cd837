"""The corpus gives its stated answers through AMD's own runtime, as it does on the emulator."""

import json

import pytest

from patcher.probes import instrumenter_names
from tests.tools.test_real_runtime import FUZZ, on_rig

pytestmark = pytest.mark.long


@pytest.mark.parametrize("engine", instrumenter_names())
def test_the_corpus(engine):
    command = FUZZ, "run", "corpus", "--device", "hip", "--engine", engine, "--no-findings", "--json"
    results = json.loads(on_rig(*command).stdout)["results"]
    print(f"\n{engine}: {len(results)} answers")
    print(*(each for each in results if not each["ok"]), sep="\n")
    assert len(results) > 150 and [each for each in results if not each["ok"]] == []

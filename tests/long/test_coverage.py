"""The branches of patcher/ that the tests and the fuzzer's corpus take together.

The corpus is the one that `fuzz run patcher` left in the cache folder; with none, only the seeds run.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
TESTS = ["tests/patcher", "tests/fuzz/test_kernels.py", "tests/fuzz/faults"]
SETTINGS = """
[run]
branch = true
source = {root}/patcher
data_file = {folder}/coverage
patch =
    subprocess
    _exit
    fork
"""
REPLAY = """
from wavesan_support.cache import cache_folder
from fuzz.targets import patcher
from fuzz.targets.target import check_case

inputs = patcher.seeds() + [path.read_bytes() for path in cache_folder("fuzz").glob("patcher/*")]
failures = [each for data in inputs if (each := check_case("patcher", patcher.unpack(data)).failure)]
print(len(inputs), "inputs")
assert not failures, failures
"""


def test_nine_branches_in_ten_are_taken(tmp_path):
    (tmp_path / "settings").write_text(SETTINGS.format(root=ROOT, folder=tmp_path))
    (tmp_path / "replay.py").write_text(REPLAY)

    def coverage(*arguments):
        environment = os.environ | {"COVERAGE_RCFILE": str(tmp_path / "settings")}
        subprocess.run([sys.executable, "-m", "coverage", *arguments], cwd=ROOT, env=environment, check=True)

    coverage("run", "-m", "pytest", "-q", *TESTS)
    coverage("run", tmp_path / "replay.py")
    coverage("combine", "--quiet")
    coverage("report", "--skip-covered", "--show-missing")
    coverage("json", "--quiet", "-o", tmp_path / "totals.json")
    totals = json.loads((tmp_path / "totals.json").read_text())["totals"]
    taken, branches = totals["covered_branches"], totals["num_branches"]
    print(f"{taken:,} of {branches:,} branches, {taken / branches:.1%}")
    assert taken >= 0.9 * branches

"""The whole way to a GPU, with the emulating library in the place of ROCm's."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cdna.hip import RUNTIME_VARIABLE
from wavesan.devices import gpus
from wavesan.server.command import emulated_runtime

pytestmark = pytest.mark.long


def test_the_device_tests_run_on_a_gpu_once_the_corpus_has_passed(tmp_path):
    tests = ["tests/cdna/hip/test_device.py", "tests/wavesan/server/test_frameworks.py::test_iree_run_module"]
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qs",
        "--device",
        "hip",
        f"--basetemp={tmp_path}/base",
        *tests,
    ]
    with emulated_runtime() as library:
        environment = {**os.environ, RUNTIME_VARIABLE: str(library), gpus.LOCKS: str(tmp_path)}
        result = subprocess.run(
            command, cwd=Path(__file__).parents[2], env=environment, capture_output=True, text=True
        )
    assert result.returncode == 0, result.stdout
    assert result.stderr.count("running the corpus") == 1

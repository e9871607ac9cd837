"""What commit 487dd2e stored still opens whole. That release wrote the files in `released/`.

In `swap.elf`, two waves read each other's LDS after a barrier, and overwrite their own with no second one.
"""

import json
import shutil
from pathlib import Path

import pytest

from patcher.validate import validate
from wavesan.build import tool_versions

RELEASED = Path(__file__).with_name("released")
LAUNCH = "--grid 1 --block 128 --arg i32[128]=0"
STORED = json.loads((RELEASED / "report.json").read_text())


def races(report):
    return [
        (each["kind"], each["space"], sorted(access["offset"] for access in each["accesses"]))
        for each in report["findings"]
    ]


def holds(whole, part):
    """Later releases may add keys."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(holds, whole, part))
    return whole == part


def test_a_report_keeps_every_value(wavesan):
    assert holds(wavesan("report", RELEASED / "report.json", "--format json").json["reports"], [STORED])
    assert "ds_write_b32 v1, v3" in wavesan("report", RELEASED / "report.json").out


@pytest.mark.parametrize("name", ["swap.trace", "swap.toml"])
def test_a_trace_and_a_recipe_show_the_same_race(wavesan, name):
    assert races(wavesan("check", RELEASED / name, "--json").json) == races(STORED) != []


@pytest.mark.parametrize("engine", ["record-replay", "inline-shadow", "sampled", "supercollider"])
def test_a_patched_object_validates_and_runs_under_its_engine(wavesan, engine):
    patched = RELEASED / f"{engine}.elf"
    assert validate((RELEASED / "swap.elf").read_bytes(), patched.read_bytes()) == []
    report = wavesan("check", patched, LAUNCH, "--schedules 4 --json").json
    assert (report["engine"], report["gaps"]) == (engine, [])
    assert report["coverage"]["sites_executed"] == STORED["coverage"]["sites_executed"]
    if engine in ("record-replay", "inline-shadow"):
        assert races(report) == races(STORED)


def test_a_matrix_matches_its_lock_and_its_baseline(wavesan, tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    lock = json.loads((folder / "matrix.lock").read_text())
    # A lock is meant to notice other versions of the tools. The hashes of the inputs must still hold.
    (folder / "matrix.lock").write_text(json.dumps(lock | {"tools": tool_versions()}))
    answer = wavesan("matrix", folder / "matrix.toml", "--out out --jobs 1")
    assert answer.code == 0, answer.out + answer.err

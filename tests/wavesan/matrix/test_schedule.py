import sys
from collections import Counter
from pathlib import Path

import numpy as np

from wavesan.matrix import Budget, Cell, ResultStore, run_cells
from wavesan.matrix.cell import CellOutcome
from wavesan.matrix.worker import blank_manifest
from wavesan.recipe.model import LaunchSpec, Recipe
from wavesan.report.model import Policy, Report, Verdict


class Instant:
    """A pool whose cells take no time, so that only the scheduling is left."""

    capacity = 8

    def __init__(self, verdicts=lambda task: Verdict.PASS):
        self.verdicts = verdicts
        self.submitted = 0

    def submit(self, task, work, done):
        self.submitted += 1
        done(CellOutcome(Report(verdict=self.verdicts(task)), blank_manifest(task)))


def idle(name, file):
    return Cell(name, Recipe(object=str(file), policy=Policy.LENIENT))


def test_the_work_for_a_cell_does_not_grow_with_10000(write, tmp_path):
    """Counts Python calls, which a scan of all cells or files for each cell would multiply."""
    file, pool = write("k.hsaco", ""), Instant()
    calls, finished, ahead = Counter(), [0], []

    def count(frame, event, argument):
        calls[finished[0] // 100] += 1

    def listener(report, kept):
        finished[0] += 1
        ahead.append(pool.submitted - finished[0])
        sys.setprofile(count if finished[0] // 100 in (1, 98) else None)

    reports = run_cells(
        (idle(f"c{n}", file) for n in range(10_000)), tmp_path / "out", pool=pool, listener=listener
    )
    assert [report.name for report in reports] == [f"c{n}" for n in range(10_000)]
    assert calls[98] < 1.05 * calls[1]
    assert max(ahead) < pool.capacity


def test_only_errors_are_retried(write, tmp_path):
    file = write("k.hsaco", "")
    answers = {"flaky": [Verdict.ERROR, Verdict.PASS], "racy": [Verdict.FAIL, Verdict.PASS]}
    pool = Instant(lambda task: answers[task.cell.id].pop(0))
    reports = run_cells(
        [idle(name, file) for name in answers], tmp_path / "out", Budget(retries=3), pool=pool
    )
    assert [(report.verdict, report.cell.attempts) for report in reports] == [("pass", 2), ("fail", 1)]


def test_any_id_gets_a_folder_of_its_own_inside_the_output(write, tmp_path):
    file, names = write("k.hsaco", ""), ["a/b", "a.b", "A/b", "../../x", "..", "", "é" * 300, "a b", "a_b"]
    run_cells([idle(name, file) for name in names], tmp_path / "out", pool=Instant())
    folders = {ResultStore(tmp_path / "out").attempts(name)[0].parent for name in names}
    assert [folder.resolve().parent for folder in folders] == [tmp_path / "out/cells"] * len(names)


def test_a_campaign_can_keep_a_cells_buffers(kernels, tmp_path):
    launch = LaunchSpec(kernel="add", grid=(1,), block=(64,), args=("i32[64]=1", "i32[64]", "i32=2"))
    cell = Cell("add", Recipe(source=kernels.name, launch=(launch,)), kernels.parent, save=True)
    assert run_cells([cell], tmp_path / "out")[0].verdict == "pass"
    assert set(np.load(Path(ResultStore(tmp_path / "out").attempts("add")[0], "buffers/arg1.npy"))) == {3}


def test_a_kept_result_is_dropped_when_the_compiler_would_read_another_header(write, tmp_path, monkeypatch):
    source = write(
        "k.hip", '#define HEADER "size.h"\n#include HEADER\n__attribute__((device)) int a[SIZE];\n'
    )
    cell, pool = Cell("k", Recipe(source=str(source), policy=Policy.LENIENT)), Instant()

    def runs(**headers):
        for folder, size in headers.items():
            write(f"{folder}/size.h", f"#define SIZE {size}\n")
        before = pool.submitted
        run_cells([cell], tmp_path / "out", pool=pool)
        return pool.submitted > before

    monkeypatch.setenv("CPATH", f"{tmp_path}/first:{tmp_path}/second")
    assert [runs(second=1), runs(), runs(second=2), runs(first=3), runs(third=4)] == [
        True,
        False,
        True,
        True,
        False,
    ]
    monkeypatch.setenv("CPATH", f"{tmp_path}/third")
    assert runs()


def test_a_kept_result_is_dropped_when_the_program_from_path_changes(write, tmp_path):
    cell, pool = Cell("app", Recipe(command=("app",), env={"PATH": str(tmp_path)})), Instant()
    for text in ("true", "true", "false"):
        write("app", f"#!/bin/sh\n{text}\n").chmod(0o755)
        run_cells([cell], tmp_path / "out", pool=pool)
    assert pool.submitted == 2

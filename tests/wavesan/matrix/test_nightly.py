import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from wavesan.matrix import ResultStore, lock, spec
from wavesan.matrix.baseline import baseline_path, read_baseline

CLEAN, RACY = "clean/exact/emulator", "racy/exact/emulator"
ENDLESS = """
    source = "../src/k.hip"
    launch = [{ kernel = "busy", grid = 1, block = 64, args = ["u32[64]", "u32=4000000000"] }]
"""


def attempts(cell, out="out"):
    return ResultStore(Path(out)).attempts(cell)


def edit(path, old, new):
    Path(path).write_text(Path(path).read_text().replace(old, new))


def test_a_run_leaves_evidence_and_a_manifest_without_secrets(wavesan, project, results, monkeypatch):
    monkeypatch.setenv("HIP_API_TOKEN", "hunter2")
    monkeypatch.setenv("UNRELATED", "hunter2")
    monkeypatch.setenv("HSA_XNACK", "1")
    answer = wavesan("matrix", project(), "--out out")
    assert (answer.code, "matrix passes: 2 cells (1 fail, 1 pass)" in answer.out) == (0, True)
    assert {name: report["verdict"] for name, report in results("out").items()} == {
        CLEAN: "pass",
        RACY: "fail",
    }
    assert {"results.csv", "junit.xml", "results.sarif", "index.html"} <= {
        path.name for path in Path("out").iterdir()
    }
    manifest = (attempts(CLEAN)[0] / "manifest.json").read_text()
    assert "hunter2" not in manifest
    assert json.loads(manifest)["environment"]["HSA_XNACK"] == "1"
    assert sorted(Path(name).name for name in json.loads(manifest)["inputs"]) == ["k.hip", "kernels.h"]
    assert wavesan("report out/results.json").code == 0


def test_the_bad_pairing_stops_the_matrix_before_anything_runs(wavesan, project, write):
    write("recipes/loads.toml", 'source = "../src/k.hip"')
    answer = wavesan("matrix", project('informational = ["loads"]'), "--out out")
    assert (answer.code, "only loads its object" in answer.err, Path("out").exists()) == (2, True, False)


def test_a_broken_informational_cell_fails_the_run_unless_its_reason_is_expected(
    wavesan, project, write, results
):
    write("cut.hsaco", "\x7fELF")
    write("recipes/broken.toml", 'object = "../cut.hsaco"\npolicy = "lenient"')
    informational = 'informational = ["broken"]\n'
    assert wavesan("matrix", project(informational), "--out out").code == 1
    assert wavesan("matrix m.toml --out out --update-baseline").code == 1
    assert not Path("m.baseline.json").exists()
    reason = results("out")["broken/exact/emulator"]["reason"]
    assert reason.startswith("../cut.hsaco: ")
    for listed, code in ((reason[:-5], 1), (reason, 0)):
        project(f'{informational}[[expected]]\ncells = "broken"\nreason = {json.dumps(listed)}')
        assert wavesan("matrix m.toml --out out").code == code


def test_with_no_baseline_only_an_informational_race_is_let_through(wavesan, project):
    edit("recipes/racy.toml", 'verdict = "fail"', "")
    assert wavesan("matrix", project(), "--out out").code == 1
    assert wavesan("matrix", project('informational = ["racy"]'), "--out out").code == 0


def test_any_difference_from_the_baseline_fails(wavesan, project):
    assert wavesan("matrix", project(), "--out out --update-baseline").code == 0
    assert wavesan("matrix m.toml --out out --only clean").code == 0
    edit("src/kernels.h", "#include", "\n#include")
    answer = wavesan("matrix m.toml --out out")
    assert (answer.code, "New since the baseline: error race lds" in answer.out) == (1, True)
    assert wavesan("matrix m.toml --out out --only racy --update-baseline").code == 0
    assert wavesan("matrix m.toml --out out").code == 0
    Path("recipes/racy.toml").rename("recipes/other.toml")
    answer = wavesan("matrix m.toml --out out")
    assert "The baseline does not have this cell" in answer.out
    assert f"has the cell {RACY}, and the matrix does not" in answer.out


def test_a_changed_input_is_an_error_until_it_is_locked_again(wavesan, project):
    assert wavesan("matrix", project(), "--out out --lock").code == 0
    edit("recipes/clean.toml", "\n", " # a comment\r\n")
    assert wavesan("matrix m.toml --out out").code == 0
    for path, old, new, words in (
        ("src/kernels.h", "++calls", "--calls", "src/kernels.h has changed"),
        ("recipes/clean.toml", "i32=1", "i32=2", f"the recipe of {CLEAN} has changed"),
        ("m.lock", '"numpy": "', '"numpy": "0.', "numpy is"),
    ):
        edit(path, old, new)
        answer = wavesan("matrix m.toml --out out")
        assert (answer.code, words in answer.err) == (2, True)
        assert wavesan("matrix m.toml --out out --lock").code == 0


def test_only_what_is_missing_stale_or_damaged_runs_again(wavesan, project):
    def run():
        assert wavesan("matrix m.toml --out out").code == 0
        return len(attempts(CLEAN)), len(attempts(RACY))

    project()
    assert run() == run() == (1, 1)
    edit("recipes/racy.toml", "i32[128]", "i32[256]")
    assert run() == (1, 2)
    (attempts(CLEAN)[0] / "report.json").write_text("")
    assert run() == (2, 2)


def test_a_cell_is_bounded_and_a_retry_keeps_its_first_attempt(wavesan, project, write, results):
    write("recipes/endless.toml", ENDLESS)
    assert wavesan("matrix", project("timeout = 0.05\nretries = 1"), "--out out --only endless").code == 1
    (report,) = results("out").values()
    assert (report["verdict"], report["cell"]["attempts"]) == ("error", 2)
    first = json.loads((attempts(report["name"])[0] / "report.json").read_text())
    assert first["reason"] == "The cell did not finish within 0.05 seconds."
    wavesan("matrix m.toml --out out --only endless --retry")
    assert len(attempts(report["name"])) == 3


def test_a_run_killed_halfway_resumes_to_the_same_results(wavesan, project, write, results):
    for seed in range(10):
        write(f"recipes/more{seed}.toml", f"seed = {seed}\n" + Path("recipes/racy.toml").read_text())
    command = [sys.executable, "-m", "wavesan", "matrix", project(), "--out", "out"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("[3/12]"))
        process.send_signal(signal.SIGKILL)
    done = len(list(Path("out/cells").glob("*/attempt-1")))
    assert 3 <= done < 12
    assert wavesan("matrix m.toml --out out").err.count("(kept)") == done
    assert wavesan("matrix m.toml --out undisturbed").code == 0
    assert results("out") == results("undisturbed")


def test_two_runs_do_not_share_a_folder(wavesan, project):
    with ResultStore(Path("out")).claimed():
        assert "Another matrix is running" in wavesan("matrix", project(), "--out out").err


def test_cells_are_the_pairs_that_can_run(project, write):
    write("static/s.toml", 'source = "../src/k.hip"\nengine = "waitcheck"')
    path = project(
        """
        engines = ["Exact", "record_replay"]
        devices = ["emulator", "HIP"]
        exclude = ["racy/*/hip"]
        [[group]]
        recipes = "static"
        informational = true
        """
    )
    assert [(cell.id, cell.informational) for cell in spec.expand(spec.load_matrix(path), path)] == [
        (CLEAN, False),
        ("clean/record-replay/emulator", False),
        ("clean/record-replay/hip", False),
        (RACY, False),
        ("racy/record-replay/emulator", False),
        ("s/waitcheck/emulator", True),
    ]


@pytest.mark.parametrize(
    ("more", "flags", "words"),
    [
        ('exclude = ["*"]', "", "has no cells"),
        ('informational = ["rcay"]', "", "matches no cell"),
        ("", "--only nothing", "matches no cell"),
        ('[[group]]\nrecipes = ["absent/*.toml"]', "", "no recipe matches"),
        ('[[group]]\nrecipes = ["recipes/racy.toml"]', "", "Two cells are named"),
        ('engines = ["exact"]\ndevices = ["hip"]', "", "leaves this recipe no cell"),
        ("retry = 1", "", "did you mean 'retries'"),
    ],
)
def test_a_wrong_matrix_is_refused(wavesan, project, more, flags, words):
    answer = wavesan("matrix", project(more), "--out out", flags)
    assert (answer.code, words in answer.err) == (2, True)


def test_the_example_matches_its_lock_and_its_baseline(wavesan, examples):
    """All but the vendor's object, which has to be fetched."""
    matrix = examples / "nightly/matrix.toml"
    names = {name.split("/")[0] for name in read_baseline(baseline_path(matrix))}
    assert (len(names), lock.lock_path(matrix).exists()) == (9, True)
    answer = wavesan(
        "matrix", matrix, "--out out --jobs 1", *(f"--only {name}" for name in names - {"vendor-library"})
    )
    assert answer.code == 0, answer.out + answer.err

import json
import os
import shutil
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from tests.wavesan.server.building import PROGRAMS, build_program
from tests.wavesan.server.running import run
from wavesan.server import process_tree


@pytest.fixture(scope="module")
def repeats(tmp_path_factory):
    return build_program(PROGRAMS / "repeats.hip", tmp_path_factory.mktemp("repeats"))


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
@pytest.mark.parametrize("bug", [False, True])
def test_other_orders_are_tried_behind_the_programs_back(repeats, capfd, engine, bug):
    report = run(repeats, "sum", *["bug"] * bug, engine=engine)
    assert (capfd.readouterr().out, report.coverage.dispatches) == ("2460\n", 3)
    assert [finding.kind for finding in report.findings] == ["out-of-bounds"] * bug


def test_each_launch_runs_under_every_schedule_and_takes_effect_once(repeats, capfd):
    once, thrice = run(repeats, "count"), run(repeats, "count", schedules=3, hostile=True)
    assert (thrice.verdict, thrice.stats.schedules, capfd.readouterr().out) == ("pass", 3, "128\n128\n")
    assert thrice.coverage.records == 3 * once.coverage.records


@pytest.mark.parametrize(("kernels", "verdict"), [([], "warn"), (["fill_some", "count"], "not_checked")])
def test_an_idle_kernel_is_a_gap_only_if_it_was_asked_about(repeats, kernels, verdict):
    report = run(repeats, "idle", kernels=kernels)
    assert (report.verdict, report.reason.split()[0]) == (verdict, "fill_some")


@pytest.mark.parametrize("detach", ["(sleep 0.3; {}) &", "setsid -f sh -c 'sleep 0.3; {}'"])
def test_a_child_that_launches_after_its_parent_has_ended_is_checked(scenes, detach):
    report = run("sh", "-c", f"{scenes} event_wait; {detach.format(f'{scenes} kernel_race bug')}")
    assert (report.verdict, report.program_exit, len(report.findings)) == ("fail", 0, 1)


def test_a_child_that_sleeps_on_is_killed_and_named(scenes, monkeypatch):
    monkeypatch.setattr(process_tree, "IDLE_SECONDS", 0.5)
    report = run("sh", "-c", f"{scenes} event_wait; setsid -f sleep 1000")
    assert (report.verdict, report.reason.split()[0]) == ("not_checked", "sleep")
    assert not psutil.pid_exists(int(report.reason.split()[2].rstrip(")")))


def test_a_child_with_a_runtime_of_its_own_is_named(scenes, tmp_path):
    other = shutil.copy(Path(process_tree.__file__).with_name("client") / "libamdhip64.so", tmp_path)
    report = run("sh", "-c", f"{scenes} event_wait; env -i LD_PRELOAD={other} sleep 2; sleep 0.5")
    assert (report.verdict, len(report.gaps)) == ("not_checked", 1)
    assert report.reason.startswith("sleep") and "cleared environment" in report.reason


def test_each_named_kernel_must_be_there_for_a_static_engine_too(repeats):
    report = run(repeats, "count", engine="waitcheck", kernels=["count", "cuont"])
    assert (report.verdict, "cuont" in report.reason) == ("not_checked", True)


def test_the_program_gets_the_signals_and_the_environment_that_it_would_alone(capfd, monkeypatch):
    monkeypatch.setenv("LANG", "C")
    monkeypatch.delenv("LC_CTYPE", raising=False)
    command = ["sh", "-c", 'echo "[$LC_CTYPE]"; exec grep -E "Sig(Blk|Ign)" /proc/self/status']
    run(*command)
    under_wavesan = capfd.readouterr().out
    assert under_wavesan == subprocess.run(command, capture_output=True, text=True).stdout


@pytest.mark.parametrize(
    ("number", "code", "scene", "verdict"),
    [(signal.SIGINT, 130, "endless", "fail"), (signal.SIGTERM, 143, "count", "not_checked")],
)
def test_an_interrupted_run_saves_what_it_found_and_leaves_nothing(
    repeats, tmp_path, number, code, scene, verdict
):
    report, temporary = tmp_path / "report.json", tmp_path / "tmp"
    report.write_text('{"verdict": "pass"}')
    temporary.mkdir()
    script = f"trap 'rm $own; exit' TERM; own=$(mktemp); {repeats} {scene}; echo ready; sleep 100"
    main = "import cdna.status, wavesan.cli; cdna.status.FIRST_REPORT_SECONDS = 0.2; wavesan.cli.main()"
    flags = ["--policy", "lenient", "--json", "--report", report]
    command = [sys.executable, "-c", main, "run", *flags, "--", "sh", "-c", script]
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with subprocess.Popen(
        command, stdout=-1, stderr=-1, text=True, preexec_fn=heed, env=environment
    ) as process:
        next(line for line in process.stderr if line == "ready\n" or "race_then_loop" in line)
        assert json.loads(report.read_text())["verdict"] == "not_checked"
        family = psutil.Process(process.pid).children(recursive=True)
        process.send_signal(number)
        process.send_signal(number)
        out, _ = process.communicate(timeout=60)
    assert (process.returncode, json.loads(out)["verdict"], out) == (code, verdict, report.read_text())
    assert (list(temporary.iterdir()), psutil.wait_procs(family, 5)[1]) == ([], [])

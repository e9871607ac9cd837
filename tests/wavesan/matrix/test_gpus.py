"""No GPU is needed: a script stands in for rocminfo, and the emulator runs the smoke kernel."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from wavesan.devices import gpus, health
from wavesan.execution import runner
from wavesan.matrix import ResultStore, worker
from wavesan.recipe.model import DeviceName

HIP = 'engines = ["record-replay"]\ndevices = ["emulator", "hip"]'


@pytest.fixture(autouse=True)
def node(tmp_path, monkeypatch):
    """Its rocminfo fails while the file `sick` exists, and if any instrumentation reaches it."""
    script = tmp_path / "bin/rocminfo"
    script.parent.mkdir()
    script.write_text(
        f"""#!/bin/sh
        echo "$HIP_VISIBLE_DEVICES" >> {tmp_path}/probed
        test -z "$WAVESAN_POLICY$HSA_TOOLS_LIB$LD_PRELOAD" || {{ echo instrumented; exit 86; }}
        test ! -e {tmp_path}/sick -a ! -e {tmp_path}/sick$HIP_VISIBLE_DEVICES || {{ echo Hung; exit 1; }}
        echo "  Name:   gfx950"
        """
    )
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    monkeypatch.setenv(gpus.LOCKS, str(tmp_path))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    for name in ("ROCR_VISIBLE_DEVICES", "SLURM_STEP_GPUS", "SLURM_JOB_GPUS"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def workload(monkeypatch):
    """Replaces the smoke kernel and the cells' runs, and gives the list of the GPUs that cells ran on."""
    ran = []

    def attempt(task, work, stop, mirror, env):
        ran.extend(env.get(gpus.HELD, ()))
        if env and Path("fatal").exists():
            Path("sick").touch()
        report = runner.broken(task.cell.recipe, "")
        return worker.structs.replace(report, verdict=task.cell.recipe.expect.verdict, unmet=())

    monkeypatch.setattr(worker, "_attempt", attempt)
    monkeypatch.setattr(health, "_smoke", lambda device, env: health.Probe("smoke kernel", True, "Fine."))
    return ran


def test_the_health_gate_is_unaffected_by_a_strict_policy(monkeypatch):
    smoke = health._smoke
    monkeypatch.setattr(health, "_smoke", lambda device, env: smoke(DeviceName.EMULATOR, env))
    monkeypatch.setenv("WAVESAN_POLICY", "strict")
    monkeypatch.setenv("HSA_TOOLS_LIB", "libtool.so")
    monkeypatch.setenv("LD_PRELOAD", "libm.so.6")
    assert subprocess.run(["rocminfo"], capture_output=True).returncode == 86
    probes = health.probe_gpu(gpus.visible_gpus()[0])
    assert health.complaint(probes) == ""
    assert [probe.name for probe in probes] == ["rocminfo", "smoke kernel"]


def test_a_sick_gpu_stops_its_cells_until_it_is_well(wavesan, project, results, workload):
    Path("sick").touch()
    assert wavesan("matrix", project(HIP), "--out out").code == 1
    for name, report in results("out").items():
        assert report["cell"]["stopped"] == name.endswith("hip") == ("not the workload" in report["reason"])
    assert (workload, Path("probed").read_text()) == ([], "0\n")
    Path("sick").unlink()
    assert wavesan("matrix m.toml --out out").code == 0
    assert workload == ["0", "0"]
    manifest = ResultStore(Path("out")).attempts("racy/record-replay/hip")[-1] / "manifest.json"
    assert "after, rocminfo: It lists gfx950." in manifest.read_text()


def test_a_gpu_that_falls_sick_during_a_cell_takes_the_blame(wavesan, project, results, workload):
    Path("fatal").touch()
    assert wavesan("matrix", project(HIP), "--out out --only */hip").code == 1
    assert [(each["verdict"], each["cell"]["stopped"]) for each in results("out").values()] == [
        ("error", True)
    ] * 2
    assert workload == ["0"]


def test_cells_move_to_the_healthy_gpu(wavesan, project, workload, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0,1")
    Path("sick0").touch()
    assert wavesan("matrix", project(HIP), "--out out").code == 0
    assert workload == ["1", "1"]


def test_one_user_of_a_gpu_at_a_time_across_processes():
    script = """if True:
        import sys
        from wavesan.devices import gpus
        with gpus.turn_on_default_gpu():
            print("held", flush=True)
            sys.stdin.read()
    """
    waits = []
    with subprocess.Popen(
        [sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as other:
        assert other.stdout.readline() == b"held\n"
        with gpus.turn_on(gpus.visible_gpus(), lambda: waits.append(other.kill())):
            assert waits


def test_a_gpu_has_one_name_however_it_is_made_visible(monkeypatch):
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "4,6")
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "1")
    assert gpus.visible_gpus() == [gpus.Gpu("6", {"HIP_VISIBLE_DEVICES": "1"})]
    monkeypatch.setenv("SLURM_JOB_GPUS", "2,3")
    assert gpus.visible_gpus()[0].name == "3"


def test_doctor_shows_the_same_gate(wavesan, kernels):
    Path("sick").touch()
    answer = wavesan("doctor", kernels, "--device hip --json")
    checks = {check["name"]: (check["state"], check["detail"]) for check in answer.json["checks"]}
    assert answer.code == 4
    assert checks["GPU 0: rocminfo"] == ("failed", "Hung")
    assert checks["emulator: smoke kernel"][0] == checks["record-replay"][0] == "ok"

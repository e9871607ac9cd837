"""`--device hip`: the gate, and what a user hears on a machine that cannot serve it."""

import subprocess
import sys

import numpy as np
import pytest

from cdna.device import DeviceError
from cdna.hip import RUNTIME_VARIABLE, runtime
from wavesan.devices import selftest

REVERSE = "--kernel reverse* --grid 1 --block 128 --arg i32[128]=iota --device hip --json --arg"


@pytest.fixture
def corpus(monkeypatch, tmp_path):
    """Puts a script in the corpus's place. That gives a function that counts its runs."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "unproved"))
    log = tmp_path / "runs"
    log.touch()

    def ending(statement):
        script = f"import os; open({str(log)!r}, 'a').write('.'); {statement}"
        monkeypatch.setattr(selftest, "_COMMAND", (sys.executable, "-S", "-c", script))
        return lambda: len(log.read_text())

    return ending


def test_the_corpus_runs_once_for_each_build(corpus, monkeypatch):
    runs = corpus("pass")
    selftest.require_selftest()
    selftest.require_selftest()
    assert runs() == 1
    monkeypatch.setattr(selftest, "build_id", lambda: "another")
    selftest.require_selftest()
    assert runs() == 2


@pytest.mark.parametrize("statement", ["os._exit(1)", "os.kill(os.getpid(), 9)"])
def test_a_failure_leaves_no_record(corpus, statement):
    corpus(statement)
    with pytest.raises(DeviceError, match="may not use a GPU"):
        selftest.require_selftest()
    assert not selftest.record().exists()


def test_nothing_runs_for_a_build_that_fails(hip_runtime, corpus, wavesan, kernels, tmp_path):
    corpus("os._exit(1)")
    for answer in (
        wavesan("check", kernels, REVERSE, "i32=1"),
        wavesan("run --device hip --json -- touch ran"),
    ):
        assert (answer.code, "may not use a GPU" in answer.json["reason"]) == (4, True)
    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("hip_runtime")
def test_check_launches_through_the_runtime(wavesan, kernels, tmp_path):
    report = wavesan("check", kernels, REVERSE, "i32=1 --save out").json
    assert (report["verdict"], report["engine"], report["device"]) == ("pass", "record-replay", "hip")
    assert list(np.load(tmp_path / "out/arg0.npy")) == list(range(127, -1, -1))
    report = wavesan("check", kernels, REVERSE, "i32=0").json
    assert {(each["kind"], each["missing"]) for each in report["findings"]} == {("race", "barrier")}


@pytest.fixture(params=["finds no AMD GPU", "No HIP runtime was found", "cannot be loaded"])
def complaint(request, monkeypatch, tmp_path):
    library = tmp_path / "libamdhip64.so"
    monkeypatch.setenv(RUNTIME_VARIABLE, str(library))
    if "GPU" in request.param:  # as ROCm's runtime answers on a machine without one
        source = "int hipGetDeviceCount(int *count) { return *count = 0, 100; }"
        command = ["cc", "-shared", "-fPIC", "-Wl,--no-as-needed", "-xc", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
    elif "found" in request.param:
        monkeypatch.delenv(RUNTIME_VARIABLE)
        monkeypatch.setattr(runtime, "_NAMES", ("libabsent.so",))
    else:
        library.write_text("not a library")
    return request.param


def test_no_gpu_is_one_sentence_and_costs_no_corpus_run(complaint, corpus, wavesan, kernels):
    runs = corpus("pass")
    for answer in (wavesan("check", kernels, REVERSE, "i32=1"), wavesan("run --device hip --json -- true")):
        reason = answer.json["reason"]
        assert (answer.code, complaint in reason, ". " in reason) == (4, True, False), reason
    assert not runs()

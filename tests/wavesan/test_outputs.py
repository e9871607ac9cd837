import os
import resource
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ADD = "--kernel add --grid 1 --block 64 --buffer a=@a.npy --buffer b=i32[64] --arg a --arg b --arg i32=1"
COMMAND = Path(sys.executable).with_name("wavesan")


@pytest.fixture
def files(wavesan, write, kernels):
    np.save("a.npy", np.zeros(64, np.int32))
    write("a.json", wavesan("check", kernels, ADD, "--json").out)
    write("app", "#!/bin/sh\n").chmod(0o755)
    write("k.h", "\n")
    write("k.hip", '#include "k.h"\n')
    Path("link.json").symlink_to("a.json")
    Path("saved").mkdir()
    os.link("a.npy", "saved/b.npy")
    return lambda: {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "report a.json -o a.json",
        "report a.json --format html -o link.json",
        "run --report ./app -- ./app",
        "run --report a.json -- ./app --config=a.json",
        "compile k.hip -o k.h",
        f"check KERNELS {ADD} --trace a.npy",
        f"check KERNELS {ADD} --save saved",
    ],
)
def test_an_output_never_replaces_an_input(wavesan, kernels, files, command):
    before = files()
    answer = wavesan(command.replace("KERNELS", str(kernels)))
    assert (answer.code, "is an input" in answer.err, files()) == (2, True, before)


@pytest.mark.parametrize(
    "command",
    [
        "report a.json -o {}",
        "run --report {} -- ./app",
        "compile k.hip -o {}",
        f"check KERNELS {ADD} --trace {{}}",
    ],
)
@pytest.mark.parametrize("name", ["private", "link"])
def test_a_replaced_file_keeps_its_mode_and_its_links(wavesan, write, kernels, files, command, name):
    private = write("private", "")
    private.chmod(0o600)
    Path("link").symlink_to(private)
    wavesan(command.format(name).replace("KERNELS", str(kernels)))
    assert private.read_bytes() != b""
    assert (stat.S_IMODE(private.stat().st_mode), Path("link").is_symlink()) == (0o600, True)


def limited(limit, size, *words):
    def restrict():
        resource.setrlimit(limit, (size, size))

    return subprocess.run([COMMAND, *map(str, words)], capture_output=True, text=True, preexec_fn=restrict)


def test_a_full_disk_tears_no_file_and_keeps_the_report(wavesan, kernels):
    launch = "--kernel add --grid 1 --block 64 --arg i32[64] --arg i32[1000000] --arg i32=1 --save out"
    assert wavesan("check", kernels, launch).code == 0
    before = Path("out/arg1.npy").read_bytes()
    done = limited(resource.RLIMIT_FSIZE, 1 << 20, "check", kernels, *launch.split(), "--seed", 1)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (
        4,
        "error: Cannot write out/arg1.npy: File too large.",
    )
    assert (sorted(each.name for each in Path("out").iterdir()), Path("out/arg1.npy").read_bytes()) == (
        ["arg0.npy", "arg1.npy"],
        before,
    )


@pytest.mark.parametrize("mebibytes", [30, 98, 150, 1024])
def test_too_little_memory_is_no_internal_error(wavesan, kernels, monkeypatch, mebibytes):
    monkeypatch.delenv("OPENBLAS_NUM_THREADS", raising=False)
    wavesan("compile", kernels, "-o k.hsaco")
    monkeypatch.delenv("WAVESAN_DEBUG")
    launch = "--kernel add --grid 1 --block 64 --arg i32[64] --arg i32[500000000] --arg i32=1"
    done = limited(resource.RLIMIT_AS, mebibytes << 20, "check", "k.hsaco", *launch.split())
    assert (done.returncode, f"ulimit -v {mebibytes << 10}" in done.stdout + done.stderr) == (4, True)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_a_signal_during_the_imports_prints_no_traceback(write, number, code):
    hook = f"""
        import os, signal, sys
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt(event, details):
            if event == "import" and details[0] == "typer":
                os.kill(os.getpid(), {int(number)})
        sys.addaudithook(interrupt)
    """
    environment = {**os.environ, "PYTHONPATH": str(write("site/sitecustomize.py", hook).parent)}
    done = subprocess.run([COMMAND, "doctor"], capture_output=True, text=True, env=environment)
    assert (done.returncode, done.stderr.count("\n")) == (code, 1)

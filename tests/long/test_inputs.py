"""Every vendor object reads, and the real command survives being killed at random moments."""

import random
import subprocess
import sys
import time

import psutil
import pytest

from benchmarks import vendor
from cdna.codeobject.containers import load
from tests.wavesan_support.test_bounded import gone, until

pytestmark = pytest.mark.long


@pytest.mark.parametrize(("target", "count"), [("gfx950", 1220), ("gfx942", 1281)])
def test_every_aiter_object_reads(target, count):
    codes = [each.code() for each in vendor.objects("aiter", target)]
    assert [(code.target, len(code.kernels)) for code in codes] == [(target, 1)] * count
    assert all(code.function_at(code.kernels[0].entry).size for code in codes)


def test_cupys_libraries_read():
    codes = [member.code() for path in vendor.host_binaries() for member in load(path).pick()]
    assert sorted(len(code.kernels) for code in codes) == [48, 820, 1388]


def test_the_command_killed_at_random_moments(tmp_path):
    source, out = vendor.sample("aiter")[0].path, tmp_path / "out"
    command = [sys.executable, "-c", "from patcher.cli import main; main()", "apply", source, "-o", out]
    original, started = source.read_bytes(), time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    seconds, complete = time.monotonic() - started, out.read_bytes()
    chance, seen = random.Random(0), []
    for _ in range(30):
        out.write_bytes(b"before")
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            time.sleep(chance.uniform(0.1, 1.4) * seconds)
            workers = psutil.Process(process.pid).children()
            process.kill()
        until(lambda workers=workers: all(gone(worker.pid) for worker in workers))
        seen.append([b"before", complete].index(out.read_bytes()))
    subprocess.run(command, check=True, capture_output=True)
    assert set(seen) == {0, 1} and source.read_bytes() == original and list(tmp_path.iterdir()) == [out]

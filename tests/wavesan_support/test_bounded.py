import ctypes
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import psutil
import pytest

from tests.wavesan_support.stalling import report_and_stall
from wavesan_support import bounded
from wavesan_support.bounded import Ending, Limits, Worker, run_command

# One descendant stays in the process group, and one leaves for a session of its own.
TREE = "sleep 600 & echo $! > pids; setsid sleep 600 & echo $! >> pids; echo $$ >> pids; mv pids ready; wait"


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def tree(folder):
    return [int(word) for word in (folder / "ready").read_text().split()]


@pytest.fixture(scope="module")
def worker():
    with Worker() as worker:
        yield worker


def execute(text):
    return partial(exec, text, {})


def test_a_worker_stays_warm_and_sees_the_present(worker, tmp_path, monkeypatch):
    first = worker.call(os.getpid, Limits()).value
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLOUR", "green")
    assert worker.call(os.getcwd, Limits()).value == str(tmp_path)
    assert worker.call(partial(os.getenv, "COLOUR"), Limits()).value == "green"
    assert worker.call(partial(bytes.upper, b"x" * 5_000_000), Limits()).value == b"X" * 5_000_000
    assert worker.call(partial(print, "hello"), Limits()).stdout == b"hello\n"
    raised = worker.call(partial(int, "x"), Limits())
    assert (raised.ending, raised.stdout) == (Ending.RAISED, b"")
    assert "ValueError" in raised.reason and "Traceback" in raised.log
    assert worker.call(os.getpid, Limits()).value == first != os.getpid()


@pytest.mark.parametrize(
    ("function", "limits", "ending", "words"),
    [
        (partial(ctypes.string_at, 0), Limits(), Ending.CRASHED, "SIGSEGV"),
        (partial(os._exit, 0), Limits(), Ending.CRASHED, "status 0"),
        (partial(time.sleep, 600), Limits(seconds=0.3), Ending.TIME, "0.3 seconds"),
        (
            execute("import time; x = b'x' * (150 << 20); time.sleep(600)"),
            Limits(memory=100 << 20),
            Ending.MEMORY,
            "100 MiB",
        ),
        (partial(bytes, 1 << 60), Limits(), Ending.MEMORY, "MemoryError"),
        (execute("while True: print('x' * 999)"), Limits(output=5000), Ending.OUTPUT, "5,000 bytes"),
    ],
)
def test_a_worker_that_goes_wrong_is_replaced(worker, function, limits, ending, words):
    run = worker.call(function, limits)
    assert (run.ending, run.value) == (ending, None)
    assert words in run.reason
    assert len(run.stdout) <= limits.output
    assert worker.call(partial(abs, -1), Limits()).value == 1


def test_a_call_can_be_stopped(worker):
    assert worker.call(partial(time.sleep, 600), Limits(), stop=lambda: True).ending is Ending.STOPPED


def test_a_function_reports_progress_and_its_own_limits(worker):
    seen = []
    job = partial(report_and_stall, Limits(seconds=0.01))
    run = worker.call(job, Limits(), reporter=True, progress=lambda *each: seen.append(each))
    assert (run.ending, seen) == (Ending.TIME, [("a", 1, 2)])


def test_threads_and_forks_get_workers_of_their_own():
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda n: bounded.call(partial(abs, -n), Limits()).value, range(20))) == list(
            range(20)
        )
    ours = bounded.call(os.getpid, Limits()).value
    if not (child := os.fork()):
        os._exit(bounded.call(os.getppid, Limits()).value != os.getpid())
    assert os.waitpid(child, 0)[1] == 0
    assert bounded.call(os.getpid, Limits()).value == ours


def test_commands():
    run = run_command(["sh", "-c", "echo out; echo err >&2; exit 3"], Limits())
    assert (run.ending, run.value, run.stdout, run.stderr) == (Ending.FINISHED, 3, b"out\n", b"err\n")
    run = run_command(["sh", "-c", "kill -ABRT $$"], Limits())
    assert (run.ending, run.value, run.reason) == (Ending.CRASHED, -signal.SIGABRT, "was killed by SIGABRT")
    assert run_command(["yes"], Limits(output=1000)).ending is Ending.OUTPUT
    with pytest.raises(FileNotFoundError):
        run_command(["/no/such/program"], Limits())


def test_a_command_may_keep_our_output(capfd):
    assert run_command(["echo", "through"], Limits(), capture=False).stdout == b""
    assert capfd.readouterr().out == "through\n"


def test_what_a_command_leaves_behind_is_ended():
    run = run_command(["sh", "-c", "sleep 600 & echo $!"], Limits())
    assert run.finished
    until(lambda: gone(int(run.stdout)))


def test_the_memory_of_descendants_counts():
    hog = f"{sys.executable} -c \"import time; x = b'x' * (150 << 20); time.sleep(600)\"; true"
    assert run_command(["sh", "-c", hog], Limits(memory=100 << 20)).ending is Ending.MEMORY


def test_the_whole_tree_ends_when_told_to_or_interrupted(tmp_path):
    def interrupt():
        if (tmp_path / "ready").exists():
            raise KeyboardInterrupt

    run_command(["sh", "-c", TREE], Limits(), cwd=tmp_path, stop=(tmp_path / "ready").exists)
    until(lambda: all(map(gone, tree(tmp_path))))
    (tmp_path / "ready").unlink()
    with pytest.raises(KeyboardInterrupt):
        run_command(["sh", "-c", TREE], Limits(), cwd=tmp_path, stop=interrupt)
    until(lambda: all(map(gone, tree(tmp_path))))


def test_children_die_with_a_caller_that_is_killed(tmp_path):
    command = ["sh", "-c", TREE.replace("setsid ", "")]
    script = f"from wavesan_support.bounded import *; run_command({command!r}, Limits())"
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as caller:
        until((tmp_path / "ready").exists)
        caller.kill()
    until(lambda: all(map(gone, tree(tmp_path))))

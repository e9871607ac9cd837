"""Runs fuzzing processes on Dask workers, which share no files with us."""

from __future__ import annotations

import math
import tempfile
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import zstandard

from fuzz.targets.process import Task, TaskResult, Watch, add_input, run_process
from wavesan.build import build_id
from wavesan.matrix.cluster import connect, distributed
from wavesan_support.commandline import ToolError, UsageError

# Workers learn of each other's inputs only between two tasks, and each task first runs the whole corpus.
_TASK_SECONDS = 600
_POLL_SECONDS = 1.0
_STOP_SECONDS = 15  # for a worker to hand in what it has found


class Cluster:
    """A task whose worker dies is run again elsewhere, by Dask."""

    def __init__(self, address: str) -> None:
        self._client = connect(address)

    def threads(self) -> int:
        if threads := sum(self._client.nthreads().values()):
            return int(threads)
        raise UsageError("The scheduler has no workers yet; start some, or give --jobs to wait for them.")

    def run(self, task: Task, corpus: Path, watch: Watch) -> TaskResult:
        """A `Runner`. The worker gets a copy of the corpus, and what it adds comes back."""
        stop = distributed().Event(client=self._client)
        task = replace(task, seconds=min(task.seconds, _TASK_SECONDS), shares_corpus=False)
        errand = _Errand(task, _packed(_inputs(corpus)), stop.name)
        future, started = self._client.submit(errand.run, pure=False), time.monotonic()
        patience = math.inf
        while time.monotonic() < patience:
            try:
                reply: tuple[TaskResult, bytes] = future.result(_POLL_SECONDS)
            except TimeoutError:
                if watch(min(time.monotonic() - started, task.seconds)) and patience == math.inf:
                    patience = time.monotonic() + _STOP_SECONDS
                    stop.set()
            except ToolError:
                raise
            except BaseException as error:  # Dask's CancelledError is no Exception
                raise ToolError(f"The cluster lost a fuzzing job ({type(error).__name__}).") from error
            else:
                result, added = reply
                for data in _unpacked(added):
                    add_input(corpus, data)
                return result
        future.cancel()
        return TaskResult()

    def close(self) -> None:
        self._client.close()


class _Errand:
    """Dask looks inside dataclasses for its own objects; a plain object keeps it out of ours."""

    def __init__(self, task: Task, inputs: bytes, stop: str) -> None:
        self._task, self._inputs, self._stop, self._build = task, inputs, stop, build_id()

    def run(self) -> tuple[TaskResult, bytes]:
        if self._build != build_id():
            raise ToolError("A worker has another build of wavesan than the one that runs the fuzzer.")
        stop, given, due = distributed().Event(self._stop), set(_unpacked(self._inputs)), 0.0

        def watch(seconds: float) -> bool:
            nonlocal due
            if time.monotonic() < due:
                return False
            due = time.monotonic() + _POLL_SECONDS
            return bool(stop.is_set())

        with tempfile.TemporaryDirectory(prefix="wavesan-corpus-") as folder:
            for data in given:
                add_input(Path(folder), data)
            result = run_process(self._task, Path(folder), watch)
            return result, _packed([data for data in _inputs(Path(folder)) if data not in given])


def _inputs(corpus: Path) -> list[bytes]:
    inputs = []
    for file in corpus.iterdir():
        with suppress(FileNotFoundError, IsADirectoryError):  # another job may be changing the folder
            inputs.append(file.read_bytes())
    return inputs


def _packed(inputs: list[bytes]) -> bytes:
    return zstandard.compress(msgspec.msgpack.encode(inputs))


def _unpacked(packed: bytes) -> list[bytes]:
    return msgspec.msgpack.decode(zstandard.decompress(packed), type=list[bytes])

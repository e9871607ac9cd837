"""The one runner for work that may hang, grow or crash: commands, and functions in warm workers.

    run = call(partial(function, argument), Limits(seconds=5))
    run = run_command(["./app"], Limits(seconds=5))

The whole process tree ends on a limit, on Ctrl-C, and when this process dies.
"""

from __future__ import annotations

import atexit
import os
import pickle
import select
import socket
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from wavesan_support.child import Child, describe_exit
from wavesan_support.limits import MIB, BoundedRun, Ending, Limits
from wavesan_support.serve import LENGTH, Reporter, frame

__all__ = ["BoundedRun", "Ending", "Limits", "Progress", "Reporter", "Worker", "call", "run_command"]

T = TypeVar("T")
Progress = Callable[[str, int, int], None]  # a step's name, how much of it is done, and its total

_BOOT = (
    "import sys; sys.path[:] = sys.argv[2:]; from wavesan_support.serve import serve; serve(int(sys.argv[1]))"
)
# A worker that holds more than this after a call is not kept, or the next call would pay for it.
_KEEP_BELOW = 512 * MIB
_RECEIVE = 1 << 20
_EXIT_SECONDS = 2.0


def run_command(
    command: Sequence[str | Path],
    limits: Limits,
    *,
    capture: bool = True,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stop: Callable[[], bool] | None = None,
) -> BoundedRun[int]:
    """Runs a program. Without `capture` it keeps our standard input and output.

    `stop` is asked often; when it says true, the tree is killed. Raises OSError if the program cannot start.
    """
    child = Child(command, capture=capture, env=env, cwd=cwd)
    try:
        child.begin(limits)
        while not child.exited:
            child.wait()
            if breach := child.breach(stop):
                return breach
        status = child.end()
        if status < 0:
            return child.result(Ending.CRASHED, status, describe_exit(status))
        return child.result(Ending.FINISHED, status)
    finally:
        child.end()


class Worker:
    """A Python process that takes one call after another, and is replaced when one goes wrong."""

    def __init__(self) -> None:
        self._running: tuple[Child, socket.socket] | None = None

    def __enter__(self) -> Worker:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(
        self,
        function: Callable[..., T],
        limits: Limits,
        *,
        reporter: bool = False,
        progress: Progress | None = None,
        stop: Callable[[], bool] | None = None,
    ) -> BoundedRun[T]:
        """Calls a picklable function with no arguments; with `reporter`, passes it `reporter=Reporter`."""
        request = frame((sys.path, dict(os.environ), _folder(), reporter, pickle.dumps(function)))
        try:
            child, channel = self._ready()
            child.begin(limits)
            run, keep = _converse(child, channel, request, progress, stop)
        except BaseException:
            self.close(patience=0)
            raise
        if not keep:
            self.close()
        return run

    def close(self, patience: float = _EXIT_SECONDS) -> None:
        """Gives the worker `patience` seconds to run its exit handlers, and then ends its tree."""
        if self._running is not None:
            (child, channel), self._running = self._running, None
            try:
                channel.close()
                child.begin(Limits(seconds=patience))
                while not child.exited and not child.breach(None):
                    child.wait()
            finally:
                child.end()

    def disown(self) -> None:
        """In a forked copy of the caller, lets go of the process that belongs to the original."""
        if self._running is not None:
            (child, channel), self._running = self._running, None
            channel.close()
            child.release()

    def _ready(self) -> tuple[Child, socket.socket]:
        if self._running is not None and self._running[0].exited:
            self.close()
        if self._running is None:
            ours, theirs = socket.socketpair()
            with theirs:
                command = [sys.executable, "-c", _BOOT, str(theirs.fileno()), *map(str, sys.path)]
                self._running = Child(command, pass_fds=[theirs.fileno()]), ours
            ours.setblocking(False)
        return self._running


def _folder() -> str | None:
    try:
        return str(Path.cwd())
    except OSError:
        return None


def _converse(
    child: Child,
    channel: socket.socket,
    request: bytes,
    progress: Progress | None,
    stop: Callable[[], bool] | None,
) -> tuple[BoundedRun[Any], bool]:
    """Sends a request and waits for its end, never blocking. Also says whether to keep the worker."""
    unsent = memoryview(request)
    received = bytearray()
    connected = True
    while True:
        ready = child.wait(
            channel.fileno() if connected else None, select.POLLOUT if unsent else select.POLLIN
        )
        try:
            if ready and unsent:
                unsent = unsent[channel.send(unsent) :]
            elif ready:
                data = channel.recv(_RECEIVE)
                received += data
                connected = bool(data)
        except ConnectionError:
            connected = False
        while (message := _take(received)) is not None:
            kind, content, resident = message
            match kind:
                case "returned":
                    return child.result(Ending.FINISHED, content), resident < _KEEP_BELOW
                case "raised" | "memory":
                    return child.result(Ending(kind), None, *content), kind == "raised"
                case "limits":
                    child.limits = content
                case "progress" if progress is not None:
                    progress(*content)
        if not ready and child.exited:
            return child.result(Ending.CRASHED, None, describe_exit(child.end())), False
        if breach := child.breach(stop):
            return breach, False


def _take(received: bytearray) -> tuple[str, Any, int] | None:
    if len(received) < LENGTH.size:
        return None
    end = LENGTH.size + LENGTH.unpack_from(received)[0]
    if len(received) < end:
        return None
    message: tuple[str, Any, int] = pickle.loads(memoryview(received)[LENGTH.size : end])
    del received[:end]
    return message


class _Pool:
    """Workers that outlive a call: as many as there have been threads calling at once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: list[Worker] = []
        self._idle: list[Worker] = []
        atexit.register(self._close)
        os.register_at_fork(after_in_child=self._forget)

    def take(self) -> Worker:
        with self._lock:
            if not self._idle:
                self._all.append(Worker())
                return self._all[-1]
            return self._idle.pop()

    def give(self, worker: Worker) -> None:
        with self._lock:
            self._idle.append(worker)

    def _close(self) -> None:
        for worker in self._idle:
            worker.close()

    def _forget(self) -> None:
        for worker in self._all:
            worker.disown()
        self._lock, self._all, self._idle = threading.Lock(), [], []


_shared_pool = cache(_Pool)


def call(
    function: Callable[..., T],
    limits: Limits,
    *,
    reporter: bool = False,
    progress: Progress | None = None,
    stop: Callable[[], bool] | None = None,
) -> BoundedRun[T]:
    """`Worker.call` in a worker that this process keeps warm. Safe from any thread."""
    pool = _shared_pool()
    worker = pool.take()
    try:
        return worker.call(function, limits, reporter=reporter, progress=progress, stop=stop)
    finally:
        pool.give(worker)

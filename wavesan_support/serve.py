"""The inside of a warm worker: takes pickled calls from a socket, and sends back what came of them."""

from __future__ import annotations

import atexit
import faulthandler
import os
import pickle
import resource
import socket
import sys
import time
from importlib import import_module
from struct import Struct
from typing import Any

from wavesan_support.limits import Limits

LENGTH = Struct("<Q")
_PROGRESS_SECONDS = 0.1


def frame(message: object) -> bytes:
    data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
    return LENGTH.pack(len(data)) + data


class Reporter:
    """How a function in a worker talks to its caller. Made without a channel, it talks to nobody."""

    def __init__(self, channel: socket.socket | None = None) -> None:
        self._channel = channel
        self._step = ""
        self._sent = 0.0

    def progress(self, step: str, done: int, total: int) -> None:
        now = time.monotonic()
        if step != self._step or done == total or now - self._sent > _PROGRESS_SECONDS:
            self._step, self._sent = step, now
            self._send("progress", (step, done, total))

    def limit(self, limits: Limits) -> None:
        """Replaces the call's limits, once the size of the work is known."""
        self._send("limits", limits)

    def _send(self, kind: str, content: object) -> None:
        if self._channel is not None:
            self._channel.sendall(frame((kind, content, 0)))


def describe_exception(error: BaseException) -> tuple[str, str]:
    """A reason and a cause. The cause names the place that raised, and nothing of the input."""
    place = "?"
    trace = error.__traceback__
    while trace is not None:
        place = f"{trace.tb_frame.f_globals.get('__name__')}.{trace.tb_frame.f_code.co_name}"
        trace = trace.tb_next
    name, text = type(error).__name__, " ".join(str(error).split()).rstrip(".")[:300]
    return f"raised {name} in {place}" + (f" ({text})" if text else ""), f"{name} in {place}"


def serve(descriptor: int) -> None:
    faulthandler.enable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.set_inheritable(descriptor, False)
    channel = socket.socket(fileno=descriptor)
    incoming = channel.makefile("rb")
    while len(head := incoming.read(LENGTH.size)) == LENGTH.size:
        channel.sendall(_answer(incoming.read(LENGTH.unpack(head)[0]), channel))
    # Exit handlers may have files to finish, but freeing every object would only keep the caller waiting.
    atexit._run_exitfuncs()
    os._exit(0)


def _answer(request: bytes, channel: socket.socket) -> bytes:
    try:
        path, environment, folder, wants_reporter, call = pickle.loads(request)
        _adopt(path, environment, folder)
        function = pickle.loads(call)
        result: Any = function(reporter=Reporter(channel)) if wants_reporter else function()
        return frame(("returned", result, _resident()))
    except Exception as error:
        import traceback  # noqa: PLC0415 (start-up: only a failure needs it)

        traceback.print_exc()
        return frame(("memory" if isinstance(error, MemoryError) else "raised", describe_exception(error), 0))
    finally:
        sys.stdout.flush()
        sys.stderr.flush()


def _adopt(path: list[str], environment: dict[str, str], folder: str | None) -> None:
    """A warm worker must see the world as its caller does now, not as it was at the start."""
    sys.path[:] = path
    if environment != os.environ:
        os.environ.clear()
        os.environ.update(environment)
    if folder is not None:
        os.chdir(folder)


def _resident() -> int:
    try:
        with open("/proc/self/statm", "rb") as file:  # noqa: PTH123 (pathlib is slow to import)
            return int(file.read().split()[1]) * resource.getpagesize()
    except OSError:
        return 0


def named(name: str, *arguments: object, **keywords: object) -> Any:
    """Calls "module:function". With it, a caller can have a worker run what is too slow to import itself."""
    module, _, function = name.partition(":")
    return getattr(import_module(module), function)(*arguments, **keywords)

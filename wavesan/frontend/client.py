"""The program's end of the connection to the server."""

from __future__ import annotations

import atexit
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from multiprocessing.connection import Connection
from types import FrameType
from typing import Any, NoReturn, Protocol

from wavesan.frontend.messages import Event, Flush, Refusal, Request, Site, Unsupported, View

SOCKET = "python-socket"

# Delivers events and then a request, and gives the answer.
Exchange = Callable[[Sequence[Event], Request], Any]

_BATCH = 2000
_FRAMEWORKS = frozenset({"torch", "triton", "wavesan", "helion", "contextlib", "functools", "threading"})


class TorchDevice(Protocol):
    def take_events(self) -> Iterable[Event]:
        """Those that torch's C++ has caused since the last call."""

    def stream(self) -> int:
        """The calling thread's current one."""


class Client:
    """Any thread may use it."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self.device: TorchDevice | None = None
        # While a graph is captured: the work that its replay is to do, each with its stream.
        self.captured: list[tuple[int, Callable[[], object]]] | None = None
        self.reset()

    def reset(self) -> None:
        """Also for a forked child, whose parent will send the events so far."""
        self.lock = threading.RLock()
        self._events: list[Event] = []

    def tell(self, *events: Event) -> None:
        with self.lock:
            self._events += self._device_events()
            self._events += events
            if len(self._events) > _BATCH:
                self.ask(Flush())

    def ask(self, request: Request) -> Any:
        """Raises RuntimeError if the server refuses, as torch and Triton do for a GPU's errors."""
        with self.lock:
            events, self._events = [*self._events, *self._device_events()], []
            answer = self._exchange(events, request)
        if isinstance(answer, Refusal):
            raise RuntimeError(f"wavesan: {answer.reason}")
        return answer

    def _device_events(self) -> Iterable[Event]:
        return self.device.take_events() if self.device else ()

    def unsupported(self, what: str) -> NoReturn:
        """Leaves a gap in the report, even if the program catches the error."""
        self.tell(Unsupported(what))
        self.ask(Flush())
        raise NotImplementedError(f"wavesan cannot emulate {what}.")


class _Socket:
    """Connects at the first exchange, and again in a forked child."""

    def __init__(self, folder: str) -> None:
        self._folder, self._requests = folder, 0
        self._connection: Connection | None = None
        os.register_at_fork(after_in_child=self._close)

    def _close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _connect(self) -> Connection:
        directory = os.open(self._folder, os.O_PATH)  # its path may be too long for a socket's address
        try:
            with socket.socket(socket.AF_UNIX) as line:
                line.setblocking(True)
                line.connect(f"/proc/self/fd/{directory}/{SOCKET}")
                return Connection(line.detach())
        finally:
            os.close(directory)

    def __call__(self, events: Sequence[Event], request: Request) -> Any:
        self._requests += 1
        try:
            self._connection = self._connection or self._connect()
            self._connection.send((self._requests, events, request))
            while True:  # a signal's handler may have raised while an earlier answer was awaited
                number, answer = self._connection.recv()
                if number == self._requests:
                    return answer
        except (EOFError, ConnectionError, FileNotFoundError):
            return Refusal("The `wavesan run` that started this program has ended.")


def connect(folder: str) -> Client:
    """A client of the `wavesan run` that owns the folder."""
    client = Client(_Socket(folder))
    os.register_at_fork(after_in_child=client.reset)

    @atexit.register
    def flush() -> None:
        with suppress(RuntimeError):
            client.ask(Flush())

    return client


def call_site() -> Site:
    """The innermost caller outside torch, Triton and wavesan; on autograd's threads there may be none."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        if str(frame.f_globals.get("__name__")).partition(".")[0] not in _FRAMEWORKS:
            return Site(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        frame = frame.f_back
    return Site("", 0, "")


def view_of(address: int, shape: tuple[int, ...], strides: tuple[int, ...], item_bytes: int) -> View:
    """`strides` count items, as torch's do."""
    shift, run, axes = _layout(shape, strides, item_bytes)
    return View(address + shift, run, axes)


@lru_cache(maxsize=4096)
def _layout(
    shape: tuple[int, ...], strides: tuple[int, ...], item_bytes: int
) -> tuple[int, int, tuple[tuple[int, int], ...]]:
    if 0 in shape:
        return 0, 0, ()
    given = [(stride * item_bytes, count) for stride, count in zip(strides, shape, strict=True)]
    shift, run = sum(stride * (count - 1) for stride, count in given if stride < 0), item_bytes
    axes: list[tuple[int, int]] = []
    for stride, count in sorted((abs(stride), count) for stride, count in given if stride and count > 1):
        if not axes and stride <= run:
            run += stride * (count - 1)
        elif axes and stride == axes[0][0] * axes[0][1]:
            axes[0] = axes[0][0], axes[0][1] * count
        else:
            axes.insert(0, (stride, count))
    return shift, run, tuple(axes)

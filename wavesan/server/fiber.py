"""Runs a function that can pause. It has a thread of its own, but never runs while its caller does."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

Paused = TypeVar("Paused")
Result = TypeVar("Result")

_GRACE_SECONDS = 1.0


class Abandoned(BaseException):
    """Like KeyboardInterrupt, it may come anywhere."""


class Fiber(Generic[Paused, Result]):
    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self._go: SimpleQueue[None] = SimpleQueue()
        self._stopped: SimpleQueue[Paused | BaseException | None] = SimpleQueue()
        self._thread = threading.Thread(target=copy_context().run, args=(self._run,), daemon=True)
        self.result: Result

    def resume(self, is_overdue: Callable[[], bool]) -> Paused | None:
        """Gives what the function paused with, or None once it has returned its `result`.

        A function that is overdue and does not stop by itself gets Abandoned raised in it.
        """
        if self._thread.ident is None:
            self._thread.start()
        else:
            self._go.put(None)
        was_overdue = False
        while True:
            with suppress(Empty):
                outcome = self._stopped.get(timeout=_GRACE_SECONDS)
                break
            if was_overdue:
                thread = ctypes.c_ulong(self._thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Abandoned))
            was_overdue = is_overdue()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def pause(self, value: Paused) -> None:
        """For the function itself to call."""
        self._stopped.put(value)
        self._go.get()

    def _run(self) -> None:
        try:
            self.result = self._function()
        except BaseException as error:
            self._stopped.put(error)
        else:
            self._stopped.put(None)

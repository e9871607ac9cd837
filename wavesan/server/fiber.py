"""Runs a function that can pause. It has a thread of its own, but never runs while its caller does."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import Empty, SimpleQueue
from typing import ClassVar, Generic, TypeVar

Paused = TypeVar("Paused")
Result = TypeVar("Result")

_GRACE_SECONDS = 1.0
_MOST_IDLE = 2


class Abandoned(BaseException):
    """Like KeyboardInterrupt, it may come anywhere."""


class _Runner:
    """A thread for one fiber after another, since a new one costs more than a small launch."""

    idle: ClassVar[list[_Runner]] = []

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        with suppress(Abandoned):
            while job := self.jobs.get():
                job()
                del job


os.register_at_fork(after_in_child=_Runner.idle.clear)


class Fiber(Generic[Paused, Result]):
    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self._go: SimpleQueue[None] = SimpleQueue()
        self._stopped: SimpleQueue[Paused | BaseException | None] = SimpleQueue()
        self._runner: _Runner | None = None
        self._abandoned = False
        self.result: Result

    def resume(self, is_overdue: Callable[[], bool]) -> Paused | None:
        """Gives what the function paused with, or None once it has returned its `result`.

        A function that is overdue and does not stop by itself gets Abandoned raised in it.
        """
        if self._runner:
            self._go.put(None)
        else:
            try:
                self._runner = _Runner.idle.pop()
            except IndexError:
                self._runner = _Runner()
            self._runner.jobs.put(partial(copy_context().run, self._run))
        outcome = self._wait(self._runner.thread, is_overdue)
        if outcome is None or isinstance(outcome, BaseException):
            del self._function  # which mostly points back to this
            if self._abandoned or len(_Runner.idle) >= _MOST_IDLE:
                self._runner.jobs.put(None)
            else:
                _Runner.idle.append(self._runner)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome

    def _wait(
        self, thread: threading.Thread, is_overdue: Callable[[], bool]
    ) -> Paused | BaseException | None:
        was_overdue = False
        while True:
            with suppress(Empty):
                return self._stopped.get(timeout=_GRACE_SECONDS)
            if was_overdue:
                self._abandoned, identity = True, ctypes.c_ulong(thread.ident or 0)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, ctypes.py_object(Abandoned))
            was_overdue = is_overdue()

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

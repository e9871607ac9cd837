"""Tells whoever listens how a slow dispatch is getting on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from cdna.codeobject import CodeObject
from cdna.device import Fault, Launch

FIRST_REPORT_SECONDS = 5.0  # the time from each report to the next doubles


@dataclass(frozen=True)
class DispatchStatus:
    code: CodeObject
    launch: Launch
    seconds: float
    finished: int  # workgroups
    stalled: bool  # no wave has started or ended for most of that time
    place: Fault  # where one of its running waves is


LISTENER: ContextVar[Callable[[DispatchStatus], None] | None] = ContextVar("listener", default=None)


@contextmanager
def on_slow_dispatch(listener: Callable[[DispatchStatus], None]) -> Iterator[None]:
    token = LISTENER.set(listener)
    try:
        yield
    finally:
        LISTENER.reset(token)

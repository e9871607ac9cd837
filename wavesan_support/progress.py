"""A progress bar on standard error that costs nothing unless the work turns out to be slow."""

from __future__ import annotations

import sys
import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

_PATIENCE = 0.5


class LateBar:
    def __init__(self) -> None:
        self._due = time.monotonic() + _PATIENCE
        self._bar: Progress | None = None

    def show(self, step: str, done: int, total: int) -> None:
        if self._bar is None:
            if time.monotonic() < self._due or not sys.stderr.isatty():
                return
            self._bar = _start()
        self._bar.update(self._bar.task_ids[0], description=step, completed=done, total=max(total, 1))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def _start() -> Progress:
    from rich import console, progress  # noqa: PLC0415 (start-up: quick work shows no bar)

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    bar = progress.Progress(
        *columns, console=console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task("")
    bar.start()
    return bar

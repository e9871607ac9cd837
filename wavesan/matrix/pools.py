"""Where tasks run: the interface, and the pool of local processes."""

import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Protocol

from wavesan.devices import gpus
from wavesan.matrix import worker
from wavesan.matrix.cell import CellOutcome, CellTask
from wavesan.recipe.model import DeviceName

Done = Callable[[CellOutcome], None]


class WorkerPool(Protocol):
    @property
    def capacity(self) -> int:
        """How many tasks to keep submitted."""

    def submit(self, task: CellTask, work: Path, done: Done) -> None:
        """Calls `done` once, from any thread. The attempt's files go in `work`, or in the outcome."""

    def close(self) -> None:
        """Ends what is still running."""


class LocalPool:
    """Each thread watches one bounded process. Cells that wait for a GPU hold up no others."""

    def __init__(self, jobs: int | None = None) -> None:
        cpus, devices = jobs or len(os.sched_getaffinity(0)), len(gpus.visible_gpus())
        self._threads = {
            DeviceName.EMULATOR: ThreadPoolExecutor(cpus),
            DeviceName.HIP: ThreadPoolExecutor(devices),
        }
        self._closed = threading.Event()
        self._sick: dict[str, str] = {}
        self.capacity = 4 * (cpus + devices)

    def submit(self, task: CellTask, work: Path, done: Done) -> None:
        self._threads[task.cell.recipe.device].submit(self._perform, task, work, done)

    def close(self) -> None:
        self._closed.set()
        for threads in self._threads.values():
            threads.shutdown(cancel_futures=True)

    def _perform(self, task: CellTask, work: Path, done: Done) -> None:
        try:
            outcome = worker.perform(task, work, dict(self._sick), self._closed.is_set)
        except worker.Cancelled:
            return
        except Exception as error:
            outcome = worker.failed(task, f"The cell could not be run ({type(error).__name__}: {error}).")
        self._sick.update(outcome.sick)
        done(outcome)

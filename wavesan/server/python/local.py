"""The server inside the program's own process, for `wavesan.triton.emulate` and the pytest plugin."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from cdna.target import DEFAULT_TARGET
from wavesan.execution.executor import Executor
from wavesan.frontend import messages, startup
from wavesan.frontend.client import Client
from wavesan.recipe.job import Job
from wavesan.server.program_run import ProgramRun
from wavesan.server.python.process import PythonProcess


class LocalServer:
    """Its tensors outlive any one run, so that each test can have a result of its own."""

    of_torch: LocalServer | None = None  # the one behind torch's device, if that has its server here

    def __init__(self, job: Job) -> None:
        self.target = job.target or DEFAULT_TARGET
        self._process = PythonProcess(ProgramRun(Executor(job)), os.getpid())
        self.client = Client(self._exchange)

    def serve_torch(self) -> None:
        """For the rest of the process."""
        LocalServer.of_torch = self
        startup.start(lambda: self.client)

    def collect(self) -> ProgramRun:
        """The current run, with all that has been found so far."""
        with self.client.lock:
            self.client.ask(messages.Flush())
            self._process.collect()
            return self._process.run

    @contextmanager
    def running(self, run: ProgramRun) -> Iterator[None]:
        """Within it, all that the process does belongs to `run`."""
        with self.client.lock:
            before, self._process.run = self.collect(), run
        try:
            yield
        finally:
            with self.client.lock:
                self.collect()
                self._process.run = before

    def _exchange(self, events: Sequence[messages.Event], request: messages.Request) -> object:
        if isinstance(request, messages.LaunchKernel) and self._process.pid != os.getpid():
            return messages.Refusal(
                "What a forked child launches would be lost; check it with `wavesan run`."
            )
        executor, start = self._process.run.executor, time.monotonic()
        executor.restart_time_limit()  # the program's own time is not ours to bound
        try:
            return self._process.exchange(events, request)
        finally:
            executor.result.seconds += time.monotonic() - start

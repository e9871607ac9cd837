"""A stretch of a program in which Triton's launches run on the emulator, and their one report."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from cdna.target import DEFAULT_TARGET
from engines.gaps import GapKind
from wavesan.api import job_for
from wavesan.errors import UsageError, suggestion
from wavesan.execution.executor import Executor
from wavesan.frontend.startup import unsupported_triton
from wavesan.recipe.job import Job, find_engine
from wavesan.report.model import Report
from wavesan.report.run_result import RunResult
from wavesan.server.program_run import ProgramRun
from wavesan.server.python.local import LocalServer

_SETTINGS = (
    "engine",
    "target",
    "policy",
    "suppressions",
    "timeout",
    "schedule",
    "schedules",
    "hostile",
    "threads",
    "workgroups",
)


def job_of(settings: Mapping[str, Any]) -> Job:
    """Raises UsageError for wrong settings."""
    job = job_for("triton", settings=settings)
    if not find_engine(job.default_engine).dispatches:
        raise UsageError(f"The {job.engine} engine runs nothing, so it cannot serve a launch.")
    return job


def check_names(settings: Mapping[str, Any]) -> None:
    for name in settings:
        if name not in _SETTINGS:
            raise UsageError(f"There is no setting {name!r}{suggestion(name, _SETTINGS)}")


class Emulation:
    """The launches so far. Each has run to its end, and written its arrays, when its call returns."""

    def __init__(self, job: Job) -> None:
        self._job, self._run = job, ProgramRun(Executor(job), whole_grids=False)
        self._server = LocalServer.of_torch or LocalServer(job)
        self._active = False

    @property
    def launches(self) -> int:
        return sum(each.count for each in self._run.result.dispatches)

    @property
    def result(self) -> RunResult:
        if self._active:
            self._server.collect()
        return self._run.result

    def report(self) -> Report:
        """One report on all the launches; with none, its verdict is `not_checked`."""
        result = self.result
        if not self.launches:
            result = replace(result, gaps=[*result.gaps, GapKind.NO_TRITON_LAUNCH.gap()])
        return Executor(self._job, result).report()

    @contextmanager
    def active(self, *, explicit: bool) -> Iterator[Emulation]:
        if find_spec("triton") is None:
            raise UsageError("Triton is not installed; get it with `pip install triton`.")
        if what := unsupported_triton(import_module("triton")):
            raise UsageError(f"wavesan cannot emulate {what}.")
        from wavesan.triton.hooks import installed  # noqa: PLC0415 (Triton is optional)

        server = self._server
        shared = server is LocalServer.of_torch and server.target == (self._job.target or DEFAULT_TARGET)
        with server.running(self._run), installed(server.client, shared=shared, explicit=explicit):
            self._active = True
            try:
                yield self
            finally:
                self._active = False


def emulate(**settings: Any) -> AbstractContextManager[Emulation]:
    """Within it, in every thread, `kernel[grid](...)` runs on the emulator and is checked.

    `settings` are keys of a recipe: engine, target, policy, suppressions, timeout (for each launch),
    schedule, schedules, hostile, threads and workgroups. Raises UsageError for wrong input.
    """
    check_names(settings)
    return Emulation(job_of(settings)).active(explicit=True)

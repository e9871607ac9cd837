"""A stretch of a program in which Triton's launches run on the emulator, and their one report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from cdna.codeobject import DEFAULT_TARGET
from cdna.isa import TARGETS
from engines.gaps import GapKind
from wavesan.api import job_for
from wavesan.errors import UsageError, suggestion
from wavesan.execution import runner
from wavesan.execution.executor import Executor
from wavesan.recipe.job import find_engine
from wavesan.report.model import Report
from wavesan.report.run_result import RunResult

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


class Emulation:
    """The launches so far. Each has run to its end, and written its arrays, when its call returns."""

    def __init__(self, settings: dict[str, Any]) -> None:
        for name in settings:
            if name not in _SETTINGS:
                raise UsageError(f"There is no setting {name!r}{suggestion(name, _SETTINGS)}")
        self._settings = settings
        self._job = job_for("triton", settings=settings)
        if not find_engine(self._job.default_engine).dispatches:
            raise UsageError(f"The {self._job.engine} engine runs nothing, so it cannot serve a launch.")
        self.target = TARGETS[self._job.target or DEFAULT_TARGET]
        self.launches = 0
        self._result = RunResult(engine=self._job.default_engine, whole_program=True)

    def report(self) -> Report:
        """One report on all the launches; with none, its verdict is `not_checked`."""
        result = (
            self._result if self.launches else replace(self._result, gaps=[GapKind.NO_TRITON_LAUNCH.gap()])
        )
        return Executor(self._job, result).report()

    def _launch(self, path: Path, grid: Sequence[int], arguments: Sequence[object]) -> int:
        before = self._instructions()
        job = job_for(path, grid=grid, args=arguments, settings=self._settings)
        runner.execute(Executor(job, self._result))
        self.launches += 1
        return self._instructions() - before

    def _instructions(self) -> int:
        return sum(result.wave_instructions for result in self._result.results.values())


@contextmanager
def emulate(**settings: Any) -> Iterator[Emulation]:
    """Within it, in every thread, `kernel[grid](...)` runs on the emulator and is checked.

    `settings` are keys of a recipe: engine, target, policy, suppressions, timeout (for each launch),
    schedule, schedules, hostile, threads and workgroups. Raises UsageError for wrong input.
    """
    emulation = Emulation(settings)
    if find_spec("triton") is None:
        raise UsageError("Triton is not installed; get it with `pip install triton`.")
    from wavesan.triton.hooks import installed  # noqa: PLC0415 (Triton is optional)

    with installed(emulation.target, emulation._launch):
        yield emulation

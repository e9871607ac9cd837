"""A stretch of a program in which Triton's launches run on the emulator, and their one report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from msgspec import structs

from cdna.codeobject import DEFAULT_TARGET
from cdna.isa import TARGETS
from wavesan.api import job_for
from wavesan.errors import UsageError, suggestion
from wavesan.execution import runner
from wavesan.recipe.job import find_engine
from wavesan.report.model import Dispatched, Report
from wavesan.report.verdict import RunResult, conclude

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
        self._by_object: dict[Path, RunResult] = {}

    def report(self) -> Report:
        """One report on all the launches; with none, its verdict is `not_checked`."""
        whole = RunResult(engine=self._job.default_engine)
        for seen in self._by_object.values():
            _add(whole, seen)
            whole.evidence += seen.evidence
            whole.objects += seen.objects
            whole.code += seen.code
        if not self.launches:
            whole.gaps.append("No Triton kernel was launched.")
        return conclude(self._job.recipe, whole, self._job.suppressions)

    def _launch(self, path: Path, grid: Sequence[int], arguments: Sequence[object]) -> int:
        seen = runner.observe(job_for(path, grid=grid, args=arguments, settings=self._settings))
        self.launches += 1
        known = self._by_object.setdefault(path, seen)
        if known is not seen:
            _add(known, seen)
            known.code = known.code or seen.code
            merged = list(map(runner.merge_evidence, known.evidence, seen.evidence))
            known.evidence = merged or known.evidence or seen.evidence
        return sum(evidence.wave_instructions for evidence in seen.evidence)


def _add(whole: RunResult, part: RunResult) -> None:
    counts: dict[Dispatched, int] = {}
    for each in (*whole.dispatches, *part.dispatches):
        alike = structs.replace(each, count=1)
        counts[alike] = counts.get(alike, 0) + each.count
    whole.dispatches = [structs.replace(alike, count=count) for alike, count in counts.items()]
    whole.gaps += part.gaps
    whole.unfinished += part.unfinished
    whole.notes += part.notes
    whole.failure = whole.failure or part.failure
    whole.schedules = max(whole.schedules, part.schedules)
    whole.seconds += part.seconds


@contextmanager
def emulate(**settings: Any) -> Iterator[Emulation]:
    """Within it, in every thread, `kernel[grid](...)` runs on the emulator and is checked.

    `settings` are keys of a recipe: engine, target, policy, suppressions, timeout (for each launch),
    schedule, schedules, hostile, threads and workgroups. Raises UsageError for wrong input.
    """
    emulation = Emulation(settings)
    if find_spec("triton") is None:
        raise UsageError("Triton is not installed; get it with `pip install triton`.")
    from wavesan.triton.hooks import installed

    with installed(emulation.target, emulation._launch):
        yield emulation

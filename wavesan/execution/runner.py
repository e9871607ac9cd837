"""The one runner: takes a job to its report, for the command line, the Python API and matrix cells."""

import os
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from cdna.device import Device, DeviceError, Schedule
from engines.engine import Engine, EngineOptions, Session
from engines.findings import Coverage, EngineResult, Severity, merged
from wavesan.devices.access import open_device
from wavesan.errors import UsageError, about, counted, suggestion
from wavesan.execution.input_file import InputFile, InputObject
from wavesan.launch import lds
from wavesan.launch.steps import LaunchStep, bind
from wavesan.recipe.job import EXACT, RECORD_REPLAY, Job, find_engine
from wavesan.recipe.model import Recipe
from wavesan.report.model import Dispatched, ObjectSeen, Policy, Report
from wavesan.report.verdict import RunResult, conclude

if TYPE_CHECKING:
    from wavesan.launch.memory import LaunchOutputs


@dataclass(frozen=True)
class Extras:
    """What a caller wants beside the report."""

    save: Path | None = None  # a folder for the buffers, as the first schedule leaves them
    trace: Path | None = None  # of the first schedule that shows an error, or else the last
    progress: Callable[[int, int], None] | None = None


NO_EXTRAS = Extras()


def validate(job: Job) -> None:
    """Raises UsageError for all that can be told wrong without running anything."""
    if job.recipe.command or is_trace(job):
        return
    subject = InputFile(job)
    if job.recipe.launch and find_engine(job.default_engine).dispatches:
        bind(job, subject)
    else:
        for _ in subject.select(_intended(job)):
            pass


def require_launch(job: Job) -> None:
    """For flags and calls: where a launch is wanted and missing, raises a UsageError that offers one."""
    if not job.recipe.launch and job.recipe.policy is Policy.STRICT and dispatches(job):
        from wavesan.recipe.starter import no_launch

        raise no_launch(job, InputFile(job))


def run(job: Job, extras: Extras = NO_EXTRAS) -> Report:
    """Raises UsageError for wrong input. Whatever else goes wrong is in the report."""
    return conclude(job.recipe, observe(job, extras), job.suppressions)


def observe(job: Job, extras: Extras = NO_EXTRAS) -> RunResult:
    """The same, for a caller that makes one report of several jobs."""
    seen = RunResult(engine=job.default_engine)
    start = time.monotonic()
    try:
        with about(""):
            _observe(job, extras, seen, None if job.recipe.timeout is None else start + job.recipe.timeout)
    except UsageError:
        raise
    except DeviceError as error:
        seen.failure = str(error)
    except Exception as error:
        if os.environ.get("WAVESAN_DEBUG"):
            raise
        what = " ".join(f"{type(error).__name__}: {error}".split())
        seen.failure = f"Internal error ({what}); set WAVESAN_DEBUG=1 for a traceback."
    seen.seconds = time.monotonic() - start
    return seen


def broken(recipe: Recipe, reason: str) -> Report:
    """The report of a run that could not be made."""
    return conclude(recipe, RunResult(engine=recipe.engine or "", failure=reason))


def dispatches(job: Job) -> bool:
    """Whether a launch would be used: not by a static engine, nor by the replay of a trace."""
    return find_engine(job.default_engine).dispatches and not is_trace(job)


def is_trace(job: Job) -> bool:
    from engines import record_replay

    return bool(job.recipe.object) and job.file.is_file() and record_replay.is_trace(job.file)


def _observe(job: Job, extras: Extras, seen: RunResult, deadline: float | None) -> None:
    if job.recipe.command:
        return _command(job, seen)
    if is_trace(job):
        return _replay(job, seen)
    subject = InputFile(job)
    seen.objects += subject.skipped()
    seen.needs_launch = find_engine(seen.engine).dispatches
    if job.recipe.launch and seen.needs_launch:
        return _launch(job, subject, extras, seen, deadline)
    return _survey(job, subject, extras, seen, deadline)


def _command(job: Job, seen: RunResult) -> None:
    from wavesan.server import observe_command

    observe_command(job, seen)


def _replay(job: Job, seen: RunResult) -> None:
    from engines.record_replay import replay_trace

    with about(str(job.file)):
        evidence, code = replay_trace(job.file)
    seen.engine = RECORD_REPLAY
    seen.replayed = True
    seen.evidence.append(evidence)
    seen.code += code
    seen.objects += [ObjectSeen(file=str(job.file), hash=each.sha256, target=each.target) for each in code]


def _intended(job: Job) -> tuple[str, ...]:
    """The kernels to look at when nothing is launched."""
    named = tuple(launch.kernel for launch in job.recipe.launch if launch.kernel)
    return job.recipe.kernels or (named if len(named) == len(job.recipe.launch) else ())


def _engine_for(job: Job, objects: Iterable[InputObject], seen: RunResult) -> Engine:
    """A patched object runs with the engine that it carries; `exact` and static engines take it as it is."""
    carried = next(filter(None, (loaded.carried_engine for loaded in objects)), None)
    if carried and job.engine != EXACT and seen.needs_launch:
        if job.engine not in (None, carried):
            seen.notes.append(
                f"The object carries the probes of {carried}, which ran in place of {job.engine}."
            )
        seen.engine = carried
    return find_engine(seen.engine)


def _survey(job: Job, subject: InputFile, extras: Extras, seen: RunResult, deadline: float | None) -> None:
    globs = _intended(job)
    for loaded, kernels in subject.select(globs):
        seen.objects.append(subject.seen(loaded))
        if deadline is not None and time.monotonic() > deadline:
            seen.gaps.append("The time limit passed before every object was read.")
            return
        options = EngineOptions(
            tuple(kernel.name for kernel in kernels) if globs else (), progress=extras.progress
        )
        evidence = _engine_for(job, [loaded], seen).survey(loaded.code, options)
        seen.evidence.append(evidence)
        if evidence.findings:
            seen.code += loaded.originals


def _launch(job: Job, subject: InputFile, extras: Extras, seen: RunResult, deadline: float | None) -> None:
    recipe = job.recipe
    steps = bind(job, subject)
    objects = list(dict.fromkeys(step.loaded for step in steps))
    engine = _engine_for(job, objects, seen)
    if extras.trace and (engine.name != RECORD_REPLAY or len(objects) > 1):
        raise UsageError(f"Only {RECORD_REPLAY} keeps a trace, and a trace holds the launches of one object.")
    seen.objects += map(subject.seen, objects)
    if recipe.workgroups is not None:
        seen.notes.append(f"At most {counted(recipe.workgroups, 'workgroup')} of each grid ran.")
    _check_destinations(job, extras)
    results = None
    with open_device(recipe.device) as device:
        for index in range(recipe.schedules):
            if index and deadline is not None and time.monotonic() > deadline:
                seen.gaps.append(f"The time limit passed after {index} of {recipe.schedules} schedules.")
                break
            results = _Round(job, steps, engine, device, extras, seen, deadline, index).run() or results
    if findings := [finding for evidence in seen.evidence for finding in evidence.findings]:
        for step in steps:
            if step.lds is None:
                seen.notes += lds.after_run(step.loaded.originals[0], step.kernel, findings)
        seen.code += (code for loaded in objects for code in loaded.originals)
    if results:
        results.deliver(extras.save)


def _check_destinations(job: Job, extras: Extras) -> None:
    """Before the run, so that a wrong path does not cost its result."""
    if extras.trace and extras.trace.exists() and (extras.trace.is_dir() or extras.trace.samefile(job.file)):
        raise UsageError(f"The trace cannot replace {extras.trace}; give it a file of its own.")
    for folder in filter(None, [extras.save, extras.trace and extras.trace.parent]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from error


@dataclass(frozen=True)
class _Round:
    """All the launches under one schedule, on fresh buffers and freshly loaded code."""

    job: Job
    steps: list[LaunchStep]
    engine: Engine
    device: Device
    extras: Extras
    seen: RunResult
    deadline: float | None
    index: int

    def run(self) -> "LaunchOutputs | None":
        """The first round gives its results."""
        from wavesan.launch.memory import LaunchMemory

        job, seen = self.job, self.seen
        with ExitStack() as stack:
            memory = stack.enter_context(
                closing(LaunchMemory(self.device, self.steps[0].loaded.code.target, job))
            )
            kernargs = [memory.kernarg(step.slots, step.prefix) for step in self.steps]
            for output, _ in job.outputs:
                if output.buffer not in memory.names:
                    raise UsageError(
                        f"There is no output {output.buffer!r}{suggestion(output.buffer, memory.names)}"
                    )
            objects = dict.fromkeys(step.loaded for step in self.steps)
            sessions = {loaded: stack.enter_context(closing(self._open(loaded))) for loaded in objects}
            seen.schedules += 1
            try:
                steps = zip(self.steps, kernargs, strict=True)
                finished = all(
                    self._dispatch(sessions[step.loaded], step, kernarg) for step, kernarg in steps
                )
            finally:
                self._collect([session.evidence() for session in sessions.values()])
            if finished and all(check.matches for check in seen.outputs):
                seen.outputs = [memory.compare(output, expected) for output, expected in job.outputs]
                if self.index and not all(check.matches for check in seen.outputs):
                    seen.notes.append(f"The output first differed with {self._flags}.")
            return memory.results(saving=self.extras.save is not None) if self.index == 0 else None

    @property
    def _hostile(self) -> bool:
        return self.job.recipe.hostile or self.index % 2 == 1

    @property
    def _flags(self) -> str:
        return f"--schedule {self.job.recipe.schedule + self.index}" + " --hostile" * self._hostile

    def _open(self, loaded: InputObject) -> Session:
        kernels = tuple(dict.fromkeys(step.kernel.name for step in self.steps if step.loaded is loaded))
        findings = (finding for evidence in self.seen.evidence for finding in evidence.findings)
        settled = any(finding.severity is Severity.ERROR for finding in findings)
        options = EngineOptions(kernels, None if settled else self.extras.trace, self.extras.progress)
        return self.engine.open(loaded.code, self.device, options)

    def _dispatch(self, session: Session, step: LaunchStep, kernarg: bytes) -> bool:
        recipe = self.job.recipe
        schedule = Schedule(
            seed=recipe.schedule + self.index,
            hostile=self._hostile,
            threads=recipe.threads,
            workgroups=recipe.workgroups,
            seconds=None if self.deadline is None else max(self.deadline - time.monotonic(), 1e-3),
        )
        completion = session.dispatch(step.launch(kernarg), schedule)
        if self.index == 0:
            self.seen.dispatches.append(
                Dispatched(
                    kernel=step.kernel.name,
                    object=step.loaded.code.sha256,
                    grid=step.grid,
                    block=step.block,
                    lds=step.lds or 0,
                )
            )
        if not completion.finished:
            self.seen.unfinished.append(completion.reason or f"{step.kernel.demangled} did not finish.")
        return completion.finished

    def _collect(self, evidence: list[EngineResult]) -> None:
        seen = self.seen
        if self.index == 0:
            seen.evidence += evidence
            return
        before = sum(len(each.findings) for each in seen.evidence)
        seen.evidence = [merge_evidence(old, new) for old, new in zip(seen.evidence, evidence, strict=True)]
        if fresh := sum(len(each.findings) for each in seen.evidence) - before:
            seen.notes.append(f"{counted(fresh, 'finding')} first showed with {self._flags}.")


def merge_evidence(old: EngineResult, new: EngineResult) -> EngineResult:
    """Two schedules of the same launches: a pair of sites stays one finding."""
    return EngineResult(
        findings=tuple(merged((*old.findings, *new.findings))),
        coverage=Coverage(
            dispatches=old.coverage.dispatches + new.coverage.dispatches,
            sites=max(old.coverage.sites, new.coverage.sites),
            sites_executed=max(old.coverage.sites_executed, new.coverage.sites_executed),
            records=old.coverage.records + new.coverage.records,
            dropped=old.coverage.dropped + new.coverage.dropped,
        ),
        gaps=tuple(dict.fromkeys((*old.gaps, *new.gaps))),
        notes=old.notes or new.notes,
        wave_instructions=old.wave_instructions + new.wave_instructions,
        same_value_stores=old.same_value_stores + new.same_value_stores,
    )

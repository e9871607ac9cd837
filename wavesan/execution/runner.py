"""Takes a job to its report, for the command line, the Python API and matrix cells."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cdna.device import DeviceError
from engines import record_replay
from engines.engine import EngineOptions
from engines.gaps import GapKind
from wavesan.errors import UsageError, about
from wavesan.execution.executor import Executor
from wavesan.execution.input_file import InputFile
from wavesan.launch.steps import bind
from wavesan.recipe.files import Folder
from wavesan.recipe.job import RECORD_REPLAY, Job, find_engine, load_recipe, offering_setup, prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.starter import no_launch
from wavesan.report.model import ObjectSeen, Policy, Report
from wavesan.report.run_result import RunResult
from wavesan.report.verdict import conclude
from wavesan.server.host_binary import cannot_launch
from wavesan_support.commandline import ToolError, describe_failure


@dataclass(frozen=True)
class Extras:
    """What a caller wants beside the report."""

    save: Path | None = None  # a folder for the buffers, as the first schedule leaves them
    trace: Path | None = None  # of the first schedule that shows an error, or else the last
    progress: Callable[[int, int], None] | None = None


NO_EXTRAS = Extras()
_REMEDIES = 'or set policy = "lenient" for a verdict on static coverage'


def validate(job: Job) -> None:
    """Raises UsageError for all that can be told wrong without running anything."""
    if job.recipe.command or is_trace(job):
        return
    file = InputFile(job)
    if job.recipe.launch and dispatches(job):
        bind(job, file)
    else:
        for _ in file.select(_intended(job)):
            pass


def require_launch(job: Job) -> None:
    """For flags and calls: where a launch is wanted and missing, raises a UsageError that offers one."""
    if not job.recipe.launch and job.recipe.policy is Policy.STRICT and dispatches(job):
        raise no_launch(job, InputFile(job))


def refuse_vacuous(job: Job) -> None:
    """Refuses a recipe that can never give a verdict: a strict policy with a driver that cannot launch."""
    recipe = job.recipe
    if recipe.policy is not Policy.STRICT or recipe.launch or not find_engine(job.default_engine).dispatches:
        return
    demand = "The strict policy needs a kernel to run, but"
    if not recipe.command:
        raise UsageError(
            f"{demand} this recipe only loads its object; add a [[launch]] "
            f"(`wavesan init {job.file}` writes one), {_REMEDIES}."
        )
    program = job.program
    if program and not any(name.startswith("LD_") for name in recipe.env) and cannot_launch(program):
        raise UsageError(
            f"{demand} {recipe.command[0]} can reach no kernel launch; use a driver that dispatches "
            f"(or the object with a [[launch]], from `wavesan init`), {_REMEDIES}."
        )


def load_job(file: Path, recipe: Recipe | None = None) -> Job:
    """The job of a recipe file, or of the `recipe` that flags made of it."""
    recipe = recipe or load_recipe(file)
    with about(str(file)), offering_setup(recipe):
        job = prepare(recipe, Folder(file.parent))
        refuse_vacuous(job)
    return job


def run(job: Job, extras: Extras = NO_EXTRAS) -> Report:
    """Raises UsageError for wrong input. Whatever else goes wrong is in the report."""
    executor = Executor(job)
    execute(executor, extras)
    return executor.report()


def execute(executor: Executor, extras: Extras = NO_EXTRAS) -> None:
    """Runs the executor's job as `run` does, for a caller that makes one report of several jobs."""
    result, start = executor.result, time.monotonic()
    try:
        with about(""):
            _execute(executor, extras)
    except UsageError:
        raise
    except (DeviceError, ToolError) as error:
        result.failure = result.failure or str(error)
    except Exception as error:
        if os.environ.get("WAVESAN_DEBUG"):
            raise
        result.failure = result.failure or describe_failure(error)
    finally:
        result.seconds += time.monotonic() - start


def broken(recipe: Recipe, reason: str) -> Report:
    """The report of a run that could not be made."""
    return conclude(recipe, RunResult(engine=recipe.engine or "", failure=reason))


def dispatches(job: Job) -> bool:
    """Whether a launch would be used: not by a static engine, nor by the replay of a trace."""
    return find_engine(job.default_engine).dispatches and not is_trace(job)


def is_trace(job: Job) -> bool:
    return bool(job.recipe.object) and job.file.is_file() and record_replay.is_trace(job.file)


def _execute(executor: Executor, extras: Extras) -> None:
    job = executor.job
    if job.recipe.command:
        from wavesan.server.command import run_program  # noqa: PLC0415 (loads the emulator)

        return run_program(executor)
    if is_trace(job):
        return _replay(job.file, executor.result)
    file = InputFile(job)
    executor.result.objects += file.skipped()
    if job.recipe.launch and executor.result.needs_launch:
        from wavesan.execution.launches import run_launches  # noqa: PLC0415 (loads NumPy)

        return run_launches(executor, file, extras.save, extras.trace, extras.progress)
    return _analyze_static(executor, file, extras)


def _replay(trace: Path, result: RunResult) -> None:
    from engines.record_replay.playback import replay_trace  # noqa: PLC0415 (loads the ordering model)

    with about(str(trace)):
        replayed, code = replay_trace(trace)
    result.engine, result.replayed, result.needs_launch = RECORD_REPLAY, True, True
    result.add(replayed)
    result.code[code.sha256] = code
    result.objects.append(ObjectSeen(file=str(trace), hash=code.sha256, target=code.target))


def _intended(job: Job) -> tuple[str, ...]:
    """The kernels to look at when nothing is launched."""
    named = tuple(launch.kernel for launch in job.recipe.launch if launch.kernel)
    return job.recipe.kernels or (named if len(named) == len(job.recipe.launch) else ())


def _analyze_static(executor: Executor, file: InputFile, extras: Extras) -> None:
    globs = _intended(executor.job)
    for source, kernels in file.select(globs):
        executor.result.objects.append(file.seen(source))
        if executor.out_of_time:
            return executor.result.gap(GapKind.OBJECTS_TIMED_OUT.gap())
        names = tuple(kernel.name for kernel in kernels) if globs else ()
        executor.analyze_static(source, EngineOptions(names, progress=extras.progress))

"""Runs the launches that a recipe spells out, under each of its schedules."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from cdna.device import Completion, Device, Launch, Schedule
from engines.engine import EngineOptions
from engines.findings import Severity
from engines.gaps import GapKind
from wavesan.devices.access import open_device
from wavesan.errors import UsageError, counted, suggestion
from wavesan.execution.executor import EVERY_KERNEL, Executor
from wavesan.execution.input_file import InputFile, InputObject
from wavesan.execution.inputs import files_of
from wavesan.execution.launch_context import ArrayInfo, LaunchContext
from wavesan.execution.orders import describe
from wavesan.launch import lds
from wavesan.launch.grammar import LoadedBuffer, Value
from wavesan.launch.memory import LaunchMemory, LaunchOutputs
from wavesan.launch.steps import LaunchStep, bind
from wavesan.recipe.files import refuse_overwriting
from wavesan.recipe.job import RECORD_REPLAY, Job
from wavesan.report.model import OutputCheck


@dataclass(frozen=True)
class FinishedRound:
    """The recipe's launches have run once, and their buffers are still on the device."""

    job: Job
    memory: LaunchMemory
    completions: list[Completion]

    @property
    def finished(self) -> bool:
        return self.completions[-1].finished

    def compare_outputs(self) -> list[OutputCheck]:
        return [self.memory.compare(output, expected) for output, expected in self.job.outputs]


def launches_of(steps: Sequence[LaunchStep], memory: LaunchMemory) -> list[Launch]:
    return [step.launch(memory.kernarg(step.slots, step.prefix)) for step in steps]


def kernels_of(steps: Sequence[LaunchStep], source: InputObject) -> tuple[str, ...]:
    return tuple(dict.fromkeys(step.kernel.name for step in steps if step.source is source))


def buffer_specs(job: Job, steps: Sequence[LaunchStep]) -> dict[str, Value]:
    """The named buffers and every argument, by the name that a buffer in its place has."""
    specs: dict[str, Value] = dict(job.buffers)
    for step in steps:
        specs |= {f"{step.prefix}{index}": slot.argument.value for index, slot in enumerate(step.slots)}
    return specs


@contextmanager
def run_round(
    executor: Executor,
    steps: Sequence[LaunchStep],
    device: Device,
    schedule: Schedule,
    options: EngineOptions = EVERY_KERNEL,
    *,
    repeat: bool = False,
) -> Iterator[FinishedRound]:
    """Runs all launches once, on fresh buffers and freshly loaded code."""
    job = executor.job
    with ExitStack() as stack:
        memory = stack.enter_context(closing(LaunchMemory(device, steps[0].source.code.target, job)))
        launches = launches_of(steps, memory)
        for name in (output.buffer for output, _ in job.outputs if output.buffer not in memory.names):
            raise UsageError(f"There is no output {name!r}{suggestion(name, memory.names)}")
        loaded = {}
        for source in dict.fromkeys(step.source for step in steps):
            own = replace(options, kernels=kernels_of(steps, source))
            loaded[source] = stack.enter_context(closing(executor.open(source, device, own)))
        try:
            work = zip((loaded[step.source] for step in steps), launches, strict=True)
            completions = executor.run_in_order(
                work, schedule, repeat=repeat, context=partial(_context, memory)
            )
        finally:
            for each in loaded.values():
                executor.collect(each)
        yield FinishedRound(job, memory, completions)


def _context(memory: LaunchMemory) -> LaunchContext:
    layouts = (each for each in memory.layouts().items() if each[1].element.bits >= 8)
    return LaunchContext(arrays=tuple(ArrayInfo(at, "", each.element, each.shape) for at, each in layouts))


def run_launches(
    executor: Executor,
    file: InputFile,
    save: Path | None,
    trace: Path | None,
    progress: Callable[[int, int], None] | None,
) -> None:
    job, recipe, result = executor.job, executor.job.recipe, executor.result
    steps = bind(job, file)
    sources = list(dict.fromkeys(step.source for step in steps))
    if trace and (len(sources) > 1 or executor.engine_for(sources[0]).name != RECORD_REPLAY):
        raise UsageError(f"Only {RECORD_REPLAY} keeps a trace, and a trace holds the launches of one object.")
    for source in sources:
        executor.engine_for(source)  # so that the report names it, even if the device cannot be opened
        result.add_object(file.seen(source))
    _check_destinations(job, steps, save, trace)
    outputs = None
    with open_device(recipe.device) as device:
        for index in range(recipe.schedules):
            if index and executor.out_of_time:
                result.gap(GapKind.SCHEDULES_TIMED_OUT.gap(done=index, total=recipe.schedules))
                break
            failed = any(finding.severity is Severity.ERROR for finding in result.findings())
            options = EngineOptions(trace=None if failed else trace, progress=progress)
            outputs = _run_schedule(executor, steps, device, index, options, save is not None) or outputs
    if findings := list(result.findings()):
        for step in steps:
            if step.lds is None:
                result.notes += lds.after_run(step.source.originals[0], step.kernel, findings)
    if outputs:
        try:
            outputs.deliver(save)
        except UsageError as error:  # it must not cost the findings
            result.failure = str(error)


def _run_schedule(
    executor: Executor,
    steps: Sequence[LaunchStep],
    device: Device,
    index: int,
    options: EngineOptions,
    saving: bool,
) -> LaunchOutputs | None:
    """The first schedule gives its outputs. A later one notes what only it has shown."""
    result, schedule = executor.result, executor.schedule(index)
    known = len(list(result.findings()))
    with run_round(executor, steps, device, schedule, options, repeat=index > 0) as done:
        result.schedules = max(result.schedules, index + 1)
        if index and (fresh := len(list(result.findings())) - known):
            result.notes.append(f"{counted(fresh, 'finding')} first showed {describe(schedule)}.")
        if done.finished and all(check.matches for check in result.outputs):
            result.outputs = done.compare_outputs()
            if index and not all(check.matches for check in result.outputs):
                result.notes.append(f"The output first differed {describe(schedule)}.")
        return None if index else done.memory.results(saving=saving)


def _check_destinations(job: Job, steps: Sequence[LaunchStep], save: Path | None, trace: Path | None) -> None:
    """Runs before the launches, so that a wrong path does not cost their result."""
    if trace and trace.is_dir():
        raise UsageError(f"The trace cannot replace the folder {trace}; give it a file of its own.")
    refuse_overwriting(trace, files_of(job), "The trace")
    for name, spec in buffer_specs(job, steps).items() if save else ():
        # A buffer may be saved over the file that it was loaded from, which updates that file.
        inputs = list(files_of(job))
        if isinstance(spec, LoadedBuffer):
            inputs.remove(spec.path)
        refuse_overwriting(save and save / f"{name}.npy", inputs, f"The buffer {name}")
    for folder in filter(None, [save, trace and trace.parent]):
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot make the folder {folder}: {error.strerror}.") from error

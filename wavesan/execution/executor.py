"""Runs launches under an engine: for `check`, for `run`, for Triton and for the fuzzers.

executor = Executor(job)
with closing(executor.open(InputObject(code), device)) as loaded:
    executor.run(loaded, launch)  # or `wait(start(...))`
    executor.collect(loaded)
report = executor.report()
"""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from cdna.codeobject import Kernel
from cdna.device import Completion, Device, DispatchHooks, Launch, Module, Schedule
from engines.engine import Engine, EngineOptions, Session
from engines.gaps import GapKind
from engines.result import EngineResult
from wavesan.execution.input_file import InputObject
from wavesan.recipe.job import EXACT, Job, find_engine
from wavesan.report.model import Dispatched, Report
from wavesan.report.run_result import RunResult
from wavesan.report.verdict import conclude

# Runs launches in place of an engine. A fuzzer gives one to attach its own observer.
Dispatcher = Callable[[Device, Module, Launch, Schedule], Completion]

EVERY_KERNEL = EngineOptions()


@dataclass(eq=False)
class LoadedObject:
    """A code object on one device. With no session, its kernels run unchecked."""

    source: InputObject
    device: Device
    module: Module
    options: EngineOptions
    session: Session | None = None
    launched: set[str] = field(default_factory=set)  # the kernels that the session has checked

    def checks(self, kernel: Kernel) -> bool:
        return self.session is not None and (not self.options.kernels or kernel.name in self.options.kernels)

    def close(self) -> None:
        if self.session:
            self.session.close()
        else:
            self.module.unload()


@dataclass(frozen=True)
class StartedLaunch:
    loaded: LoadedObject
    launch: Launch
    schedule: Schedule


def run_unchecked(device: Device, module: Module, launch: Launch, schedule: Schedule) -> Completion:
    """The dispatcher that observes nothing."""
    return device.dispatch(module, launch, schedule)


def nth_schedule(first: Schedule, index: int) -> Schedule:
    """Each schedule has the next seed, and every second one is hostile."""
    return replace(first, seed=first.seed + index, hostile=first.hostile or index % 2 == 1)


class Executor:
    """Picks the engine, owns the schedules and the time limit, and gathers the results in `result`.

    The job's time limit starts when the executor is made. Executors may share a `result`.
    """

    def __init__(
        self, job: Job, result: RunResult | None = None, dispatcher: Dispatcher | None = None
    ) -> None:
        self.job, self._dispatcher = job, dispatcher
        self.result = result or RunResult(engine=job.default_engine)
        self.result.needs_launch = find_engine(job.default_engine).dispatches
        self._deadline = None if job.recipe.timeout is None else time.monotonic() + job.recipe.timeout

    @property
    def out_of_time(self) -> bool:
        return self._deadline is not None and time.monotonic() > self._deadline

    def schedule(self, index: int = 0) -> Schedule:
        recipe = self.job.recipe
        first = Schedule(recipe.schedule, recipe.hostile, recipe.threads, recipe.workgroups)
        return nth_schedule(first, index)

    def engine_for(self, source: InputObject) -> Engine:
        """A patched object runs with the engine that it carries; `exact` and static engines take it as is."""
        asked, carried = self.job.engine, source.carried_engine
        if not carried or asked == EXACT or not self.result.needs_launch:
            return find_engine(self.job.default_engine)
        note = f"The object carries the probes of {carried}, which ran in place of {asked}."
        if asked not in (None, carried) and note not in self.result.notes:
            self.result.notes.append(note)
        self.result.engine = carried
        return find_engine(carried)

    def open(
        self,
        source: InputObject,
        device: Device,
        options: EngineOptions = EVERY_KERNEL,
        *,
        checked: bool = True,
    ) -> LoadedObject:
        """Loads an object under its engine. With a static engine or a dispatcher, none is opened."""
        if not checked or self._dispatcher or not self.result.needs_launch:
            return LoadedObject(source, device, device.load(source.code), options)
        session = self.engine_for(source).open(source.code, device, options)
        return LoadedObject(source, device, session.module, options, session)

    def start(
        self,
        loaded: LoadedObject,
        launch: Launch,
        schedule: Schedule | None = None,
        *,
        repeat: bool = False,
        intended: bool = True,
        process: int | None = None,
    ) -> StartedLaunch:
        """Enters a launch in the report, unless it is the `repeat` of one under another schedule."""
        if not repeat:
            self.result.add_dispatch(
                Dispatched(
                    kernel=launch.kernel.name,
                    object=loaded.source.code.sha256,
                    grid=launch.workgroups,
                    block=launch.block,
                    lds=launch.lds,
                    intended=intended,
                    process=process,
                )
            )
        self.result.schedules = max(self.result.schedules, 1)
        return StartedLaunch(loaded, launch, schedule or self.schedule())

    def wait(self, started: StartedLaunch) -> Completion:
        """Runs a launch to its end. The device does its work on the calling thread."""
        loaded, launch, schedule = started.loaded, started.launch, started.schedule
        if schedule.seconds is None and self._deadline is not None:
            schedule = replace(schedule, seconds=max(self._deadline - time.monotonic(), 1e-3))
        if loaded.session and loaded.checks(launch.kernel):
            loaded.launched.add(launch.kernel.name)
            completion = loaded.session.dispatch(launch, schedule)
        else:
            launch = replace(launch, kernel=loaded.module.code.kernel(launch.kernel.name))
            hooks = DispatchHooks(progress=loaded.options.progress, footprint=loaded.options.footprint)
            completion = (
                self._dispatcher(loaded.device, loaded.module, launch, schedule)
                if self._dispatcher
                else loaded.device.dispatch(loaded.module, launch, schedule, **hooks)
            )
        if not completion.finished:
            self.result.unfinished.append(GapKind.UNFINISHED.gap(launch.kernel, reason=completion.reason))
        return completion

    def run(self, loaded: LoadedObject, launch: Launch, schedule: Schedule | None = None) -> Completion:
        return self.wait(self.start(loaded, launch, schedule))

    def run_in_order(
        self, launches: Iterable[tuple[LoadedObject, Launch]], schedule: Schedule, *, repeat: bool = False
    ) -> list[Completion]:
        """Runs launches as one stream would, up to the first that does not finish."""
        completions = []
        for loaded, launch in launches:
            completions.append(self.wait(self.start(loaded, launch, schedule, repeat=repeat)))
            if not completions[-1].finished:
                break
        return completions

    def collect(self, loaded: LoadedObject) -> None:
        """Takes in all that a session has shown. Call it once, before the object is closed."""
        if loaded.session:
            self.add(loaded.source, loaded.session.result())

    def analyze_static(self, source: InputObject, options: EngineOptions) -> None:
        """Takes in what the engine can say of an object with no launch."""
        self.add(source, self.engine_for(source).analyze_static(source.code, options))

    def add(self, source: InputObject, result: EngineResult, *, apart: bool = False) -> None:
        """Merges a result with the earlier ones on the same object, unless it is to stand `apart`."""
        self.result.add(result, None if apart else source.code.sha256)
        if result.findings:
            self.result.code |= {code.sha256: code for code in source.originals}

    def report(self) -> Report:
        return conclude(self.job.recipe, self.result, self.job.suppressions)

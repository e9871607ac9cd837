"""Runs launches under an engine: for `check`, for `run`, for Triton and for the fuzzers.

executor = Executor(job)
with closing(executor.open(InputObject(code), device)) as loaded:
    executor.run(loaded, launch)  # or `wait(start(...))`
    executor.collect(loaded)
report = executor.report()
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, takewhile
from math import prod
from typing import Any

from msgspec import structs

from cdna.codeobject import Kernel
from cdna.device import Capability, Completion, Device, DispatchHooks, Launch, Module, Schedule, Stop
from engines.communication import Communication, SeesCommunication
from engines.engine import Engine, EngineOptions, Session
from engines.findings import Finding, Severity
from engines.gaps import GapKind
from engines.result import EngineResult, key_of
from wavesan.execution.input_file import InputObject
from wavesan.execution.launch_context import LaunchContext, LaunchNames
from wavesan.execution.orders import orders_that_matter, run_again, undo, undone
from wavesan.execution.reproducer import write_reproducer
from wavesan.execution.status import position
from wavesan.recipe.job import EXACT, Job, find_engine
from wavesan.report.advice import is_tritons_fault
from wavesan.report.model import Dispatched, Report
from wavesan.report.run_result import RunResult
from wavesan.report.suppressions import suppress
from wavesan.report.verdict import conclude

# Runs launches in place of an engine. A fuzzer gives one to attach its own observer.
Dispatcher = Callable[[Device, Module, Launch, Schedule], Completion]

EVERY_KERNEL = EngineOptions()
_CUT_SHORT = (Stop.TIME_LIMIT, Stop.INSTRUCTION_BUDGET, Stop.INTERRUPTED)


@dataclass(eq=False)
class LoadedObject:
    """A code object on one device. With no session, its kernels run unchecked."""

    source: InputObject
    device: Device
    module: Module
    options: EngineOptions
    session: Session | None = None
    launched: set[str] = field(default_factory=set)  # the kernels that the session has checked
    flawed: set[str] = field(default_factory=set)  # those of them that have findings
    repeats: int = 0  # the dispatches that only ran a launch again, less the launches that needed none
    described: dict[Hashable, Callable[[Finding], Finding]] = field(default_factory=dict)  # by finding
    alike: Counter[Hashable] = field(default_factory=Counter)  # the launches of each kernel and shape

    def checks(self, kernel: Kernel) -> bool:
        return self.session is not None and (not self.options.kernels or kernel.name in self.options.kernels)

    def result(self) -> EngineResult:
        """All that the session has shown. A launch counts once, in however many orders it ran."""
        assert self.session is not None
        result = self.session.result()
        coverage = structs.replace(result.coverage, dispatches=result.coverage.dispatches - self.repeats)
        findings = tuple(self.described.get(key_of(it), lambda same: same)(it) for it in result.findings)
        return structs.replace(result, coverage=coverage, findings=findings)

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
    repeat: bool
    is_shared: Callable[[Completion], bool] | None  # whether another thread may be using what it touched
    context: Callable[[], LaunchContext]  # asked only if the launch has a new finding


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
        self.restart_time_limit()

    def restart_time_limit(self) -> None:
        seconds = self.job.recipe.timeout
        self._found: dict[str, dict[Hashable, dict[str, object]]] = {}  # witnesses, by object and finding
        self._deadline = None if seconds is None else time.monotonic() + seconds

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
        if asked not in (None, carried):
            self.result.note(f"The object carries the probes of {carried}, which ran in place of {asked}.")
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
        is_shared: Callable[[Completion], bool] | None = None,
        context: Callable[[], LaunchContext] = LaunchContext,
    ) -> StartedLaunch:
        """Enters a launch in the report, unless it is the `repeat` of one under another schedule."""
        if not repeat:
            self.enter(loaded, launch, intended=intended, process=process)
        self.result.schedules = max(self.result.schedules, 1)
        schedule = schedule or self.schedule()
        if schedule.workgroups is not None and schedule.workgroups < (total := prod(launch.workgroups)):
            self.result.gap(GapKind.SUBSET.gap(launch.kernel, done=schedule.workgroups, total=total))
        return StartedLaunch(loaded, launch, schedule, repeat, is_shared, context)

    def enter(self, loaded: LoadedObject, launch: Launch, *, intended: bool, process: int | None) -> None:
        """Lists a launch in the report."""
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

    def has_nothing_more_to_show(self, loaded: LoadedObject, launch: Launch) -> bool:
        """Whether checking a launch again, on the same data, could add nothing to the report's findings."""
        if loaded.session is None:
            return True
        is_exact = self.job.default_engine == EXACT and not loaded.source.carried_engine
        return is_exact and not loaded.alike[_shape(launch)] and launch.kernel.name not in loaded.flawed

    def wait(self, started: StartedLaunch) -> Completion:
        """Runs a launch to its end. The device does its work on the calling thread."""
        loaded, launch, schedule = started.loaded, started.launch, self._timed(started.schedule)
        if loaded.session and loaded.checks(launch.kernel):
            loaded.launched.add(launch.kernel.name)
            steering: dict[str, Any] = {
                key: site for key, site in self.job.steering.items() if launch.kernel.matches(site.kernel)
            }
            if steering or self.job.recipe.witness:
                started = replace(started, schedule=replace(started.schedule, undoable=True))
            completion = self._check(loaded.session, started)
            self._describe(loaded.session, started, completion)
            if steering and _can_undo(started, completion):
                undo(loaded.device, completion)
                completion = self._rerun(started, replace(schedule, peers=None, **steering))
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
        self,
        launches: Iterable[tuple[LoadedObject, Launch]],
        schedule: Schedule,
        *,
        repeat: bool = False,
        context: Callable[[], LaunchContext] = LaunchContext,
    ) -> list[Completion]:
        """Runs launches as one stream would, up to the first that does not finish."""
        completions = []
        for loaded, launch in launches:
            completions.append(
                self.wait(self.start(loaded, launch, schedule, repeat=repeat, context=context))
            )
            if not completions[-1].finished:
                break
        return completions

    def collect(self, loaded: LoadedObject) -> None:
        """Takes in all that a session has shown. Call it once, before the object is closed."""
        if loaded.session:
            self.add(loaded.source, loaded.result())

    def analyze_static(self, source: InputObject, options: EngineOptions) -> None:
        """Takes in what the engine can say of an object with no launch."""
        if source.code.kernels:
            self.add(source, self.engine_for(source).analyze_static(source.code, options))

    def add(self, source: InputObject, result: EngineResult) -> None:
        """Merges a result with the earlier ones on the same object."""
        self.result.add(result, source.code.sha256)
        if result.findings:
            self.result.code |= {code.sha256: code for code in source.originals}

    def report(self) -> Report:
        return conclude(self.job.recipe, self.result, self.job.suppressions)

    def _timed(self, schedule: Schedule) -> Schedule:
        if self._deadline is None:
            return schedule
        left = max(self._deadline - time.monotonic(), 1e-3)
        return replace(schedule, seconds=min(left, schedule.seconds or left))

    def _check(self, session: Session, started: StartedLaunch) -> Completion:
        """Runs a launch as it was given, and then under the other schedules that it needs."""
        loaded, launch, recipe = started.loaded, started.launch, self.job.recipe

        def dispatch(schedule: Schedule) -> Completion:
            completion = session.dispatch(launch, self._timed(schedule))
            self._note_where(loaded, launch, completion)
            return completion

        def findings() -> tuple[Finding, ...]:
            own = (
                each for each in session.result().findings if each.accesses[0].kernel == launch.kernel.name
            )
            return suppress(own, self.job.suppressions)[0]

        # A recipe's launches are repeated together, on fresh buffers. A program's can only be undone singly.
        seeds = range(1, recipe.schedules if self.result.whole_program and not recipe.launch else 0)
        communication = self._communication_if_due(session, started)
        if not (communication or seeds):
            return dispatch(started.schedule)
        schedule = replace(started.schedule, undoable=True)
        first, schedule = dispatch(schedule), replace(schedule, peers=None)
        orders = orders_that_matter(communication, launch) if communication else []
        loaded.alike[_shape(launch)] += bool(orders)
        if orders and any(each.severity is Severity.ERROR for each in findings()):
            orders = []
        if not first.finished or not (orders or seeds):
            return first
        if _can_undo(started, first):
            others = chain(
                (replace(schedule, order=order) for order in orders),
                (nth_schedule(schedule, index) for index in seeds),
            )
            with undone(loaded.device, first):
                loaded.repeats += run_again(loaded.device, launch, others, dispatch, findings, self.result)
        elif seeds or Capability.EVENTS in loaded.device.capabilities:
            self.result.note(
                f"A launch of {launch.kernel.demangled} could not be undone, so it ran only once."
            )
        return first

    def _describe(self, session: Session, started: StartedLaunch, completion: Completion) -> None:
        """Gives the findings that a launch was the first to show its names, and if asked, their witnesses."""
        loaded, launch = started.loaded, started.launch
        fresh = [each for each in session.result().findings if key_of(each) not in loaded.described]
        fresh = [each for each in fresh if each.accesses[0].kernel == launch.kernel.name]
        if not fresh:
            return
        loaded.flawed.add(launch.kernel.name)
        names = LaunchNames(loaded.source.originals[0], launch, loaded.device, started.context())
        found = self._witnesses(started, completion, names, fresh) if self.job.recipe.witness else {}
        for key in map(key_of, fresh):
            loaded.described[key] = partial(_described, names, found.get(key, {}))
        theirs = any(map(is_tritons_fault, suppress(fresh, self.job.suppressions)[0]))
        if theirs and self.result.whole_program:
            self.result.note(write_reproducer(loaded.source.originals[0], launch, loaded.device))

    def _witnesses(
        self, started: StartedLaunch, completion: Completion, names: LaunchNames, findings: list[Finding]
    ) -> dict[Hashable, dict[str, object]]:
        loaded, launch = started.loaded, started.launch
        found = self._found.setdefault(loaded.source.code.sha256, {})
        wanted = [each for each in suppress(findings, self.job.suppressions)[0] if key_of(each) not in found]
        found |= {key_of(each): {"witness": None, "tries": 0} for each in wanted}
        if wanted and _can_undo(started, completion):
            from wavesan.execution.witness import WitnessSearch  # noqa: PLC0415 (start-up: it loads NumPy)

            usual = replace(self.schedule(), workgroups=started.schedule.workgroups)
            rerun = partial(self._rerun, started)
            with undone(loaded.device, completion):
                search = WitnessSearch(loaded.device, loaded.module.code, launch, names, usual, rerun, wanted)
                for each in takewhile(lambda _: not self.out_of_time, wanted):
                    witness, tries = search.search(each, hostile=started.schedule.hostile)
                    found[key_of(each)] = {"witness": witness, "tries": tries}
        return found

    def _rerun(self, started: StartedLaunch, schedule: Schedule) -> Completion:
        """Runs a launch that has been checked and undone once more, with no engine."""
        loaded = started.loaded
        hooks = DispatchHooks(progress=loaded.options.progress, footprint=loaded.options.footprint)
        return loaded.device.dispatch(loaded.module, started.launch, self._timed(schedule), **hooks)

    def _communication_if_due(self, session: Session, started: StartedLaunch) -> Communication | None:
        """Of a program's launches that are alike and communicate, the 1st, 2nd, 4th, 8th... are reordered."""
        if started.repeat or not isinstance(session, SeesCommunication):
            return None
        communication = session.communication(started.launch.kernel)
        alike, shape = started.loaded.alike, _shape(started.launch)
        if self.result.whole_program and (alike[shape] + 1).bit_count() > 1:
            alike[shape] += 1
            return None
        return communication if communication.possible else None

    def _note_where(self, loaded: LoadedObject, launch: Launch, completion: Completion) -> None:
        if completion.stop in _CUT_SHORT and completion.faults:
            where = position(loaded.module.code, launch, completion.faults[-1])
            self.result.note(f"When {launch.kernel.demangled} was stopped, {where}.")


def _can_undo(started: StartedLaunch, completion: Completion) -> bool:
    return completion.overwritten is not None and not (started.is_shared and started.is_shared(completion))


def _described(names: LaunchNames, more: dict[str, object], finding: Finding) -> Finding:
    return structs.replace(names.annotated(finding), **more)


def _shape(launch: Launch) -> Hashable:
    return launch.kernel.name, launch.grid, launch.block

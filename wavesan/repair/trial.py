"""Patches a set of repairs into the input, and checks the result."""

import glob
import hashlib
import time
from collections.abc import Collection, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from operator import attrgetter

from msgspec import structs

from cdna.codeobject import CodeObject
from engines.engine import EngineOptions
from engines.findings import Finding
from engines.gaps import GapKind
from engines.locations import address_of, instructions_for
from engines.result import EngineResult
from engines.sites import Class, discover
from patcher import transaction
from patcher.outcome import PatchRequest
from wavesan.devices.access import open_device
from wavesan.errors import UsageError
from wavesan.execution.executor import Executor
from wavesan.execution.input_file import InputFile, InputObject
from wavesan.execution.launches import run_round
from wavesan.launch.steps import LaunchStep, bind
from wavesan.recipe.job import Job, find_engine
from wavesan.repair.arrivals import ArrivalCheck
from wavesan.repair.edits import Repair, RepairInstrumenter, RepairKind
from wavesan.report.model import Report
from wavesan.report.suppressions import suppress

# A repair can make a kernel loop for ever. Its run gets this long, and this many times the input's run.
_GRACE_SECONDS, _SLOWDOWN = 30, 20

Kernel = tuple[str, str]  # an object's hash, and a kernel's name


@dataclass(frozen=True)
class Problem:
    """A finding, with its instructions given by their addresses in the input."""

    finding: Finding
    object: str
    kernel: str
    sites: tuple[int, ...]
    place: int | None

    @property
    def in_one_workgroup(self) -> bool:
        return len({access.workgroup for access in self.finding.accesses}) == 1

    @property
    def key(self) -> Hashable:
        """The same for as long as the two instructions conflict, whichever edge they lack."""
        return self.object, self.kernel, self.finding.space, frozenset(self.sites)


@dataclass(frozen=True)
class Trial:
    repairs: frozenset[Repair]  # those that the patcher took
    report: Report
    problems: tuple[Problem, ...]
    finished: bool = True
    outputs: frozenset[bytes] = frozenset()  # a hash of all the buffers, for each schedule
    objects: dict[str, InputObject] = field(default_factory=dict)  # as checked, by the input's hash
    blind: frozenset[Kernel] = frozenset()  # those whose register indices may lead to a load in flight

    @property
    def keys(self) -> set[Hashable]:
        return {problem.key for problem in self.problems}


def request_for(repairs: Collection[Repair]) -> PatchRequest:
    kernels = sorted({glob.escape(each.kernel) for each in repairs})
    return PatchRequest(RepairInstrumenter.of(repairs), tuple(kernels))


class Workload:
    """The objects under repair, and the launches or the static analysis that check them."""

    def __init__(self, job: Job) -> None:
        self.job, self.file = job, InputFile(job)
        self.static = not find_engine(job.default_engine).dispatches
        self.refusals: dict[str, str] = {}  # why the patcher left a kernel as it was
        self._steps = [] if self.static else bind(job, self.file)
        chosen = (
            self.file.select(job.recipe.kernels)
            if self.static
            else ((step.source, ()) for step in self._steps)
        )
        self.objects, self._kernels = dict[str, InputObject](), dict[str, tuple[str, ...]]()
        for source, kernels in chosen:
            if source.carried_engine:
                raise UsageError(f"{job.file} carries {source.carried_engine}'s probes; repair the original.")
            self.objects[source.code.sha256] = source
            self._kernels[source.code.sha256] = tuple(kernel.name for kernel in kernels)
        self._analysis = cache(self._analyze)
        self.seconds = job.recipe.timeout
        self.baseline = self.attempt(frozenset())
        if self.baseline.finished and not self.static:
            self.seconds = self.seconds or _GRACE_SECONDS + _SLOWDOWN * self.baseline.report.stats.seconds

    def attempt(self, repairs: frozenset[Repair]) -> Trial:
        objects = {name: self._repaired(name, repairs) for name in self.objects}
        repairs = frozenset(
            each
            for each in repairs
            if (manifest := objects[each.object].manifest)
            and objects[each.object] is not self.objects[each.object]
            and manifest.kernel(each.kernel)
        )
        executor = Executor(self._bounded_job())
        executor.result.objects += [*self.file.skipped(), *map(self.file.seen, objects.values())]
        finished, outputs, blind = True, frozenset[bytes](), set[Kernel]()
        start = time.monotonic()
        if self.static:
            for name, source in objects.items():
                analyze = self._analysis if source is self.objects[name] else self._analyze
                result = analyze(source, self._kernels[name])
                executor.add(source, result)
                blind |= {
                    (name, it.kernel or "") for it in result.gaps if it.kind is GapKind.INDEXED_REGISTERS
                }
        else:
            finished, outputs = self._run(executor, objects)
        executor.result.seconds = time.monotonic() - start
        problems = tuple(self._problems(executor, objects))
        return Trial(repairs, executor.report(), problems, finished, outputs, objects, frozenset(blind))

    def barriers_are_met(self, trial: Trial) -> bool:
        """Whether every wave of each workgroup arrives at the inserted barriers, and all together."""
        sites: dict[str, list[int]] = {}
        for each in (each for each in trial.repairs if each.kind is RepairKind.BARRIER):
            source = trial.objects[each.object]
            group = instructions_for(source.code, each.kernel, each.address)
            sites.setdefault(source.code.sha256, []).extend(at for at, text in group if text == "s_barrier")
        return self.all_arrive(trial, sites)

    def barriers(self) -> dict[str, list[int]]:
        """The addresses of all barriers that the launches can reach, by object."""
        sites: dict[str, list[int]] = {}
        for step in self._steps:
            found = discover(step.source.code, step.kernel)
            barriers = (site.address for site in found if site.kind is Class.BARRIER)
            sites.setdefault(step.source.code.sha256, []).extend(barriers)
        return sites

    def all_arrive(self, trial: Trial, sites: dict[str, list[int]]) -> bool:
        if not sites:
            return True
        check = ArrivalCheck(sites)
        finished, _ = self._run(Executor(self._bounded_job(), dispatcher=check.dispatch), trial.objects)
        return finished and check.all_arrive

    def _bounded_job(self) -> Job:
        return replace(self.job, recipe=structs.replace(self.job.recipe, timeout=self.seconds))

    def _repaired(self, name: str, repairs: frozenset[Repair]) -> InputObject:
        source, own = self.objects[name], [each for each in repairs if each.object == name]
        if not own:
            return source
        result = transaction.patch(source.code.data, request_for(own), cache=False)
        self.refusals |= {kernel.name: kernel.reason for kernel in result.kernels if kernel.reason}
        if result.data is None:
            self.refusals = {each.kernel: result.reason for each in own} | self.refusals
            return source
        return InputObject(CodeObject(result.data))

    def _analyze(self, source: InputObject, kernels: tuple[str, ...]) -> EngineResult:
        return find_engine(self.job.default_engine).analyze_static(source.code, EngineOptions(kernels))

    def _run(self, executor: Executor, objects: dict[str, InputObject]) -> tuple[bool, frozenset[bytes]]:
        steps, result, outputs = _moved(self._steps, objects), executor.result, set()
        with open_device(self.job.recipe.device) as device:
            for index in range(self.job.recipe.schedules):
                with run_round(executor, steps, device, executor.schedule(index), repeat=index > 0) as done:
                    result.schedules = max(result.schedules, index + 1)
                    if not done.finished:
                        return False, frozenset()
                    if all(check.matches for check in result.outputs):
                        result.outputs = done.compare_outputs()
                    buffers = done.memory.results(saving=True).buffers.values()
                    outputs.add(hashlib.sha256(b"".join(data for _, data in buffers)).digest())
        return True, frozenset(outputs)

    def _problems(self, executor: Executor, objects: dict[str, InputObject]) -> Iterator[Problem]:
        for name, source in objects.items():
            result = executor.result.results.get(source.code.sha256, EngineResult())
            edited = source.manifest is not None and source is self.objects[name]
            address = partial(address_of, source.code) if edited else attrgetter("offset")
            for finding in suppress(result.findings, self.job.suppressions)[0]:
                sites = tuple(map(address, finding.accesses))
                place = address(finding.place) if finding.place else None
                yield Problem(finding, name, finding.accesses[0].kernel, sites, place)


def _moved(steps: Sequence[LaunchStep], objects: dict[str, InputObject]) -> list[LaunchStep]:
    sources = [objects[step.source.code.sha256] for step in steps]
    return [
        replace(step, source=source, kernel=source.code.kernel(step.kernel.name))
        for step, source in zip(steps, sources, strict=True)
    ]

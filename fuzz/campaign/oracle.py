"""Decides whether a mutant is real, with no engine: by the reference model, and by its output."""

from __future__ import annotations

import ctypes
import hashlib
from collections.abc import Iterator, Set
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import cast

from msgspec import Struct, structs

from cdna.device import Completion, Device, Fault, Launch, Module, Schedule
from cdna.emulator import BudgetSpent, Emulator, MissingInstruction
from cdna.events import Sink
from cdna.flow import FlowError, Program
from engines.faults import CheckerFault
from engines.waitcheck.spacing import too_close
from fuzz.reference import ReferenceConflict, model_launches
from fuzz.reference.stream import steps
from wavesan.execution.executor import Executor, nth_schedule, run_unchecked
from wavesan.execution.input_file import InputFile
from wavesan.execution.launches import run_round
from wavesan.launch.steps import LaunchStep, bind
from wavesan.recipe.files import Folder
from wavesan.recipe.job import Job, prepare
from wavesan.recipe.model import Recipe

# A mutant may loop for ever while it changes memory, which no proof of a hang covers.
_SLOWDOWN = 20
_FEWEST_INSTRUCTIONS = 1 << 20
_CONSUME = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)


class Truth(StrEnum):
    NOT_APPLIED = "not-applied"  # the patcher refused it
    NOT_REACHED = "not-reached"
    EQUIVALENT = "equivalent"  # for every input
    UNDECIDED = "undecided"  # nothing showed, which proves nothing
    OUTPUT = "output"  # the result differs, or the kernel hangs or traps, with no race
    RACE = "race"


class Ruling(Struct, frozen=True):
    truth: Truth
    reason: str = ""
    schedule: int = 0  # which of those tried showed it


class Control(Struct, frozen=True, kw_only=True):
    """What the unmutated workload does."""

    executed: dict[str, frozenset[int]]  # by kernel: the sites that ran under the first schedule
    conflicts: frozenset[ReferenceConflict]
    defects: frozenset[frozenset[int]]  # the sites of each of those, and of each of the emulator's faults
    whole: bool  # the reference model saw all of it
    bears_hostility: bool  # False if its own defects spoil its result under a hostile schedule
    stable: dict[str, str]  # the hash of each buffer that ends the same under every schedule
    instructions: int
    failure: str = ""  # why it cannot serve as a control

    def has_defect_at(self, sites: Set[int]) -> bool:
        return any(defect.issuperset(sites) for defect in self.defects)


class _Outcome(Struct, frozen=True):
    executions: list[Completion]
    buffers: dict[str, str]  # hashes of those for which the recipe expects nothing
    mismatch: str  # how the first of the others differs from what the recipe expects

    @property
    def failure(self) -> str:
        return self.executions[-1].reason or self.mismatch

    @property
    def defects(self) -> set[frozenset[int]]:
        faults = (fault for execution in self.executions for fault in execution.faults)
        return {_sites(fault) for fault in faults}


def schedules(first: int, count: int) -> list[Schedule]:
    """As `wavesan check --schedule FIRST --schedules COUNT` has them: every second one is hostile."""
    return [nth_schedule(Schedule(first), index) for index in range(count)]


def examine_control(recipe: Recipe, folder: Path, tried: list[Schedule]) -> Control:
    job = _untimed_job(recipe, folder)
    bound = bind(job, InputFile(job))
    executed: dict[str, set[int]] = {}

    def watched(device: Device, module: Module, launch: Launch, schedule: Schedule) -> Completion:
        with _collecting(executed.setdefault(launch.kernel.name, set())) as sink:
            return cast(Emulator, device).dispatch(module, launch, schedule, observer=lambda _: sink)

    first = _run(Executor(job, dispatcher=watched), bound, tried[0])
    runs = [
        (tried[0], first),
        *((each, _run(Executor(job, dispatcher=run_unchecked), bound, each)) for each in tried[1:]),
    ]
    conflicts, whole = (
        (frozenset[ReferenceConflict](), False) if first.failure else _model(job, bound, tried[0])
    )
    defects = first.defects | {frozenset(each.sites) for each in conflicts}
    # A vendor's kernel may lean on latency for a wait, and is then right only while loads land early.
    bears_hostility = not defects or all(
        not outcome.failure and outcome.buffers == first.buffers for each, outcome in runs if each.hostile
    )
    outcomes = [outcome for each, outcome in runs if bears_hostility or not each.hostile]
    return Control(
        executed={name: frozenset(sites) for name, sites in executed.items()},
        conflicts=conflicts,
        defects=frozenset(defects.union(*(each.defects for each in outcomes), *map(_hazards, bound))),
        whole=whole,
        bears_hostility=bears_hostility,
        stable={
            name: digest
            for name, digest in first.buffers.items()
            if all(each.buffers.get(name) == digest for each in outcomes)
        },
        instructions=max(each.wave_instructions for outcome in outcomes for each in outcome.executions),
        failure=next((each.failure for each in outcomes if each.failure), ""),
    )


def classify_mutant(
    recipe: Recipe, folder: Path, tried: list[Schedule], control: Control, kernel: str, flags: bool
) -> Ruling:
    """Order does not depend on the schedule unless `kernel` has `flags`, so one is enough for the model."""
    job = _untimed_job(recipe, folder)
    bound = bind(job, InputFile(job))
    budget = max(_FEWEST_INSTRUCTIONS, _SLOWDOWN * control.instructions)
    unchanged = [step.kernel.name for step in bound].index(kernel)
    ruling = Ruling(Truth.UNDECIDED)
    for index, schedule in enumerate(tried):
        if schedule.hostile and not control.bears_hostility:
            continue
        outcome = _run(Executor(job, dispatcher=run_unchecked), bound, schedule, budget)
        # The model's time grows with the square of a spin's length, so it sees only runs that end.
        if outcome.executions[-1].finished and (flags or not index):
            conflicts, whole = _model(job, bound, schedule, unchanged)
            if fresh := conflicts - control.conflicts:
                return Ruling(Truth.RACE, _describe(min(fresh)), index)
            if not whole:
                ruling = Ruling(Truth.UNDECIDED, "The reference model saw only the start of the run.")
        if difference := _difference(outcome, control):
            return Ruling(Truth.OUTPUT, difference, index)
    return ruling


def _untimed_job(recipe: Recipe, folder: Path) -> Job:
    """The campaign bounds the oracle's time as a whole."""
    return prepare(structs.replace(recipe, timeout=None), Folder(folder))


def _hazards(step: LaunchStep) -> set[frozenset[int]]:
    """The pairs of instructions that lack wait states, on any path."""
    program = Program(step.source.code)
    try:
        return {
            frozenset((pair.producer, pair.consumer))
            for pair in too_close(program, program.graph(step.kernel))
        }
    except FlowError:
        return set()


def _sites(fault: Fault) -> frozenset[int]:
    return frozenset(fault.sites if isinstance(fault, CheckerFault) else [fault.site])


def _describe(conflict: ReferenceConflict) -> str:
    return f"{conflict.kind} in {conflict.space} at {' and '.join(map(hex, conflict.sites))}"


def _difference(outcome: _Outcome, control: Control) -> str:
    last = outcome.executions[-1]
    if not last.finished:
        unproved = any(isinstance(fault, BudgetSpent | MissingInstruction) for fault in last.faults)
        return "" if unproved else last.reason
    changed = (name for name, digest in control.stable.items() if outcome.buffers[name] != digest)
    return outcome.mismatch or next((f"Buffer {name} differs." for name in changed), "")


def _model(
    job: Job, bound: list[LaunchStep], schedule: Schedule, skipped: int = 0
) -> tuple[frozenset[ReferenceConflict], bool]:
    """The conflicts, at the original's addresses, and whether the model saw all after `skipped` launches."""
    results, manifest = model_launches(job, bound, schedule, skipped=skipped), bound[0].source.manifest
    conflicts = set()
    for each in (conflict for result in results for conflict in result.conflicts):
        sites = set(map(manifest.original_of, each.sites)) if manifest else each.sites
        conflicts.add(ReferenceConflict(each.kind, each.space, tuple(sorted(sites))))
    return frozenset(conflicts), all(result.whole for result in results)


def _run(executor: Executor, bound: list[LaunchStep], schedule: Schedule, budget: int = 1 << 31) -> _Outcome:
    with (
        closing(Emulator(instruction_budget=budget)) as device,
        run_round(executor, bound, device, schedule) as done,
    ):
        executions = done.completions
        if not done.finished:
            return _Outcome(executions, {}, "")
        checks, contents = done.compare_outputs(), done.memory.results(saving=True).buffers
    unchecked = contents.keys() - {check.buffer for check in checks}
    hashes = {name: hashlib.sha256(contents[name][1]).hexdigest() for name in sorted(unchecked)}
    return _Outcome(executions, hashes, next((check.message for check in checks if not check.matches), ""))


@contextmanager
def _collecting(sites: set[int]) -> Iterator[Sink]:
    """A sink that notes the site of each event. Its callback must outlive the dispatch."""

    def consume(context: int, chunk: int, size: int) -> None:
        sites.update(step.site for step in steps(ctypes.string_at(chunk, size)))

    callback = _CONSUME(consume)
    yield Sink(ctypes.cast(callback, ctypes.c_void_p).value or 0, 0)

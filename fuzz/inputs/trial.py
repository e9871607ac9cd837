"""Runs one case under an engine and through the three checks, and stops at the first failure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from msgspec import structs

from cdna.codeobject import elf
from cdna.device import Device, Schedule
from engines.engine import EngineOptions
from engines.findings import Finding, Severity
from engines.result import EngineResult
from fuzz.inputs.cases import InputCase
from fuzz.inputs.placement import InputCheck, Placement
from fuzz.inputs.plan import Plan
from wavesan.errors import UsageError, suggestion
from wavesan.execution.executor import Executor, LoadedObject
from wavesan.execution.input_file import InputFile, InputObject
from wavesan.execution.launches import buffer_specs, kernels_of, launches_of
from wavesan.launch import arrays, grammar, outputs
from wavesan.launch.arrays import Array, ArrayLayout
from wavesan.launch.memory import LaunchMemory
from wavesan.launch.steps import LaunchStep, bind
from wavesan.recipe.formulas import Number, evaluate
from wavesan.recipe.job import Job, find_engine
from wavesan.recipe.model import Output
from wavesan.report.model import Report
from wavesan.report.suppressions import suppress
from wavesan.report.wording import location

_SECONDS = 120.0

_Expected = dict[str, tuple[Output, Array]]


@dataclass(frozen=True)
class InputFailure:
    check: InputCheck
    reason: str
    report: Report | None = None  # if the engine found it


class NotChecked(Exception):
    """The engine could not watch a whole run, so passing it would prove nothing."""


@dataclass(frozen=True)
class _Ready:
    case: InputCase
    names: Mapping[str, Number]
    job: Job
    steps: list[LaunchStep]
    layouts: Mapping[str, ArrayLayout]
    strides: Mapping[str, int]


class InputHarness:
    """A plan on a device. It keeps its engine's sessions from case to case while they show nothing."""

    def __init__(self, plan: Plan, first: Job, device: Device) -> None:
        self._plan, self._device = plan, device
        self._file = InputFile(first)
        self._loaded: dict[InputObject, LoadedObject] = {}
        # By place: the first case to show a warning, and what it is.
        self.warnings: dict[str, tuple[InputCase, str]] = {}
        if not find_engine(first.default_engine).dispatches:
            raise UsageError(f"The {first.default_engine} engine runs nothing, so inputs mean nothing to it.")

    def close(self) -> None:
        while self._loaded:
            self._loaded.popitem()[1].close()

    def run(self, case: InputCase, checks: tuple[InputCheck, ...] = tuple(InputCheck)) -> InputFailure | None:
        ready = self._prepare(case)
        expected: _Expected | None = None
        unwatched: list[str] = []
        for check in checks:
            placement = Placement(self._device, self._plan.space, case, check, ready.layouts, ready.strides)
            with closing(placement):
                if failure := self._dispatch(ready, placement, check, unwatched):
                    return failure
                images = placement.download()
            if expected is None:
                expected = self._expected(ready, placement, images)
            for reason in self._faults(placement, images, expected):
                return InputFailure(check, reason)
        # Only now, since a wrong result is a failure even where the engine saw nothing.
        if unwatched:
            raise NotChecked(unwatched[0])
        return None

    def _prepare(self, case: InputCase) -> _Ready:
        names = self._plan.space.names(case.sizes)
        job = self._plan.job(names, case.seed)
        steps = bind(job, self._file)
        target, layouts = steps[0].source.code.target, {}
        for name, spec in buffer_specs(job, steps).items():
            if isinstance(spec, grammar.GeneratedBuffer):
                layouts[name] = ArrayLayout(spec.element.on(target), spec.shape)
            elif isinstance(spec, grammar.LoadedBuffer):
                layouts[name] = arrays.contents(spec, name, case.seed, target)[1]
        for name in sorted(
            {*self._plan.space.buffers, *(each.buffer for each, _ in job.outputs)} - layouts.keys()
        ):
            raise UsageError(f"There is no buffer named {name!r}{suggestion(name, layouts)}")
        strides = {name: int(evaluate(formula, names)) for name, formula in self._plan.space.strides.items()}
        return _Ready(case, names, job, steps, layouts, strides)

    def _dispatch(
        self, ready: _Ready, placement: Placement, check: InputCheck, unwatched: list[str]
    ) -> InputFailure | None:
        recipe, case, steps = ready.job.recipe, ready.case, ready.steps
        launches = launches_of(
            steps, LaunchMemory(cast(Device, placement), steps[0].source.code.target, ready.job)
        )
        placement.upload()
        seed = len(InputCheck) * case.seed + list(InputCheck).index(check)
        schedule = Schedule(seed, case.hostile or recipe.hostile, seconds=recipe.timeout or _SECONDS)
        executor = Executor(ready.job)
        for source in (step.source for step in steps if step.source not in self._loaded):
            self._loaded[source] = executor.open(
                source, self._device, EngineOptions(kernels_of(steps, source))
            )
        executor.run_in_order(
            zip((self._loaded[step.source] for step in steps), launches, strict=True), schedule
        )
        for loaded in self._loaded.values():
            executor.collect(loaded)
        result = executor.result
        result.results = {key: self._strictly(each) for key, each in result.results.items()}
        gaps = [gap.text for gap in (*result.unfinished, *result.merged().gaps)]
        findings, _ = suppress(result.findings(), ready.job.suppressions)
        errors = [each for each in findings if each.severity is Severity.ERROR]
        for finding in findings:
            if finding.severity is Severity.WARNING:
                self.warnings.setdefault(_place(finding), (case, f"{finding.kind}: {finding.message}"))
        # A case must not depend on those before it, or its command would not reproduce it.
        if errors or gaps or any(map(_has_variables, self._loaded)):
            self.close()
        if errors:
            return InputFailure(check, f"{errors[0].kind}: {errors[0].message}", executor.report())
        if result.unfinished:
            raise NotChecked(result.unfinished[0].text)
        unwatched += gaps
        return None

    def _strictly(self, result: EngineResult) -> EngineResult:
        """The warnings that the recipe forbids are errors."""
        forbidden = self._plan.space.forbid
        findings = (
            structs.replace(each, severity=Severity.ERROR) if each.kind in forbidden else each
            for each in result.findings
        )
        return structs.replace(result, findings=tuple(findings))

    def _expected(self, ready: _Ready, placement: Placement, images: Mapping[str, bytes]) -> _Expected:
        """What buffers must hold. With no reference, that is what the first check left in them."""
        space, buffers = self._plan.space, placement.buffers
        before = {name: buffers[name].values(buffers[name].image) for name in ready.layouts}
        written = (*space.outputs, *space.updated)
        if self._plan.reference is None:
            source, given = (
                "the run with other canaries",
                {name: buffers[name].values(images[name]) for name in written},
            )
        else:
            source, given = "the reference", self._from_reference(ready, before, written)
        expected: _Expected = {}
        for name, values in given.items():
            rtol, atol = (0, 0) if before[name].dtype.kind in "iu" else (space.rtol, space.atol)
            expected[name] = Output(buffer=name, equals=source, rtol=rtol, atol=atol), values
        for output, spec in ready.job.outputs:
            data, layout = arrays.contents(
                spec, output.buffer, ready.case.seed, ready.steps[0].source.code.target
            )
            expected[output.buffer] = output, layout.values(data)
        return expected

    def _from_reference(
        self, ready: _Ready, before: Mapping[str, Array], written: tuple[str, ...]
    ) -> dict[str, Array]:
        assert self._plan.reference is not None
        inputs = {
            name: each.astype(each.dtype if each.dtype.kind in "iu" else np.float64)
            for name, each in before.items()
        }
        with np.errstate(all="ignore"):
            answer: Any = self._plan.reference({**ready.names, **inputs})
        answers = answer if isinstance(answer, Mapping) else {written[0]: answer}
        if answers.keys() != set(written) or any(
            np.asarray(each).dtype.kind in "OUS" for each in answers.values()
        ):
            raise UsageError(f"The reference must give an array of numbers for each of {', '.join(written)}.")
        return {name: np.asarray(answers[name]) for name in written}

    def _faults(
        self, placement: Placement, images: Mapping[str, bytes], expected: _Expected
    ) -> Iterator[str]:
        space = self._plan.space
        written = {*space.outputs, *space.updated}
        for name, placed in placement.buffers.items():
            if images[name] == placed.image:
                continue
            if (offset := placed.trespass(images[name])) is not None:
                yield f"The kernel wrote outside {name}, at byte {offset:,} from its start."
            if written and name not in written and name not in expected:
                yield f"The kernel changed {name}, which is in neither `outputs` nor `updated`."
        for name, (output, values) in expected.items():
            placed = placement.buffers[name]
            actual = placed.values(images[name])
            with np.errstate(all="ignore"):
                comparison = outputs.compare(output, actual, values)
            if not comparison.matches:
                yield comparison.message


def _place(finding: Finding) -> str:
    return " and ".join(dict.fromkeys(map(location, finding.accesses)))


def _has_variables(source: InputObject) -> bool:
    """clang's one-byte marker of the translation unit is never written."""
    code = source.originals[0]
    writable = [range(each.address, each.end) for each in code.segments if each.loaded and each.writable]
    variables = (
        each
        for each in code.symbols
        if each.type == elf.STT_OBJECT and not each.name.startswith("__hip_cuid")
    )
    return any(each.address in span for each in variables for span in writable)

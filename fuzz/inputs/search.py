"""Tries cases until one fails, and shrinks that one."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from fuzz.inputs.cases import InputCase, cases, smaller
from fuzz.inputs.plan import Plan
from fuzz.inputs.trial import InputFailure, InputHarness, NotChecked
from wavesan.devices.access import open_device
from wavesan.errors import about

_SHRINK_SECONDS = 60


@dataclass
class Search:
    passed: Counter[str] = field(default_factory=Counter)  # cases, by their extra
    case: InputCase | None = None  # the one that ended the search
    failure: InputFailure | None = None
    not_checked: str = ""
    warnings: dict[str, tuple[InputCase, str]] = field(default_factory=dict)


@contextmanager
def open_harness(plan: Plan) -> Iterator[InputHarness]:
    with about(""):
        first = plan.job(plan.space.names(next(cases(plan, 0)).sizes), 0)
        with (
            open_device(first.recipe.device) as device,
            closing(InputHarness(plan, first, device)) as harness,
        ):
            yield harness


def search(
    harness: InputHarness, tried: Iterable[InputCase], progress: Callable[[int], None] | None = None
) -> Search:
    result = Search()
    for case in tried:
        try:
            with about(f"In the case {case}"):
                result.failure = harness.run(case)
        except NotChecked as gap:
            result.not_checked = str(gap)
        if result.failure or result.not_checked:
            result.case = case
            break
        result.passed[case.extra or "ordinary"] += 1
        if progress:
            progress(result.passed.total())
    result.warnings = dict(harness.warnings)
    return result


def shrink(
    plan: Plan, harness: InputHarness, case: InputCase, failure: InputFailure
) -> tuple[InputCase, InputFailure]:
    """Steps down while the same check fails in the same way: by the engine, or by values."""
    deadline = time.monotonic() + _SHRINK_SECONDS
    candidates = smaller(plan, case)
    while time.monotonic() < deadline and (candidate := next(candidates, None)):
        with suppress(NotChecked):
            found = harness.run(candidate)
            if found and (found.check, found.report is None) == (failure.check, failure.report is None):
                case, failure, candidates = candidate, found, smaller(plan, candidate)
    return case, failure

"""Runs one variant with one engine, or with the patcher. The runner calls these in bounded workers."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass
from pathlib import Path

from cdna.toolchain import ToolchainError
from engines.gaps import Gap
from fuzz.corpus.answers import spelled, summary
from fuzz.corpus.cases import HANDLED, PATCHER, CaseVariant
from fuzz.corpus.expectations import right_answers
from fuzz.targets.target import check_case
from patcher import transaction
from patcher.outcome import DEFAULT_ENGINE, Outcome, PatchRequest
from quarantine.entry import FailureCase
from wavesan.errors import UsageError
from wavesan.execution import runner
from wavesan.execution.executor import Executor
from wavesan.recipe.files import Folder
from wavesan.recipe.job import Job, prepare
from wavesan.recipe.model import DeviceName, Recipe
from wavesan.recipe.tomlfile import convert
from wavesan.report.model import Report
from wavesan.report.verdict import gaps_of

FUZZ = "fuzz"
NO_FAILURE = "pass"

_FUZZED_LAUNCHES = 4  # the patcher's fuzzer tries one or two waves, under a friendly or a hostile schedule


@dataclass(frozen=True)
class Conditions:
    device: DeviceName = DeviceName.EMULATOR
    schedules: int = 2  # the second is hostile
    flags: tuple[str, ...] = ()  # for the compiler


@dataclass(frozen=True)
class CorpusResult:
    case: str
    judge: str  # an engine, PATCHER or FUZZ, under its JSON key
    ok: bool
    expected: str
    got: str
    detail: str = ""


def expectation(variant: CaseVariant, who: str) -> str:
    return {PATCHER: str(variant.outcome), FUZZ: NO_FAILURE}.get(who) or spelled(right_answers(variant, who))


def trial(variant: CaseVariant, who: str, conditions: Conditions) -> CorpusResult:
    try:
        data = variant.build(conditions.flags)
        if who == PATCHER:
            ok, got, detail = _patch(variant, data)
        elif who == FUZZ:
            ok, got, detail = _fuzz(
                variant.settings[FUZZ], [FailureCase(data, {FUZZ: variant.settings[FUZZ]})]
            )
        else:
            report, gaps = _run(variant, data, who, conditions)
            wrong = [output.message for output in report.outputs if not output.matches]
            ok = not wrong and any(answer.fits(report, gaps) for answer in right_answers(variant, who))
            got = "wrong-output" if wrong else summary(report)
            detail = " ".join(wrong or [*(each.message for each in report.findings[:3]), *report.gaps[:2]])
            detail = detail or report.reason
    except (ToolchainError, UsageError) as error:
        ok, got, detail = False, "refused", str(error)
    return CorpusResult(variant.name, who, ok, expectation(variant, who), got, detail)


def check(
    variant: CaseVariant, data: bytes, engine: str, conditions: Conditions, save: Path | None = None
) -> Report:
    """Runs the variant's launches on an object, as `wavesan check` would."""
    return _run(variant, data, engine, conditions, save)[0]


def _run(
    variant: CaseVariant, data: bytes, engine: str, conditions: Conditions, save: Path | None = None
) -> tuple[Report, list[Gap]]:
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        path = Path(folder) / f"{variant.path.stem}.hsaco"
        path.write_bytes(data)
        executor = Executor(job_for(variant, path, engine, conditions))
        runner.execute(executor, runner.Extras(save=save))
        return executor.report(), gaps_of(executor.job.recipe, executor.result)


def job_for(variant: CaseVariant, built: Path, engine: str, conditions: Conditions) -> Job:
    table = {"name": variant.name, "object": str(built), "engine": engine, **variant.recipe}
    table |= {"device": conditions.device, "schedules": conditions.schedules}
    if "target" in variant.settings:
        table["target"] = variant.settings["target"]
    return prepare(convert(table, Recipe), Folder(variant.path.parent))


def _patch(variant: CaseVariant, data: bytes) -> tuple[bool, str, str]:
    engine, rung = variant.settings.get("engine", DEFAULT_ENGINE), variant.settings.get("rung")
    result = transaction.attempt(data, PatchRequest(engine, force=rung, fail_closed=True))
    if variant.outcome != HANDLED:
        return result.outcome == variant.outcome, str(result.outcome), result.reason
    if result.outcome is Outcome.MODIFIED:
        options = [{"engine": engine, "force": rung, "launch": each} for each in range(_FUZZED_LAUNCHES)]
        same, got, detail = _fuzz(PATCHER, [FailureCase(data, each) for each in options])
        if not same:
            return False, got, detail
    return result.outcome not in (Outcome.INVALID, Outcome.ABORTED), str(result.outcome), result.reason


def _fuzz(target: str, cases: list[FailureCase]) -> tuple[bool, str, str]:
    for case in cases:
        if failure := check_case(target, case).failure:
            return False, failure.outcome, failure.reason
    return True, NO_FAILURE, ""

"""Takes a job to a repaired file and its FixResult."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from engines.findings import Access
from engines.locations import describe
from patcher import destination, transaction
from patcher.outcome import Outcome, RequestError, Result
from wavesan.errors import UsageError, counted
from wavesan.execution import runner
from wavesan.execution.input_file import is_source
from wavesan.execution.inputs import files_of
from wavesan.recipe.files import refuse_overwriting
from wavesan.recipe.job import EXACT, Job
from wavesan.recipe.model import DeviceName
from wavesan.repair.edits import Repair, RepairKind, in_order
from wavesan.repair.result import FixResult, RepairMade
from wavesan.repair.search import Search
from wavesan.repair.source import checked_diff
from wavesan.repair.trial import Trial, Workload, request_for
from wavesan.report.context import gather_context
from wavesan.report.model import Report, Verdict

_FEWEST_SCHEDULES = 4


def fix(job: Job, out: Path, progress: Callable[[int, int], None] | None = None) -> FixResult:
    """Raises UsageError for wrong input. `out` is written only if it passes or has a repair that helps."""
    _check_request(job, out)
    if runner.dispatches(job):
        schedules = max(job.recipe.schedules, _FEWEST_SCHEDULES)
        recipe = structs.replace(job.recipe, engine=EXACT, device=DeviceName.EMULATOR, schedules=schedules)
        job = replace(job, recipe=recipe, engine=EXACT)
    # A recipe for a faulty kernel expects the fault, which the repaired kernel no longer has.
    expect = structs.replace(job.recipe.expect, verdict=None, findings=())
    workload = Workload(replace(job, recipe=structs.replace(job.recipe, expect=expect)))
    trial = Search(workload, progress).run()
    passes = not trial.report.exit_code
    written = _write(workload, trial, out) if trial.repairs or passes else None
    if written and not written.outcome.committed:
        trial = workload.baseline
    repairs = in_order(trial.repairs)
    places = [_place(workload, each) for each in repairs]
    report = _with_context(workload, trial, places)
    failed = written is not None and not written.outcome.committed
    editable = repairs and not trial.problems and trial.finished and is_source(job.file)
    return FixResult(
        verdict=Verdict.ERROR if failed else report.verdict,
        outcome=written.outcome
        if written
        else Outcome.UNSUPPORTED
        if workload.refusals
        else Outcome.UNCHANGED,
        reason=f"Nothing was written: {written.reason}"
        if written and failed
        else _summary(trial, out, written),
        out=str(out) if written and not failed else None,
        repairs=tuple(_made(workload, each, place) for each, place in zip(repairs, places, strict=True)),
        unrepaired=report.findings,
        diff=checked_diff(workload, trial) if editable else None,
        report=report,
    )


def _check_request(job: Job, out: Path) -> None:
    if job.recipe.command or runner.is_trace(job):
        raise UsageError("wavesan fix repairs a code object or a source file, and not a program or a trace.")
    if runner.dispatches(job) and not job.recipe.launch:
        raise UsageError("A repair is checked on a launch; give one, or use --engine waitcheck.")
    if is_source(out):
        raise UsageError(f"{out} is the name of a source file; write a .hsaco.")
    refuse_overwriting(out, files_of(job), "The repaired object")
    try:
        destination.resolve(job.file, out)
    except RequestError as error:
        raise UsageError(str(error)) from None


def _write(workload: Workload, trial: Trial, out: Path) -> Result:
    """The patcher is deterministic, so this writes the very bytes that the trial checked."""
    job = workload.job
    request = replace(request_for(trial.repairs), target=job.target, object=job.recipe.object_hash)
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        file = job.file
        if is_source(file):
            [built] = workload.objects.values()
            (file := Path(folder) / "built.hsaco").write_bytes(built.code.data)
        try:
            return transaction.apply(file, out, request)
        except RequestError as error:
            raise UsageError(str(error)) from None


def _place(workload: Workload, repair: Repair) -> Access:
    code = workload.objects[repair.object].code
    return describe(code, code.kernel(repair.kernel), repair.protects)


def _made(workload: Workload, repair: Repair, place: Access) -> RepairMade:
    manifest = workload.objects[repair.object].manifest
    return RepairMade(
        kind=repair.kind,
        kernel=repair.kernel,
        offset=manifest.original_of(repair.address) if manifest else repair.address,
        file=place.file,
        line=place.line,
        code=repair.code,
        cost=len(repair.code) - (repair.kind is RepairKind.SCOPE),
    )


def _with_context(workload: Workload, trial: Trial, places: list[Access]) -> Report:
    """The trial's report, with the source lines of the repairs and what else a reader needs to know."""
    report, notes = trial.report, []
    notes += [f"{kernel} cannot be patched. {reason}" for kernel, reason in workload.refusals.items()]
    if len(trial.outputs) > 1 and not trial.problems:
        notes.append("The output differs between schedules with no race, as it does when atomics reorder.")
    code = [original for source in workload.objects.values() for original in source.originals]
    context = gather_context(report.findings, code, [str(workload.job.file)], places)
    return structs.replace(report, notes=(*report.notes, *notes), context=context)


def _summary(trial: Trial, out: Path, written: Result | None) -> str:
    left = counted(len(trial.report.findings), "finding")
    if written is None:
        return "Nothing was written, because no insertion makes the check pass."
    if not trial.repairs:
        return f"Nothing needs a repair, so {out} is a copy."
    made = f"Wrote {out} with {counted(len(trial.repairs), 'repair')}"
    if trial.report.findings or trial.report.exit_code:
        return f"{made}; it still has {left}." if trial.report.findings else f"{made}, but it does not pass."
    if trial.report.static:
        return f"{made}, checked on every path."
    same = ", and gives the same output on all" * (len(trial.outputs) == 1)
    return f"{made}. It passes {counted(trial.report.stats.schedules, 'schedule')} on the emulator{same}."

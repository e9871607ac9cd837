"""Writes a run's results in every format, with its acceptance table."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from wavesan.recipe.files import write_whole
from wavesan.report.formats import ReportFormat, render
from wavesan.report.model import AcceptanceTable, Report, Reports, Verdict

FILES = {
    ReportFormat.JSON: "results.json",
    ReportFormat.CSV: "results.csv",
    ReportFormat.JUNIT: "junit.xml",
    ReportFormat.SARIF: "results.sarif",
    ReportFormat.HTML: "index.html",
}
_OUTCOMES = ("detected", "missed", "clean", "false alarms", "static", "no expectation", "no verdict")


def write_evidence(reports: Reports, out: Path) -> None:
    for form, name in FILES.items():
        write_whole(out / name, render(reports, form).encode())


def discard_evidence(out: Path) -> None:
    """A run that is cut short must not leave the summary of an earlier one to be taken for its own."""
    for name in FILES.values():
        (out / name).unlink(missing_ok=True)


def acceptance_table(reports: Sequence[Report]) -> AcceptanceTable:
    """For each engine and device, how its verdicts compare with what the recipes expect."""
    counts: dict[tuple[str, str], Counter[str]] = {}
    for report in reports:
        counts.setdefault((report.engine, report.device), Counter())[_outcome(report)] += 1
    rows: list[tuple[str | int, ...]] = [
        (engine, device, outcomes.total(), *(outcomes[each] for each in _OUTCOMES))
        for (engine, device), outcomes in counts.items()
    ]
    return AcceptanceTable(
        title="Acceptance", columns=("engine", "device", "cells", *_OUTCOMES), rows=tuple(rows)
    )


def _outcome(report: Report) -> str:
    failed = report.verdict is Verdict.FAIL
    if report.verdict.inconclusive:
        return "no verdict"
    if report.expected is Verdict.FAIL:
        return "detected" if failed and not report.unmet else "missed"
    if report.static and not failed:
        return "static"
    if report.expected is None:
        return "no expectation"
    return "false alarms" if failed else "clean"

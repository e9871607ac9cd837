"""Baselines, and the rules by which a cell fails its matrix."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from msgspec import Struct, structs

from engines.findings import Access, Finding
from wavesan.errors import listed
from wavesan.matrix.spec import Expected, names_cell
from wavesan.recipe.files import write_whole
from wavesan.report.formats import as_json, load_json
from wavesan.report.model import Report, Verdict

VERSION = 1


class Entry(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What of a report does not depend on the machine, the clock or where the files lie."""

    verdict: Verdict
    dispatches: int
    sites: int
    findings: tuple[str, ...] = ()
    wrong_outputs: tuple[str, ...] = ()
    suppressed: int = 0


class _File(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    cells: dict[str, Entry]


Baseline = Mapping[str, Entry]


def baseline_path(matrix: Path) -> Path:
    return matrix.with_suffix(".baseline.json")


def read_baseline(path: Path) -> Baseline:
    return load_json(path, _File, VERSION).cells


def write_baseline(path: Path, baseline: Baseline) -> None:
    write_whole(path, as_json(_File(cells=dict(sorted(baseline.items())))).encode())


def entry_of(report: Report) -> Entry:
    return Entry(
        verdict=report.verdict,
        dispatches=report.coverage.dispatches,
        sites=report.coverage.sites,
        findings=tuple(sorted(map(_signature, report.findings))),
        wrong_outputs=tuple(check.buffer for check in report.outputs if not check.matches),
        suppressed=sum(entry.count for entry in report.suppressed),
    )


def compare(report: Report, baseline: Baseline | None, expected: Sequence[Expected]) -> Report:
    """The report, with the reasons for which it fails the run."""
    cell = report.cell
    assert cell is not None
    if report.verdict.inconclusive:
        reasons = (each.reason.split() for each in expected if names_cell(each.cells, report.name))
        if report.reason.split() not in reasons:
            return _with_problems(report, [f"{report.verdict}: {report.reason}"])
        problems = []
    else:
        problems = [] if cell.informational else list(report.unmet)
    if baseline is not None:
        problems += _differences(baseline.get(report.name), entry_of(report))
    elif report.verdict is Verdict.FAIL and not (cell.informational or report.expected):
        problems.append(f"fail: {report.reason}")
    return _with_problems(report, problems)


def _with_problems(report: Report, problems: list[str]) -> Report:
    assert report.cell is not None
    return structs.replace(report, cell=structs.replace(report.cell, problems=tuple(problems)))


def _differences(old: Entry | None, new: Entry) -> list[str]:
    if old is None:
        return ["The baseline does not have this cell."]
    differences = [
        f"The baseline has {name} {getattr(old, name)}, and this run {getattr(new, name)}."
        for name in ("verdict", "dispatches", "sites", "suppressed")
        if getattr(old, name) != getattr(new, name)
    ]
    before, after = _remarks(old), _remarks(new)
    for words, these in (
        ("New since the baseline", after - before),
        ("Gone since the baseline", before - after),
    ):
        if these:
            differences.append(f"{words}: {listed(sorted(these.elements()), 3)}.")
    return differences


def _remarks(entry: Entry) -> Counter[str]:
    return Counter([*entry.findings, *(f"wrong output in {buffer}" for buffer in entry.wrong_outputs)])


def _signature(finding: Finding) -> str:
    what = " ".join(filter(None, [finding.severity, finding.kind, finding.space]))
    kernels = sorted({access.kernel for access in finding.accesses})
    return f"{what} in {' and '.join(kernels)} at {' and '.join(sorted(set(map(_site, finding.accesses))))}"


def _site(access: Access) -> str:
    return (
        f"{PurePath(access.file).name}:{access.line}"
        if access.file and access.line
        else f"{access.offset:#x}"
    )

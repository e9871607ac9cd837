"""The report of a check. It is plain data, so it renders the same on any machine."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Any

import msgspec
from msgspec import Struct

from engines.findings import Access, Finding, Severity
from engines.result import Coverage

VERSION = 1


class Verdict(StrEnum):
    """From best to worst."""

    PASS = "pass"
    WARN = "warn"
    NOT_CHECKED = "not_checked"
    ERROR = "error"
    FAIL = "fail"

    @property
    def exit_code(self) -> int:
        return {Verdict.FAIL: 1, Verdict.NOT_CHECKED: 3, Verdict.ERROR: 4}.get(self, 0)

    @property
    def inconclusive(self) -> bool:
        return self in (Verdict.NOT_CHECKED, Verdict.ERROR)


class Policy(StrEnum):
    STRICT = "strict"
    LENIENT = "lenient"


class Stats(Struct, frozen=True, kw_only=True):
    wave_instructions: int = 0
    seconds: float = 0.0
    same_value_stores: int = 0
    schedules: int = 0
    orders: int = 1  # the most that one launch ran in, because its waves communicate


class ObjectSeen(Struct, frozen=True, kw_only=True):
    file: str
    hash: str
    target: str
    skipped: bool = False  # it is for another target


class Dispatched(Struct, frozen=True, kw_only=True):
    """`count` dispatches that were alike."""

    kernel: str
    object: str  # its hash
    grid: tuple[int, int, int]  # in workgroups
    block: tuple[int, int, int]
    lds: int = 0
    count: int = 1
    intended: bool = True  # False for a runtime's helpers
    process: int | None = None


class OutputCheck(Struct, frozen=True, kw_only=True):
    buffer: str
    matches: bool
    message: str


class Suppressed(Struct, frozen=True, kw_only=True):
    """One entry of the suppression file, with what it hid."""

    reason: str
    count: int
    findings: tuple[Finding, ...] = ()


class Context(Struct, frozen=True, kw_only=True):
    """What a reader needs beside the findings."""

    names: dict[str, str] = {}  # demangled, by mangled name
    sources: dict[str, dict[int, str]] = {}  # the lines around each site, by file and number
    listings: dict[str, dict[int, str]] = {}  # the instructions around each site, by kernel and offset

    def kernel(self, name: str) -> str:
        return self.names.get(name, name)

    def source(self, access: Access) -> str:
        return self.sources.get(access.file or "", {}).get(access.line or 0, "").strip()


class Standing(Struct, frozen=True, kw_only=True):
    """How a report stands as a cell of a matrix."""

    recipe: str
    informational: bool = False
    attempts: int = 1
    stopped: bool = False  # the device was sick, so the verdict is not the workload's
    problems: tuple[str, ...] = ()  # why it fails the run


class AcceptanceTable(Struct, frozen=True, kw_only=True):
    """An acceptance table."""

    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[str | int | float, ...], ...]


class Report(Struct, frozen=True, kw_only=True):
    version: int = VERSION
    name: str = ""
    verdict: Verdict
    reason: str = ""
    engine: str = ""
    device: str = ""
    policy: Policy = Policy.STRICT
    static: bool = False  # nothing ran: the verdict is on the code alone
    findings: tuple[Finding, ...] = ()
    coverage: Coverage = Coverage()
    stats: Stats = Stats()
    gaps: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    suppressed: tuple[Suppressed, ...] = ()
    outputs: tuple[OutputCheck, ...] = ()
    expected: Verdict | None = None
    unmet: tuple[str, ...] = ()  # how the verdict and findings differ from what the recipe expects
    objects: tuple[ObjectSeen, ...] = ()
    dispatches: tuple[Dispatched, ...] = ()
    program_exit: int | None = None
    cell: Standing | None = None
    context: Context = Context()

    @property
    def exit_code(self) -> int:
        if self.cell is not None:
            return int(bool(self.cell.problems))
        return self.verdict.exit_code or int(bool(self.unmet))

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity is Severity.ERROR)

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        plain: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return plain


class Reports(Struct, frozen=True, kw_only=True):
    """Several reports under their worst verdict."""

    version: int = VERSION
    verdict: Verdict
    reports: tuple[Report, ...]
    problems: tuple[str, ...] = ()  # of a matrix as a whole
    tables: tuple[AcceptanceTable, ...] = ()

    @property
    def is_matrix(self) -> bool:
        return bool(self.reports) and all(report.cell for report in self.reports)

    @property
    def exit_code(self) -> int:
        """A matrix answers to its baseline, and any other report to its verdict."""
        if not self.reports:
            return self.verdict.exit_code
        verdicts = [Verdict.PASS, *(report.verdict for report in self.reports if report.cell is None)]
        objections = bool(self.problems) or any(report.exit_code for report in self.reports)
        return worst(verdicts).exit_code or int(objections)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    """With nothing to go by, nothing was checked."""
    return max(verdicts, key=list(Verdict).index, default=Verdict.NOT_CHECKED)


def merged(
    reports: Iterable[Report], problems: Iterable[str] = (), tables: Iterable[AcceptanceTable] = ()
) -> Reports:
    each = tuple(reports)
    verdict = worst(report.verdict for report in each)
    return Reports(verdict=verdict, reports=each, problems=tuple(problems), tables=tuple(tables))


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings by their fix: errors first, then witnessed ones, then large groups."""
    groups: dict[tuple[object, ...], list[Finding]] = {}
    for index, finding in enumerate(findings):
        groups.setdefault((finding.severity, finding.kind, finding.group or index), []).append(finding)
    ordered = (sorted(group, key=lambda finding: not finding.witness) for group in groups.values())
    return sorted(ordered, key=lambda it: (it[0].severity is not Severity.ERROR, not it[0].witness, -len(it)))

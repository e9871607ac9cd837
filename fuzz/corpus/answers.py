"""Parses the answers that a case states, and compares them with a report.

race lds barrier, maybe hang         findings; each is KIND [SPACE] [MISSING]
pass or not_checked                  alternatives
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from engines.findings import Finding, FindingKind, Missing, Severity
from engines.gaps import Gap, GapKind
from wavesan.report.model import Report, Verdict

_SPACES = ("lds", "global", "scratch", "register")
_VERDICTS = (Verdict.PASS, Verdict.NOT_CHECKED, Verdict.ERROR)


@dataclass(frozen=True)
class Pattern:
    """Findings of one kind. A part that is None fits anything."""

    kind: FindingKind
    space: str | None = None
    missing: Missing | None = None
    required: bool = True

    def admits(self, finding: Finding) -> bool:
        """One defect shows at many pairs of sites, and not each of them lacks the same edge."""
        return finding.kind is self.kind and self.space in (None, finding.space)

    def names(self, finding: Finding) -> bool:
        return self.admits(finding) and self.missing in (None, finding.missing)

    def __str__(self) -> str:
        return " ".join(filter(None, ("" if self.required else "maybe", self.kind, self.space, self.missing)))


@dataclass(frozen=True)
class Answer:
    """The findings that there must and may be, and the verdict if none of them is an error."""

    patterns: tuple[Pattern, ...] = ()
    verdict: Verdict = Verdict.PASS
    any_warning: bool = False
    gap: GapKind | None = None  # the only kind of gap that there may be

    def fits(self, report: Report, gaps: Iterable[Gap]) -> bool:
        for pattern in self.patterns:
            if pattern.required and not any(map(pattern.names, report.findings)):
                return False
        for finding in report.findings:
            excused = self.any_warning and finding.severity is Severity.WARNING
            if not excused and not any(pattern.admits(finding) for pattern in self.patterns):
                return False
        if self.gap and any(gap.kind is not self.gap for gap in gaps):
            return False
        if report.verdict is Verdict.FAIL:
            return bool(report.errors) and self.verdict is Verdict.PASS
        warned = report.verdict is Verdict.WARN and bool(report.findings)
        return self.verdict is (Verdict.PASS if warned else report.verdict)

    def __str__(self) -> str:
        needed = any(pattern.required for pattern in self.patterns)
        verdict = [] if needed and self.verdict is Verdict.PASS else [self.verdict]
        return ", ".join(map(str, (*verdict, *self.patterns)))


def parse_answers(text: str) -> tuple[Answer, ...]:
    """Raises ValueError, with the word that is wrong."""
    return tuple(map(_answer, " ".join(text.split()).split(" or ")))


def _answer(text: str) -> Answer:
    parts = [part.strip() for part in text.split(",")]
    verdict = next((Verdict(part) for part in parts if part in _VERDICTS), Verdict.PASS)
    return Answer(tuple(_pattern(part) for part in parts if part != verdict), verdict)


def _pattern(text: str) -> Pattern:
    kind, *details = text.removeprefix("maybe ").split(" ")
    if kind not in tuple(FindingKind):
        raise ValueError(f"{kind!r} is neither a kind of finding nor one of {', '.join(_VERDICTS)}")
    space = details.pop(0) if details and details[0] in _SPACES else None
    missing = Missing(details.pop(0)) if details and details[0] in tuple(Missing) else None
    if details:
        raise ValueError(f"{details[0]!r} is out of place in KIND [SPACE] [MISSING]")
    return Pattern(FindingKind(kind), space, missing, required=not text.startswith("maybe "))


def spelled(answers: Iterable[Answer]) -> str:
    return " or ".join(dict.fromkeys(map(str, answers)))


def summary(report: Report) -> str:
    """A report in the words of a case's header."""
    found = sorted({str(Pattern(each.kind, each.space, each.missing)) for each in report.findings})
    return ", ".join(found if found and not report.verdict.inconclusive else [report.verdict, *found])

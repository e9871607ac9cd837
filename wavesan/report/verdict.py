"""Turns what a run showed into a report. Every verdict is decided here."""

from collections import Counter
from dataclasses import dataclass, field

from msgspec import structs

from cdna.codeobject import CodeObject, names
from engines.findings import Coverage, EngineResult, Finding, Severity
from wavesan.errors import counted
from wavesan.recipe.model import Expect, Recipe
from wavesan.report.context import gather_context
from wavesan.report.model import Dispatched, ObjectSeen, OutputCheck, Policy, Report, Stats, Verdict, grouped
from wavesan.report.suppressions import Suppression, suppress


@dataclass
class RunResult:
    """All that a driver saw. It appends as it goes, so that a failure keeps what came before."""

    engine: str
    needs_launch: bool = True  # False for an engine that only reads code
    replayed: bool = False  # the evidence is from a trace, which does not list its dispatches
    evidence: list[EngineResult] = field(default_factory=list)  # one for each code object, or host checker
    code: list[CodeObject] = field(default_factory=list)  # the originals that findings point into
    objects: list[ObjectSeen] = field(default_factory=list)
    dispatches: list[Dispatched] = field(default_factory=list)
    outputs: list[OutputCheck] = field(default_factory=list)
    gaps: list[str] = field(default_factory=list)
    unfinished: list[str] = field(default_factory=list)  # why a dispatch stopped early
    notes: list[str] = field(default_factory=list)
    failure: str = ""  # one sentence, if the tool, the device or the program broke
    program_exit: int | None = None
    schedules: int = 0
    seconds: float = 0.0

    @property
    def static(self) -> bool:
        return bool(self.evidence) and all(evidence.static for evidence in self.evidence)


def conclude(recipe: Recipe, seen: RunResult, suppressions: tuple[Suppression, ...] = ()) -> Report:
    findings, suppressed = suppress((each for part in seen.evidence for each in part.findings), suppressions)
    findings = tuple(finding for group in grouped(findings) for finding in group)
    coverage = _total([evidence.coverage for evidence in seen.evidence])
    notes = [
        *filter(None, [recipe.note]),
        *seen.notes,
        *(note for evidence in seen.evidence for note in evidence.notes),
    ]
    report = Report(
        name=recipe.name,
        verdict=Verdict.NOT_CHECKED,
        engine=seen.engine,
        device=recipe.device,
        policy=recipe.policy,
        static=seen.static,
        findings=findings,
        coverage=coverage,
        stats=Stats(
            wave_instructions=sum(evidence.wave_instructions for evidence in seen.evidence),
            same_value_stores=sum(evidence.same_value_stores for evidence in seen.evidence),
            seconds=round(seen.seconds, 6),
            schedules=seen.schedules,
        ),
        gaps=tuple(dict.fromkeys(_gaps(recipe, seen, coverage))),
        notes=tuple(dict.fromkeys(notes)),
        suppressed=suppressed,
        outputs=tuple(seen.outputs),
        expected=recipe.expect.verdict,
        objects=tuple(seen.objects),
        dispatches=tuple(seen.dispatches),
        program_exit=seen.program_exit,
        context=gather_context(findings, seen.code, [each.file for each in seen.objects]),
    )
    verdict, reason = _judge(report, seen)
    return structs.replace(
        report, verdict=verdict, reason=reason, unmet=unmet(recipe.expect, verdict, findings)
    )


def unmet(expect: Expect, verdict: Verdict, findings: tuple[Finding, ...]) -> tuple[str, ...]:
    problems = []
    if expect.verdict not in (None, verdict):
        problems.append(f"The recipe expects the verdict {expect.verdict}, not {verdict}.")
    found = {finding.kind for finding in findings}
    problems += [
        f"The recipe expects a finding of kind {kind}." for kind in expect.findings if kind not in found
    ]
    return tuple(problems)


def _total(parts: list[Coverage]) -> Coverage:
    return Coverage(
        **{name: sum(getattr(part, name) for part in parts) for name in Coverage.__struct_fields__}
    )


def _gaps(recipe: Recipe, seen: RunResult, coverage: Coverage) -> list[str]:
    gaps = [*seen.gaps, *(gap for evidence in seen.evidence for gap in evidence.gaps)]
    gaps += [reason for reason in seen.unfinished if not any(reason.rstrip(".") in gap for gap in gaps)]
    if not seen.needs_launch or seen.failure:
        return gaps
    if not seen.replayed:
        gaps += _dispatch_gaps(recipe, [each for each in seen.dispatches if each.intended], seen.static)
    if seen.static and recipe.policy is Policy.STRICT:
        gaps.append("Code was loaded, but no kernel was launched.")
    if gaps or seen.static:
        return gaps
    # An engine should have said these itself; no engine can pass by leaving them out.
    if coverage.dropped:
        return [f"{counted(coverage.dropped, 'record')} did not reach the engine."]
    if not coverage.dispatches:
        return ["No kernel was launched."]
    if coverage.sites and not (coverage.sites_executed or coverage.records):
        return [f"None of the {counted(coverage.sites, 'site')} was executed."]
    return []


def _dispatch_gaps(recipe: Recipe, dispatches: list[Dispatched], static: bool) -> list[str]:
    def count(glob: str) -> int:
        return sum(each.count for each in dispatches if names.matches(each.kernel, glob))

    gaps = [f"No kernel that matches {glob!r} ran." for glob in recipe.kernels if not (static or count(glob))]
    wanted = recipe.expect.dispatches
    if isinstance(wanted, int):
        chosen = recipe.kernels or ("*",)
        ran = sum(
            each.count for each in dispatches if any(names.matches(each.kernel, glob) for glob in chosen)
        )
        if ran != wanted:
            gaps.append(f"Expected {counted(wanted, 'dispatch')} of the intended kernels, but saw {ran:,}.")
    elif wanted:
        for glob, number in wanted.items():
            if count(glob) != number:
                gaps.append(f"Expected {counted(number, 'dispatch')} of {glob!r}, but saw {count(glob):,}.")
    return gaps


def _judge(report: Report, seen: RunResult) -> tuple[Verdict, str]:
    wrong = [check.message for check in report.outputs if not check.matches]
    if report.errors:
        return Verdict.FAIL, " ".join(filter(None, [_tally(report.findings), seen.failure]))
    if wrong:
        return Verdict.FAIL, wrong[0]
    if seen.failure:
        return Verdict.ERROR, seen.failure
    if all(each.skipped for each in report.objects):
        return Verdict.NOT_CHECKED, seen.gaps[0] if seen.gaps else "No code object was met."
    if report.gaps:
        return (Verdict.NOT_CHECKED if report.policy is Policy.STRICT else Verdict.WARN), report.gaps[0]
    if report.findings:
        return Verdict.WARN, _tally(report.findings)
    return Verdict.PASS, _why_clean(report, seen)


def _tally(findings: tuple[Finding, ...]) -> str:
    """Such as "3 race errors in 1 group, 1 lane-conflict warning."."""
    kinds = Counter((finding.kind, finding.severity) for finding in findings)
    parts = [
        counted(count, "race" if (kind, severity) == ("race", Severity.ERROR) else f"{kind} {severity}")
        for (kind, severity), count in kinds.items()
    ]
    groups = len(grouped(findings))
    causes = f", from {counted(groups, 'cause')}" if groups < len(findings) else ""
    return f"Found {', '.join(parts)}{causes}."


def _why_clean(report: Report, seen: RunResult) -> str:
    hidden = sum(entry.count for entry in report.suppressed)
    nothing = f"Nothing found but {counted(hidden, 'suppressed finding')}" if hidden else "Nothing found"
    sites = counted(report.coverage.sites, "site")
    if not seen.needs_launch:
        return f"{nothing} by static analysis."
    if not report.coverage.sites and not report.coverage.records:
        subject = "Static verdict: the code" if report.static else "The code"
        return f"{subject} has no sites, so it is trivially clean."
    if report.static:
        return f"Static verdict: all {sites} can be watched, but nothing ran, so no race was looked for."
    sample = " in this sample" if report.engine == "sampled" else ""
    return f"{nothing}{sample}."

"""Turns what a run showed into a report. Every verdict is decided here."""

from collections import Counter

from msgspec import structs

from cdna.codeobject import names
from engines.findings import Coverage, Finding, Severity
from wavesan.errors import counted
from wavesan.recipe.model import Expect, Recipe
from wavesan.report.context import gather_context
from wavesan.report.model import Dispatched, Policy, Report, Stats, Verdict, grouped
from wavesan.report.run_result import RunResult
from wavesan.report.suppressions import Suppression, suppress


def conclude(recipe: Recipe, result: RunResult, suppressions: tuple[Suppression, ...] = ()) -> Report:
    findings, suppressed = suppress(result.findings(), suppressions)
    findings = tuple(finding for group in grouped(findings) for finding in group)
    coverage = _total([part.coverage for part in result.results.values()])
    notes = [
        *filter(None, [recipe.note]),
        *result.notes,
        *(note for part in result.results.values() for note in part.notes),
    ]
    report = Report(
        name=recipe.name,
        verdict=Verdict.NOT_CHECKED,
        engine=result.engine,
        device=recipe.device,
        policy=recipe.policy,
        static=result.static,
        findings=findings,
        coverage=coverage,
        stats=Stats(
            wave_instructions=sum(part.wave_instructions for part in result.results.values()),
            same_value_stores=sum(part.same_value_stores for part in result.results.values()),
            seconds=round(result.seconds, 6),
            schedules=result.schedules,
        ),
        gaps=tuple(dict.fromkeys(_gaps(recipe, result, coverage))),
        notes=tuple(dict.fromkeys(notes)),
        suppressed=suppressed,
        outputs=tuple(result.outputs),
        expected=recipe.expect.verdict,
        objects=tuple(result.objects),
        dispatches=tuple(result.dispatches),
        program_exit=result.program_exit,
        context=gather_context(findings, list(result.code.values()), [each.file for each in result.objects]),
    )
    verdict, reason = _decide(report, result)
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


def _gaps(recipe: Recipe, result: RunResult, coverage: Coverage) -> list[str]:
    gaps = [*result.gaps, *(gap for part in result.results.values() for gap in part.gaps)]
    gaps += [reason for reason in result.unfinished if not any(reason.rstrip(".") in gap for gap in gaps)]
    if not result.needs_launch or result.failure:
        return gaps
    if not result.replayed:
        gaps += _dispatch_gaps(recipe, [each for each in result.dispatches if each.intended], result.static)
    if result.static and recipe.policy is Policy.STRICT:
        gaps.append("Code was loaded, but no kernel was launched.")
    if gaps or result.static:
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


def _decide(report: Report, result: RunResult) -> tuple[Verdict, str]:
    wrong = [check.message for check in report.outputs if not check.matches]
    if report.errors:
        return Verdict.FAIL, " ".join(filter(None, [_summarize(report.findings), result.failure]))
    if wrong:
        return Verdict.FAIL, wrong[0]
    if result.failure:
        return Verdict.ERROR, result.failure
    if all(each.skipped for each in report.objects):
        return Verdict.NOT_CHECKED, result.gaps[0] if result.gaps else "No code object was met."
    if report.gaps:
        return (Verdict.NOT_CHECKED if report.policy is Policy.STRICT else Verdict.WARN), report.gaps[0]
    if report.findings:
        return Verdict.WARN, _summarize(report.findings)
    return Verdict.PASS, _why_clean(report, result)


def _summarize(findings: tuple[Finding, ...]) -> str:
    """Such as "3 race errors in 1 group, 1 lane-conflict warning."."""
    kinds = Counter((finding.kind, finding.severity) for finding in findings)
    parts = [
        counted(count, "race" if (kind, severity) == ("race", Severity.ERROR) else f"{kind} {severity}")
        for (kind, severity), count in kinds.items()
    ]
    groups = len(grouped(findings))
    causes = f", from {counted(groups, 'cause')}" if groups < len(findings) else ""
    return f"Found {', '.join(parts)}{causes}."


def _why_clean(report: Report, result: RunResult) -> str:
    hidden = sum(entry.count for entry in report.suppressed)
    nothing = f"Nothing found but {counted(hidden, 'suppressed finding')}" if hidden else "Nothing found"
    sites = counted(report.coverage.sites, "site")
    if not result.needs_launch:
        return f"{nothing} by static analysis."
    if not report.coverage.sites and not report.coverage.records:
        opening = "Static verdict: the code" if report.static else "The code"
        return f"{opening} has no sites, so it is trivially clean."
    if report.static:
        return f"Static verdict: all {sites} can be watched, but nothing ran, so no race was looked for."
    sample = " in this sample" if report.engine == "sampled" else ""
    return f"{nothing}{sample}."

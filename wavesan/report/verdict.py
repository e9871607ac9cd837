"""Turns what a run showed into a report. Every verdict is decided here."""

from collections import Counter

from msgspec import structs

from cdna.codeobject import names
from engines.findings import Finding, Severity
from engines.gaps import IDLE, Gap, GapKind
from engines.result import EngineResult
from wavesan.errors import counted
from wavesan.recipe.model import Expect, Recipe
from wavesan.report.advice import advice
from wavesan.report.context import gather_context
from wavesan.report.model import Dispatched, Policy, Report, Stats, Verdict, grouped
from wavesan.report.run_result import RunResult
from wavesan.report.suppressions import Suppression, suppress
from wavesan.report.text import PrintableReport


def conclude(recipe: Recipe, result: RunResult, suppressions: tuple[Suppression, ...] = ()) -> Report:
    whole = result.merged()
    findings, suppressed = suppress(whole.findings, suppressions)
    findings = tuple(structs.replace(it, advice=advice(it)) for group in grouped(findings) for it in group)
    notes = [*filter(None, [recipe.note]), *result.notes, *whole.notes]
    gaps = gaps_of(recipe, result)
    report = PrintableReport(
        name=recipe.name,
        verdict=Verdict.NOT_CHECKED,
        engine=result.engine,
        device=recipe.device,
        policy=recipe.policy,
        static=whole.static,
        findings=findings,
        coverage=whole.coverage,
        stats=Stats(
            wave_instructions=whole.wave_instructions,
            same_value_stores=whole.same_value_stores,
            seconds=round(result.seconds, 6),
            schedules=result.schedules,
            orders=result.orders,
        ),
        gaps=tuple(dict.fromkeys(gap.text for gap in gaps)),
        notes=tuple(dict.fromkeys(notes)),
        suppressed=suppressed,
        outputs=tuple(result.outputs),
        expected=recipe.expect.verdict,
        objects=tuple(result.objects),
        dispatches=tuple(result.dispatches),
        program_exit=result.program_exit,
        context=gather_context(findings, list(result.code.values()), [each.file for each in result.objects]),
    )
    verdict, reason = _decide(report, result, all(_only_warns(gap, recipe, whole, result) for gap in gaps))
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


def gaps_of(recipe: Recipe, result: RunResult) -> list[Gap]:
    """Every gap of a run, with those that only earn a warning last."""
    whole = result.merged()
    if result.interrupted:  # what it cut short is no news
        return [GapKind.INTERRUPTED.gap(), *(gap for gap in whole.gaps if gap.kind not in IDLE)]
    gaps = [*result.gaps, *whole.gaps, *result.unfinished]
    gaps = [gap for gap in gaps if not (result.may_idle and gap.kind in IDLE)]
    mild = [gap for gap in gaps if _only_warns(gap, recipe, whole, result)]
    return _with_final_gaps([gap for gap in gaps if gap not in mild], recipe, whole, result) + mild


def _with_final_gaps(gaps: list[Gap], recipe: Recipe, whole: EngineResult, result: RunResult) -> list[Gap]:
    """Adds those that show only when the run has ended."""
    coverage = whole.coverage
    if result.failure:
        return gaps
    if not (gaps or result.results or result.dispatches or recipe.kernels):
        return [GapKind.NO_KERNEL.gap()] if result.objects else []
    if not result.needs_launch:
        return gaps if gaps or result.results else [GapKind.NO_KERNEL.gap()]
    if not result.replayed:
        gaps += dispatch_gaps(recipe, [each for each in result.dispatches if each.intended], whole.static)
    if whole.static and recipe.policy is Policy.STRICT:
        gaps.append(GapKind.ONLY_LOADED.gap())
    if gaps or whole.static:
        return gaps
    # An engine should have said these itself; no engine can pass by leaving them out.
    if coverage.dropped:
        return [GapKind.RECORDS_DROPPED.gap(records=counted(coverage.dropped, "record"))]
    if not coverage.dispatches:
        return [GapKind.NO_DISPATCH.gap()]
    if coverage.sites and not (coverage.sites_executed or coverage.records or result.may_idle):
        return [GapKind.NO_SITE_EXECUTED.gap(sites=counted(coverage.sites, "site"))]
    return []


def _only_warns(gap: Gap, recipe: Recipe, whole: EngineResult, result: RunResult) -> bool:
    """The user asked for a subset; and among a program's kernels, it is usual for some to have no work."""
    if gap.kind in IDLE:
        return result.whole_program and not recipe.kernels and bool(whole.worked)
    return gap.kind is GapKind.SUBSET


def dispatch_gaps(recipe: Recipe, dispatches: list[Dispatched], static: bool) -> list[Gap]:
    def count(glob: str) -> int:
        return sum(each.count for each in dispatches if names.matches(each.kernel, glob))

    gaps = [
        GapKind.NO_MATCHING_DISPATCH.gap(glob=glob) for glob in recipe.kernels if not (static or count(glob))
    ]
    wanted = recipe.expect.dispatches
    if isinstance(wanted, int):
        chosen = recipe.kernels or ("*",)
        ran = sum(
            each.count for each in dispatches if any(names.matches(each.kernel, glob) for glob in chosen)
        )
        if ran != wanted:
            gaps.append(
                GapKind.DISPATCH_COUNT.gap(
                    expected=counted(wanted, "dispatch"), what="the intended kernels", seen=ran
                )
            )
    elif wanted:
        for glob, number in wanted.items():
            if count(glob) != number:
                gaps.append(
                    GapKind.DISPATCH_COUNT.gap(
                        expected=counted(number, "dispatch"), what=repr(glob), seen=count(glob)
                    )
                )
    return gaps


def _decide(report: Report, result: RunResult, mild_gaps: bool) -> tuple[Verdict, str]:
    wrong = [check.message for check in report.outputs if not check.matches]
    if report.errors:
        return Verdict.FAIL, " ".join(filter(None, [_summarize(report.findings), result.failure]))
    if wrong:
        return Verdict.FAIL, wrong[0]
    if result.interrupted:
        return Verdict.NOT_CHECKED, report.gaps[0]
    if result.failure:
        return Verdict.ERROR, result.failure
    if all(each.skipped for each in report.objects):
        return Verdict.NOT_CHECKED, result.gaps[0].text if result.gaps else "No code object was met."
    if report.gaps:
        tolerated = mild_gaps or report.policy is Policy.LENIENT
        return (Verdict.WARN if tolerated else Verdict.NOT_CHECKED), report.gaps[0]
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

"""Renders reports for a terminal: short, however many findings there are."""

from collections import Counter
from dataclasses import dataclass

from engines.findings import Access, Finding, FindingKind, LaunchSite, Severity
from wavesan.errors import counted
from wavesan.report import wording
from wavesan.report.manual import findings_page
from wavesan.report.model import Context, Report, Reports, Verdict, grouped

_GROUPS_IN_FULL = 5
_GROUPS_IN_BRIEF = 10
_PAIRS = 4
_ACCESSES = 6
_SENTENCES = 8
_MATRIX_PROBLEMS = 40
_WIDTH = 120
_LABEL = 7

_RED, _GREEN, _YELLOW, _BOLD, _DIM = "1;31", "1;32", "1;33", "1", "2"
_VERDICT_COLOURS = {Verdict.PASS: _GREEN, Verdict.WARN: _YELLOW, Verdict.NOT_CHECKED: _YELLOW}


@dataclass(frozen=True)
class Style:
    colour: bool = False
    everything: bool = False  # no limit on what is shown

    def paint(self, text: str, code: str = "") -> str:
        text = wording.printable(text)
        return f"\x1b[{code}m{text}\x1b[0m" if self.colour and code else text

    def limit(self, count: int) -> int | None:
        return None if self.everything else count

    def shorten(self, text: str) -> str:
        return text if self.everything or len(text) <= _WIDTH else text[: _WIDTH - 3] + "..."


PLAIN = Style()


def render_reports(reports: Reports, style: Style = PLAIN) -> str:
    if reports.is_matrix:
        return _matrix(reports, style)
    if len(reports.reports) == 1:
        return render_report(reports.reports[0], style)
    sections = [
        f"{style.paint(f'== {report.name}', _BOLD)}\n{render_report(report, style)}\n"
        for report in reports.reports
    ]
    return "\n".join([*sections, f"{_verdict(reports.verdict, style)}: {wording.verdict_counts(reports)}."])


def _matrix(reports: Reports, style: Style) -> str:
    problems = [
        f"{report.name}: {problem}"
        for report in reports.reports
        if report.cell
        for problem in report.cell.problems
    ]
    lines = _sentences("problem", [*reports.problems, *problems], style, _MATRIX_PROBLEMS)
    outcome = style.paint("matrix fails", _RED) if reports.exit_code else style.paint("matrix passes", _GREEN)
    return "\n".join(
        [*lines, f"{outcome}: {counted(len(reports.reports), 'cell')} ({wording.verdict_counts(reports)})."]
    )


class PrintableReport(Report, frozen=True, kw_only=True):
    """A report as the Python API gives it: `str` renders it."""

    def __str__(self) -> str:
        return render_report(self)


def render_report(report: Report, style: Style = PLAIN) -> str:
    groups = grouped(report.findings)
    in_full = groups[: style.limit(_GROUPS_IN_FULL)]
    lines = []
    for group in in_full:
        lines += [*_group(group, report.context, style), ""]
    if rest := groups[len(in_full) :]:
        lines += [*_brief(rest, style), ""]
    lines += _closing(report, style)
    return "\n".join(lines)


def _group(group: list[Finding], context: Context, style: Style) -> list[str]:
    first, *others = group
    lines = [_heading(first, style)]
    for kernel in wording.kernels(first):
        lines.append(_row("kernel", style.paint(style.shorten(context.kernel(kernel)))))
    if first.launch and (launch := wording.launched(first.launch)):
        lines.append(_row("launch", style.paint(launch)))
    lines += _accesses(first, context, style)
    if memory := wording.memory(first):
        lines.append(_row("memory", style.paint(memory)))
    lines.append(_row("seen", style.paint("; ".join([wording.times(first.count), *wording.remarks(first)]))))
    if witness := wording.witness(first):
        lines.append(_row("witness", style.paint(witness)))
    if first.message:
        is_fix = bool(first.place) and not first.advice
        lines.append(_row("fix" if is_fix else "why", style.paint(first.message, _GREEN * is_fix)))
    if first.advice:
        lines.append(_row("fix", style.paint(first.advice, _GREEN)))
    if place := wording.separate_place(first):
        lines += _access("before", place, None, context, style)
    if others:
        same = "with the same cause" if first.kind is FindingKind.RACE else "like it"
        noun = "more pair" if len(first.accesses) > 1 else "more site"
        lines.append(_row("also", f"{counted(len(others), noun)} {same}:"))
        pairs = others[: style.limit(_PAIRS)]
        lines += [_row("", style.paint(_pair(finding))) for finding in pairs]
        if len(pairs) < len(others):
            lines.append(_row("", f"and {len(others) - len(pairs):,} more (--all shows them)"))
    page = wording.short_path(str(findings_page()))
    return [*lines, _row("see", style.paint(f"{page}#{first.kind}", _DIM))]


def _heading(finding: Finding, style: Style) -> str:
    colour = _RED if finding.severity is Severity.ERROR else _YELLOW
    return f"{style.paint(finding.severity, colour)}: {style.paint(wording.title(finding), _BOLD)}"


def _accesses(finding: Finding, context: Context, style: Style) -> list[str]:
    """A hang lists every wave; those that are stuck at one instruction are shown as one."""
    alike: dict[object, list[Access]] = {}
    for index, access in enumerate(wording.in_fix_order(finding)):
        apart = style.everything or len(finding.accesses) <= 2
        alike.setdefault(index if apart else (access.kernel, access.offset), []).append(access)
    shown = list(alike.values())[: style.limit(_ACCESSES)]
    lines = []
    for first, *others in shown:
        lines += _access(first.action or "at", first, finding.launch, context, style)
        lines[-1] += f", and {counted(len(others), 'more wave')}" if others else ""
    if len(shown) < len(alike):
        lines.append(_row("", f"and {counted(len(alike) - len(shown), 'more site')} (--all shows them)"))
    return lines


def _access(
    label: str, access: Access, launch: LaunchSite | None, context: Context, style: Style
) -> list[str]:
    machine = f"{access.offset:#x}  {access.instruction}"
    if access.stream:
        machine = (
            f"{style.shorten(access.kernel)} on {access.stream}; {access.instruction} at {access.offset:#x}"
        )
    if threads := wording.threads(access, launch):
        machine = f"by {threads}    {machine}"
    elif actor := wording.actor(access):
        machine += f"    by {actor}"
    if not (access.file and access.line):
        return [_row(label, style.paint(machine))]
    text = style.paint(style.shorten(context.source(access)))
    lines = [_row(label, f"{style.paint(wording.location(access), _BOLD)}  {text}".rstrip())]
    for frame in access.inlined_at:
        function = style.shorten(context.kernel(frame.function))
        where = f"{wording.short_path(frame.file)}:{frame.line}" if frame.file else "an unknown line"
        lines.append(_row("", style.paint(f"inlined at {where}" + (function and f" in {function}"))))
    return [*lines, _row("", style.paint(machine, _DIM * (not threads)))]


def _pair(finding: Finding) -> str:
    sites = []
    for access in finding.accesses[:2]:
        address = f" ({access.offset:#x})" if access.file and access.line else ""
        sites.append(f"{access.action} {wording.location(access)}{address}".strip())
    return f"{' / '.join(sites)}, {wording.times(finding.count)}"


def _brief(groups: list[list[Finding]], style: Style) -> list[str]:
    lines = []
    for first, *others in groups[:_GROUPS_IN_BRIEF]:
        more = f", and {len(others):,} more" if others else ""
        lines.append(f"{_heading(first, style)}; {style.paint(_pair(first))}{more}")
    if hidden := groups[_GROUPS_IN_BRIEF:]:
        findings = counted(sum(map(len, hidden)), "finding")
        lines.append(f"and {counted(len(hidden), 'more group')} with {findings} (--all shows them)")
    return lines


def _closing(report: Report, style: Style) -> list[str]:
    lines = _sentences("note", list(report.notes), style)
    skipped = Counter(seen.target for seen in report.objects if seen.skipped)
    if skipped:
        targets = ", ".join(f"{count} for {target}" for target, count in skipped.items())
        lines.append(style.paint(f"skipped objects: {targets}"))
    hidden = [f"{counted(entry.count, 'finding')}: {entry.reason}" for entry in report.suppressed]
    lines += _sentences("suppressed", hidden, style)
    outputs = [check.message for check in report.outputs if check.message not in report.reason]
    lines += _sentences("output", outputs, style)
    lines += _sentences("not checked", [gap for gap in report.gaps if gap not in report.reason], style)
    lines += _sentences("unexpected", list(report.unmet), style)
    if report.static or report.coverage.dispatches:
        where = "" if report.static else f" on {'the emulator' if report.device == 'emulator' else 'a GPU'}"
        summary = f"{report.engine}{where}: {wording.coverage(report)}; {report.stats.seconds:.2f} s"
        lines.append(style.paint(summary, _DIM))
    label = " (static)" if report.static else ""
    if report.expected is report.verdict and report.verdict is not Verdict.PASS and not report.unmet:
        label += " (as expected)"
    return [*lines, f"{_verdict(report.verdict, style)}{label}: {style.paint(report.reason)}"]


def _sentences(label: str, sentences: list[str], style: Style, limit: int = _SENTENCES) -> list[str]:
    shown = sentences[: style.limit(limit)]
    lines = [f"{label}: {style.paint(sentence)}" for sentence in shown]
    if len(shown) < len(sentences):
        lines.append(f"{label}: and {len(sentences) - len(shown):,} more (--all shows them)")
    return lines


def _verdict(verdict: Verdict, style: Style) -> str:
    return style.paint(verdict, _VERDICT_COLOURS.get(verdict, _RED))


def _row(label: str, text: str) -> str:
    return f"  {wording.printable(label):<{_LABEL}} {text}"

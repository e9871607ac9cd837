"""Renders reports as one HTML page that runs no script and loads nothing."""

import html
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from engines.findings import Access, Finding, FindingKind
from wavesan.errors import counted
from wavesan.report import wording
from wavesan.report.manual import section_html
from wavesan.report.model import AcceptanceTable, Context, Report, Reports, Verdict, grouped
from wavesan.report.timeline import element_strip, timeline

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LINES_AROUND = 2
_BYTES_AROUND = 32
_SITES_IN_FULL = 4
_GROUPS_OPEN = 3  # the others take one line each, until they are opened
# Beyond this many reports, those that raise no objection get only their summary.
_REPORTS_IN_FULL = 300


def render_html(reports: Reports) -> str:
    if reports.is_matrix:
        word, style = ("matrix fails", "fail") if reports.exit_code else ("matrix passes", "pass")
    else:
        word = style = reports.verdict
    many, several = len(reports.reports) > _REPORTS_IN_FULL, len(reports.reports) != 1
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta name="generator" content="wavesan report {reports.version}">',
            f"<title>wavesan: {word}</title>",
            f"<style>{Path(__file__).with_suffix('.css').read_text()}</style></head><body>",
            f'<h1>wavesan: <span class="{style}">{word}</span></h1>',
            _paragraph(wording.verdict_counts(reports), "quiet") * several,
            *(_paragraph(problem, "problem") for problem in reports.problems),
            _matrix(reports.reports) if len(reports.reports) > 1 else "",
            *(_table(table) for table in reports.tables),
            "<h2>Reports</h2>" * (several or bool(reports.tables)),
            *(_report(index, report, many) for index, report in enumerate(reports.reports)),
            _explanations({finding.kind for report in reports.reports for finding in report.findings}),
            "</body></html>\n",
        ]
    )


def _text(value: object) -> str:
    return html.escape(wording.printable(str(value)))


def _paragraph(words: str, style: str = "") -> str:
    return f'<p class="{style}">{_text(words)}</p>'


def _grid(title: str, columns: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    """The cells of `rows` are markup already."""
    head = "".join(f'<th scope="col">{_text(column)}</th>' for column in columns)
    body = "\n".join("<tr>" + "".join(f"<td>{cell}</td>" for cell in row) + "</tr>" for row in rows)
    table = f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
    return f"<h2>{_text(title)}</h2>{table}" if title else table


def _table(table: AcceptanceTable) -> str:
    return _grid(table.title, table.columns, ([_text(cell) for cell in row] for row in table.rows))


def _matrix(reports: tuple[Report, ...]) -> str:
    rows: dict[str, dict[str, str]] = {}
    columns: dict[str, None] = {}
    for index, report in enumerate(reports):
        column = f"{report.engine} / {report.device}"
        columns[column] = None
        row = rows.setdefault(report.cell.recipe if report.cell else report.name, {})
        remarks = "".join(f'<small class="{style}">{remark}</small>' for remark, style in _remarks(report))
        link = f'<a class="{report.verdict}" href="#report-{index}">{report.verdict}</a>{remarks}'
        row[column] = f"{row[column]} {link}" if column in row else link
    cells = ([_text(name), *(row.get(column, "") for column in columns)] for name, row in rows.items())
    return _grid("Matrix", ["recipe", *columns], cells)


def _remarks(report: Report) -> list[tuple[str, str]]:
    remarks = [("static", "")] if report.static else []
    if cell := report.cell:
        remarks += [("informational", "")] * cell.informational + [("device is sick", "")] * cell.stopped
        remarks += [(f"{cell.attempts} attempts", "")] * (cell.attempts > 1)
        if cell.problems:
            remarks.append(("fails the run", "problem"))
        elif report.verdict is not Verdict.PASS and not cell.informational:
            remarks.append(("accepted", ""))
    return remarks


def _report(index: int, report: Report, many: bool) -> str:
    problems = report.cell.problems if report.cell else report.unmet
    parts = [_paragraph(problem, "problem") for problem in problems]
    parts.append(
        _paragraph(f"{report.engine}, {report.device}, {report.policy}: {wording.coverage(report)}", "quiet")
    )
    parts += [_paragraph(f"Not checked: {gap}") for gap in report.gaps]
    parts += [_paragraph(f"Output: {check.message}") for check in report.outputs]
    parts += [_paragraph(f"Note: {note}") for note in report.notes]
    parts += [
        _paragraph(f"Suppressed {counted(each.count, 'finding')}: {each.reason}")
        for each in report.suppressed
    ]
    if report.exit_code or not many:
        groups = grouped(report.findings)
        parts.append(_overview(groups) if len(groups) > _GROUPS_OPEN else "")
        parts += [_group(group, report.context) for group in groups[:_GROUPS_OPEN]]
        parts += [_folded(group, report.context) for group in groups[_GROUPS_OPEN:]]
    opened = " open" if report.exit_code or (report.findings and not many) else ""
    verdict = f'<span class="{report.verdict}">{report.verdict}</span>'
    summary = f"<summary><b>{_text(report.name)}</b> {verdict} {_text(report.reason)}</summary>"
    return f'<details id="report-{index}"{opened}>{summary}{"".join(parts)}</details>'


def _overview(groups: list[list[Finding]]) -> str:
    causes, findings, witnessed = Counter[str](), Counter[str](), Counter[str]()
    for group in groups:
        title = _title(group[0])
        causes[title] += 1
        findings[title] += len(group)
        witnessed[title] += sum(bool(each.witness) for each in group)
    columns = {"causes": causes, "findings": findings} | (
        {"witnessed": witnessed} if witnessed.total() else {}
    )
    rows = ([title, *(f"{counts[title]:,}" for counts in columns.values())] for title in causes)
    return _grid("", ["kind", *columns], rows)


def _explanations(kinds: set[FindingKind]) -> str:
    """A browser opens the one that a link leads into."""
    sections = (
        f'<details class="manual"><summary>{kind}</summary>'
        f'<div id="about-{kind}">{section_html(kind)}</div></details>'
        for kind in FindingKind
        if kind in kinds
    )
    return f"<h2>What these findings mean</h2>{''.join(sections)}" if kinds else ""


def _title(finding: Finding) -> str:
    return f'<span class="{finding.severity}">{finding.severity}</span> {_text(wording.title(finding))}'


def _folded(group: list[Finding], context: Context) -> str:
    first = group[0]
    places = dict.fromkeys(Path(wording.location(each)).name for each in wording.in_fix_order(first)[:2])
    remarks = [
        " and ".join(places),
        wording.memory(first),
        counted(len(group), "finding") * (len(group) > 1),
        "witnessed" * bool(first.witness),
    ]
    summary = f'{_title(first)} <span class="quiet">{_text("; ".join(filter(None, remarks)))}</span>'
    return f'<details class="folded"><summary>{summary}</summary>{_details(group, context)}</details>'


def _group(group: list[Finding], context: Context) -> str:
    return f"<article><h3>{_title(group[0])}</h3>{_details(group, context)}</article>"


def _details(group: list[Finding], context: Context) -> str:
    first = group[0]
    sites = [
        _site(each.action, each, first, context) for each in wording.in_fix_order(first)[:_SITES_IN_FULL]
    ]
    if place := wording.separate_place(first):
        sites.append(_site("the fix goes before", place, first, context))
    parts = [
        _facts(first, context),
        f'<div class="sites">{"".join(sites)}</div>',
        _figure(*timeline(first)),
        _figure(wording.memory(first), element_strip(first)),
    ]
    if len(group) > 1 or len(first.accesses) > _SITES_IN_FULL:
        rows = ([_sites_cell(finding, context), f"{finding.count:,}"] for finding in group)
        summary = f"<summary>{counted(len(group), 'finding')} with this cause</summary>"
        parts.append(f"<details>{summary}{_grid('', ['sites', 'count'], rows)}</details>")
    return "".join(parts)


def _facts(finding: Finding, context: Context) -> str:
    facts = {
        "kernel": _code(", ".join(map(context.kernel, wording.kernels(finding)))),
        "launch": _text(wording.launched(finding.launch)) if finding.launch else "",
        "memory": _code(wording.memory(finding)),
        "seen": _text("; ".join([wording.times(finding.count), *wording.remarks(finding)])),
        "witness": _text(wording.witness(finding)),
        "why": _text(finding.message),
        "fix": f'<span class="fix">{_text(finding.advice)}</span>' if finding.advice else "",
        "see": f'<a href="#about-{finding.kind}">{finding.kind}, in the manual</a>',
    }
    rows = (f"<dt>{label}</dt><dd>{markup}</dd>" for label, markup in facts.items() if markup)
    return f"<dl>{''.join(rows)}</dl>"


def _code(words: str) -> str:
    return f"<code>{_text(words)}</code>" if words else ""


def _figure(caption: str, picture: str) -> str:
    framed = f'<figure><figcaption>{_text(caption)}</figcaption><div class="scroll">{picture}</div></figure>'
    return framed if picture else ""


def _sites_cell(finding: Finding, context: Context) -> str:
    return "<br>".join(
        f"{_text(access.action)} {_text(wording.location(access))} "
        f"<code>{_text(context.source(access))}</code> "
        f'<code class="quiet">{access.offset:#x} {_text(access.instruction)}</code>'
        for access in finding.accesses
    )


def _site(label: str, access: Access, finding: Finding, context: Context) -> str:
    who = wording.who(access, finding.launch)
    actor = f"{access.kernel} on {who}" if access.stream else who
    place = f"<b>{_text(label)}</b> {_text(wording.location(access))}"
    parts = [f'<p>{place}<br><span class="quiet">{_text(actor)}</span></p>']
    for frame in access.inlined_at:
        where = f"{wording.short_path(frame.file or '?')}:{frame.line}"
        parts.append(_paragraph(f"inlined at {where} in {context.kernel(frame.function)}", "quiet"))
    listing = {access.offset: access.instruction} | context.listings.get(access.kernel, {})
    machine = _excerpt(listing, access.offset, _BYTES_AROUND, "#x")
    source = context.sources.get(access.file or "", {})
    if access.line and access.line in source:
        parts.append(_excerpt(source, access.line, _LINES_AROUND, "4d"))
        summary = _code(f"{access.offset:#x}  {access.instruction}")
        machine = (
            ""
            if access.stream
            else f'<details class="machine"><summary>{summary}</summary>{machine}</details>'
        )
    return f"<div>{''.join(parts)}{machine}</div>"


def _excerpt(lines: Mapping[int, str], centre: int, reach: int, number_format: str) -> str:
    shown = []
    for number in range(centre - reach, centre + reach + 1):
        if number in lines:
            tag = "mark" if number == centre else "span"
            shown.append(f"<{tag}>{number:{number_format}}  {_text(lines[number])}</{tag}>")
    return f'<pre class="excerpt">{"".join(shown)}</pre>'

"""Renders reports as one HTML page that runs no script and loads nothing."""

import html
from collections.abc import Iterable, Mapping
from pathlib import Path

from engines.findings import Access, Finding, FindingKind
from wavesan.errors import counted
from wavesan.report import wording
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
    many = len(reports.reports) > _REPORTS_IN_FULL
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta name="generator" content="wavesan report {reports.version}">',
            f"<title>wavesan: {word}</title>",
            f"<style>{Path(__file__).with_suffix('.css').read_text()}</style></head><body>",
            f'<h1>wavesan: <span class="{style}">{word}</span></h1>',
            _paragraph(wording.verdict_counts(reports), "quiet"),
            *(_paragraph(problem, "problem") for problem in reports.problems),
            _matrix(reports.reports) if len(reports.reports) > 1 else "",
            *(_table(table) for table in reports.tables),
            "<h2>Reports</h2>",
            *(_report(index, report, many) for index, report in enumerate(reports.reports)),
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
        parts += [_group(group, report.context) for group in groups[:_GROUPS_OPEN]]
        parts += [_folded(group, report.context) for group in groups[_GROUPS_OPEN:]]
    opened = " open" if report.exit_code or (report.findings and not many) else ""
    verdict = f'<span class="{report.verdict}">{report.verdict}</span>'
    summary = f"<summary><b>{_text(report.name)}</b> {verdict} {_text(report.reason)}</summary>"
    return f'<details id="report-{index}"{opened}>{summary}{"".join(parts)}</details>'


def _folded(group: list[Finding], context: Context) -> str:
    first = group[0]
    places = " and ".join(Path(wording.location(each)).name for each in wording.in_fix_order(first)[:2])
    remarks = [
        places,
        wording.memory(first),
        counted(len(group), "finding"),
        "witnessed" * bool(first.witness),
    ]
    summary = (
        f'<span class="{first.severity}">{first.severity}</span> {_text(wording.title(first))} '
        f'<span class="quiet">{_text("; ".join(filter(None, remarks)))}</span>'
    )
    return f"<details><summary>{summary}</summary>{_group(group, context)}</details>"


def _group(group: list[Finding], context: Context) -> str:
    first = group[0]
    kernels = ", ".join(dict.fromkeys(context.kernel(access.kernel) for access in first.accesses))
    page, anchor = wording.reference(first.kind)
    link = html.escape(f"{page.as_uri() if page.is_absolute() else page}#{anchor}")
    launch, witness = wording.launched(first.launch) if first.launch else "", wording.witness(first)
    facts = [f"seen {wording.times(first.count)}", *wording.remarks(first)]
    parts = [
        f'<h3><span class="{first.severity}">{first.severity}</span> '
        f'<a href="{link}">{_text(wording.title(first))}</a></h3>',
        f"<p><code>{_text(kernels)}</code></p>",
        _paragraph(f"Launch: {launch}") if launch else "",
        _paragraph(first.message),
        _paragraph(first.advice, "fix") if first.advice else "",
        _paragraph(f"Witness: {witness}") if witness else "",
        _paragraph("; ".join(filter(None, facts)), "quiet"),
    ]
    if memory := wording.memory(first):
        parts.append(f'<p><code>{_text(memory)}</code></p><div class="scroll">{element_strip(first)}</div>')
    if first.kind is FindingKind.RACE:
        parts.append(f'<div class="scroll">{timeline(first)}</div>')
    sites = "".join(_site(access, first, context) for access in wording.in_fix_order(first)[:_SITES_IN_FULL])
    parts.append(f'<div class="sites">{sites}</div>')
    if len(group) > 1 or len(first.accesses) > _SITES_IN_FULL:
        rows = ([_sites_cell(finding, context), f"{finding.count:,}"] for finding in group)
        summary = f"<summary>{counted(len(group), 'finding')} with this cause</summary>"
        parts.append(f"<details>{summary}{_grid('', ['sites', 'count'], rows)}</details>")
    return f"<article>{''.join(parts)}</article>"


def _sites_cell(finding: Finding, context: Context) -> str:
    return "<br>".join(
        f"{_text(access.action)} {_text(wording.location(access))} "
        f"<code>{_text(context.source(access))}</code> "
        f'<code class="quiet">{access.offset:#x} {_text(access.instruction)}</code>'
        for access in finding.accesses
    )


def _site(access: Access, finding: Finding, context: Context) -> str:
    actor = f'<span class="quiet">{_text(wording.who(access, finding.launch))}</span>'
    parts = [f"<p><b>{_text(access.action)}</b> {_text(wording.location(access))}<br>{actor}</p>"]
    for frame in access.inlined_at:
        where = f"{wording.short_path(frame.file or '?')}:{frame.line}"
        parts.append(_paragraph(f"inlined at {where} in {context.kernel(frame.function)}", "quiet"))
    if access.line and (source := context.sources.get(access.file or "")):
        parts.append(_excerpt(source, access.line, _LINES_AROUND, "4d"))
    listing = {access.offset: access.instruction} | context.listings.get(access.kernel, {})
    parts.append(_excerpt(listing, access.offset, _BYTES_AROUND, "#x"))
    return f"<div>{''.join(parts)}</div>"


def _excerpt(lines: Mapping[int, str], centre: int, reach: int, number_format: str) -> str:
    shown = []
    for number in range(centre - reach, centre + reach + 1):
        if number in lines:
            line = f"{number:{number_format}}  {_text(lines[number])}"
            shown.append(f"<mark>{line}</mark>" if number == centre else line)
    return "<pre>" + "\n".join(shown) + "</pre>"

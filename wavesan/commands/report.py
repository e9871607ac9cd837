"""`wavesan report`: merges saved reports and renders them."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesan.commands import options
from wavesan.recipe.files import refuse_overwriting, write_whole
from wavesan.report.formats import ReportFormat, read_reports, render
from wavesan.report.model import merged
from wavesan.report.text import Style
from wavesan_support.commandline import JsonFlag


def report(
    files: Annotated[list[Path], Argument(metavar="FILE.json...", help="From --json, --report or a matrix.")],
    form: Annotated[ReportFormat, Option("--format", case_sensitive=False)] = ReportFormat.TEXT,
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: print it.")
    ] = None,
    everything: options.Everything = False,
    json: JsonFlag = False,
) -> int:
    """Merge saved reports and render them.

    The exit code is that of the worst verdict among them.
    """
    refuse_overwriting(output, files, "The output")
    parts = [read_reports(file) for file in files]
    reports = merged(
        (each for part in parts for each in part.reports),
        (problem for part in parts for problem in part.problems),
        (table for part in parts for table in part.tables),
    )
    style = Style(everything=everything) if output else options.style_for(sys.stdout, everything)
    rendered = render(reports, ReportFormat.JSON if json else form, style)
    if output:
        write_whole(output, rendered.encode())
    else:
        sys.stdout.buffer.write(rendered.encode())
    return reports.exit_code

"""`wavesan matrix`: runs many recipes, and compares their reports with a baseline."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesan.commands import options
from wavesan.report.formats import as_json
from wavesan.report.text import render_reports
from wavesan.report.wording import printable
from wavesan_support.commandline import JsonFlag


def matrix(
    file: Annotated[Path, Argument(metavar="FILE.toml", help="The matrix file.")],
    out: Annotated[Path, Option(metavar="DIR", help="For the results. The same DIR resumes a run.")],
    lock: Annotated[bool, Option("--lock", help="Pin the inputs as they are now, then run.")] = False,
    update_baseline: Annotated[bool, Option("--update-baseline", help="Make this run the baseline.")] = False,
    only: Annotated[list[str] | None, Option(metavar="GLOB", help="Over recipe/engine/device.")] = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="A Dask scheduler; `local` ignores a [slurm] table.")
    ] = None,
    jobs: Annotated[
        int | None, Option(metavar="N", min=1, help="Local processes; default: one a core.")
    ] = None,
    retry: Annotated[bool, Option("--retry", help="Repeat kept cells that gave no verdict.")] = False,
    everything: options.Everything = False,
    json: JsonFlag = False,
) -> int:
    """Run recipes on engines and devices, against a baseline."""
    from wavesan.matrix.nightly import Choices, run_matrix  # noqa: PLC0415 (slow to load)

    choices = Choices(lock, update_baseline, tuple(only or ()), scheduler, jobs, retry)
    results = run_matrix(file, out, choices, lambda line: print(printable(line), file=sys.stderr))
    if json:
        sys.stdout.write(as_json(results))
    else:
        print(f"evidence: {out / 'index.html'}")
        print(render_reports(results, options.style_for(sys.stdout, everything)))
    return results.exit_code

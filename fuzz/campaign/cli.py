"""The `fuzz campaign` command."""

from pathlib import Path
from typing import Annotated

import msgspec
import typer

from wavesan_support.commandline import ExitCode, JsonFlag, print_json, print_table, printable, progress_bar

_SHOWN = 20


def campaign(
    file: Annotated[Path, typer.Argument(metavar="FILE.toml", help="The campaign file.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="For the results. The same DIR resumes a run.")],
    jobs: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Processes; default: one a core.")
    ] = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Inject faults into workloads, and measure which of them each engine detects."""

    from fuzz.campaign.run import run_campaign  # noqa: PLC0415 (loads the emulator)

    with progress_bar() as progress:
        results = run_campaign(file, out, jobs, progress)
    if as_json:
        print_json(msgspec.to_builtins(results))
    else:
        for table in results.tables:
            print(table.title)
            print_table([table.columns, *table.rows], indent="  ")
            print()
        for problem in results.problems[:_SHOWN]:
            print(printable(problem))
        if len(results.problems) > _SHOWN:
            print(f"and {len(results.problems) - _SHOWN:,} more; --json lists them all")
        print(f"campaign {results.hash[:12]}; evidence: {printable(str(out / 'index.html'))}")
    return ExitCode.FOUND if results.problems else ExitCode.OK

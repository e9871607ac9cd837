"""`wavesan run`: checks every kernel and stream of an unmodified program."""

import os
import re
import socket
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from wavesan.commands import options
from wavesan.commands.check import from_flags, stdout_kept_clean
from wavesan.errors import UsageError
from wavesan.execution import runner
from wavesan.recipe.files import Folder
from wavesan.recipe.job import prepare
from wavesan.report.formats import as_json
from wavesan.report.text import render_report
from wavesan_support.commandline import JsonFlag
from wavesan_support.files import write_atomically


def run(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    kernels: options.Kernels = None,
    expect_dispatches: Annotated[int | None, Option(metavar="N", help="Of the intended kernels.")] = None,
    halt_on_first: Annotated[bool, Option("--halt-on-first", help="Stop at the first error.")] = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.json", help="%p is the process, %h the host.")
    ] = None,
    engine: options.EngineName = None,
    device: options.DeviceChoice = None,
    policy: options.PolicyChoice = None,
    suppressions: options.Suppressions = None,
    timeout: options.Timeout = None,
    target: options.Target = None,
    gpus: Annotated[int | None, Option(metavar="N", help="How many the emulator has. Default: 2.")] = None,
    schedule: options.ScheduleSeed = None,
    threads: options.Threads = None,
    everything: options.Everything = False,
    json: JsonFlag = False,
) -> int:
    """Run a HIP, Triton or IREE program and report the races of its kernels and streams.

    The program keeps its standard input and output, and the report goes to standard error. With --json the
    report takes standard output, and what the program prints goes to standard error.
    """
    settings = options.recipe_keys(context) | {"name": Path(command[0]).name}
    if expect_dispatches is not None:
        settings["expect"] = {"dispatches": expect_dispatches}
    job = prepare(from_flags(settings), Folder())
    file = report and _report_file(report)
    with options.announcing_compiles(), stdout_kept_clean() if json else nullcontext():
        result = runner.run(job)
    if json:
        sys.stdout.write(as_json(result))
    else:
        print(render_report(result, options.style_for(sys.stderr, everything)), file=sys.stderr)
    if file:
        try:
            write_atomically(file, as_json(result).encode())
        except OSError as error:
            raise UsageError(f"The report cannot be written to {file}: {error.strerror}.") from None
    return result.exit_code


def _report_file(pattern: Path) -> Path:
    """Refuses a bad place before the program has run for an hour."""
    values = {"%p": str(os.getpid()), "%h": socket.gethostname(), "%%": "%"}
    file = Path(re.sub("%[ph%]", lambda match: values[match[0]], str(pattern)))
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(f"The report's folder {file.parent} cannot be made: {error.strerror}.") from None
    if file.is_dir() or not os.access(file.parent, os.W_OK):
        raise UsageError(f"The report cannot be written to {file}.")
    return file

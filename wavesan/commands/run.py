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
from wavesan.execution.executor import Executor
from wavesan.execution.inputs import files_of
from wavesan.recipe.files import Folder, refuse_overwriting, write_whole
from wavesan.recipe.job import prepare
from wavesan.report.formats import as_json
from wavesan.report.run_result import RunResult
from wavesan.report.text import render_report
from wavesan.report.verdict import conclude
from wavesan_support.commandline import ExitCode, JsonFlag, Terminated


def run(
    context: Context,
    command: Annotated[list[str], Argument(metavar="-- COMMAND...", help="The program and its arguments.")],
    kernels: options.Kernels = None,
    expect_dispatches: Annotated[int | None, Option(metavar="N", help="Of the intended kernels.")] = None,
    halt_on_first: Annotated[bool, Option("--halt-on-first", help="Stop at the first error.")] = False,
    leaks: Annotated[bool, Option("--leaks", help="Warn of memory that is never freed.")] = False,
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
    schedules: options.Schedules = None,
    hostile: options.Hostile = False,
    delay: options.Delay = None,
    late: options.Late = None,
    stale: options.Stale = None,
    winner: options.Winner = None,
    witness: options.Witness = False,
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
    executor, file = Executor(job), report and report_file(report)
    if file:
        refuse_overwriting(file, [job.program or file, *files_of(job)], "The report")
        # Even if this process is killed, no earlier report is left to be taken for this run's.
        if file.is_file():
            unfinished = RunResult(engine=job.default_engine, interrupted=True)
            write_whole(file, as_json(conclude(job.recipe, unfinished)).encode())
    interrupt = None
    try:
        with options.announcing_delays(), stdout_kept_clean() if json else nullcontext():
            runner.execute(executor)
    except KeyboardInterrupt as error:
        executor.result.interrupted, interrupt = True, error
    result = executor.report()
    try:
        if json:
            sys.stdout.write(as_json(result))
        else:
            print(render_report(result, options.style_for(sys.stderr, everything)), file=sys.stderr)
    finally:  # after SIGHUP, there is no terminal to print to
        if file:
            write_whole(file, as_json(result).encode())
    if interrupt:
        return ExitCode.TERMINATED if isinstance(interrupt, Terminated) else ExitCode.INTERRUPTED
    return result.exit_code


def report_file(pattern: Path) -> Path:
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

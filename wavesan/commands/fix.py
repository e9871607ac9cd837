"""`wavesan fix`: repairs a kernel, and checks the repaired copy."""

import sys
from pathlib import Path
from typing import Annotated

import msgspec
from typer import Argument, Context, Option

from wavesan.commands import options
from wavesan.commands.check import job_from_flags
from wavesan.errors import about
from wavesan.recipe.job import offering_setup
from wavesan_support.commandline import JsonFlag, print_json


def fix(
    context: Context,
    file: Annotated[
        Path, Argument(metavar="FILE", help="A code object, container, .hip or .s source, or recipe.")
    ],
    output: Annotated[
        Path,
        Option(
            "-o", "--output", metavar="OUT", help="The repaired file; a folder for a host binary or .vmfb."
        ),
    ],
    kernels: options.Kernels = None,
    grid: options.Grid = None,
    block: options.Block = None,
    lds: options.Lds = None,
    buffer: options.Buffers = None,
    arg: options.Arguments = None,
    engine: Annotated[
        str | None, Option(metavar="E", help="exact (the default), or waitcheck, which needs no launch.")
    ] = None,
    policy: options.PolicyChoice = None,
    suppressions: options.Suppressions = None,
    timeout: Annotated[float | None, Option(metavar="SECONDS", help="The limit of each check.")] = None,
    seed: options.Seed = None,
    schedule: options.ScheduleSeed = None,
    schedules: Annotated[int | None, Option(metavar="COUNT", help="For each check; at least 4.")] = None,
    hostile: options.Hostile = False,
    threads: options.Threads = None,
    workgroups: options.Workgroups = None,
    object_hash: options.ObjectHash = None,
    target: options.Target = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    everything: options.Everything = False,
    json: JsonFlag = False,
) -> int:
    """Insert the waits, barriers and fences that a kernel lacks, and check the result.

    The launch is given as for `wavesan check`. The exit code is 0 only if OUT passes.
    """
    from wavesan.repair import result, run  # noqa: PLC0415 (start-up: it loads NumPy and the patcher)

    job = job_from_flags(file, context)
    with options.showing_progress("repairing") as progress, about(""), offering_setup(job.recipe):
        answer = run.fix(job, output, progress)
    if json:
        print_json(msgspec.json.decode(msgspec.json.encode(answer)))
    else:
        print(result.render(answer, options.style_for(sys.stdout, everything)))
    return answer.verdict.exit_code

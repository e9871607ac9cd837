"""`wavesan check`: flags become a recipe, and recipes go to the runner."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Context, Option

from wavesan.commands import options
from wavesan.errors import UsageError, about
from wavesan.execution import runner
from wavesan.recipe.files import Folder, refuse_overwriting
from wavesan.recipe.job import RECORD_REPLAY, Job, load_recipe, offering_setup, prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.tomlfile import convert
from wavesan.report.formats import as_json
from wavesan.report.model import Report, merged
from wavesan.report.text import render_reports
from wavesan.report.wording import printable
from wavesan_support.commandline import ExitCode, JsonFlag, print_json

Settings = dict[str, Any]


def check(
    context: Context,
    files: Annotated[
        list[Path],
        Argument(metavar="FILE...", help="A code object, container, .hip or .s source, trace, or recipe."),
    ],
    kernels: options.Kernels = None,
    grid: options.Grid = None,
    block: options.Block = None,
    lds: options.Lds = None,
    buffer: options.Buffers = None,
    arg: options.Arguments = None,
    engine: options.EngineName = None,
    device: options.DeviceChoice = None,
    policy: options.PolicyChoice = None,
    suppressions: options.Suppressions = None,
    timeout: options.Timeout = None,
    seed: options.Seed = None,
    schedule: options.ScheduleSeed = None,
    schedules: options.Schedules = None,
    hostile: options.Hostile = False,
    delay: options.Delay = None,
    late: options.Late = None,
    stale: options.Stale = None,
    winner: options.Winner = None,
    witness: options.Witness = False,
    threads: options.Threads = None,
    workgroups: options.Workgroups = None,
    object_hash: options.ObjectHash = None,
    target: options.Target = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Write each buffer there as .npy.")] = None,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Keep record-replay's trace.")] = None,
    validate: Annotated[bool, Option("--validate", help="Check the input, and run nothing.")] = False,
    everything: options.Everything = False,
    json: JsonFlag = False,
) -> int:
    """Run a kernel and report its races.

    With no launch given, lists the kernel's arguments and a command line to start from.

    \b
    ARG is one of:
      f32[512]                 a buffer of seeded random values
      f32[512]=0  i32[8]=iota  filled, counting up
      f32[512]=empty           unwritten: no kernel may use what it holds
      @x.npy  bf16@x.npy       loaded, loaded as that type
      i32=7  null              a scalar, a null pointer
      a  a+128                 a pointer into --buffer a=..., in bytes
      {0:a,8:i32=7}  bytes=@F  a struct by value
      32:ARG                   placed at that kernarg offset
    """
    if len(files) > 1 and (save or trace):
        raise UsageError("--save and --trace take one file at a time.")
    jobs = [job_from_flags(file, context, traced=bool(trace)) for file in files]
    refuse_overwriting(trace, files, "The trace")
    if validate:
        return _validate(files, jobs, json)
    with options.showing_progress("checking") as progress, stdout_kept_clean():
        extras = runner.Extras(save, trace, progress)
        reports = merged(
            _run(file, job, extras, len(jobs) == 1) for file, job in zip(files, jobs, strict=True)
        )
    if json:
        sys.stdout.write(as_json(reports if len(jobs) > 1 else reports.reports[0]))
    else:
        print(render_reports(reports, options.style_for(sys.stdout, everything)))
    return reports.exit_code


@contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Standard output is the report's, so what a recipe's command prints goes to standard error."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _is_recipe(file: Path) -> bool:
    return file.suffix.lower() == ".toml"


def job_from_flags(file: Path, context: Context, *, traced: bool = False) -> Job:
    """Flags override a recipe's keys."""
    settings, flags = options.recipe_keys(context), context.params
    if flags["buffer"]:
        settings["buffers"] = _buffers(flags["buffer"])
    launch = {
        "grid": _axes("--grid", flags["grid"]),
        "block": _axes("--block", flags["block"]),
        "lds": _bytes(flags["lds"]),
        "args": flags["arg"] or None,
    }
    launch = {key: value for key, value in launch.items() if value is not None}
    defaults = {"engine": RECORD_REPLAY} if traced else {}
    if _is_recipe(file):
        if launch or "buffers" in settings:
            raise UsageError(f"{file} is a recipe, so its launches and buffers belong in it, not in flags.")
        return runner.load_job(file, from_flags(defaults | msgspec.to_builtins(load_recipe(file)) | settings))
    table = defaults | settings | {"name": str(file), "object": str(file)}
    if "grid" in launch:
        table["launch"] = [launch]
    job = prepare(from_flags(table), Folder())
    with about(""):
        if launch and "grid" not in launch and runner.dispatches(job):
            raise UsageError(f"The launch needs a grid: --grid {options.AXES}, in workgroups.")
        runner.require_launch(job)
    return job


def from_flags(table: Settings) -> Recipe:
    try:
        return convert(table, Recipe)
    except UsageError as error:
        flagged = re.sub(r"^(launch\[0\]\.)?(\w+)(\[\d\])?", r"--\2", str(error))
        raise UsageError(flagged if flagged.endswith((".", "?")) else f"{flagged}.") from error


def _run(file: Path, job: Job, extras: runner.Extras, alone: bool) -> Report:
    """Among several, the one that is refused must not cost the others their reports."""
    try:
        with about(str(file) if _is_recipe(file) else ""), offering_setup(job.recipe):
            return runner.run(job, extras)
    except UsageError as error:
        if alone:
            raise
        return runner.broken(job.recipe, str(error))


def _validate(files: list[Path], jobs: list[Job], json: bool) -> int:
    for file, job in zip(files, jobs, strict=True):
        with about(str(file) if _is_recipe(file) else ""), offering_setup(job.recipe):
            runner.validate(job)
    if json:
        print_json({"valid": True, "files": [str(file) for file in files]})
    else:
        print("\n".join(printable(f"{file}: valid") for file in files))
    return ExitCode.OK


def _axes(flag: str, text: str | None) -> list[int] | None:
    if text is None:
        return None
    sizes = [size.strip() for size in re.split("[,xX]", text.strip("()[] ,"))]
    if len(sizes) > 3 or not all(re.fullmatch(r"[1-9]\d{0,18}", size) for size in sizes):
        raise UsageError(f"{flag} takes one to three positive whole numbers, as in 4 or 4,2,1, not {text!r}.")
    return [int(size) for size in sizes]


def _bytes(text: str | None) -> int | None:
    if text is None:
        return None
    size = re.fullmatch(r"(0x[0-9a-f]{1,16}|\d{1,18})\s*(k|kb|kib)?", text.strip().lower())
    if size is None:
        raise UsageError(f"--lds takes a number of bytes, as in 16384 or 16K, not {text!r}.")
    return int(size[1], 16 if "x" in size[1] else 10) * (1024 if size[2] else 1)


def _buffers(texts: list[str]) -> dict[str, str]:
    buffers: dict[str, str] = {}
    for text in texts:
        named = re.fullmatch(r"\s*(\w+)\s*=(.*)", text, re.DOTALL)
        if named is None:
            raise UsageError(f"--buffer takes NAME=SPEC, as in a=f32[512], not {text!r}.")
        if named[1] in buffers:
            raise UsageError(f"The buffer {named[1]} is given twice.")
        buffers[named[1]] = named[2]
    return buffers

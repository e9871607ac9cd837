"""The flags that several subcommands share, and how their output reaches the terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, TextIO

from typer import Context, Option

from cdna.status import DispatchStatus, on_slow_dispatch
from wavesan.execution.status import sentence
from wavesan.recipe.model import Recipe
from wavesan.report.text import Style
from wavesan_support.commandline import printable, progress_bar

AXES = "X[,Y[,Z]]"

Grid = Annotated[str | None, Option(metavar=AXES, help="The number of workgroups (blocks).")]
Block = Annotated[str | None, Option(metavar=AXES, help="The number of threads in a workgroup.")]
Lds = Annotated[str | None, Option(metavar="BYTES", help="The size of dynamic LDS (shared memory).")]
Buffers = Annotated[
    list[str] | None, Option(metavar="NAME=SPEC", help="A named buffer that arguments can point into.")
]
Arguments = Annotated[
    list[str] | None, Option("--arg", metavar="ARG", help="One for each of the kernel's arguments, in order.")
]
Seed = Annotated[int | None, Option(metavar="N", help="Seeds the random data.")]
Workgroups = Annotated[int | None, Option(metavar="N", help="Run only this many workgroups of the grid.")]
Kernels = Annotated[
    list[str] | None, Option("--kernel", metavar="GLOB", help="Picks kernels by mangled or demangled name.")
]
ObjectHash = Annotated[
    str | None, Option("--object", metavar="HASH", help="Picks one object of a container.")
]
Target = Annotated[str | None, Option(metavar="GFX", help="gfx950 (the default) or gfx942.")]
Defines = Annotated[
    list[str] | None, Option("-D", "--define", metavar="NAME[=VALUE]", help="A macro for a source file.")
]
Includes = Annotated[
    list[str] | None, Option("-I", "--include", metavar="DIR", help="A header folder for a source file.")
]
EngineName = Annotated[
    str | None,
    Option(
        "--engine",
        metavar="E",
        help="exact (the default on the emulator), record-replay (on a GPU), inline-shadow, sampled, "
        "supercollider or waitcheck.",
    ),
]
DeviceChoice = Annotated[str | None, Option("--device", metavar="emulator|hip", help="Default: emulator.")]
PolicyChoice = Annotated[
    str | None,
    Option("--policy", metavar="strict|lenient", help="lenient turns gaps into warnings."),
]
Suppressions = Annotated[Path | None, Option(metavar="FILE", help="Findings to accept, each with a reason.")]
Timeout = Annotated[
    float | None, Option(metavar="SECONDS", help="Stop after this long; the rest is not checked.")
]
ScheduleSeed = Annotated[int | None, Option(metavar="N", help="Seeds the order of waves.")]
Schedules = Annotated[
    int | None, Option(metavar="COUNT", help="Try this many schedules; every second is hostile.")
]
Hostile = Annotated[bool, Option("--hostile", help="Deliver loads as late as their waits allow.")]
Witness = Annotated[
    bool, Option("--witness", help="Search for a schedule under which each finding changes the output.")
]
Delay = Annotated[
    str | None,
    Option(metavar="KERNEL@ADDRESS", help="Hold waves back at this instruction, as a witness does."),
]
Late = Annotated[
    str | None,
    Option(metavar="KERNEL@ADDRESS", help="Perform this LDS access only at the wait that covers it."),
]
Stale = Annotated[
    str | None,
    Option(metavar="KERNEL@ADDRESS", help="Give this load the oldest value that the fences allow."),
]
Winner = Annotated[
    str | None,
    Option(metavar="KERNEL@ADDRESS", help="Let another lane win where this store's lanes collide."),
]
Threads = Annotated[int | None, Option(metavar="N", help="Emulator threads.")]
Everything = Annotated[bool, Option("--all", help="Show every finding in full.")]


def recipe_keys(context: Context) -> dict[str, Any]:
    """The flags that were given, of those whose parameter has the name of a recipe's key."""
    keys = {
        name: value
        for name, value in context.params.items()
        if name in Recipe.__struct_fields__ and value is not False and value not in (None, (), [])
    }
    # A recipe's paths lead from its own folder, and those of flags from the working one.
    if "suppressions" in keys:
        keys["suppressions"] = str(Path(keys["suppressions"]).absolute())
    if "include" in keys:
        keys["include"] = [str(Path(folder).absolute()) for folder in keys["include"]]
    return keys


def style_for(stream: TextIO, everything: bool = False) -> Style:
    colour = stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    return Style(colour=colour, everything=everything)


@contextmanager
def announcing_delays() -> Iterator[None]:
    """Says once if the wait is for native code to be compiled, and now and then where a slow kernel is."""
    from cdna.native import on_compile  # noqa: PLC0415 (only commands that run kernels need it)

    said: list[None] = []

    def compiling() -> None:
        if not said:
            said.append(None)
            print(
                "wavesan: compiling native code on first use; later runs take it from the cache",
                file=sys.stderr,
            )

    def running(status: DispatchStatus) -> None:
        print(printable(f"wavesan: {sentence(status)}"), file=sys.stderr)

    with on_compile(compiling), on_slow_dispatch(running):
        yield


@contextmanager
def showing_progress(step: str) -> Iterator[Callable[[int, int], None]]:
    """Gives `show(done, total)`."""
    with progress_bar() as show, announcing_delays():
        yield lambda done, total: show(step, done, total)

"""What the four commands share: exit codes, one-sentence errors, JSON output and interruption.

app = new_app("What the command does.")

@app.command()
def show(name: str, as_json: JsonFlag = False) -> ExitCode: ...

def main() -> None:
    run(app, usage_errors=(RecipeError,))
"""

from __future__ import annotations

import errno
import gc
import json
import os
import re
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from enum import IntEnum
from pathlib import Path
from types import FrameType
from typing import Annotated, NoReturn

import typer

from wavesan_support.launcher import INTERRUPTS

JSON_VERSION = 1
_REPEAT_SECONDS = 1.0

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object on standard output.")]

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ExitCode(IntEnum):
    OK = 0
    FOUND = 1
    USAGE = 2
    NOT_CHECKED = 3
    ERROR = 4
    INTERRUPTED = 130
    BROKEN_PIPE = 141
    TERMINATED = 143


class UsageError(Exception):
    """The command was used wrongly. The message is one sentence; `details` join it in the JSON."""

    def __init__(self, message: str, details: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.details = details or {}


class ToolError(Exception):
    """The tool itself cannot go on (exit 4). The message is one sentence."""


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, raised so that it cleans up as Ctrl-C does."""


def new_app(summary: str) -> typer.Typer:
    # Plain help spares the import of rich.
    return typer.Typer(
        help=summary,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def print_json(document: Mapping[str, object]) -> None:
    print(json.dumps({"version": JSON_VERSION, **document}, indent=2, default=str))


def printable(text: str) -> str:
    """Text from a user's file, with what would command a terminal spelled out."""
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def counted(count: int, noun: str) -> str:
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + ("es" if noun.endswith(("ch", "sh", "s", "x")) else "s")
    return f"{count:,} {noun if count == 1 else plural}"


def print_table(rows: Sequence[Sequence[object]], indent: str = "") -> None:
    """Aligned columns; the first row is the heading. The last column may be of any width."""
    cells = [[printable(str(cell)).replace("\n", " ") for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        padded = [cell.ljust(width) for cell, width in zip(row[:-1], widths, strict=False)]
        print((indent + "  ".join([*padded, row[-1]])).rstrip())


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    """Gives `show(step, done, total)`. The bar appears on a terminal only, and only if the work is slow."""
    from wavesan_support.progress import LateBar  # noqa: PLC0415 (start-up: most commands show no bar)

    bar = LateBar()
    try:
        yield bar.show
    finally:
        bar.close()


def run(app: typer.Typer, usage_errors: tuple[type[Exception], ...] = ()) -> NoReturn:
    """Runs a command as the process's main. A subcommand returns its ExitCode, or None for 0."""
    interrupt = _Interrupt()
    for number in INTERRUPTS:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.default_int_handler):
            signal.signal(number, interrupt)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="backslashreplace")
    code = invoke(app, sys.argv[1:], Path(sys.argv[0]).name, usage_errors)
    signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)  # nothing is left to interrupt
    try:
        sys.stdout.flush()
    except OSError:
        # Python flushes once more as it exits, and would print the same error.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    # The last collection would walk every object, which takes long after a large input.
    gc.freeze()
    sys.exit(code)


def invoke(
    app: typer.Typer, arguments: Sequence[str], program: str, usage_errors: tuple[type[Exception], ...] = ()
) -> int:
    """Runs a command in this process and gives its exit code. `usage_errors` count as UsageError."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments

    def fail(code: ExitCode, message: str, details: Mapping[str, object] | None = None) -> int:
        with suppress(OSError):
            if "--json" in own:
                print_json({**(details or {}), "error": message})
            print(f"{program}: {printable(message)}", file=sys.stderr)
        return code

    try:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)  # the launcher held them back
        code = _dispatch(app, arguments, program)
        sys.stdout.flush()
        return code
    except Terminated:
        return fail(ExitCode.TERMINATED, "Terminated.")
    except (KeyboardInterrupt, typer.Abort):
        return fail(ExitCode.INTERRUPTED, "Interrupted.")
    except BrokenPipeError:
        return ExitCode.BROKEN_PIPE
    except typer.TyperException as error:
        path = getattr(getattr(error, "ctx", None), "command_path", program)
        return fail(
            ExitCode.USAGE, f"{' '.join(error.format_message().split()).rstrip('.')} (see `{path} --help`)."
        )
    except UsageError as error:
        return fail(ExitCode.USAGE, str(error), error.details)
    except usage_errors as error:
        return fail(ExitCode.USAGE, str(error))
    except ToolError as error:
        return fail(ExitCode.ERROR, str(error))
    except Exception as error:
        if os.environ.get("WAVESAN_DEBUG"):
            raise
        return fail(ExitCode.ERROR, describe_failure(error))


def _dispatch(app: typer.Typer, arguments: Sequence[str], program: str) -> int:
    command = typer.main.get_command(app)
    try:
        with command.make_context(program, list(arguments) or ["--help"]) as context:
            result = command.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code if arguments else ExitCode.USAGE
    return result if isinstance(result, int) else ExitCode.OK


def describe_failure(error: Exception) -> str:
    """One sentence for an exception that nothing has handled. A lack of memory or disk is no bug of ours."""
    limit, number = resource.getrlimit(resource.RLIMIT_AS)[0], getattr(error, "errno", None)
    # Under this limit, a library that cannot be mapped and a thread that cannot start fail in these ways.
    indirect = type(error) in (ImportError, RuntimeError, OSError) and number in (None, errno.ENOMEM)
    if limit != resource.RLIM_INFINITY and (indirect or isinstance(error, MemoryError)):
        return f"There is too little memory under `ulimit -v {limit // 1024}`; raise that limit."
    if isinstance(error, MemoryError):
        return "There is too little memory."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}: {error.filename}." if error.filename else f"{error.strerror}."
    what = " ".join(f"{type(error).__name__}: {error}".split())
    return f"Internal error ({what}); set WAVESAN_DEBUG=1 for a traceback."


class _Interrupt:
    """Raises on a signal, but not on its repeat: `timeout` sends two, which would cut clean-up short."""

    def __init__(self) -> None:
        self._deaf_until = 0.0

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if time.monotonic() >= self._deaf_until:
            self._deaf_until = time.monotonic() + _REPEAT_SECONDS
            raise KeyboardInterrupt if number == signal.SIGINT else Terminated

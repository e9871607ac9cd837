"""`fuzz run kernel RECIPE`."""

import itertools
import math
import shlex
import time
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from cdna.device import DeviceError
from fuzz.inputs.cases import cases, parse_case
from fuzz.inputs.plan import load_plan
from fuzz.inputs.search import Search, open_harness, search, shrink
from wavesan.report.text import render_report
from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    ToolError,
    UsageError,
    counted,
    print_json,
    printable,
    progress_bar,
)

_CASES = 200


def run_kernel(
    recipe: Annotated[Path, typer.Argument(metavar="RECIPE.toml")],
    count: Annotated[
        int | None,
        typer.Option(
            "--cases", metavar="N", min=1, help=f"By default {_CASES}, or as many as fit --seconds."
        ),
    ] = None,
    seconds: Annotated[float | None, typer.Option(metavar="N", help="Start no case after this long.")] = None,
    seed: Annotated[int, typer.Option(metavar="N", help="Seeds the choice of cases.")] = 0,
    case: Annotated[
        str | None, typer.Option("--case", metavar="CASE", help="Run only this case, as it was printed.")
    ] = None,
    engine: Annotated[str | None, typer.Option(metavar="E", help="In place of the recipe's.")] = None,
    device: Annotated[
        str | None, typer.Option(metavar="emulator|hip", help="In place of the recipe's.")
    ] = None,
    extras: Annotated[bool, typer.Option(help="Huge grids, very negative values and masked rows.")] = True,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Run a kernel on many shapes, placements and schedules, and shrink the first that fails."""

    if seconds is not None and not 0 < seconds < math.inf:
        raise UsageError(f"--seconds must be a positive number, not {seconds:g}.")
    overrides = {name: value for name, value in (("engine", engine), ("device", device)) if value}
    plan = load_plan(recipe, overrides)
    count = count or (None if seconds else _CASES)
    try:
        with open_harness(plan) as harness, progress_bar() as progress:
            started = time.monotonic()

            def show(done: int) -> None:
                progress(
                    "cases",
                    *((done, count) if count else (int(time.monotonic() - started), int(seconds or 0))),
                )

            drawn = itertools.islice(cases(plan, seed, extras=extras), count)
            timely = itertools.takewhile(lambda _: time.monotonic() - started < (seconds or math.inf), drawn)
            # The first case always runs, so that no pass is empty.
            tried = itertools.chain([next(drawn)], timely) if case is None else [parse_case(case, plan)]
            result = search(harness, tried, show)
            if result.case and result.failure and case is None:
                progress("shrinking", 0, 1)
                result.case, result.failure = shrink(plan, harness, result.case, result.failure)
    except DeviceError as error:
        raise ToolError(str(error)) from None
    flags = [word for name, value in overrides.items() for word in (f"--{name}", value)]
    command = shlex.join(["fuzz", "run", "kernel", str(recipe), *flags, "--case", str(result.case)])
    _present(result, command if result.case else None, as_json)
    return ExitCode.FOUND if result.failure else ExitCode.NOT_CHECKED if result.not_checked else ExitCode.OK


def _present(result: Search, command: str | None, as_json: bool) -> None:

    failure = result.failure
    kinds = ", ".join(f"{count:,} {kind}" for kind, count in result.passed.items())
    passed = f"{counted(result.passed.total(), 'case')} passed all three checks" + (
        f" ({kinds})." if kinds else "."
    )
    verdict = (
        "fail" if failure else "not_checked" if result.not_checked else "warn" if result.warnings else "pass"
    )
    reason = failure.reason if failure else result.not_checked or passed
    if as_json:
        document = {"verdict": verdict, "reason": reason, "passed": dict(result.passed), "command": command}
        details = {"case": result.case and str(result.case), "check": failure and failure.check}
        findings = failure.report.findings if failure and failure.report else ()
        warnings = [
            {"place": place, "case": str(case), "message": text}
            for place, (case, text) in result.warnings.items()
        ]
        print_json({**document, **details, "warnings": warnings, "findings": msgspec.to_builtins(findings)})
        return
    if failure and failure.report:
        print(render_report(failure.report))
    for place, (case, text) in result.warnings.items():
        print(printable(f"warning at {place}, first with --case {case}\n  {text}"))
    print(f"{verdict}: {printable(reason)}")
    if command:
        print(f"  {f'The {failure.check} check failed. ' if failure else ''}Before that, {passed}")
        print(f"  To reproduce it: {printable(command)}")

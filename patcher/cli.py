"""The `patcher` command."""

import math
import sys
from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from patcher import transaction
from patcher.outcome import DEFAULT_ENGINE, Outcome, PatchRequest, RequestError, Result
from wavesan_support import bounded
from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    counted,
    new_app,
    print_json,
    print_table,
    printable,
    progress_bar,
    run,
)
from wavesan_support.serve import named

app = new_app("Patch probes into AMD GPU binaries. The output is validated before it is written.")

File = Annotated[Path, typer.Argument(metavar="FILE", help="A code object, bundle, host binary or .vmfb.")]
Kernels = Annotated[
    list[str] | None, typer.Option("--kernel", metavar="GLOB", help="Mangled or demangled names; may repeat.")
]
Target = Annotated[
    str | None, typer.Option(metavar="GPU", help="gfx950 (the default in a container) or gfx942.")
]
Object = Annotated[str | None, typer.Option("--object", metavar="HASH", help="One object of a container.")]

_SHOWN = 20


@app.command()
def inspect(
    file: File,
    kernel: Kernels = None,
    target: Target = None,
    object_hash: Object = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    """List the objects and kernels in a file."""
    choice = PatchRequest(kernels=tuple(kernel or ()), target=target, object=object_hash)
    document = _bounded("patcher.inspect:inspect", file, choice)
    if as_json:
        print_json(document)
    else:
        _print_contents(document)
    return ExitCode.NOT_CHECKED if "outcome" in document else ExitCode.OK


@app.command()
def apply(
    file: File,
    out: Annotated[
        Path, typer.Option("-o", "--out", metavar="OUT", help="A file; a folder for a host binary or .vmfb.")
    ],
    engine: Annotated[str, typer.Option(metavar="E", help="Whose probes to insert.")] = DEFAULT_ENGINE,
    kernel: Kernels = None,
    fail_closed: Annotated[
        bool, typer.Option("--fail-closed", help="Write nothing unless every chosen kernel can be patched.")
    ] = False,
    timeout: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="By default, scaled to the input.")
    ] = None,
    target: Target = None,
    object_hash: Object = None,
    force: Annotated[str | None, typer.Option("--force-rung", hidden=True)] = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Write a patched and validated copy, or else leave a quarantine entry."""
    if timeout is not None and not 0 < timeout < math.inf:
        raise RequestError(f"--timeout must be a positive number of seconds, not {timeout:g}.")
    request = PatchRequest(engine, tuple(kernel or ()), fail_closed, force, timeout, target, object_hash)
    with progress_bar() as progress:
        result = transaction.apply(file, out, request, progress)
    if as_json:
        print_json(_result_document(result, out))
    else:
        _print_result(result, out)
    if result.warning:
        print(f"patcher: {printable(result.warning)}", file=sys.stderr)
    return ExitCode.OK if result.outcome.committed else ExitCode.NOT_CHECKED


@app.command()
def validate(
    original: Annotated[Path, typer.Argument(metavar="ORIGINAL")],
    patched: Annotated[
        Path, typer.Argument(metavar="PATCHED", help="The file or folder that `apply` wrote.")
    ],
    as_json: JsonFlag = False,
) -> ExitCode:
    """Check a patched copy against its original, trusting nothing else."""
    document: dict[str, Any] = {"valid": False, "problems": []} | _bounded(
        "patcher.compare:compare", original, patched
    )
    if as_json:
        print_json(document)
    elif document["problems"]:
        print(f"rejected: {counted(len(document['problems']), 'problem')}")
        _print_some([problem["text"] for problem in document["problems"]])
    else:
        print(f"{document.get('outcome', 'valid')}: {printable(document['reason'])}")
    if "outcome" in document:
        return ExitCode.NOT_CHECKED
    return ExitCode.OK if document["valid"] else ExitCode.FOUND


def _bounded(job: str, *arguments: object) -> dict[str, Any]:
    with progress_bar() as progress:
        done = bounded.call(
            partial(named, job, *arguments), bounded.Limits(), reporter=True, progress=progress
        )
    if isinstance(done.value, RequestError):
        raise done.value
    return done.value or {"outcome": Outcome.ABORTED, "reason": f"The patcher {done.reason}."}


def _result_document(result: Result, out: Path) -> dict[str, Any]:
    return {
        "outcome": result.outcome,
        "reason": result.reason,
        "quarantine": result.quarantine,
        "out": str(out) if result.outcome.committed else None,
        "warning": result.warning or None,
        "objects": [asdict(each) | {"skipped": each.outcome is None} for each in result.objects],
        "kernels": [asdict(each) for each in result.kernels],
    }


def _print_some(lines: Sequence[str]) -> None:
    for line in lines[:_SHOWN]:
        print(f"  {printable(line)}")
    if len(lines) > _SHOWN:
        print(f"  and {len(lines) - _SHOWN:,} more; --json lists them all")


def _print_result(result: Result, out: Path) -> None:
    print(f"{result.outcome}: {printable(result.reason)}")
    refused = [each for each in result.kernels if each.reason]
    explained = {each.object for each in refused}
    left = [
        f"object {each.sha256:.12}: {each.reason}"
        for each in result.objects
        if each.outcome is Outcome.UNSUPPORTED and each.sha256 not in explained
    ]
    left += [f"{each.name}: {each.reason}" for each in refused]
    if result.outcome.committed or len(left) > 1:  # a single refusal is in the first line already
        _print_some([f"not patched: {line}" for line in left])
    skipped = [each.target for each in result.objects if each.outcome is None]
    if result.outcome.committed:
        if skipped:
            print(f"  skipped {counted(len(skipped), 'object')}: {', '.join(dict.fromkeys(skipped))}")
        print(f"  wrote {printable(str(out))}")
    elif result.quarantine:
        print(f"  nothing was written; see `quarantine show {result.quarantine}`")


def _print_contents(document: dict[str, Any]) -> None:
    objects = document.get("objects", [])
    for each in objects:
        title = f"{each['target']:8} {(each['sha256'] or '-')[:12]:12} {each['size']:>12,} bytes"
        if "kernels" not in each:
            print(f"{title}  {each.get('outcome', 'skipped')}")
            continue
        facts = [f"code object v{each['abi_version']}", counted(each["kernels"], "kernel")]
        facts.append("source lines" if each["lines"] else "no source lines")
        if patched := each["patched"]:
            edited = "repaired" if patched["engine"].split(" ")[0] == "repair" else "fault mutant"
            facts.append(edited if patched["mutant"] else f"patched for {printable(patched['engine'])}")
        print(f"{title}  {', '.join(facts)}")
        kernels = [kernel for kernel in document["kernels"] if kernel["object"] == each["sha256"]]
        columns = ("vgprs", "agprs", "sgprs", "lds", "scratch")
        rows = [
            [*(kernel[name] for name in columns), len(kernel["args"]), kernel["demangled"]]
            for kernel in kernels
        ]
        if rows:
            print_table([[*columns, "args", "kernel"], *rows], indent="  ")
    if "outcome" in document:
        print(f"{document['outcome']}: {printable(document['reason'])}")


def main() -> None:
    run(app, usage_errors=(RequestError,))

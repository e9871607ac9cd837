"""The `fuzz inject` command."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from cdna.codeobject import CodeObject, CodeObjectError, Malformed, NoSuchObject, Unreadable
from cdna.codeobject.containers import load
from fuzz.faults.catalogue import InjectedFault
from fuzz.faults.mutants import Mutant, find_mutants, kernel_key
from patcher import transaction
from patcher.manifest import ManifestError, read_manifest
from patcher.outcome import Outcome, RequestError
from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    UsageError,
    counted,
    print_json,
    print_table,
    printable,
)


def inject(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A code object, bundle, host binary or .vmfb.")
    ],
    listing: Annotated[bool, typer.Option("--list", help="List the mutants that can be made.")] = False,
    mutant: Annotated[str | None, typer.Option(metavar="ID", help="The mutant to make.")] = None,
    out: Annotated[
        Path | None,
        typer.Option("-o", "--out", metavar="OUT", help="A file; a folder for a host binary or .vmfb."),
    ] = None,
    kernel: Annotated[
        list[str] | None,
        typer.Option("--kernel", metavar="GLOB", help="List only these kernels; may repeat."),
    ] = None,
    fault: Annotated[
        list[str] | None, typer.Option("--fault", metavar="NAME", help="List only these faults; may repeat.")
    ] = None,
    target: Annotated[str | None, typer.Option(metavar="GPU", help="gfx950 (the default) or gfx942.")] = None,
    object_hash: Annotated[
        str | None, typer.Option("--object", metavar="HASH", help="One object of a container.")
    ] = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Make a copy of a binary with exactly one fault, or list the faults that it can have."""

    if listing == (mutant is not None) or listing == (out is not None):
        raise UsageError("Give either --list, or --mutant ID with -o OUT.")
    faults = [_fault(name) for name in fault or ()]
    try:
        objects = _objects(file, target, object_hash)
        if mutant is None or out is None:
            return _list(objects, kernel or (), faults, as_json)
        return _make(file, _find(objects, mutant), out, as_json)
    except (NoSuchObject, Unreadable, RequestError, ManifestError) as error:
        raise UsageError(str(error)) from None
    except CodeObjectError as error:
        outcome = Outcome.MALFORMED if isinstance(error, Malformed) else Outcome.UNSUPPORTED
        if as_json:
            print_json({"outcome": outcome, "reason": str(error)})
        else:
            print(f"{outcome}: {printable(str(error))}")
        return ExitCode.NOT_CHECKED


def _fault(name: str) -> InjectedFault:

    try:
        return InjectedFault(name.strip().lower().replace("_", "-"))
    except ValueError:
        raise UsageError(
            f"There is no fault named {name!r}; choose from {', '.join(InjectedFault)}."
        ) from None


def _objects(file: Path, target: str | None, object_hash: str | None) -> Iterator[CodeObject]:

    for member in {each.sha256: each for each in load(file).pick(target, object_hash)}.values():
        code = member.code()
        if (manifest := read_manifest(code.data)) is not None:
            what = "has a fault already" if manifest.mutant else "is patched"
            raise UsageError(f"The object {what}; inject into the original instead.")
        yield code


def _list(
    objects: Iterator[CodeObject], kernels: Sequence[str], faults: Sequence[InjectedFault], as_json: bool
) -> ExitCode:

    mutants: list[Mutant] = []
    skipped: list[tuple[str, str]] = []
    unmatched = list(kernels)
    for code in objects:
        found = find_mutants(code, kernels, faults)
        mutants += found.mutants
        skipped += found.skipped
        unmatched = [glob for glob in unmatched if not code.select([glob])]
    if unmatched:
        raise UsageError(f"No kernel matches {unmatched[0]!r}; `patcher inspect` lists them.")
    if as_json:
        reasons = [{"kernel": name, "reason": reason} for name, reason in skipped]
        print_json({"mutants": [_described(each) for each in mutants], "skipped": reasons})
        return ExitCode.OK
    if mutants:
        print_table(
            [("id", "instruction", "kernel"), *((each.id, each.instruction, each.kernel) for each in mutants)]
        )
    print(counted(len(mutants), "mutant"))
    for name, reason in skipped:
        print(printable(f"skipped {name}: {reason}"), file=sys.stderr)
    return ExitCode.OK


def _described(mutant: Mutant) -> dict[str, object]:
    return {"id": mutant.id, **vars(mutant)}


def _find(objects: Iterator[CodeObject], wanted: str) -> Mutant:

    identifier = wanted.strip().lower()
    for code in objects:
        for kernel in code.kernels:
            if f".{kernel_key(code.sha256, kernel.name)}." in identifier:
                for mutant in find_mutants(code, [kernel.name]).mutants:
                    if mutant.id == identifier:
                        return mutant
    raise UsageError(
        f"This file has no mutant {wanted!r}; `fuzz inject FILE --list` lists those that it has."
    )


def _make(file: Path, mutant: Mutant, out: Path, as_json: bool) -> ExitCode:

    result = transaction.apply(file, out, replace(mutant.request, object=mutant.object))
    written = result.outcome.committed
    if as_json:
        outcome = {"outcome": result.outcome, "reason": result.reason, "quarantine": result.quarantine}
        print_json({**outcome, "out": str(out) if written else None, "mutant": _described(mutant)})
    elif written:
        print(printable(f"{mutant.fault}: `{mutant.instruction}` at {mutant.offset:#x} in {mutant.kernel}"))
        print(f"  wrote {printable(str(out))}")
    else:
        print(f"{result.outcome}: {printable(result.reason)}")
        if result.quarantine:
            print(f"  nothing was written; see `quarantine show {result.quarantine}`")
    return ExitCode.OK if written else ExitCode.NOT_CHECKED

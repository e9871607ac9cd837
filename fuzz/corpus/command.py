"""`fuzz run corpus`."""

import os
from collections.abc import Sequence
from dataclasses import asdict
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    UsageError,
    counted,
    print_json,
    print_table,
    printable,
    progress_bar,
)

if TYPE_CHECKING:
    from fuzz.corpus.trials import CorpusResult

_MOST_JOBS = 8


def run_corpus(
    files: Annotated[
        list[Path] | None,
        Argument(metavar="[FILE]...", help="Case files or folders, in place of the corpus."),
    ] = None,
    engine: Annotated[
        list[str] | None, Option(metavar="E", help="By default every engine, and `patcher`.")
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="GLOB", help="Over the names of cases.")] = None,
    device: Annotated[str, Option(metavar="emulator|hip", help="Where the kernels run.")] = "emulator",
    schedules: Annotated[int, Option(metavar="COUNT", min=1, help="Every second one is hostile.")] = 2,
    jobs: Annotated[int | None, Option(metavar="N", min=1, help="Workers; by default one a core.")] = None,
    findings: Annotated[
        bool | None,
        Option(help="Replay the fuzzers' saved findings: by default, unless cases are chosen."),
    ] = None,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Run each adversarial case with each engine, and compare the answers with those that it states."""
    from fuzz.corpus import runner  # noqa: PLC0415 (start-up of `fuzz`)
    from fuzz.corpus.cases import PATCHER, load_cases  # noqa: PLC0415 (start-up of `fuzz`)
    from fuzz.corpus.trials import Conditions  # noqa: PLC0415 (start-up of `fuzz`)
    from quarantine.store import QuarantineStore  # noqa: PLC0415 (start-up of `fuzz`)
    from wavesan.recipe.model import DeviceName  # noqa: PLC0415 (start-up of `fuzz`)

    where = DeviceName(_one_of("--device", device, list(DeviceName)))
    known = [*runner.usable_engines(where), PATCHER]
    engines = list(dict.fromkeys(_one_of("--engine", name, known) for name in engine or known))
    variants = load_cases(files or ())
    for glob in only or ():
        if not any(_chosen(each.name, [glob]) for each in variants):
            raise UsageError(f"No case matches {glob!r}.")
    variants = [each for each in variants if _chosen(each.name, only or ["*"])]
    workers = jobs or (min(os.cpu_count() or 1, _MOST_JOBS) if where is DeviceName.EMULATOR else 1)
    with progress_bar() as show:
        cells = runner.run_cases(
            variants, engines, Conditions(where, schedules), workers, lambda *done: show("cases", *done)
        )
        if not (files or only) if findings is None else findings:
            cells += runner.replay_findings(QuarantineStore())
    if not cells:
        raise UsageError("None of these cases can be put to these engines on this device.")
    differences = [cell for cell in cells if not cell.ok]
    if as_json:
        head = {"ok": not differences, "device": where, "engines": engines, "schedules": schedules}
        print_json(head | {"differences": len(differences), "results": list(map(asdict, cells))})
    else:
        _print(cells, differences)
    return ExitCode.FOUND if differences else ExitCode.OK


def _one_of(flag: str, spelling: str, names: Sequence[str]) -> str:
    name = spelling.strip().lower().replace("_", "-")
    if name not in names:
        raise UsageError(f"{flag} takes one of {', '.join(names)}, not {spelling!r}.")
    return name


def _chosen(name: str, globs: Sequence[str]) -> bool:
    """A file's name stands for all of its variants."""
    return any(fnmatchcase(each, glob) for glob in globs for each in (name, name.partition(":")[0]))


def _print(cells: Sequence["CorpusResult"], differences: Sequence["CorpusResult"]) -> None:
    engines = list(dict.fromkeys(cell.judge for cell in cells))
    rows: dict[str, dict[str, str]] = {}
    for cell in cells:
        word = cell.got.split()[0].rstrip(",")
        rows.setdefault(cell.case, {})[cell.judge] = word if cell.ok else f"WRONG: {word}"
    print_table(
        [["case", *engines], *([name, *(row.get(who, "-") for who in engines)] for name, row in rows.items())]
    )
    for cell in differences:
        print(printable(f"\n{cell.case}, {cell.judge}:\n  expected  {cell.expected}\n  got       {cell.got}"))
        print(printable(f"  {cell.detail}"))
    verdict = counted(len(differences), "difference") if differences else "all as expected"
    print(f"\n{counted(len(rows), 'case')}, {counted(len(cells), 'answer')}: {verdict}.")

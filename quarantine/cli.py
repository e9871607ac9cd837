"""The `quarantine` command."""

import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from quarantine import triage
from quarantine.entry import EntryState, QuarantineEntry
from quarantine.review import review as review_entries
from quarantine.store import QuarantineStore, StoreError
from wavesan_support.commandline import (
    ExitCode,
    JsonFlag,
    UsageError,
    new_app,
    print_json,
    print_table,
    printable,
    run,
)

app = new_app("Triage what could not be patched, and what fuzzing has found.")

Id = Annotated[str, typer.Argument(metavar="ID", help="An entry's id, or the start of one.")]
Seconds = Annotated[float, typer.Option(metavar="N", min=0, help="How long minimizing may take.")]

_MINIMIZE_SECONDS = 120.0


@app.command("list")
def list_entries(as_json: JsonFlag = False) -> None:
    """List the entries: open ones first, then the worst, then the newest."""
    store = QuarantineStore()
    entries, unreadable = store.entries(), store.unreadable()
    if as_json:
        usage = {"folder": str(store.root), "bytes": store.size(), "cap": store.cap}
        print_json({"entries": [_summary(entry) for entry in entries], "unreadable": unreadable, **usage})
    elif entries:
        rows = [
            (
                each.id,
                each.failure.outcome,
                each.count,
                each.state,
                triage.when(each.last_seen),
                each.failure.reason,
            )
            for each in entries
        ]
        print_table([("id", "outcome", "count", "state", "last seen", "reason"), *rows])
    else:
        print(f"The quarantine at {store.root} is empty.")
    for problem in unreadable:
        print(f"quarantine: {printable(problem)}", file=sys.stderr)


@app.command()
def review(seconds: Seconds = _MINIMIZE_SECONDS) -> None:
    """Go through the open entries, with a key for each step."""
    review_entries(QuarantineStore(), seconds)


@app.command()
def show(name: Id, as_json: JsonFlag = False) -> None:
    """Show an entry, the code around its site, and its log."""
    store = QuarantineStore()
    entry = store.find(name)
    if as_json:
        print_json(msgspec.to_builtins(entry) | _summary(entry))
    else:
        log = ["", "Log:", entry.sample.log.rstrip()] if entry.sample.log else []
        print(printable("\n".join(triage.describe(store, entry) + log)))


@app.command()
def replay(
    name: Id,
    minimized: Annotated[bool, typer.Option("--minimized", help="Use the minimized input.")] = False,
    as_json: JsonFlag = False,
) -> ExitCode:
    """Run an entry's input again. Exits with 0 if it no longer fails, and with 3 if it does."""
    store = QuarantineStore()
    entry = store.find(name)
    return _replayed(entry, triage.replay(store, entry, minimized=minimized), as_json)


@app.command()
def minimize(name: Id, seconds: Seconds = _MINIMIZE_SECONDS, as_json: JsonFlag = False) -> ExitCode:
    """Shrink an entry's input to the least that fails in the same way. The original is kept too."""
    store = QuarantineStore()
    entry = store.find(name)
    if sys.stderr.isatty():
        print(f"Minimizing, for up to {seconds:g} seconds...", file=sys.stderr)
    result = triage.minimize(store, entry, seconds)
    if isinstance(result, triage.Replayed):
        return _replayed(entry, result, as_json)
    if as_json:
        print_json({"id": entry.id, **asdict(result)})
    else:
        print(result)
    return ExitCode.OK


@app.command()
def resolve(
    name: Id,
    state: Annotated[
        str | None,
        typer.Argument(metavar="[HOW]", help="fixed (the default), expected, duplicate, or open again."),
    ] = None,
    as_state: Annotated[
        str | None, typer.Option("--as", metavar="HOW", help="The same, as an option.")
    ] = None,
    comment: Annotated[
        str, typer.Option(metavar="TEXT", help="Why, or of which entry it is a duplicate.")
    ] = "",
    as_json: JsonFlag = False,
) -> None:
    """Mark an entry as dealt with. A fixed one opens again if its failure comes back."""
    chosen = {word.strip().lower() for word in (state, as_state) if word is not None} or {EntryState.FIXED}
    if len(chosen) != 1 or not chosen <= set(EntryState):
        raise UsageError(
            f"Resolve an entry as one of {', '.join(EntryState)}, not {' and '.join(sorted(chosen))}."
        )
    store = QuarantineStore()
    entry = store.find(name)
    entry = store.resolve(entry.id, EntryState(chosen.pop()), comment or entry.comment)
    if as_json:
        print_json(_summary(entry))
    else:
        print(f"{entry.id} is now {entry.state}.")


@app.command()
def export(
    name: Id,
    out: Annotated[
        Path | None, typer.Option("-o", "--out", metavar="PATH", help="A file, or a folder.")
    ] = None,
    case: Annotated[bool, typer.Option("--case", help="Write a case for corpora/adversarial/.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a .zip for a bug report, or a regression case."""
    store = QuarantineStore()
    entry = store.find(name)
    path = triage.export(
        store, entry, out, regression=case or (out is not None and out.suffix == triage.CASE_SUFFIX)
    )
    if as_json:
        print_json({"id": entry.id, "file": str(path), "minimized": entry.minimized is not None})
    else:
        whole = " It holds the whole input; `quarantine minimize` first would leave less of it."
        print(
            f"Wrote {printable(str(path))}." + (whole if entry.sample.input and not entry.minimized else "")
        )


def _summary(entry: QuarantineEntry) -> dict[str, Any]:
    return {
        "id": entry.id,
        "outcome": entry.failure.outcome,
        "count": entry.count,
        "state": entry.state,
        "reason": entry.failure.reason,
        "handler": entry.handler,
        "source": entry.sample.source,
        "first_seen": entry.first_seen,
        "last_seen": entry.last_seen,
        "is_minimized": entry.minimized is not None,
        "note": entry.note,
    }


def _replayed(entry: QuarantineEntry, result: triage.Replayed, as_json: bool) -> ExitCode:
    if as_json:
        outcome = result.failure and result.failure.outcome
        print_json({"id": entry.id, "reproduced": result.same, "outcome": outcome, "reason": str(result)})
    else:
        print(printable(str(result)))
    return ExitCode.OK if result.failure is None else ExitCode.NOT_CHECKED


def main() -> None:
    run(app, usage_errors=(StoreError,))

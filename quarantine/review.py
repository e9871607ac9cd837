"""Goes through the open entries one at a time, with a key for each step of triage."""

from __future__ import annotations

import os
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from quarantine import triage
from quarantine.entry import EntryState, QuarantineEntry
from quarantine.store import QuarantineStore, StoreError
from wavesan_support.commandline import counted, printable

_PROMPT = "[r]eplay [m]inimize [l]og e[x]port | [f]ixed [e]xpected [d]uplicate | [s]kip [q]uit > "
_RESOLUTIONS = {"f": EntryState.FIXED, "e": EntryState.EXPECTED, "d": EntryState.DUPLICATE}
_QUIT = ("q", "", "\x04")


def review(store: QuarantineStore, seconds: float) -> None:
    waiting = [entry for entry in store.entries() if entry.state is EntryState.OPEN]
    if not waiting:
        print("Nothing is waiting for review.")
        return
    with _single_keys():
        for position, entry in enumerate(waiting, 1):
            print(f"\n---- {position} of {len(waiting)} ".ljust(80, "-"))
            if not _review_entry(store, entry, seconds):
                break
    left = sum(entry.state is EntryState.OPEN for entry in store.entries())
    print(f"\n{counted(left, 'entry')} still open.")


def _review_entry(store: QuarantineStore, entry: QuarantineEntry, seconds: float) -> bool:
    """False to stop reviewing."""
    _say(*triage.describe(store, entry))
    while True:
        if sys.stdin.isatty():
            # Keys pressed during a slow step would otherwise resolve entries that nobody has seen.
            termios.tcflush(sys.stdin, termios.TCIFLUSH)
        print(f"\n{_PROMPT}", end="", flush=True)
        key = _key()
        print(key if key.isprintable() else "")
        if key in _QUIT or key == "s":
            return key == "s"
        try:
            if key in _RESOLUTIONS:
                store.resolve(entry.id, _RESOLUTIONS[key], entry.comment)
                _say(f"{entry.id} is now {_RESOLUTIONS[key]}.")
                return True
            _step(store, store.find(entry.id), key, seconds)
        except StoreError as error:
            _say(str(error))


def _step(store: QuarantineStore, entry: QuarantineEntry, key: str, seconds: float) -> None:
    match key:
        case "r":
            _say("Replaying...")
            _say(str(triage.replay(store, entry)))
        case "m":
            _say(f"Minimizing, for up to {seconds:g} seconds...")
            result = triage.minimize(store, entry, seconds)
            _say(*triage.describe(store, store.find(entry.id)), "", str(result))
        case "l":
            _say(entry.sample.log or "The log is empty.")
        case "x":
            _say(f"Wrote {triage.export(store, entry, None, regression=False)}.")
        case _:
            _say("Press one of the letters in brackets.")


def _say(*lines: str) -> None:
    print(printable("\n".join(lines)), flush=True)


def _key() -> str:
    """One key from a terminal; from anything else, the first letter of a line."""
    if not sys.stdin.isatty():
        return next((line.strip()[0].lower() for line in sys.stdin if line.strip()), "")
    typed = os.read(sys.stdin.fileno(), 64).decode(errors="replace")
    # An arrow or function key is several characters, and may end in a letter of ours.
    return typed.lower() if len(typed) <= 1 else "?"


@contextmanager
def _single_keys() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    saved = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSADRAIN, saved)

"""The steps of triage. Packages that leave entries register a handler that knows their inputs."""

from __future__ import annotations

import io
import time
import zipfile
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Protocol

import msgspec

from quarantine.entry import Failure, FailureCase, FailureSample, QuarantineEntry
from quarantine.reduction import OutOfTime, Reduction
from quarantine.store import QuarantineStore, StoreError
from wavesan_support.files import write_atomically

GROUP = "wavesan.quarantine"
CASE_SUFFIX = ".s"
REPORT_SUFFIX = ".zip"


class Handler(Protocol):
    def replay(self, case: FailureCase) -> Failure | None:
        """Runs a case again, bounded, and records nothing. None if it no longer fails."""

    def minimize(self, reduction: Reduction) -> None:
        """Offers smaller and smaller cases to `reduction.attempt`."""

    def measure(self, case: FailureCase) -> str:
        """How large a case is: "2 kernels, 410 instructions, 9,216 bytes"."""

    def excerpt(self, data: bytes, kernel: str | None, site: int | None) -> list[str]:
        """The lines around the offending place, if there is one."""

    def regression(self, case: FailureCase, failure: Failure) -> str:
        """The text of a case for corpora/adversarial/."""


def handler_of(entry: QuarantineEntry) -> Handler:
    for point in entry_points(group=GROUP, name=entry.handler):
        handler: Handler = point.load()
        return handler
    raise StoreError(f"Entry {entry.id} was left by {entry.handler!r}, which is not installed.")


@dataclass(frozen=True)
class Replayed:
    same: bool
    failure: Failure | None

    def __str__(self) -> str:
        if self.failure is None:
            return "It no longer fails."
        how = "in the same way" if self.same else "in another way"
        return f"It fails {how}. {self.failure.outcome}: {self.failure.reason}"


@dataclass(frozen=True)
class Minimized:
    before: str
    after: str
    attempts: int
    complete: bool

    def __str__(self) -> str:
        rest = "" if self.complete else " Time ran out; minimize again to go on from here."
        return f"From {self.before} to {self.after}, in {self.attempts:,} attempts.{rest}"


def replay(store: QuarantineStore, entry: QuarantineEntry, *, minimized: bool = False) -> Replayed:
    if minimized and entry.minimized is None:
        raise StoreError(f"Entry {entry.id} has not been minimized.")
    failure = handler_of(entry).replay(
        store.case(entry, entry.minimized if minimized else best(entry, False))
    )
    return Replayed(entry.failure.same_as(failure), failure)


def best(entry: QuarantineEntry, small: bool = True) -> FailureSample:
    """The sample to work with: by preference the minimized one, if `small`, and otherwise the user's own."""
    return entry.minimized if entry.minimized and (small or entry.sample.input is None) else entry.sample


def minimize(store: QuarantineStore, entry: QuarantineEntry, seconds: float) -> Minimized | Replayed:
    """Keeps the smallest case beside the original. Gives what a replay says instead, if that differs."""
    handler = handler_of(entry)
    case = store.case(entry, best(entry))
    failure = handler.replay(case)
    if failure is None or not entry.failure.same_as(failure):
        return Replayed(False, failure)
    reduction = Reduction(case, failure, handler.replay, seconds)
    complete = True
    try:
        handler.minimize(reduction)
    except OutOfTime:
        complete = False
    finally:  # Ctrl-C keeps what has been gained, too
        store.keep_minimized(entry.id, reduction.best, reduction.failure)
    return Minimized(handler.measure(case), handler.measure(reduction.best), reduction.attempts, complete)


def export(store: QuarantineStore, entry: QuarantineEntry, out: Path | None, *, regression: bool) -> Path:
    """Writes a bug report or a regression case, and never over another file."""
    name = (
        f"{entry.failure.outcome}_{entry.id}{CASE_SUFFIX}"
        if regression
        else f"wavesan-{entry.id}{REPORT_SUFFIX}"
    )
    path = Path(name) if out is None else out / name if out.is_dir() else out
    sample = best(entry)
    if regression:
        data = handler_of(entry).regression(store.case(entry, sample), sample.failure).encode()
    else:
        data = _report(store, entry, sample)
    try:
        if path.exists() and (not path.is_file() or path.read_bytes() != data):
            raise StoreError(f"{path} exists already; remove it, or choose another name with -o.")
        write_atomically(path, data)
    except OSError as error:
        raise StoreError(f"Cannot write {path}: {error.strerror}.") from None
    return path


def _report(store: QuarantineStore, entry: QuarantineEntry, sample: FailureSample) -> bytes:
    """Once there is a minimized input, only that goes in: the user's whole program may be a secret."""
    files = {
        "report.txt": "\n".join([*describe(store, entry), ""]).encode(),
        "entry.json": msgspec.json.format(msgspec.json.encode(entry)),
        "log.txt": entry.sample.log.encode(),
    }
    for name, blob in (("input.bin", sample.input), ("rejected-output.do-not-load", sample.output)):
        if blob is not None:
            files[name] = store.read(entry, blob)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def when(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(seconds))


def describe(store: QuarantineStore, entry: QuarantineEntry) -> list[str]:
    """An entry as a person reads it, with the code around the offending site."""
    sample, failure = entry.sample, entry.failure
    options = {name: value for name, value in sample.options.items() if value}
    seen = "once" if entry.count == 1 else f"{entry.count:,} times from {when(entry.first_seen)}"
    facts = {
        "seen": f"{seen}, last at {when(entry.last_seen)}",
        "input": f"{sample.source or 'from memory'}, {sample.input.size:,} bytes"
        if sample.input
        else sample.source,
        "also": ", ".join(source for source in entry.sources if source != sample.source),
        "kernel": failure.kernel,
        "options": " ".join(f"{name}={value}" for name, value in options.items()),
        "versions": ", ".join(f"{name} {version}" for name, version in sample.versions.items()),
        "minimized": entry.minimized and entry.minimized.input and f"{entry.minimized.input.size:,} bytes",
        "comment": entry.comment,
        "note": entry.note,
    }
    lines = [f"{entry.id}  {failure.outcome}  {entry.state}", failure.reason, ""]
    lines += [f"  {name:10}{value}" for name, value in facts.items() if value]
    return lines + _excerpts(store, entry)


def _excerpts(store: QuarantineStore, entry: QuarantineEntry) -> list[str]:
    small = best(entry)
    views = [
        ("minimized input" if entry.minimized else "input", small.input, small.failure, small.failure.site)
    ]
    if entry.failure.output_site is not None:
        views.append(("rejected output", entry.sample.output, entry.failure, entry.failure.output_site))
    lines = []
    for title, blob, failure, site in views:
        try:
            shown = handler_of(entry).excerpt(store.read(entry, blob), failure.kernel, site) if blob else []
        except StoreError as error:
            shown = [str(error)]
        if shown:
            lines += ["", f"In the {title}:", *(f"  {line}" for line in shown)]
    return lines

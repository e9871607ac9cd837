"""The data of a quarantine entry: a failure, its input, and its state in triage."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

import msgspec

from quarantine.migration import sentence_matches

FORMAT = 1

# Worst first: faults of our own, and then faults of the input. An outcome not listed counts as worst.
_SEVERITY = ("invalid", "aborted", "unsupported", "malformed")


class EntryState(StrEnum):
    OPEN = "open"
    FIXED = "fixed"
    EXPECTED = "expected"
    DUPLICATE = "duplicate"


class Failure(msgspec.Struct, frozen=True):
    outcome: str
    reason: str  # one sentence about this input
    cause: str  # a code, the same for all inputs that fail in this way, and never made from `reason`
    kernel: str | None = None
    site: int | None = None  # the offending instruction's address in the input
    output_site: int | None = None  # and in the rejected output

    def same_as(self, other: Failure | None) -> bool:
        if other is None or self.outcome != other.outcome:
            return False
        return self.cause == other.cause or sentence_matches(
            self.cause, other.cause, other.reason, other.kernel
        )


@dataclass(frozen=True)
class FailureCase:
    """All that a handler needs to try a failure again. `options` must be plain JSON."""

    data: bytes
    options: dict[str, Any] = field(default_factory=dict)


class Blob(msgspec.Struct, frozen=True):
    sha256: str
    size: int
    stored_size: int


class FailureSample(msgspec.Struct, frozen=True):
    """One input that fails, with all that came of it."""

    failure: Failure
    options: dict[str, Any]
    versions: dict[str, str]
    source: str = ""  # where the input came from
    log: str = ""
    input: Blob | None = None
    output: Blob | None = None
    note: str = ""  # why the files were not kept, if they were not

    @property
    def blobs(self) -> list[Blob]:
        return [blob for blob in (self.input, self.output) if blob is not None]


class QuarantineEntry(msgspec.Struct, frozen=True):
    """All failures with one cause."""

    id: str
    handler: str  # the entry point in "wavesan.quarantine" that can replay it
    sample: FailureSample  # the latest that could be kept
    first_seen: float
    last_seen: float
    count: int = 1
    state: EntryState = EntryState.OPEN
    comment: str = ""
    note: str = ""  # why the files of the latest occurrence were not kept, if they were not
    sources: tuple[str, ...] = ()  # of the latest few, newest first
    minimized: FailureSample | None = None
    format: int = FORMAT
    revision: int = 2  # absent in revision 1; see quarantine.migration

    @property
    def failure(self) -> Failure:
        return self.sample.failure

    @property
    def blobs(self) -> list[Blob]:
        return self.sample.blobs + (self.minimized.blobs if self.minimized else [])

    @property
    def urgency(self) -> tuple[bool, int, float]:
        """Sorts open entries first, then the worst, then the newest."""
        outcome = self.failure.outcome
        severity = _SEVERITY.index(outcome) if outcome in _SEVERITY else -1
        return self.state is not EntryState.OPEN, severity, -self.last_seen


def entry_id(handler: str, failure: Failure) -> str:
    key = f"{handler}\0{failure.outcome}\0{failure.cause}"
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()[:10]

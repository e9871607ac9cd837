"""The patcher's request and result types."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from patcher.probes import Instrumenter
    from quarantine.entry import Failure

DEFAULT_ENGINE = "record-replay"


class Outcome(StrEnum):
    MODIFIED = "modified"  # patched and validated
    UNCHANGED = "unchanged"  # nothing to instrument
    UNSUPPORTED = "unsupported"  # well-formed, but cannot be patched safely
    MALFORMED = "malformed"  # the input is not a sound code object
    INVALID = "invalid"  # our own output failed validation
    ABORTED = "aborted"  # a limit or a crash

    @property
    def committed(self) -> bool:
        return self in (Outcome.MODIFIED, Outcome.UNCHANGED)


class RequestError(Exception):
    """The request itself is wrong, so there is no outcome; the message is one sentence."""


@dataclass(frozen=True)
class PatchRequest:
    engine: str | Instrumenter = DEFAULT_ENGINE  # a name, or any instrumenter or edit that can be pickled
    kernels: tuple[str, ...] = ()  # globs; none for all kernels
    fail_closed: bool = False
    force: str | None = None  # a RegisterSource, for tests
    seconds: float | None = None  # by default, scaled to the input
    target: str | None = None  # these two choose among a container's objects
    object: str | None = None


@dataclass(frozen=True)
class KernelOutcome:
    name: str
    object: str  # SHA-256 of the original code object
    sites: int
    patched: int  # sites: all of them, or none
    rungs: tuple[str, ...] = ()  # the register sources that its probes used, under their JSON key
    reason: str = ""  # why it was left as it was


@dataclass(frozen=True)
class ObjectOutcome:
    """What became of one object of a file."""

    target: str
    label: str
    outcome: Outcome | None  # None: skipped
    sha256: str | None = None
    reason: str = ""
    file: str | None = None  # its name in an output folder


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    reason: str  # one sentence
    kernels: tuple[KernelOutcome, ...] = ()
    objects: tuple[ObjectOutcome, ...] = ()
    # From `patch`: the patched object, or the input if unchanged. Never set unless `outcome.committed`.
    data: bytes | None = field(default=None, repr=False)
    quarantine: str | None = None  # the entry's id
    warning: str = ""  # why the quarantine has less of this failure than it should
    failure: Failure | None = field(default=None, repr=False)
    rejected: bytes | None = field(default=None, repr=False)  # output that failed validation; never load it
    log: str = field(default="", repr=False)

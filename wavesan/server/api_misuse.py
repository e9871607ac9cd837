"""Turns the HIP calls that fail, and whose failure the program does not handle, into `invalid-call`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from cdna.hip.abi import Status, status_name
from cdna.hip.runtime import HipError
from engines.findings import Finding, FindingKind, Severity
from wavesan.server.callsites import HOST, Origin

# These tell of the machine, of a kernel or of wavesan, and not of a mistake in the call.
_NO_MISUSE = (Status.OutOfMemory, Status.NotSupported, Status.PeerAccessAlreadyEnabled, Status.NoBinaryForGpu)


class Misuse(HipError):
    """A refusal with its reason, and the earlier calls that bear on it, each with what it did."""

    def __init__(self, status: Status, reason: str, *related: tuple[str, Origin | None]) -> None:
        super().__init__(status, reason)
        self.reason, self.related = reason, related


class KernelFailed(HipError):
    """The call is sound, but an earlier kernel has faulted."""


@dataclass(frozen=True)
class _Failure:
    origin: Origin
    error: HipError

    def finding(self, outcome: str) -> Finding:
        error, origin = self.error, self.origin
        reason, related = (f"{error.reason} ", error.related) if isinstance(error, Misuse) else ("", ())
        return Finding(
            kind=FindingKind.INVALID_CALL,
            severity=Severity.ERROR,
            group=f"{origin.name} at {origin.frames[:1]}",
            accesses=(
                origin.access("fails", HOST),
                *(each.access(what, HOST) for what, each in related if each),
            ),
            message=f"{reason}{origin.name} returns {status_name(error.status)}, and {outcome}.",
        )


class FailedCalls:
    """Those of one process."""

    def __init__(self, report: Callable[[Finding], None]) -> None:
        self._report = report
        self._unread: dict[int, _Failure] = {}  # for each thread, the one that hipGetLastError would give
        self._last_read: _Failure | None = None  # unless the program has gone on with its work since

    def add(self, thread: int, origin: Origin, error: HipError, is_read: Callable[[], bool]) -> None:
        """`is_read` tells whether the program looks at what the call returns."""
        if earlier := self._unread.pop(thread, None):
            self._report_unread(earlier)
        if error.status not in _NO_MISUSE and not isinstance(error, KernelFailed):
            self._unread[thread] = _Failure(origin, error)
            if is_read():
                self.read(thread)

    def read(self, thread: int) -> None:
        self._last_read = self._unread.pop(thread, self._last_read)

    def carry_on(self) -> None:
        self._last_read = None

    def end(self) -> None:
        while self._unread:
            self._report_unread(self._unread.popitem()[1])

    def give_up(self) -> None:
        """The program failed. To read a status and then stop is not to handle it."""
        if (
            self._last_read and self._last_read.error.status != Status.InvalidDevice
        ):  # too few GPUs are no bug
            self._report(self._last_read.finding("the program then fails"))

    def _report_unread(self, failure: _Failure) -> None:
        self._report(failure.finding("the program never reads that status"))

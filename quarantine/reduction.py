"""Shrinking a failing input while it keeps failing in the same way."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from quarantine.entry import Failure, FailureCase

T = TypeVar("T")

_PIECES = 256


class OutOfTime(Exception):
    """Ends a reduction wherever it is. Its best case so far stands."""


class Reduction:
    """The smallest case known to give a failure."""

    def __init__(
        self,
        case: FailureCase,
        failure: Failure,
        replay: Callable[[FailureCase], Failure | None],
        seconds: float,
    ) -> None:
        self.best = case
        self.failure = failure  # as `best` gives it
        self.attempts = 0
        self._replay = replay
        self._deadline = time.monotonic() + seconds

    def attempt(self, case: FailureCase) -> bool:
        """Takes a case as the new best if it fails in the same way."""
        if time.monotonic() > self._deadline:
            raise OutOfTime
        self.attempts += 1
        failure = self._replay(case)
        if failure is None or not self.failure.same_as(failure):
            return False
        self.best, self.failure = case, failure
        return True

    def attempt_data(self, data: bytes) -> bool:
        return self.attempt(replace(self.best, data=data))


def fewest(items: Sequence[T], suffice: Callable[[list[T]], bool]) -> list[T]:
    """Drops runs of items, halving their length, until no single item can go."""
    kept = list(items)
    size = max(1, len(kept) // 2)
    while True:
        before, start = len(kept), 0
        while start < len(kept):
            candidate = kept[:start] + kept[start + size :]
            if suffice(candidate):
                kept = candidate
            else:
                start += size
        if size == 1 and len(kept) == before:
            return kept
        size = max(1, min(size, len(kept)) // 2)


def shrink_bytes(reduction: Reduction) -> None:
    """For input of no known shape: cuts its tail, drops what it can, and blanks what must keep its place."""
    step = len(reduction.best.data) // 2
    while step:
        if len(reduction.best.data) <= step or not reduction.attempt_data(reduction.best.data[:-step]):
            step //= 2
    data = reduction.best.data
    grain = max(1, len(data) // _PIECES)
    pieces = [data[start : start + grain] for start in range(0, len(data), grain)]
    pieces = fewest(pieces, lambda kept: reduction.attempt_data(b"".join(kept)))

    def blanked(kept: list[int]) -> bytes:
        wanted = set(kept)
        return b"".join(piece if index in wanted else bytes(len(piece)) for index, piece in enumerate(pieces))

    fewest(
        [index for index, piece in enumerate(pieces) if any(piece)],
        lambda kept: reduction.attempt_data(blanked(kept)),
    )

"""Spares a benchmark loop its checks: a launch that repeats an earlier one only gets that one's writes.

The emulator is deterministic. So a launch with the same code, grid and arguments, which finds the same bytes
wherever the earlier one read, does all that the earlier one did.
"""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from cdna.device import Allocation, Completion, Touched
from cdna.emulator import Emulator

NOTE = "Launches that repeated an earlier one, on the same data, were not checked again."

_KEPT_LAUNCHES = 256
_KEPT_BYTES = 256 << 20

# For each of a launch's storages: the offsets that were read, written, and updated by atomics.
_Footprint = tuple[tuple[tuple[range, ...], ...], ...]
_READS, _WRITES = (0, 2), (1, 2)


@dataclass(frozen=True)
class _Earlier:
    completion: Completion
    footprint: _Footprint
    # The address of each storage. None where two launches have shown that the result does not depend on it.
    addresses: tuple[int | None, ...]
    inputs: bytes | None = None  # a digest. The first launch has none, since its footprint was not yet known.
    outputs: bytes = b""


@dataclass(slots=True)
class Attempt:
    """A launch that is about to run, unless it is a repeat."""

    key: Hashable
    storages: Sequence[Allocation]
    earlier: _Earlier | None
    inputs: bytes | None
    repeated: Completion | None = None  # if so, its writes have been made


class Repeats:
    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator
        self._earlier: dict[Hashable, _Earlier] = {}  # the latest last
        self._bytes = 0  # of their outputs

    def begin(self, key: Hashable, storages: Sequence[Allocation]) -> Attempt:
        """`key` stands for the code, the grid and the arguments. `storages` are all that it may touch."""
        key = key, tuple(each.size for each in storages)
        earlier = self._take(key)
        inputs = self._digest(storages, earlier.footprint) if earlier else None
        attempt = Attempt(key, storages, earlier, inputs)
        if earlier and attempt.inputs and attempt.inputs == earlier.inputs:
            pairs = zip(earlier.addresses, storages, strict=True)
            if all(old in (None, new.address) for old, new in pairs):
                self._keep(key, earlier)
                attempt.repeated = self._repeat(earlier, storages)
        return attempt

    def end(self, attempt: Attempt, completion: Completion) -> None:
        """For a launch that was no repeat, and has run with nothing else in between."""
        storages, earlier, inputs = attempt.storages, attempt.earlier, attempt.inputs
        footprint = _footprint(completion, storages)
        if footprint is None or not completion.finished or completion.faults or completion.printed:
            return
        addresses = tuple(each.address for each in storages)
        latest = _Earlier(replace(completion, overwritten=None), footprint, addresses)
        if earlier and inputs and footprint == earlier.footprint:
            written = list(_spans(storages, footprint, _WRITES))
            if sum(size for _, size in written) <= _KEPT_BYTES and all(
                self._emulator.is_written(*each) for each in written
            ):
                outputs = b"".join(self._emulator.view(*each) for each in written)
                if (earlier.inputs, earlier.outputs) == (inputs, outputs):
                    pairs = zip(earlier.addresses, addresses, strict=True)
                    latest = replace(
                        latest, addresses=tuple(new if old == new else None for old, new in pairs)
                    )
                latest = replace(latest, inputs=inputs, outputs=outputs)
        self._keep(attempt.key, latest)

    def _digest(self, storages: Sequence[Allocation], footprint: _Footprint) -> bytes | None:
        """None if some of the bytes are unwritten, since what becomes of those must be checked."""
        digest = hashlib.sha256()
        for address, size in _spans(storages, footprint, _READS):
            if not self._emulator.is_written(address, size):
                return None
            digest.update(self._emulator.view(address, size))
        return digest.digest()

    def _repeat(self, earlier: _Earlier, storages: Sequence[Allocation]) -> Completion:
        rest = memoryview(earlier.outputs)
        for address, size in _spans(storages, earlier.footprint, _WRITES):
            self._emulator.write(address, rest[:size])
            rest = rest[size:]
        if None not in earlier.addresses:
            return earlier.completion
        touched = (Touched(each, *uses) for each, uses in zip(storages, earlier.footprint, strict=True))
        return replace(earlier.completion, footprint=tuple(touched))

    def _take(self, key: Hashable) -> _Earlier | None:
        if earlier := self._earlier.pop(key, None):
            self._bytes -= len(earlier.outputs)
        return earlier

    def _keep(self, key: Hashable, latest: _Earlier) -> None:
        self._take(key)
        self._earlier[key] = latest
        self._bytes += len(latest.outputs)
        while len(self._earlier) > _KEPT_LAUNCHES or self._bytes > _KEPT_BYTES:
            self._take(next(iter(self._earlier)))


def _footprint(completion: Completion, storages: Sequence[Allocation]) -> _Footprint | None:
    """None if the launch touched memory that is no argument of its own."""
    touched = {each.allocation.address: each for each in completion.footprint or ()}
    ours = [touched.pop(each.address, None) for each in storages]
    if touched or completion.footprint is None:
        return None
    return tuple((each.read, each.written, each.updated) if each else ((), (), ()) for each in ours)


def _spans(
    storages: Sequence[Allocation], footprint: _Footprint, uses: tuple[int, ...]
) -> Iterator[tuple[int, int]]:
    for storage, ranges in zip(storages, footprint, strict=True):
        for use in uses:
            for span in ranges[use]:
                yield storage.address + span.start, len(span)

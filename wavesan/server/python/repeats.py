"""Spares a benchmark loop its checks: a launch that repeats an earlier one only gets that one's writes.

The emulator is deterministic. So a launch with the same code, grid and arguments, which finds the same bytes
wherever the earlier one read, does all that the earlier one did.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from cdna.device import Allocation, Completion, Touched
from cdna.emulator import Emulator
from wavesan.frontend.messages import Argument, LaunchKernel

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


class Repeats:
    def __init__(self, emulator: Emulator) -> None:
        self._emulator = emulator
        self._earlier: dict[Hashable, _Earlier] = {}  # the latest last

    def run(
        self, launch: LaunchKernel, storages: Sequence[Allocation], dispatch: Callable[[], Completion]
    ) -> tuple[Completion, bool]:
        """Calls `dispatch`, unless the launch is a repeat. Gives its completion, and whether it was one."""
        arguments = tuple(_relative(each, storages) for each in launch.arguments)
        key = launch.image, launch.grid, arguments, tuple(each.size for each in storages)
        addresses = tuple(each.address for each in storages)
        earlier = self._earlier.pop(key, None)
        inputs = self._digest(storages, earlier.footprint) if earlier else None
        alike = earlier if earlier and inputs and inputs == earlier.inputs else None
        if alike and all(old in (None, new) for old, new in zip(alike.addresses, addresses, strict=True)):
            self._earlier[key] = alike
            return self._repeat(alike, storages), True

        completion = dispatch()
        footprint = _footprint(completion, storages)
        if footprint is None or not completion.finished or completion.faults or completion.printed:
            return completion, False
        latest = _Earlier(completion, footprint, addresses)
        size = sum(size for _, size in _spans(storages, footprint, _WRITES))
        if earlier and inputs and footprint == earlier.footprint and size <= _KEPT_BYTES:
            outputs = b"".join(self._emulator.view(*each) for each in _spans(storages, footprint, _WRITES))
            latest = replace(latest, inputs=inputs, outputs=outputs)
            if alike and alike.outputs == outputs:
                pairs = zip(alike.addresses, addresses, strict=True)
                latest = replace(latest, addresses=tuple(new if old == new else None for old, new in pairs))
        self._keep(key, latest)
        return completion, False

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
        touched = (Touched(each, *uses) for each, uses in zip(storages, earlier.footprint, strict=True))
        return replace(earlier.completion, footprint=tuple(touched))

    def _keep(self, key: Hashable, latest: _Earlier) -> None:
        kept = self._earlier
        kept[key] = latest
        while len(kept) > _KEPT_LAUNCHES or sum(len(each.outputs) for each in kept.values()) > _KEPT_BYTES:
            del kept[next(iter(kept))]


def _relative(argument: Argument, storages: Sequence[Allocation]) -> Hashable:
    """An argument, with an address as the number of its storage and an offset."""
    value = int.from_bytes(argument.value, "little")
    for number, storage in enumerate(storages):
        if argument.tensor and 0 <= value - storage.address < storage.size:
            return number, value - storage.address, argument.tensor.view.run, argument.tensor.view.axes
    return argument.value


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

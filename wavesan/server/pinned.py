"""Notices the CPU's stores into host memory that cannot be guarded, by comparing it with a copy."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from cdna.hip.runtime import HipError
from engines.streams import Touch, Use
from wavesan.server.backends import Backend
from wavesan.server.memory import Buffer, BufferAddress

T = TypeVar("T")


@dataclass
class _Copy(Generic[T]):
    data: bytes
    users: dict[str, T]  # for each stream, its last operation on these bytes


class PinnedWatch(Generic[T]):
    """Whether a store is a race is for the stream checker to say, so a copy kept too long does no harm.

    While a GPU runs a kernel, a change may be that kernel's.
    """

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self._copies: dict[Buffer, dict[range, _Copy[T]]] = {}
        self.running: dict[T, set[Buffer]] = {}  # kernels on a GPU, and the buffers in their arguments

    def watch(self, stream: str, operation: T, touches: Mapping[Buffer, Iterable[Touch]]) -> None:
        for buffer, each in touches.items():
            if buffer.on_host and not buffer.guarded:
                span = _hull(each)
                copies = self._copies.setdefault(buffer, {})
                if span not in copies:
                    copies[span] = _Copy(
                        self._backend.contents(BufferAddress(buffer, span.start), len(span)), {}
                    )
                copies[span].users[stream] = operation

    def stores(self, touches: Mapping[Buffer, Iterable[Touch]] | None = None) -> list[tuple[Buffer, Touch]]:
        """What the CPU has changed since last asked: anywhere, or around what an operation has just done."""
        found = []
        for buffer in self._copies if touches is None else touches.keys() & self._copies.keys():
            theirs = [] if touches is None else list(touches[buffer])
            near = _hull(theirs) if theirs else range(buffer.size)
            written = [span for touch in theirs if touch.use is not Use.READ for span in touch.ranges]
            for span, copy in self._copies[buffer].items():
                if span.start < near.stop and near.start < span.stop:
                    found += [(buffer, each) for each in self._changes(buffer, span, copy, written)]
        return found

    def _changes(
        self, buffer: Buffer, span: range, copy: _Copy[T], written: list[tuple[int, int]]
    ) -> list[Touch]:
        try:
            before, copy.data = (
                copy.data,
                self._backend.contents(BufferAddress(buffer, span.start), len(span)),
            )
        except HipError:  # the program has unmapped what it registered
            return []
        if before == copy.data or any(buffer in each for each in self.running.values()):
            return []
        changed = np.frombuffer(before, np.uint8) != np.frombuffer(copy.data, np.uint8)
        for start, end in written:
            changed[max(start - span.start, 0) : max(end - span.start, 0)] = False
        edges = np.flatnonzero(np.diff(changed, prepend=False, append=False)) + span.start
        ranges = tuple(zip(edges[::2].tolist(), edges[1::2].tolist(), strict=True))
        return [Touch(buffer.name, Use.WRITE, ranges, estimated=bool(self.running))] if ranges else []

    def forget(self, buffer: Buffer) -> None:
        self._copies.pop(buffer, None)

    def prune(self, is_over: Callable[[T], bool]) -> None:
        for buffer, copies in list(self._copies.items()):
            for span, copy in list(copies.items()):
                if all(map(is_over, copy.users.values())):
                    del copies[span]
            if not copies:
                del self._copies[buffer]


def _hull(touches: Iterable[Touch]) -> range:
    bounds = [(touch.ranges[0][0], touch.ranges[-1][1]) for touch in touches]
    return range(min(start for start, _ in bounds), max(end for _, end in bounds))

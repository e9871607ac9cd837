"""The device memory of one Python process, as the emulator and the stream checker know it."""

from __future__ import annotations

from bisect import bisect_right, insort
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from math import prod
from pathlib import Path

import numpy as np

from cdna.device import Allocation
from cdna.emulator import Emulator
from engines.checkers.view_bounds import pack_views
from wavesan.frontend.messages import HOST, Argument, Site, View


@dataclass(eq=False)
class Storage:
    """One allocation, of which any number of tensors are views."""

    allocation: Allocation
    key: str  # no other storage of the process ever has it
    stream: int  # the one that it was allocated on; HOST if it is not from torch's caching allocator
    site: Site | None = None  # where the program made it
    parameter: str = ""  # what the last kernel that was given it calls it

    @property
    def name(self) -> str:
        if self.parameter or not (self.site and self.site.file):
            return self.parameter or self.key
        return f"the tensor made at {Path(self.site.file).name}:{self.site.line}"


class Storages:
    def __init__(self, emulator: Emulator) -> None:
        self._emulator, self._serials = emulator, count(1)
        self._starts: list[int] = []
        self._at: dict[int, Storage] = {}
        # Unwritten, and the emulator is yet to be told. Most are written or freed before any kernel runs.
        self._unwritten: set[Storage] = set()

    def add(self, address: int, size: int, stream: int = HOST, *, writable: bool = True) -> Storage:
        key = f"tensor #{next(self._serials)}"
        allocation = self._emulator.adopt(address, size, key, external=False, writable=writable)
        self._at[address] = Storage(allocation, key, stream)
        insort(self._starts, address)
        return self._at[address]

    def remove(self, address: int) -> Storage:
        storage = self._at.pop(address)
        del self._starts[bisect_right(self._starts, address) - 1]
        self._unwritten.discard(storage)
        self._emulator.free(storage.allocation)
        return storage

    def find(self, address: int) -> Storage | None:
        index = bisect_right(self._starts, address)
        storage = self._at[self._starts[index - 1]] if index else None
        return storage if storage and address < storage.allocation.address + storage.allocation.size else None

    def leave_unwritten(self, address: int, site: Site) -> None:
        if storage := self._at.get(address):
            storage.site = site
            self._unwritten.add(storage)

    def write(self, view: View, site: Site) -> None:
        """Takes note that one of torch's operators has written a view."""
        if not view.run or (storage := self.find(view.address)) is None:
            return
        storage.site = storage.site or site
        if storage in self._unwritten:
            self._unwritten.remove(storage)
            if view.run == storage.allocation.size:
                return
            self._emulator.mark_unwritten(storage.allocation.address, storage.allocation.size)
        if not view.axes:
            self._emulator.mark_written(view.address, view.run)
        elif not self._emulator.is_written(view.address, view.extent):
            self._emulator.mark_written(_starts(view), view.run)

    @contextmanager
    def bound(self, arguments: Sequence[Argument]) -> Iterator[list[Storage]]:
        """Within it, a kernel may be launched with these arguments. Gives their storages, in their order.

        Findings name a storage by its parameters, and the kernel may store only to the views that it has.
        """
        while self._unwritten:
            allocation = self._unwritten.pop().allocation
            self._emulator.mark_unwritten(allocation.address, allocation.size)
        borrowed = self._borrow(arguments)
        given: dict[Storage, list[Argument]] = {}
        for argument in arguments:
            if storage := self.find(int.from_bytes(argument.value, "little")):
                given.setdefault(storage, []).append(argument)
        try:
            for storage, its in given.items():
                storage.parameter = " or ".join(dict.fromkeys(each.name for each in its))
                views = [each.tensor.view for each in its if each.tensor]
                whole = len(views) < len(its) or any(each.run == storage.allocation.size for each in views)
                self._emulator.annotate(
                    storage.allocation, storage.name, None if whole else pack_views(map(_rising, views))
                )
            yield list(given)
        finally:
            for storage in given:
                self._emulator.annotate(storage.allocation, storage.name)
            for storage in borrowed:
                self.remove(storage.allocation.address)

    def _borrow(self, arguments: Sequence[Argument]) -> list[Storage]:
        """Makes device memory of the arguments in ordinary memory. Those that overlap share a storage."""
        spans: list[tuple[int, int, bool]] = []
        for start, stop, writable in sorted(each.tensor.storage for each in arguments if each.tensor):
            if spans and start < spans[-1][1]:
                spans[-1] = spans[-1][0], max(stop, spans[-1][1]), writable or spans[-1][2]
            elif start < stop and not self.find(start):
                spans.append((start, stop, writable))
        return [self.add(start, stop - start, writable=writable) for start, stop, writable in spans]


def _rising(view: View) -> View:
    return view if view.rising else View(view.address, view.extent)


def _starts(view: View) -> np.ndarray:
    starts = np.array([view.address], np.uint64)
    for stride, length in view.axes:
        starts = np.add.outer(starts, np.arange(length, dtype=np.uint64) * np.uint64(stride)).ravel()
    return starts


@dataclass(frozen=True)
class Runs(Sequence[tuple[int, int]]):
    """The (start, end) of each run of a view, worked out only when it is asked for."""

    view: View

    def __len__(self) -> int:
        return prod(length for _, length in self.view.axes)

    def __getitem__(self, index: int) -> tuple[int, int]:  # type: ignore[override]
        start, index = self.view.address, range(len(self))[index]
        for stride, length in reversed(self.view.axes):
            index, place = divmod(index, length)
            start += stride * place
        return start, start + self.view.run

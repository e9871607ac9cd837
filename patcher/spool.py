"""Keeps large data out of memory: in a temporary file, or unmade until it is asked for."""

from __future__ import annotations

import mmap
import os
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast, overload

Item = TypeVar("Item")
Edits = Sequence[tuple[int, bytes]]  # offsets, each with the bytes to write there

_CHUNK = 1 << 20


class Spool:
    """A file with no name, which only grows. Forked processes can read what was in it."""

    def __init__(self, folder: Path | None) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 (it lasts as long as this does)
        weakref.finalize(self, self._file.close)

    def add(self, data: bytes | bytearray) -> range:
        start = self._file.tell()
        self._file.write(data)
        self._file.flush()
        return range(start, start + len(data))

    def read(self, span: range) -> bytes:
        return os.pread(self._file.fileno(), len(span), span.start)

    def contents(self) -> bytes:
        """All of it, as a read-only mapping, which serves as bytes do."""
        mapping = _Mapping(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        mapping.spool = self
        return cast(bytes, mapping)


class _Mapping(mmap.mmap):
    """Its slices are read from the file, since a mapped page stays resident once it is touched."""

    spool: Spool

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, slice) and key.step is None:
            return self.spool.read(range(len(self))[key])
        return super().__getitem__(key)


def joined(parts: Iterable[bytes | bytearray], folder: Path | None) -> bytes:
    """As `b"".join`, but in a temporary file. Read the result in slices, or with `chunks`."""
    spool = Spool(folder)
    for part in parts:
        spool.add(part)
    return spool.contents()


def chunks(data: bytes, edits: Edits = (), size: int | None = None) -> Iterator[bytes | bytearray]:
    """The first `size` bytes, or all, with the edits made."""
    size = len(data) if size is None else min(size, len(data))
    return (edited(data, range(start, min(start + _CHUNK, size)), edits) for start in range(0, size, _CHUNK))


def edited(data: bytes, span: range, edits: Edits) -> bytearray:
    """A slice of the data as it would be after the edits."""
    start, stop = span.start, span.stop
    part = bytearray(data[start:stop])
    for offset, content in edits:
        if offset < stop and start < offset + len(content):
            inside = content[max(0, start - offset) : stop - offset]
            part[max(0, offset - start) : offset + len(content) - start] = inside
    return part


class OnDemand(Sequence[Item]):
    """Makes an item from its index each time that it is asked for."""

    def __init__(self, count: int, make: Callable[[int], Item]) -> None:
        self._indices, self._make = range(count), make

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[Item]:
        return map(self._make, self._indices)

    @overload
    def __getitem__(self, index: int) -> Item: ...

    @overload
    def __getitem__(self, index: slice) -> list[Item]: ...

    def __getitem__(self, index: int | slice) -> Item | list[Item]:
        chosen = self._indices[index]
        return self._make(chosen) if isinstance(chosen, int) else list(map(self._make, chosen))

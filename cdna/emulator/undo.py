"""Keeps what a dispatch overwrites, so that it can be undone. The cost follows what it writes."""

import ctypes
from collections.abc import Iterable, Sequence
from typing import Any

from cdna.device import Touched
from cdna.emulator.host_memory import host_bytes
from cdna.emulator.memory import AllocationPart, MappedAllocation


class Backups:
    """Native code copies each page of a region before its first write, into memory that `close` frees."""

    def __init__(self, dispatch: Any, regions: Sequence[tuple[MappedAllocation, AllocationPart]]) -> None:
        self._dispatch, self._regions = dispatch, regions
        self._copies = (ctypes.c_uint64 * len(regions))()
        dispatch.backups = ctypes.addressof(self._copies)

    def overwritten(self, footprint: Iterable[Touched]) -> tuple[tuple[int, bytes], ...] | None:
        """The address and the former bytes of each range that was written; None if memory ran out."""
        if self._dispatch.backup_failed:
            return None
        written = {each.allocation: (*each.written, *each.updated) for each in footprint}
        pieces = []
        for (block, part), copy in zip(self._regions, self._copies, strict=True):
            former = host_bytes(copy, part.end - part.start) if copy else None
            shift = part.start - block.allocation.address
            for span in written.get(block.allocation, ()):
                start, stop = max(span.start - shift, 0), max(span.stop - shift, 0)
                if former and (data := bytes(former[start:stop])):
                    pieces.append((part.start + start, data))
        return tuple(pieces)

    def close(self) -> None:
        free = ctypes.CDLL(None).free
        for copy in filter(None, self._copies):
            free(ctypes.c_void_p(copy))

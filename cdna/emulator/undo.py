"""Keeps what a dispatch overwrites, so that it can be undone. The cost follows what it writes."""

import ctypes
import re
from collections.abc import Iterable, Sequence
from typing import Any

from cdna.device import Touched
from cdna.emulator.core.regions import BACKUP_PAGE
from cdna.emulator.host_memory import host_bytes
from cdna.emulator.memory import AllocationPart, MappedAllocation


class Backups:
    """Native code copies each page of a region before its first write, into memory that `close` frees.

    That memory has the region's bytes, then their mask of unwritten bits, and then a flag for each page.
    """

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

    @property
    def can_restore(self) -> bool:
        """Not if someone else may have written the rest of a page meanwhile."""
        is_external = any(block.external for block, _, _ in self._written())
        return not self._dispatch.backup_failed and not is_external

    def restore(self) -> None:
        """Puts back every page that was written, and with it which of its bits were unwritten."""
        for block, part, copy in self._written():
            size = part.end - part.start
            flags = ctypes.string_at(copy + 2 * size, -(-size // BACKUP_PAGE))
            for pages in re.finditer(rb"[^\0]+", flags):
                first, stop = pages.start() * BACKUP_PAGE, min(pages.end() * BACKUP_PAGE, size)
                ctypes.memmove(part.start + first, copy + first, stop - first)
                block.shadow.put_back(part.start + first, copy + size + first, stop - first)

    def _written(self) -> list[tuple[MappedAllocation, AllocationPart, int]]:
        return [(*region, copy) for region, copy in zip(self._regions, self._copies, strict=True) if copy]

    def close(self) -> None:
        free = ctypes.CDLL(None).free
        for copy in filter(None, self._copies):
            free(ctypes.c_void_p(copy))

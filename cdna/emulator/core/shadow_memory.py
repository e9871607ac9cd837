"""Keeps, for an allocation, a mask of the bits that nothing has written. The host and kernels both change it.

Most allocations have no mask, since all their bits are written. A mask's pages cost nothing until they are
touched, so that of memory which starts unwritten is kept inverted.
"""

import ctypes
import mmap
from typing import Any

from cdna import native
from cdna.device import DeviceError
from cdna.emulator.core.layout import ShadowMemory
from cdna.emulator.host_memory import NO_RESERVE, host_bytes, libc
from cdna.native import function, i32, inline, u64

_MARGIN = 64  # lanes may read a little beyond either end
_PROTECTION = mmap.PROT_READ | mmap.PROT_WRITE
_FLAGS = mmap.MAP_PRIVATE | mmap.MAP_ANON | NO_RESERVE
_PIECE = 1 << 16
_INVERSE = bytes(reversed(range(256)))


@inline
def place_of(shadow: ShadowMemory, address: u64) -> u64:
    """Where the mask of a byte is; 0 if the allocation has none."""
    return shadow.base + address - shadow.start if shadow.base else u64(0)


@function
def create(shadow: ShadowMemory) -> None:
    """Gives an allocation a mask in which all is written, if it has none."""
    if not shadow.base and not shadow.is_hosts:
        size = shadow.size + 3 * _MARGIN
        pages = native.external("mmap", u64, 0, size, i32(_PROTECTION), i32(_FLAGS), i32(-1), 0)
        base = pages + _MARGIN + shadow.start % _MARGIN
        if pages + 1 and native.compare_exchange(native.field_pointer(shadow, "base"), 0, base):
            native.external("munmap", i32, pages, size)


class HostShadow:
    """The host's side of one allocation's mask. Addresses must lie in the allocation."""

    def __init__(self, start: int, size: int) -> None:
        self.record: Any = native.ctype(ShadowMemory)(start=start, size=size)
        self._written_until = start  # as far as is known

    def release(self) -> None:
        """Makes all of the allocation written."""
        record = self.record
        if record.base:
            libc().munmap(record.base - record.base % mmap.PAGESIZE, record.size + 3 * _MARGIN)
        record.base, record.inverted, self._written_until = 0, 0, record.start

    def mark(self, address: int, size: int, *, written: bool) -> None:
        if size >= self.record.size:
            self.release()
            if size and not written:
                self._create()
                self.record.inverted = 0xFFFFFFFF
        elif size and (self.record.base or not written):
            self._create()
            ctypes.memset(self._place(address), self._byte(written), size)

    def mark_rows(self, starts: Any, size: int) -> None:
        """Marks `size` bytes as written at each address in a NumPy array."""
        import numpy as np  # noqa: PLC0415 (only a caller that has loaded it comes here)

        if self.record.base and size:
            masks = np.frombuffer(host_bytes(self.record.base, self.record.size), np.uint8)
            rows = np.lib.stride_tricks.sliding_window_view(masks, size, writeable=True)
            rows[starts - self.record.start] = self._byte(True)

    def put_back(self, address: int, masks: int, size: int) -> None:
        """`masks` is the address of a copy of the mask, which is zeros if there was none."""
        if self.record.base:
            ctypes.memmove(self._place(address), masks, size)

    def is_written(self, address: int, size: int) -> bool:
        return self._first_unwritten(address, address + size) is None

    def copy(self, target: int, other: "HostShadow", source: int, size: int) -> None:
        if self.record.is_hosts or other.is_written(source, size):
            self.mark(target, size, written=True)
            return
        self._create()
        if other.record.inverted == self.record.inverted:
            ctypes.memmove(self._place(target), other._place(source), size)
            return
        for done in range(0, size, _PIECE):
            masks = ctypes.string_at(other._place(source + done), min(_PIECE, size - done))
            ctypes.memmove(self._place(target + done), masks.translate(_INVERSE), len(masks))

    def release_if_written(self) -> None:
        """Frees the mask once kernels have written everything. All calls together read it about twice."""
        start, end = self.record.start, self.record.start + self.record.size
        found = self._first_unwritten(self._written_until, end) or self._first_unwritten(
            start, self._written_until
        )
        if found:
            self._written_until = found
        else:
            self.release()

    def _first_unwritten(self, start: int, end: int) -> int | None:
        """The start of the first piece that is not all written."""
        for address in range(start, end, _PIECE) if self.record.base else ():
            size = min(_PIECE, end - address)
            if ctypes.string_at(self._place(address), size) != bytes([self._byte(True)]) * size:
                return address
        return None

    def _create(self) -> None:
        if not self.record.base:
            pages = libc().mmap(0, self.record.size + 3 * _MARGIN, _PROTECTION, _FLAGS, -1, 0)
            if pages == -1:
                raise DeviceError("The host has too little memory to track which device memory is written.")
            self.record.base = pages + _MARGIN + self.record.start % _MARGIN

    def _place(self, address: int) -> int:
        return int(self.record.base + address - self.record.start)

    def _byte(self, written: bool) -> int:
        return 0xFF if written == bool(self.record.inverted) else 0

"""Device memory. A device address is the host's address of the same byte, so kernels need no translation."""

import ctypes
import errno
import mmap
import os
import struct
import weakref
from array import array
from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable
from dataclasses import dataclass

from cdna.device import Allocation, DeviceError
from cdna.emulator.core.shadow_memory import HostShadow
from cdna.emulator.host_memory import NO_RESERVE, host_bytes, libc

# Linux leaves this part of a process empty, so a client can map the same addresses, and runs repeat them.
ARENA = range(0x1000_0000_0000, 0x5000_0000_0000)
GUARD_BYTES = 16 << 20  # at least this much is left unmapped behind each allocation

_DETOUR = 64 << 30  # past addresses that someone else has taken
_HUGE_PAGE = 2 << 20
_FIXED_NOREPLACE = 0x100000
_REGION = struct.Struct("<QQIHHQQ")  # core.layout.MappedRegion


@dataclass(frozen=True)
class AllocationPart:
    """A part of an allocation that kernels can reach."""

    start: int
    end: int
    writable: bool = True


@dataclass
class MappedAllocation:
    allocation: Allocation
    sections: tuple[AllocationPart, ...]
    pages: range | None  # what we mapped for it
    adopted: bool = False
    external: bool = False  # someone else may change it while a kernel runs
    tool: bool = False
    silent: bool = False  # observers are not told of accesses to it
    views: "array[int] | None" = None  # for MappedRegion.views

    def __post_init__(self) -> None:
        self.shadow = HostShadow(self.allocation.address, self.allocation.size)


Owner = tuple[MappedAllocation, AllocationPart]


def _row(block: MappedAllocation, part: AllocationPart) -> bytes:
    shadow, views = ctypes.addressof(block.shadow.record), _address(block.views)
    return _REGION.pack(part.start, part.end, part.writable, block.tool, block.silent, shadow, views)


def _start_of(owner: Owner) -> int:
    return owner[0].allocation.address


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _address(words: "array[int] | None") -> int:
    return words.buffer_info()[0] if words else 0


def _map(pages: range, descriptor: int | None, offset: int) -> bool:
    """False if the addresses are taken."""
    sharing = mmap.MAP_PRIVATE | mmap.MAP_ANON if descriptor is None else mmap.MAP_SHARED
    flags, protection = sharing | NO_RESERVE | _FIXED_NOREPLACE, mmap.PROT_READ | mmap.PROT_WRITE
    file = (-1, 0) if descriptor is None else (descriptor, offset)
    placed = libc().mmap(pages.start, len(pages), protection, flags, *file)
    if placed == -1 and ctypes.get_errno() != errno.EEXIST:
        reason = os.strerror(ctypes.get_errno()).lower()
        raise DeviceError(f"The emulator cannot map {len(pages):,} bytes of device memory: {reason}.")
    if placed not in (-1, pages.start):  # a kernel older than 4.17 takes the address as a hint
        libc().munmap(placed, len(pages))
    return bool(placed == pages.start)


def _release(blocks: dict[int, MappedAllocation], descriptor: int | None) -> None:
    for block in blocks.values():
        block.shadow.release()
        if block.pages:
            libc().munmap(block.pages.start, len(block.pages))
    blocks.clear()
    if descriptor is not None:
        os.close(descriptor)


class DeviceMemory:
    """Addresses are not used again until the arena has been used up, so a stale pointer is out of bounds."""

    def __init__(self, shared: bool) -> None:
        self.descriptor = os.memfd_create("wavesan-device") if shared else None
        self._file_size = 0
        self._blocks: dict[int, MappedAllocation] = {}
        self._starts: list[int] = []
        self._masked: set[HostShadow] = set()  # those of which the host has marked a part as unwritten
        self._cursor = ARENA.start
        self._rows, self._owners = bytearray(), list[Owner]()  # the table of regions, and what each is
        self._table: tuple[bytes, list[Owner]] | None = None  # the copy that dispatches get
        self.close = weakref.finalize(self, _release, self._blocks, self.descriptor)

    def allocate(self, size: int, name: str, tight: int | None = None) -> MappedAllocation:
        if size < 0 or size > len(ARENA) // 8:
            raise DeviceError(f"The emulator cannot allocate {size:,} bytes.")
        if tight is not None and (tight <= 0 or tight & tight - 1 or tight > mmap.PAGESIZE):
            raise DeviceError(f"An alignment must be a power of two up to {mmap.PAGESIZE}, not {tight}.")
        pages = self._place(_round_up(max(size, 1), mmap.PAGESIZE))
        start = pages.start if tight is None else pages.stop - _round_up(max(size, 1), tight)
        return self._add(
            MappedAllocation(Allocation(start, size, name), (AllocationPart(start, start + size),), pages)
        )

    def _place(self, size: int) -> range:
        for _ in range(len(ARENA) // _DETOUR):
            if self._cursor + size > ARENA.stop:
                self._cursor = ARENA.start
            pages = range(self._cursor, self._cursor + size)
            if self.descriptor is not None and pages.stop - ARENA.start > self._file_size:
                self._file_size = pages.stop - ARENA.start
                os.ftruncate(self.descriptor, self._file_size)
            if _map(pages, self.descriptor, pages.start - ARENA.start):
                self._cursor = _round_up(pages.stop + max(size, GUARD_BYTES), _HUGE_PAGE)
                return pages
            self._cursor = _round_up(self._cursor + 1, _DETOUR)
        raise DeviceError("The emulator found no free addresses for device memory.")

    def adopt(
        self, allocation: Allocation, descriptor: int | None, offset: int, writable: bool = True
    ) -> MappedAllocation:
        start, end = allocation.address, allocation.address + allocation.size
        before = self._before(max(end - 1, start))
        taken = before and before.allocation.address + max(before.allocation.size, 1) > start
        pages = None
        if descriptor is not None:
            skew = start % mmap.PAGESIZE
            if offset % mmap.PAGESIZE != skew:
                raise DeviceError("A mapping's address and file offset must agree within a page.")
            pages = range(start - skew, _round_up(end, mmap.PAGESIZE))
            taken = taken or not _map(pages, descriptor, offset - skew)
        if taken:
            raise DeviceError(f"The {allocation.size:,} bytes at {start:#x} overlap memory that is in use.")
        return self._add(
            MappedAllocation(
                allocation, (AllocationPart(start, end, writable),), pages, adopted=True, external=True
            )
        )

    def _add(self, block: MappedAllocation) -> MappedAllocation:
        self._blocks[block.allocation.address] = block
        insort(self._starts, block.allocation.address)
        self.changed(block)
        return block

    def changed(self, block: MappedAllocation) -> None:
        """Writes a block's rows of the table anew."""
        start = block.allocation.address
        first, last = (search(self._owners, start, key=_start_of) for search in (bisect_left, bisect_right))
        owners = [(block, part) for part in block.sections if start in self._blocks]
        self._owners[first:last] = owners
        self._rows[first * _REGION.size : last * _REGION.size] = b"".join(_row(*each) for each in owners)
        self._table = None

    def block(self, allocation: Allocation) -> MappedAllocation:
        if allocation.address not in self._blocks:
            raise DeviceError(f"No allocation starts at {allocation.address:#x}.")
        return self._blocks[allocation.address]

    def free(self, allocation: Allocation) -> None:
        block = self.block(allocation)
        block.shadow.release()
        self._masked.discard(block.shadow)
        del self._blocks[allocation.address]
        del self._starts[bisect_right(self._starts, allocation.address) - 1]
        self.changed(block)
        if block.pages:
            if self.descriptor is not None and not block.adopted:
                libc().madvise(block.pages.start, len(block.pages), mmap.MADV_REMOVE)
            libc().munmap(block.pages.start, len(block.pages))

    def _before(self, address: int) -> MappedAllocation | None:
        index = bisect_right(self._starts, address)
        return self._blocks.get(self._starts[index - 1]) if index else None

    def find(self, address: int) -> MappedAllocation | None:
        block = self._before(address)
        return block if block and address < block.allocation.address + block.allocation.size else None

    def nearest(self, address: int) -> Allocation | None:
        """The allocation that a stray address most likely came from."""

        def distance(allocation: Allocation) -> int:
            return max(allocation.address - address, address - allocation.address - allocation.size)

        index = bisect_right(self._starts, address)
        neighbours = [self._blocks[start].allocation for start in self._starts[max(index - 1, 0) : index + 1]]
        near = [each for each in neighbours if distance(each) < max(each.size, GUARD_BYTES) // 2]
        return min(near, key=distance, default=None)

    def view(self, address: int, size: int) -> memoryview:
        if size == 0:
            return memoryview(bytearray())
        self.holding(address, size)
        return host_bytes(address, size)

    def mark_unwritten(self, address: int, size: int) -> None:
        shadow = self.holding(address, size).shadow
        shadow.mark(address, size, written=False)
        self._masked.add(shadow)

    def release_full_masks(self, among: Iterable[Allocation] | None) -> None:
        """With None, of all allocations."""
        shadows = self._masked if among is None else {self.block(each).shadow for each in among}
        for shadow in self._masked & shadows:
            shadow.release_if_written()
            if not shadow.record.base:
                self._masked.remove(shadow)

    def holding(self, address: int, size: int) -> MappedAllocation:
        block = self.find(address)
        if size < 0 or block is None or address + size > block.allocation.address + block.allocation.size:
            raise DeviceError(f"The {size:,} bytes at {address:#x} are not inside one allocation.")
        return block

    def regions(self) -> tuple[bytes, list[Owner]]:
        """The table that native code checks addresses against, and what each of its entries is."""
        if self._table is None:
            self._table = bytes(self._rows), self._owners.copy()
        return self._table

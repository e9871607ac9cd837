"""The memory that a process has told HIP about."""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

from cdna.device import Allocation
from cdna.hip.abi import Status
from wavesan.server.api_misuse import Misuse
from wavesan.server.callsites import Origin


class MemoryKind(IntEnum):
    """The first three are hipMemoryType's."""

    PINNED = 1
    DEVICE = 2
    MANAGED = 3
    REGISTERED = 4  # the program's own, pinned afterwards
    VARIABLE = 5  # in a module


@dataclass(eq=False)
class Buffer:
    kind: MemoryKind
    device: int
    allocation: Allocation  # as kernels see it
    host: int  # its address for the CPU, which differs only for some registered memory
    flags: int = 0
    allocated_by: Origin | None = None
    freed_by: Origin | None = None  # after a free in stream order, it stays until the host knows of that
    guarded: bool = False  # the CPU's accesses to it can be seen
    holders: int = 1  # the processes that have it
    is_shared: bool = False  # another process may have opened it
    mapped: list[range] | None = None  # of reserved addresses: the offsets that may be used

    @property
    def name(self) -> str:
        return self.allocation.name

    @property
    def size(self) -> int:
        return self.allocation.size

    @property
    def on_host(self) -> bool:
        """Whether the CPU may use it directly."""
        return self.kind not in (MemoryKind.DEVICE, MemoryKind.VARIABLE)

    def overrun(self, offset: int, size: int) -> Misuse:
        reason = f"{size:,} bytes from offset {offset:,} do not fit in the {self.size:,} of {self.name}."
        return Misuse(Status.InvalidValue, reason, ("allocated", self.allocated_by))


@dataclass(eq=False)
class PhysicalMemory:
    """What hipMemCreate makes. Its bytes lie in the reserved buffer while it is mapped."""

    size: int
    device: int
    saved: bytes | None = None  # since it was unmapped
    is_mapped: bool = False


@dataclass(eq=False)
class Mapping:
    physical: PhysicalMemory
    size: int
    accessible: bool = False


@dataclass(frozen=True)
class BufferAddress:
    """An address in a buffer, or else in pageable memory."""

    buffer: Buffer | None
    offset: int

    @property
    def address(self) -> int:
        return self.offset + (self.buffer.host if self.buffer else 0)

    def __add__(self, step: int) -> BufferAddress:
        return BufferAddress(self.buffer, self.offset + step)


class Buffers:
    def __init__(self) -> None:
        self._starts: list[int] = []
        self._at: dict[int, Buffer] = {}
        self.registered: list[Buffer] = []

    def __iter__(self) -> Iterator[Buffer]:
        return iter(dict.fromkeys(self._at.values()))

    def add(self, buffer: Buffer) -> Buffer:
        for start in {buffer.host, buffer.allocation.address}:
            if start not in self._at:
                insort(self._starts, start)
            self._at[start] = buffer
        if buffer.kind is MemoryKind.REGISTERED:
            self.registered.append(buffer)
        return buffer

    def remove(self, buffer: Buffer) -> None:
        if buffer in self.registered:
            self.registered.remove(buffer)
        for start in {buffer.host, buffer.allocation.address}:
            if self._at.get(start) is buffer:
                del self._at[start], self._starts[bisect_right(self._starts, start) - 1]

    def holding(self, address: int) -> Buffer | None:
        index = bisect_right(self._starts, address)
        if not index:
            return None
        buffer = self._at[start := self._starts[index - 1]]
        return buffer if address - start < (buffer.size or 1) else None

    def place(self, address: int, size: int = 0) -> BufferAddress:
        """Raises Misuse if the bytes start in a buffer and run past its end."""
        if (buffer := self.holding(address)) is None:
            return BufferAddress(None, address)
        offset = address - self._starts[bisect_right(self._starts, address) - 1]
        if offset + size > buffer.size:
            raise buffer.overrun(offset, size)
        if (
            size
            and buffer.mapped is not None
            and not any(each.start <= offset <= each.stop - size for each in buffer.mapped)
        ):
            raise Misuse(
                Status.InvalidValue, f"Not all of those bytes of {buffer.name} are mapped and accessible."
            )
        return BufferAddress(buffer, offset)

    def within(self, start: int, end: int) -> list[Buffer]:
        """The buffers that start in a range: one allocation, or the variables of a module."""
        first, last = bisect_left(self._starts, start), bisect_left(self._starts, end)
        return [self._at[address] for address in self._starts[first:last]]

    def starting_at(self, address: int) -> Buffer | None:
        buffer = self._at.get(address)
        return None if buffer is None or buffer.freed_by else buffer

"""The memory behind a device `malloc`. ROCm's device library manages it, and asks the host only for slabs."""

from cdna.emulator.memory import DeviceMemory

_STATE_BYTES = 128 << 10  # the library's own tables, which start as zeros
_HEAP_BYTES = 256 << 20
_SLAB_BYTES, _PAGE_BYTES = 2 << 20, 4096


class DeviceHeap:
    def __init__(self, memory: DeviceMemory) -> None:
        state, slabs = (
            memory.allocate(_STATE_BYTES, "the state of malloc"),
            memory.allocate(_HEAP_BYTES, "the heap"),
        )
        state.silent = True  # its lock-free tables order nothing, and are no races
        memory.changed(state)
        self.state_address = state.allocation.address
        self._next, self._end = slabs.allocation.address, slabs.allocation.address + _HEAP_BYTES
        self._memory = memory
        self._sizes: dict[int, int] = {}
        self._free: dict[int, list[int]] = {}  # by size

    def is_header(self, address: int) -> bool:
        """Whether it lies in the start of a slab, where the library keeps one bit for each block."""
        slab = address - address % _SLAB_BYTES
        if self._sizes.get(slab) != _SLAB_BYTES:
            return False
        kind = self._memory.view(slab, 1)[0] % 16
        block_bytes = (24 if kind % 2 else 16) << kind // 2
        return address - slab < 16 + _SLAB_BYTES // block_bytes // 8

    def serve(self, address: int, size: int) -> int:
        """Frees what is at the address or, if that is 0, allocates. Gives 0 when the heap is used up."""
        if address:
            if address in self._sizes:
                self._free.setdefault(self._sizes.pop(address), []).append(address)
            return 0
        # The library finds a block's slab by rounding its address down.
        start = self._next + -self._next % (_SLAB_BYTES if size == _SLAB_BYTES else _PAGE_BYTES)
        if start + size <= self._end:  # new memory comes first, since a block's reuse would look like a race
            self._next = start + size
        elif self._free.get(size):
            start = self._free[size].pop()
        else:
            return 0
        self._sizes[start] = size
        return start

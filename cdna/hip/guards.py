"""Allocates GPU memory with unused bytes around it, and keeps freed memory from being used again at once.

An access to such a guard zone is surely a bug, and harms nothing. Any other address may be valid, since the
runtime has memory of its own that kernels use.
"""

from collections import deque
from collections.abc import Callable
from functools import partial

from cdna.device import Allocation, GuardZone
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError, Runtime

_SMALLEST_ZONE, _LARGEST_ZONE = 4096, 1 << 20
_KEPT_BYTES = 256 << 20  # of freed memory
_NULL = GuardZone(range(1 << 16), None)  # Linux maps nothing there


class GuardedMemory:
    def __init__(self, runtime: Runtime, when_idle: Callable[[Callable[[], object]], None]) -> None:
        self._runtime, self._when_idle = runtime, when_idle
        self._blocks: dict[Allocation, range] = {}  # with their zones; the freed ones that are kept too
        self._freed: deque[Allocation] = deque()
        self._freed_bytes = 0

    def allocate(self, size: int, name: str, flags: int, *, in_front: bool) -> Allocation:
        """A program's own buffers get no zone in front, since some HIP calls need a block's first byte."""
        zone = min(max(size - size % _SMALLEST_ZONE, _SMALLEST_ZONE), _LARGEST_ZONE)
        total = zone * in_front + size + zone
        try:
            start = self._runtime.ask("hipExtMallocWithFlags", total, flags)
        except HipError as error:
            if error.status != Status.OutOfMemory or not self._freed:
                raise
            self._release_down_to(0)
            return self.allocate(size, name, flags, in_front=in_front)
        allocation = Allocation(start + zone * in_front, size, name)
        self._blocks[allocation] = range(start, start + total)
        return allocation

    def __contains__(self, allocation: Allocation) -> bool:
        return allocation in self._blocks

    def free(self, allocation: Allocation) -> None:
        self._when_idle(partial(self._runtime.call, "hipFree", self._blocks.pop(allocation).start))

    def free_later(self, allocation: Allocation) -> None:
        self._freed.append(allocation)
        self._freed_bytes += len(self._blocks[allocation])
        self._release_down_to(_KEPT_BYTES)

    def zones(self) -> list[GuardZone]:
        freed, zones = set(self._freed), [_NULL]
        for allocation, block in self._blocks.items():
            if allocation in freed:
                zones.append(GuardZone(block, allocation, freed=True))
            else:
                sides = (
                    range(block.start, allocation.address),
                    block[allocation.address + allocation.size - block.start :],
                )
                zones += [GuardZone(side, allocation) for side in sides if side]
        return sorted(zones, key=lambda zone: zone.addresses.start)

    def _release_down_to(self, size: int) -> None:
        while self._freed_bytes > size:
            self._freed_bytes -= len(self._blocks[self._freed[0]])
            self.free(self._freed.popleft())

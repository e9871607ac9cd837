"""The memory of probes: uncached memory on the GPU, and host memory that outlives the runtime's process."""

from __future__ import annotations

import mmap
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cdna.device import DeviceError
from cdna.hip import abi
from cdna.hip.runtime import Runtime

_KEPT_BYTES = 4 << 30  # of blocks that nobody uses: enough for the shadow memory of one launch
_MOST_SLACK = 4  # a block may be this many times the size that was asked for
_MAP_FAILED = 2**64 - 1
_PORTABLE_AND_MAPPED = 3  # the flags of hipHostRegister


@dataclass(eq=False)
class ToolBlock:
    address: int  # as kernels see it
    size: int
    gpu: int
    pages: mmap.mmap | None = None  # our own mapping of host memory
    in_runtime: int = 0  # and the address of the runtime's
    dirty: Sequence[range] | None = None  # the offsets outside which it is all zeros, if that is known


class ToolMemory:
    """Blocks are used again, since pinning one is slow and freeing one waits for every kernel."""

    def __init__(self, runtime: Runtime, when_idle: Callable[[Callable[[], object]], None]) -> None:
        self._runtime, self._when_idle = runtime, when_idle
        self._taken: dict[int, ToolBlock] = {}  # by address
        self._spare: list[ToolBlock] = []  # oldest first

    def take(self, size: int, gpu: int, *, on_host: bool) -> ToolBlock:
        step = max(1 << max(size.bit_length() - 3, 0), mmap.PAGESIZE)
        size = max(size + -size % step, step)
        alike = (it for it in self._spare if (it.gpu, it.pages is not None) == (gpu, on_host))
        block = next((it for it in alike if size <= it.size <= size * _MOST_SLACK), None)
        if block:
            self._spare.remove(block)
        elif on_host:
            block = self._share(size, gpu)
        else:  # no L2 cache hides a store to uncached memory from another die
            block = ToolBlock(self._runtime.ask("hipExtMallocWithFlags", size, abi.UNCACHED), size, gpu)
        self._taken[block.address] = block
        return block

    def __contains__(self, address: int) -> bool:
        return address in self._taken

    def view(self, address: int, size: int) -> memoryview:
        for block in self._taken.values():
            if block.pages is not None and 0 <= address - block.address <= block.size - size:
                return memoryview(block.pages)[address - block.address :][:size]
        raise DeviceError(f"The host cannot see the GPU's memory at {address:#x} directly.")

    def give_back(self, address: int, dirty: Sequence[range]) -> None:
        self._spare.append(self._taken.pop(address))
        self._spare[-1].dirty = dirty
        if sum(block.size for block in self._spare) > _KEPT_BYTES:
            self._when_idle(lambda: self._shrink(_KEPT_BYTES))

    def close(self) -> None:
        self._spare += self._taken.values()
        self._taken.clear()
        self._shrink(0)

    def _shrink(self, size: int) -> None:
        while sum(block.size for block in self._spare) > size:
            block = self._spare.pop(0)
            if block.pages is None:
                self._runtime.call("hipFree", block.address)
            else:
                self._runtime.call("hipHostUnregister", block.in_runtime)
                self._runtime.invoke("munmap", [block.in_runtime, block.size])

    def _share(self, size: int, gpu: int) -> ToolBlock:
        runtime, file = self._runtime, os.memfd_create("wavesan-trace")
        try:
            os.ftruncate(file, size)
            pages = mmap.mmap(file, size)
            path = runtime.place(f"/proc/{os.getpid()}/fd/{file}\0".encode())
            theirs = runtime.invoke("open", [path, os.O_RDWR | os.O_CLOEXEC, 0]) % 2**32
        finally:
            os.close(file)
        there = runtime.invoke(
            "mmap", [0, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED, theirs, 0]
        )
        runtime.invoke("close", [theirs])
        runtime.invoke("free", [path])
        if there == _MAP_FAILED:
            raise DeviceError(f"The HIP runtime's process cannot map {size:,} bytes of wavesan's memory.")
        runtime.call("hipHostRegister", there, size, _PORTABLE_AND_MAPPED)
        return ToolBlock(runtime.ask("hipHostGetDevicePointer", there, 0), size, gpu, pages, there)

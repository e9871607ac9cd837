"""What can stand behind a process's HIP calls, and the emulator in that place."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from typing import Protocol

from cdna.device import Allocation, Device, DeviceError
from cdna.emulator import Emulator
from cdna.hip import Runtime
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server.channel import Channel, Gone
from wavesan.server.memory import Buffer, BufferAddress, MemoryKind
from wavesan.server.mirrors import make_mirror, mapped

_PIECE = 64 << 20  # of a copy


class Backend(Protocol):
    """What the calls need done. Each is over when it returns: order is the server's business."""

    @property
    def target(self) -> str | None:
        """None leaves it to the program's code objects."""

    @property
    def features(self) -> frozenset[str]:
        """Those of the target, such as "xnack-"."""

    @property
    def devices(self) -> int: ...

    @property
    def device(self) -> Device: ...

    def forward(self, name: str, words: Sequence[int]) -> int | None:
        """Makes the call in the real runtime and gives its result; None if there is no such runtime."""

    def selecting(self, device: int) -> AbstractContextManager[None]:
        """Within it, `device` stands for the GPU of that index."""

    def make_handle(self, name: str, words: Sequence[int]) -> int:
        """Serves a call that writes a new stream, event or pool to its first argument."""

    def allocate(self, kind: MemoryKind, size: int, name: str, flags: int) -> Allocation: ...

    def register(self, address: int, size: int, name: str, flags: int) -> Allocation: ...

    def release(self, buffer: Buffer) -> None: ...

    def copy(self, target: BufferAddress, source: BufferAddress, size: int) -> None: ...

    def fill(self, target: BufferAddress, pattern: bytes, repeats: int) -> None: ...

    def contents(self, source: BufferAddress, size: int) -> bytes: ...

    def store(self, target: BufferAddress, data: bytes) -> None: ...

    def sharing(self, registered: Sequence[Buffer]) -> AbstractContextManager[None]:
        """Within it, kernels see what the CPU has put in registered memory."""

    def retrieve(self, buffer: Buffer, written: range) -> None:
        """Within `sharing`, after a dispatch: the other way."""


class RemoteRuntime(Runtime):
    """The real runtime inside the program, reached through whichever of its threads is in a call."""

    def __init__(self, channel: Callable[[], Channel], library: str) -> None:
        self._channel, self._library = channel, library
        self._functions: dict[str, int] = {}

    def invoke(self, name: str, words: Sequence[int]) -> int:
        if name not in self._functions:
            self._functions[name] = self._channel().look_up(self._library if "hip" in name else "", name)
        if not self._functions[name]:
            raise HipError(Status.NotSupported, f"{self._library} cannot be loaded, or has no {name}.")
        return self._channel().call(self._functions[name], words)

    def peek(self, address: int, size: int) -> bytes:
        return self._channel().read(address, size)

    def poke(self, address: int, data: bytes) -> None:
        self._channel().write(address, data)


class Emulated:
    """The program maps each allocation at the address that it has in the server."""

    features = frozenset({"sramecc+", "xnack-"})

    def __init__(
        self, channel: Callable[[], Channel], emulator: Emulator, target: str | None, devices: int
    ) -> None:
        self.device, self.target, self.devices = emulator, target, devices
        self._channel, self._handles = channel, count(0x5700_0000, 16)
        self._libc = RemoteRuntime(channel, "")
        self.is_remote = channel().pid != os.getpid()  # the server's own process has every mapping already

    def forward(self, name: str, words: Sequence[int]) -> None:
        return None

    @contextmanager
    def selecting(self, device: int) -> Iterator[None]:
        yield

    def make_handle(self, name: str, words: Sequence[int]) -> int:
        handle = next(self._handles)
        self._channel().pack("P", words[0], handle)
        return handle

    def allocate(self, kind: MemoryKind, size: int, name: str, flags: int) -> Allocation:
        try:
            allocation = self.device.allocate(size, name)
        except DeviceError as error:
            raise HipError(Status.OutOfMemory, str(error)) from None
        if kind is MemoryKind.DEVICE and not flags:
            self.device.mark_unwritten(allocation.address, size)
        else:
            self.device.mark_hosts(allocation)
        try:
            self.map(allocation)
        except HipError:
            self.device.free(allocation)
            raise
        return allocation

    def map(self, allocation: Allocation) -> None:
        backing = self.device.backing(allocation)
        if self.is_remote and not self._channel().map(allocation.address, allocation.size, *backing):
            raise HipError(Status.OutOfMemory, f"The program cannot map memory at {allocation.address:#x}.")

    def register(self, address: int, size: int, name: str, flags: int) -> Allocation:
        return make_mirror(self.device, address, size, name)

    def release(self, buffer: Buffer) -> None:
        if self.is_remote and buffer.kind is not MemoryKind.REGISTERED:
            with suppress(Gone):
                self._libc.invoke("munmap", [buffer.host, buffer.size])
        self.reclaim(buffer)

    def reclaim(self, buffer: Buffer) -> None:
        """The server's share of `release`, which is all that is left of it once the process has ended."""
        buffer.holders -= 1
        if not buffer.holders and not _is_mirrored_in_place(buffer):
            self.device.free(buffer.allocation)

    def copy(self, target: BufferAddress, source: BufferAddress, size: int) -> None:
        if not _programs_own(target) and not _programs_own(source):
            self.device.copy(target.address, source.address, size)
            return
        self._mark_written(target, size)
        for start in range(0, size, _PIECE):
            self.store(target + start, self.contents(source + start, min(_PIECE, size - start)))

    def fill(self, target: BufferAddress, pattern: bytes, repeats: int) -> None:
        self._mark_written(target, repeats * len(pattern))
        whole = repeats * len(pattern) // mmap.PAGESIZE * mmap.PAGESIZE
        if whole and not any(pattern) and not _programs_own(target) and _give_back(target.address, whole):
            target, repeats = target + whole, repeats - whole // len(pattern)
        for start in range(0, repeats, _PIECE):
            self.store(target + start * len(pattern), pattern * min(_PIECE, repeats - start))

    def contents(self, source: BufferAddress, size: int) -> bytes:
        return (self._channel() if _programs_own(source) else self.device).read(source.address, size)

    def _mark_written(self, target: BufferAddress, size: int) -> None:
        """For all of an allocation at once, this costs no memory, as it would piece by piece."""
        if not _programs_own(target):
            self.device.mark_written(target.address, size)

    def store(self, target: BufferAddress, data: bytes) -> None:
        (self._channel() if _programs_own(target) else self.device).write(target.address, data)

    @contextmanager
    def sharing(self, registered: Sequence[Buffer]) -> Iterator[None]:
        with mapped(self.device, (each.allocation for each in registered if _is_mirrored_in_place(each))):
            for buffer in registered:
                with suppress(HipError):  # the program may have freed it, and no kernel may then use it
                    self.device.write(
                        buffer.allocation.address, self.contents(BufferAddress(buffer, 0), buffer.size)
                    )
            yield

    def retrieve(self, buffer: Buffer, written: range) -> None:
        data = self.device.read(buffer.allocation.address + written.start, len(written))
        self._channel().write(buffer.host + written.start, data)


def _give_back(address: int, size: int) -> bool:
    """Zeroes shared pages by freeing them, so that clearing a large buffer costs no memory."""
    return not ctypes.CDLL(None).madvise(ctypes.c_void_p(address), ctypes.c_size_t(size), mmap.MADV_REMOVE)


def _is_mirrored_in_place(buffer: Buffer) -> bool:
    return buffer.kind is MemoryKind.REGISTERED and buffer.allocation.address == buffer.host


def _programs_own(place: BufferAddress) -> bool:
    return place.buffer is None or place.buffer.kind is MemoryKind.REGISTERED

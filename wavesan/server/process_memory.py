"""The memory of one process: its buffers, and what watches the CPU's use of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from cdna.emulator.memory import ARENA
from cdna.hip.abi import UNCACHED, Status
from engines.streams import Operation, Touch
from engines.streams.observer import Placement
from wavesan.server.api_misuse import Misuse
from wavesan.server.backends import Backend, Emulated
from wavesan.server.callsites import HOST
from wavesan.server.channel import Channel
from wavesan.server.handles import Handles
from wavesan.server.host_binary import MappedFiles
from wavesan.server.memory import Buffer, Buffers, Mapping, MemoryKind, PhysicalMemory
from wavesan.server.page_guard import PageGuard
from wavesan.server.peer_access import PeerAccess
from wavesan.server.pinned import PinnedWatch
from wavesan.server.registered import RegisteredGuard
from wavesan.server.streams import (
    StreamTask,
)
from wavesan.server.system import System


class ProcessMemory:
    def __init__(
        self,
        channel: Callable[[], Channel],
        backend: Backend,
        system: System,
        files: MappedFiles,
        checking: bool,
        note: Callable[[str], None],
    ) -> None:
        self._channel = channel
        self._can_guard = checking and isinstance(backend, Emulated) and backend.is_remote
        self.backend, self.system, self.files = backend, system, files
        self.pinned: PinnedWatch[StreamTask] = PinnedWatch(self.backend)
        self.guard: PageGuard[StreamTask] = PageGuard(
            lambda *change: self._channel().protect(*change), self._assume
        )
        self.registered = RegisteredGuard(
            channel, self.guard, self._assume, note if self._can_guard else lambda _: None
        )
        self.peer_access = PeerAccess()
        self.opened: Counter[Buffer] = Counter()  # through IPC handles
        self.physical: Handles[PhysicalMemory] = Handles(0x5900_0000, Status.InvalidValue)
        self.mappings: dict[int, Mapping] = {}  # by address
        self.buffers = Buffers()
        self.freed: list[tuple[Buffer, StreamTask]] = []  # in stream order, and not yet known to the host

    def _assume(self, touch: Touch) -> None:
        self.system.checker.assume(Operation(HOST, "the CPU", (touch,), is_flag=True, on_cpu=True))

    def guarded_view(self, address: int, size: int) -> memoryview | None:
        self.registered.lift(address, size)
        buffer = self.buffers.holding(address)
        if (
            buffer
            and buffer.guarded
            and isinstance(self.backend, Emulated)
            and address + size <= buffer.host + buffer.size
        ):
            return self.backend.device.view(address, size)
        return None

    def new_name(self, call: str) -> str:
        return f"{call} #{next(self.system.serials)}"

    def add(self, buffer: Buffer) -> Buffer:
        checker = self.system.checker
        self.system.allocations.add(buffer)
        device = None if buffer.on_host else buffer.device
        uncached = not buffer.on_host and buffer.flags == UNCACHED
        checker.place(buffer.name, Placement(buffer.allocation.address, buffer.size, device, uncached))
        if self._can_guard and buffer.kind in (MemoryKind.PINNED, MemoryKind.MANAGED):
            self.guard.add(buffer)
        elif self._can_guard and buffer.kind is MemoryKind.REGISTERED:
            self.registered.add(buffer)
        return self.buffers.add(buffer)

    def release(self, buffer: Buffer) -> None:
        self._forget(buffer)
        if buffer.kind is not MemoryKind.VARIABLE:
            self.backend.release(buffer)

    def _forget(self, buffer: Buffer) -> None:
        self.buffers.remove(buffer)
        self.pinned.forget(buffer)
        self.guard.forget(buffer)
        self.registered.forget(buffer)
        if buffer.holders == 1:
            self.system.checker.forget(buffer.name)
            self.system.allocations.remove(buffer)

    def refuse_if_freed(self, address: int, status: Status = Status.InvalidValue) -> None:
        """A real runtime gives addresses out again, so only the emulator's tell."""
        if (
            address in ARENA
            and isinstance(self.backend, Emulated)
            and (buffer := self.system.allocations.freed_at(address))
        ):
            related = ("free", buffer.freed_by), ("allocated", buffer.allocated_by)
            raise Misuse(status, f"{buffer.name} has been freed already.", *related)

    def is_own(self, buffer: Buffer) -> bool:
        """Whether a call of this process allocated it."""
        return buffer.allocated_by is not None and buffer.allocated_by.files is self.files

    def prune(self) -> None:
        """Forgets the work that the host knows to be over, and releases what that work has freed."""
        scheduler = self.system.scheduler
        self.pinned.prune(scheduler.is_known)
        self.guard.prune(scheduler.is_known)
        self.registered.prune(scheduler.is_known)
        for entry in [entry for entry in self.freed if scheduler.is_known(entry[1])]:
            self.freed.remove(entry)
            self.release(entry[0])

    def end(self) -> None:
        backend = self.backend
        for buffer in self.buffers:
            self._forget(buffer)
            if isinstance(backend, Emulated) and buffer.kind is not MemoryKind.VARIABLE:
                backend.reclaim(buffer)

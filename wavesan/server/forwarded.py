"""The backend of a process whose HIP calls go on to its own real runtime."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from weakref import WeakKeyDictionary

from cdna.device import Allocation, DeviceLost
from cdna.hip import HipDevice, abi
from cdna.hip.abi import COPY_DEFAULT
from cdna.hip.device import count_gpus
from wavesan.server.backends import RemoteRuntime
from wavesan.server.channel import Channel, Gone
from wavesan.server.memory import Buffer, BufferAddress, MemoryKind
from wavesan.server.streams import HipStream

_WAITS = re.compile(r"hip(Device|Stream)(Synchronize|Query|WaitEvent)")


class _Ended(Gone, DeviceLost):
    """The program has ended, and its GPU with it."""


class _ProgramsRuntime(RemoteRuntime):
    def invoke(self, name: str, words: Sequence[int]) -> int:
        with self._reaching():
            return super().invoke(name, words)

    def peek(self, address: int, size: int) -> bytes:
        with self._reaching():
            return super().peek(address, size)

    def poke(self, address: int, data: bytes) -> None:
        with self._reaching():
            super().poke(address, data)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        if self.lost:
            raise DeviceLost(self.lost)
        try:
            yield
        except Gone:
            raise _Ended("The program has ended.") from None


class Forwarded:
    """Memory, streams and events are the real runtime's, so calls that we only pass on can use them.

    The server starts work only when all that it comes after has ended, so the runtime needs no waits. It
    gets none either: one that it makes in the wrong place could keep two kernels from meeting.
    """

    def __init__(self, channel: Callable[[], Channel], library: str) -> None:
        self._channel, self._runtime = channel, _ProgramsRuntime(channel, library)
        self._stand_ins: WeakKeyDictionary[HipStream, int] = WeakKeyDictionary()
        self._has_unseen_work = False

    @cached_property
    def device(self) -> HipDevice:
        device = HipDevice(self._runtime)
        # Kernels may still run at exit. This call waits for them, and comes before the runtime's own end.
        self._runtime.invoke("__cxa_atexit", [self._channel().look_up("", "__hipUnregisterFatBinary"), 0, 0])
        return device

    @cached_property
    def devices(self) -> int:
        return count_gpus(self._runtime)

    @property
    def target(self) -> str:
        return self.device.target

    @cached_property
    def features(self) -> frozenset[str]:
        properties = bytearray(abi.PROPERTIES_BYTES)
        self._runtime.call("hipGetDevicePropertiesR0600", properties, self.current_device())
        return frozenset(abi.target_id_in(properties)[1:])

    def forward(self, name: str, words: Sequence[int]) -> int:
        if _WAITS.match(name) and not self._has_unseen_work:
            return abi.Status.Success
        return self._runtime.invoke(name, words)

    def expect_unseen_work(self) -> None:
        """The next call may start work that the server knows nothing of."""
        self._has_unseen_work = True

    def current_device(self) -> int:
        return self._runtime.ask("hipGetDevice")

    @contextmanager
    def selecting(self, device: int) -> Iterator[None]:
        """It works for a program that has ended too, so that its last kernels can hand in their evidence."""
        before = device
        with suppress(DeviceLost):
            self.device.gpu = device
            if self.devices > 1:
                before = self.current_device()
                self._runtime.call("hipSetDevice", device)
            if self._has_unseen_work and self.device.is_idle:
                self._runtime.call("hipDeviceSynchronize")
        try:
            yield
        finally:
            with suppress(DeviceLost):
                if before != device:
                    self._runtime.call("hipSetDevice", before)

    def stand_in(self, stream: HipStream) -> int:
        """A real stream for one that the program has no handle of, such as a branch of a graph."""
        if stream not in self._stand_ins:
            self._stand_ins[stream] = self._runtime.ask("hipStreamCreateWithFlags", abi.NON_BLOCKING)
        return self._stand_ins[stream]

    def record(self, event: int) -> None:
        """Gives a real event the present time."""
        self.device.complete("hipEventRecord", event)

    def make_handle(self, name: str, words: Sequence[int]) -> int:
        self._runtime.call(name, *words)
        return int(self._channel().unpack("P", words[0])[0])

    def allocate(self, kind: MemoryKind, size: int, name: str, flags: int) -> Allocation:
        function = {MemoryKind.PINNED: "hipHostMalloc", MemoryKind.MANAGED: "hipMallocManaged"}.get(kind)
        if function is None and flags != abi.SIGNAL_MEMORY:
            return self._known(self.device.guarded.allocate(size, name, flags, in_front=False))
        address = self._runtime.ask(function or "hipExtMallocWithFlags", size, flags)
        return self._known(Allocation(address, size, name))

    def register(self, address: int, size: int, name: str, flags: int) -> Allocation:
        self._runtime.call("hipHostRegister", address, size, flags)
        return self._known(Allocation(self._runtime.ask("hipHostGetDevicePointer", address, 0), size, name))

    def _known(self, allocation: Allocation) -> Allocation:
        self.device.know(allocation)
        return allocation

    def release(self, buffer: Buffer) -> None:
        self.device.forget(buffer.allocation)
        function = {MemoryKind.PINNED: "hipHostFree", MemoryKind.REGISTERED: "hipHostUnregister"}.get(
            buffer.kind, "hipFree"
        )
        if buffer.allocation in self.device.guarded:
            self.device.guarded.free_later(buffer.allocation)
        else:
            self.device.when_idle(partial(self._runtime.call, function, buffer.host))

    def copy(self, target: BufferAddress, source: BufferAddress, size: int) -> None:
        self.device.complete("hipMemcpyAsync", target.address, source.address, size, COPY_DEFAULT)

    def fill(self, target: BufferAddress, pattern: bytes, repeats: int) -> None:
        value = int.from_bytes(pattern, "little")
        self.device.complete(f"hipMemsetD{8 * len(pattern)}Async", target.address, value, repeats)

    def contents(self, source: BufferAddress, size: int) -> bytes:
        return self._channel().read(source.address, size)

    def store(self, target: BufferAddress, data: bytes) -> None:
        self.device.write(target.address, data)

    def sharing(self, registered: Sequence[Buffer]) -> AbstractContextManager[None]:
        """A GPU reaches registered memory itself."""
        return nullcontext()

    def retrieve(self, buffer: Buffer, written: range) -> None:
        """Likewise."""

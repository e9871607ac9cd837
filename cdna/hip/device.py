"""A GPU as a cdna.device.Device. Every call is over when it returns, but dispatches may pause and overlap."""

from __future__ import annotations

import struct
from bisect import bisect_right, insort
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Unpack

from cdna.codeobject import TARGETS, CodeObject
from cdna.device import (
    Allocation,
    Capability,
    Completion,
    DeviceError,
    DeviceLost,
    DispatchHooks,
    GuardZone,
    Launch,
    Module,
    Schedule,
)
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.completion import await_kernel
from cdna.hip.guards import GuardedMemory
from cdna.hip.presence import checked_count
from cdna.hip.runtime import HipError, Runtime
from cdna.hip.runtime_process import RuntimeProcess
from cdna.hip.tool_memory import ToolMemory

_ADDRESS = attrgetter("address")
_TOOL_PREFIX = "wavesan "  # of the names that engines give their buffers


def count_gpus(runtime: Runtime) -> int:
    """Raises DeviceError if there is none."""
    count = bytearray(4)
    try:
        runtime.call("hipGetDeviceCount", count)
    except HipError as error:
        return checked_count(error.status, 0)
    return checked_count(Status.Success, int.from_bytes(count, "little"))


@dataclass(frozen=True)
class _Module:
    code: CodeObject
    device: HipDevice
    handle: int
    image: int  # the runtime may read the object's bytes again when a kernel is first used
    variables: dict[str, Allocation]

    def variable(self, name: str) -> Allocation:
        if name not in self.variables:
            raise DeviceError(f"The code object has no variable named {name!r}.")
        return self.variables[name]

    def unload(self) -> None:
        for variable in self.variables.values():
            self.device.forget(variable)
        self.device.when_idle(partial(self.device.runtime.call, "hipModuleUnload", self.handle))
        self.device.when_idle(partial(self.device.runtime.invoke, "free", [self.image]))


class HipDevice:
    """The runtime's current GPU. Whoever selects another sets `gpu`; dispatches go to `stream`."""

    name = "hip"
    capabilities = Capability.GUARD_ZONES

    def __init__(self, runtime: Runtime | None = None) -> None:
        self.runtime = runtime or RuntimeProcess.current()
        count_gpus(self.runtime)
        properties = bytearray(abi.PROPERTIES_BYTES)
        self.gpu, self.stream = self.runtime.ask("hipGetDevice"), 0
        self.runtime.call("hipGetDevicePropertiesR0600", properties, self.gpu)
        self.target = abi.target_in(properties)
        if self.target not in TARGETS:
            raise DeviceError(f"The GPU is a {self.target}; only {' and '.join(TARGETS)} are supported.")
        self._allocations: list[Allocation] = []  # by address
        self.guarded = GuardedMemory(self.runtime, self.when_idle)
        self._tools = ToolMemory(self.runtime, self.when_idle)
        self._common: dict[tuple[int, str], Allocation] = {}
        self._timings: list[float] | None = None
        self._running = 0
        self._deferred: list[Callable[[], object]] = []
        self._own_streams: dict[int, int] = {}
        self._own_stream()

    def close(self) -> None:
        """Raises DeviceLost if a kernel has cost the device."""
        if self.runtime.lost:
            raise DeviceLost(self.runtime.lost)
        self._tools.close()
        while self._own_streams:
            self.runtime.call("hipStreamDestroy", self._own_streams.popitem()[1])

    def allocate(self, size: int, name: str = "", *, tight: int | None = None) -> Allocation:
        if name.startswith(_TOOL_PREFIX):
            block = self._tools.take(size, self.gpu, on_host=False)
            allocation = Allocation(block.address, size, name)
            dirty = [range(block.size)] if block.dirty is None else block.dirty
        else:
            allocation, dirty = self.guarded.allocate(size, name, 0, in_front=True), [range(size)]
        self.know(allocation)
        for span in dirty:
            self.complete("hipMemsetAsync", allocation.address + span.start, 0, len(span))
        return allocation

    def allocate_on_host(self, size: int) -> Allocation:
        block = self._tools.take(size, self.gpu, on_host=True)
        allocation = Allocation(block.address, size, "wavesan's host memory")
        self.know(allocation)
        return allocation

    def view(self, address: int, size: int) -> memoryview:
        return self._tools.view(address, size)

    def common(self, name: str, size: int) -> Allocation:
        if (self.gpu, name) not in self._common:
            self._common[self.gpu, name] = self.allocate(size, name)
        return self._common[self.gpu, name]

    @property
    def is_idle(self) -> bool:
        return not self._running

    def when_idle(self, release: Callable[[], object]) -> None:
        """HIP's calls that release something wait for every kernel, and one may be waiting for the host."""
        if self._running:
            self._deferred.append(release)
        else:
            with suppress(DeviceLost):  # which has released everything
                release()

    def mark_tool(self, allocation: Allocation) -> None:
        """A GPU reports no accesses, so it has none to leave out."""

    def mark_unwritten(self, address: int, size: int) -> None:
        """A GPU does not follow values."""

    def know(self, allocation: Allocation) -> None:
        """Lets `find` name memory that someone else allocated."""
        insort(self._allocations, allocation, key=_ADDRESS)

    def forget(self, allocation: Allocation) -> None:
        self._allocations.remove(allocation)

    def free(self, allocation: Allocation, *, written: Sequence[range] = ()) -> None:
        self.forget(allocation)
        if allocation in self.guarded:
            self.guarded.free(allocation)
        else:
            self._tools.give_back(allocation.address, written or [range(allocation.size)])

    def guard_zones(self) -> list[GuardZone]:
        return self.guarded.zones()

    @contextmanager
    def timing(self) -> Iterator[list[float]]:
        """Gives a list, which gets the GPU's own time for each dispatch in this block, in seconds."""
        self._timings = []
        try:
            yield self._timings
        finally:
            self._timings = None

    def find(self, address: int) -> Allocation | None:
        index = bisect_right(self._allocations, address, key=_ADDRESS) - 1
        below = self._allocations[index] if index >= 0 else None
        return below if below and address < below.address + below.size else None

    def write(self, address: int, data: bytes | memoryview) -> None:
        content = bytes(data)
        self.complete("hipMemcpyAsync", address, content, len(content), abi.COPY_DEFAULT)

    def read(self, address: int, size: int) -> bytes:
        content = bytearray(size)
        self.complete("hipMemcpyAsync", content, address, size, abi.COPY_DEFAULT)
        return bytes(content)

    def load(self, code: CodeObject) -> _Module:
        if code.target != self.target:
            raise DeviceError(f"The object is for {code.target}, and the GPU is a {self.target}.")
        image = self.runtime.place(code.data)
        handle = self.runtime.ask("hipModuleLoadData", image)
        variables = self._variables(code, handle)
        for variable in variables.values():
            self.know(variable)
        return _Module(code, self, handle, image, variables)

    def _variables(self, code: CodeObject, handle: int) -> dict[str, Allocation]:
        """An object is loaded in one piece, so one exported variable tells where all of them are."""
        symbols = code.variables
        for known in (symbol for symbol in symbols if symbol.dynamic):
            with suppress(HipError):
                name = known.name.encode() + b"\0"
                base = self.runtime.ask("hipModuleGetGlobal", bytearray(8), handle, name) - known.address
                return {each.name: Allocation(base + each.address, each.size, each.name) for each in symbols}
        return {}

    def dispatch(
        self, module: Module, launch: Launch, schedule: Schedule, **hooks: Unpack[DispatchHooks]
    ) -> Completion:
        if not isinstance(module, _Module):
            raise DeviceError("The code object is not loaded on this device.")
        kernel = launch.kernel
        function = self.runtime.ask("hipModuleGetFunction", module.handle, kernel.name.encode() + b"\0")
        # The runtime copies each argument from its offset, whatever size it is told.
        arguments = launch.kernarg.ljust(kernel.kernarg_size, b"\0")
        extra = (
            abi.BUFFER_POINTER,
            arguments,
            abi.BUFFER_SIZE,
            struct.pack("<Q", len(arguments)),
            abi.EXTRA_END,
        )
        # Only this call takes its grid in work-items.
        sizes = *launch.grid, *launch.block, launch.lds
        events = (0, 0) if self._timings is None else [self.runtime.ask("hipEventCreate") for _ in range(2)]
        self.runtime.call("hipExtModuleLaunchKernel", function, *sizes, self.stream, 0, extra, *events, 0)
        self._running += 1
        try:
            completion = await_kernel(
                self.runtime, self.stream, kernel.demangled, schedule, hooks.get("interrupt")
            )
        finally:
            self._running -= 1
        while self._deferred and not self._running:
            self.when_idle(self._deferred.pop(0))
        if self._timings is not None and completion.finished:
            milliseconds = bytearray(4)
            self.runtime.call("hipEventElapsedTime", milliseconds, *events)
            self._timings.append(struct.unpack("<f", milliseconds)[0] / 1000)
            for event in events:
                self.runtime.call("hipEventDestroy", event)
        return completion

    def complete(self, name: str, *arguments: int | bytes | bytearray) -> None:
        """Makes a call whose last argument is a stream, behind no kernel, and waits for it."""
        stream = self._own_stream()
        self.runtime.call(name, *arguments, stream, then_wait_for=stream)

    def _own_stream(self) -> int:
        """Streams share hardware queues only within a priority, and few programs use the lowest."""
        if self.gpu not in self._own_streams:
            self._own_streams[self.gpu] = self.runtime.ask(
                "hipStreamCreateWithPriority", abi.NON_BLOCKING, abi.LOW_PRIORITY
            )
        return self._own_streams[self.gpu]

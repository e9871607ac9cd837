"""A GPU as a cdna.device.Device. Every call is over when it returns."""

from __future__ import annotations

import struct
import time
from bisect import bisect_right, insort
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from typing import Unpack

from cdna.codeobject import TARGETS, CodeObject
from cdna.device import (
    Allocation,
    Capability,
    Completion,
    DeviceError,
    DispatchHooks,
    GuardZone,
    Launch,
    Module,
    Schedule,
)
from cdna.hip import abi
from cdna.hip.abi import Status
from cdna.hip.guards import GuardedMemory
from cdna.hip.presence import checked_count
from cdna.hip.runtime import HipError, LocalRuntime, Runtime

_ADDRESS = attrgetter("address")
_POLL_SECONDS = 0.001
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
        self.device.runtime.call("hipModuleUnload", self.handle)
        self.device.runtime.invoke("free", [self.image])


class HipDevice:
    """The GPU that is current for the calling thread."""

    name = "hip"
    capabilities = Capability.GUARD_ZONES

    def __init__(self, runtime: Runtime | None = None) -> None:
        self.runtime = runtime or LocalRuntime()
        count_gpus(self.runtime)
        properties = bytearray(abi.PROPERTIES_BYTES)
        self.runtime.call("hipGetDevicePropertiesR0600", properties, self.runtime.ask("hipGetDevice"))
        self.target = abi.target_in(properties)
        if self.target not in TARGETS:
            raise DeviceError(f"The GPU is a {self.target}; only {' and '.join(TARGETS)} are supported.")
        self._allocations: list[Allocation] = []  # by address
        self.guarded = GuardedMemory(self.runtime)
        self._timings: list[float] | None = None

    def allocate(self, size: int, name: str = "", *, tight: int | None = None) -> Allocation:
        """Probes get uncached memory, in which no L2 cache hides their stores from another die."""
        if name.startswith(_TOOL_PREFIX):
            allocation = Allocation(
                self.runtime.ask("hipExtMallocWithFlags", max(size, 1), abi.UNCACHED), size, name
            )
        else:
            allocation = self.guarded.allocate(size, name, 0, in_front=True)
        self.know(allocation)
        self._complete("hipMemset", allocation.address, 0, size)
        return allocation

    def mark_tool(self, allocation: Allocation) -> None:
        """A GPU reports no accesses, so it has none to leave out."""

    def mark_unwritten(self, address: int, size: int) -> None:
        """A GPU does not follow values."""

    def know(self, allocation: Allocation) -> None:
        """Lets `find` name memory that someone else allocated."""
        insort(self._allocations, allocation, key=_ADDRESS)

    def forget(self, allocation: Allocation) -> None:
        self._allocations.remove(allocation)

    def free(self, allocation: Allocation) -> None:
        self.forget(allocation)
        if allocation in self.guarded:
            self.guarded.free(allocation)
        else:
            self.runtime.call("hipFree", allocation.address)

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
        self._complete("hipMemcpy", address, content, len(content), abi.COPY_DEFAULT)

    def read(self, address: int, size: int) -> bytes:
        content = bytearray(size)
        self._complete("hipMemcpy", content, address, size, abi.COPY_DEFAULT)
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
        self.runtime.call("hipExtModuleLaunchKernel", function, *sizes, 0, 0, extra, *events, 0)
        completion = self._await(kernel.demangled, schedule.seconds)
        if self._timings is not None:
            milliseconds = bytearray(4)
            self.runtime.call("hipEventElapsedTime", milliseconds, *events)
            self._timings.append(struct.unpack("<f", milliseconds)[0] / 1000)
            for event in events:
                self.runtime.call("hipEventDestroy", event)
        return completion

    def _await(self, kernel: str, seconds: float | None) -> Completion:
        deadline = None if seconds is None else time.monotonic() + seconds
        while True:
            try:
                self.runtime.call("hipStreamSynchronize" if deadline is None else "hipStreamQuery", 0)
            except HipError as error:
                if error.status != Status.NotReady or deadline is None:
                    raise DeviceError(
                        f"The GPU failed in {kernel}: {abi.status_name(error.status)}."
                    ) from None
                if time.monotonic() > deadline:
                    # Nothing can be read while it runs, and HIP cannot stop a kernel.
                    raise DeviceError(f"{kernel} was still running on the GPU at the time limit.") from None
                time.sleep(_POLL_SECONDS)
            else:
                return Completion()

    def _complete(self, name: str, *arguments: int | bytes | bytearray) -> None:
        """hipMemset, and hipMemcpy within a device, return before they are done."""
        self.runtime.call(name, *arguments)
        self.runtime.call("hipStreamSynchronize", 0)

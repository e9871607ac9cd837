"""The buffers of one run on a device: allocates and fills them, encodes arguments, reads results."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from cdna.device import Allocation, Device
from wavesan.errors import UsageError, counted
from wavesan.launch import arrays, outputs
from wavesan.launch.arrays import Array, ArrayLayout
from wavesan.launch.elements import TYPES
from wavesan.launch.grammar import (
    BufferPointer,
    Fill,
    GeneratedBuffer,
    LoadedBuffer,
    Raw,
    ScalarValue,
    Shared,
    Spec,
    StructValue,
    Value,
)
from wavesan.launch.layout import POINTER_SIZE, ArgumentSlot, record_slots, size_of
from wavesan.recipe.job import Job
from wavesan.recipe.model import Output
from wavesan.report.model import OutputCheck


@dataclass(frozen=True)
class _Buffer:
    allocation: Allocation
    layout: ArrayLayout
    start: int = 0  # a caller's array may be a view into a larger allocation


@dataclass(frozen=True)
class _Span:
    """Host memory that one or more of the caller's arrays view."""

    low: int
    high: int
    writable: bool


@dataclass(frozen=True)
class LaunchOutputs:
    """Held back until the last schedule has run, since the files and arrays that they go to may be inputs."""

    buffers: dict[str, tuple[ArrayLayout, bytes]]
    shared: dict[int, bytes]  # by host address

    def deliver(self, folder: Path | None) -> None:
        for address, data in self.shared.items():
            ctypes.memmove(address, data, len(data))
        if folder is not None:
            for name, (layout, data) in self.buffers.items():
                layout.save(data, folder / f"{name}.npy")


class LaunchMemory:
    """Starts with the job's named buffers. Views of one of the caller's arrays alias on the device too."""

    def __init__(self, device: Device, target: str, job: Job) -> None:
        self._device = device
        self._target = target
        self._seed = job.recipe.seed
        self._spans = _spans([each.array for each in job.values() if isinstance(each, Shared)])
        self._mirrors: dict[_Span, Allocation] = {}
        self._buffers: dict[str, _Buffer] = {}
        self._allocations: list[Allocation] = []
        for name, spec in job.buffers.items():
            self._make(name, spec)
        # Tables are filled last, so that they may point anywhere.
        for name, spec in job.buffers.items():
            if isinstance(spec, StructValue):
                self._device.write(self._address(name), self._encode(spec, name))

    @property
    def names(self) -> list[str]:
        return list(self._buffers)

    def layouts(self) -> dict[int, ArrayLayout]:
        """Of each buffer that the recipe describes, by its address."""
        own = (each for each in self._buffers.values() if each.allocation not in self._mirrors.values())
        return {each.allocation.address: each.layout for each in own}

    def kernarg(self, slots: list[ArgumentSlot], prefix: str) -> bytes:
        """A buffer that is written in place is named `prefix` and its index."""
        data = bytearray(max((slot.end for slot in slots), default=0))
        for index, slot in enumerate(slots):
            data[slot.offset : slot.end] = self._encode(slot.argument.value, f"{prefix}{index}")
        return bytes(data)

    def compare(self, output: Output, expected: GeneratedBuffer | LoadedBuffer) -> OutputCheck:
        data, layout = arrays.contents(expected, output.buffer, self._seed, self._target)
        actual = self._buffers[output.buffer].layout.values(self._read(output.buffer))
        return outputs.compare(output, actual, layout.values(data))

    def results(self, *, saving: bool) -> LaunchOutputs:
        """What the caller's arrays now hold, and with `saving` every buffer."""
        mirrors = {span: each for span, each in self._mirrors.items() if span.writable and each.size}
        return LaunchOutputs(
            {name: (buffer.layout, self._read(name)) for name, buffer in self._buffers.items() if saving},
            {span.low: self._device.read(each.address, each.size) for span, each in mirrors.items()},
        )

    def close(self) -> None:
        while self._allocations:
            self._device.free(self._allocations.pop())

    def _read(self, name: str) -> bytes:
        allocation = self._buffers[name].allocation
        return self._device.read(allocation.address, allocation.size) if allocation.size else b""

    def _address(self, name: str) -> int:
        buffer = self._buffers[name]
        return buffer.allocation.address + buffer.start

    def _allocate(self, data: bytes, name: str) -> Allocation:
        allocation = self._device.allocate(len(data), name)
        self._allocations.append(allocation)
        if data:
            self._device.write(allocation.address, data)
        return allocation

    def _make(self, name: str, spec: Spec) -> None:
        if name in self._buffers:
            raise UsageError(f"The name {name} belongs to an argument; give the buffer another.")
        match spec:
            case Shared():
                self._buffers[name] = self._mirror(name, spec.array)
                return
            case GeneratedBuffer() | LoadedBuffer():
                data, layout = arrays.contents(spec, name, self._seed, self._target)
            case Raw() | StructValue():
                data = spec.data if isinstance(spec, Raw) else bytes(size_of(spec))
                layout = ArrayLayout(TYPES["u8"], (len(data),))
        self._buffers[name] = _Buffer(self._allocate(data, name), layout)
        if isinstance(spec, GeneratedBuffer) and spec.fill is Fill.EMPTY:
            self._device.mark_unwritten(self._address(name), len(data))

    def _mirror(self, name: str, array: Array) -> _Buffer:
        low, high = np.lib.array_utils.byte_bounds(array)
        span = next(span for span in self._spans if span.low <= low and high <= span.high)
        size = span.high - span.low
        if span not in self._mirrors:
            self._mirrors[span] = self._allocate(ctypes.string_at(span.low, size), name)
        return _Buffer(self._mirrors[span], ArrayLayout(TYPES["u8"], (size,)), array.ctypes.data - span.low)

    def _encode(self, value: Value, name: str) -> bytes:
        match value:
            case ScalarValue():
                assert value.element is not None
                return arrays.scalar_bytes(value.element.on(self._target), value.value)
            case Raw():
                return value.data
            case StructValue():
                return self.kernarg(record_slots(value.fields), f"{name}.")
            case BufferPointer():
                address = self._point(value)
            case _:
                self._make(name, value)
                address = self._address(name)
        return address.to_bytes(POINTER_SIZE, "little")

    def _point(self, pointer: BufferPointer) -> int:
        if pointer.buffer is None:
            return 0
        buffer = self._buffers[pointer.buffer]
        if not 0 <= buffer.start + pointer.offset <= buffer.allocation.size:
            size = counted(buffer.allocation.size, "byte")
            raise UsageError(
                f"{pointer.buffer}{pointer.offset:+} points outside {pointer.buffer}, which has {size}."
            )
        return self._address(pointer.buffer) + pointer.offset


def _spans(shared: list[Array]) -> list[_Span]:
    spans: list[_Span] = []
    for low, high, writable in sorted(
        (*np.lib.array_utils.byte_bounds(a), a.flags.writeable) for a in shared
    ):
        if spans and low < spans[-1].high:
            last = spans.pop()
            low, high, writable = last.low, max(high, last.high), writable or last.writable
        spans.append(_Span(low, high, writable))
    return spans

"""Lays a case's buffers out on a device for one check: with guards and canaries, or tight against a page."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np

from cdna.device import Allocation, Capability, Device
from fuzz.inputs.cases import Extra, InputCase
from wavesan.errors import UsageError
from wavesan.launch.arrays import Array, ArrayLayout, dtype_of
from wavesan.launch.elements import TYPES, ElementType, Family
from wavesan.recipe.space import FuzzSpace

_GUARD_BYTES = 4096
_USUAL_ALIGNMENT = 256  # what hipMalloc gives
_GPU_PAGE = 2 << 20  # the runtime packs smaller allocations into blocks of this size
_INTEGER_CANARY = b"\xa5"


class InputCheck(StrEnum):
    NAN = "nan-canary"
    LARGE = "large-canary"  # fmax and comparisons drop a NaN, but not this
    TIGHT = "tight-placement"  # even a read whose value is thrown away faults


def canary(element: ElementType, check: InputCheck) -> bytes:
    """One element's bytes; one byte, for a packed type."""
    size = element.size()
    if check is InputCheck.TIGHT:
        return bytes(size)
    if element.family is not Family.FLOAT or element.bits < 8:
        largest = element.limits[1].to_bytes(size, "little") if element.bits >= 8 else b"\x77"
        return _INTEGER_CANARY * size if check is InputCheck.NAN else largest
    import ml_dtypes  # noqa: PLC0415 (slow to load)

    dtype = dtype_of(element)
    limits: Any = ml_dtypes.finfo
    value = np.nan if check is InputCheck.NAN else min(2.0**100, float(limits(dtype).max))
    return np.array([value]).astype(dtype).tobytes()


@dataclass(frozen=True)
class Placed:
    layout: ArrayLayout
    allocation: Allocation
    start: int  # of the first row, in the allocation
    rows: int
    row_bytes: int
    pitch: int
    image: bytes  # the whole allocation before the run

    def inside(self, image: Array) -> Array:
        """The buffer's own bytes within an image of the allocation, a row each."""
        rows: Array = np.ndarray((self.rows, self.row_bytes), np.uint8, image, self.start, (self.pitch, 1))
        return rows

    def values(self, image: bytes) -> Array:
        return self.layout.values(self.inside(np.frombuffer(image, np.uint8)).tobytes())

    def trespass(self, image: bytes) -> int | None:
        """The first byte that changed around or between the rows, counted from the buffer's start."""
        changed = (np.frombuffer(image, np.uint8) != np.frombuffer(self.image, np.uint8)).view(np.uint8)
        self.inside(changed)[:] = 0
        return int(changed.argmax()) - self.start if changed.any() else None


class Placement:
    """The part of a device that `wavesan.launch.memory.Memory` uses. It sees each buffer as dense."""

    def __init__(
        self,
        device: Device,
        space: FuzzSpace,
        case: InputCase,
        check: InputCheck,
        layouts: Mapping[str, ArrayLayout],
        strides: Mapping[str, int],
    ) -> None:
        self._device, self._space, self._case, self._check = device, space, case, check
        self._layouts, self._strides = layouts, strides
        self._names: dict[int, str] = {}
        self.buffers: dict[str, Placed] = {}

    def allocate(self, size: int, name: str = "") -> Allocation:
        layout = self._layouts.get(name, ArrayLayout(TYPES["u8"], (size,)))
        rows, row_bytes, pitch = self._shape(name, layout, size)
        span = (rows - 1) * pitch + row_bytes
        alignment = max(self._case.alignments.get(name, _USUAL_ALIGNMENT), layout.element.size())
        if self._check is InputCheck.TIGHT and Capability.TIGHT_ALLOCATION in self._device.capabilities:
            start, allocation = 0, self._device.allocate(span, name, tight=alignment)
        elif self._check is InputCheck.TIGHT:
            allocation = self._device.allocate(span + -span % _GPU_PAGE, name)
            start = (allocation.size - span) // alignment * alignment
        else:
            # An odd multiple of the alignment, so that the buffer has no more than it was promised.
            start = 2 * _GUARD_BYTES + alignment
            allocation = self._device.allocate(start + span + _GUARD_BYTES, f"{name} with its guards")
        pattern = canary(layout.element, self._check)
        image = pattern * (allocation.size // len(pattern))
        self.buffers[name] = Placed(layout, allocation, start, rows, row_bytes, pitch, image)
        self._names[allocation.address + start] = name
        return Allocation(allocation.address + start, size, name)

    def write(self, address: int, data: bytes) -> None:
        name = self._names[address]
        placed = self.buffers[name]
        image = np.frombuffer(placed.image, np.uint8).copy()
        if name not in self._space.outputs:
            content = self._with_extra(name, placed.layout, data)
            placed.inside(image)[:] = np.frombuffer(content, np.uint8).reshape(placed.rows, -1)
        self.buffers[name] = replace(placed, image=image.tobytes())

    def upload(self) -> None:
        for placed in self.buffers.values():
            if placed.image:
                self._device.write(placed.allocation.address, placed.image)

    def download(self) -> dict[str, bytes]:
        allocations = {name: placed.allocation for name, placed in self.buffers.items()}
        return {
            name: self._device.read(each.address, each.size) if each.size else b""
            for name, each in allocations.items()
        }

    def close(self) -> None:
        for placed in self.buffers.values():
            self._device.free(placed.allocation)

    def _shape(self, name: str, layout: ArrayLayout, size: int) -> tuple[int, int, int]:
        if name not in self._strides or not size:
            return 1, size, size
        stride, width, bits = self._strides[name], layout.shape[-1], layout.element.bits
        if stride < width or (stride * bits | width * bits) % 8:
            raise UsageError(f"A stride of {stride} does not fit {name}, whose rows have {width} elements.")
        return size * 8 // (width * bits), width * bits // 8, stride * bits // 8

    def _with_extra(self, name: str, layout: ArrayLayout, data: bytes) -> bytes:
        extra = self._case.extra
        chosen = {Extra.NEGATIVE: self._space.negative, Extra.MASKED: self._space.masked}
        if extra is None or name not in chosen.get(extra, ()):
            return data
        if layout.element.family is not Family.FLOAT or layout.element.bits < 16:
            raise UsageError(
                f"The extra `{extra}` needs floats of 16 bits or more, which {name} does not hold."
            )
        generator = np.random.default_rng([self._case.seed, zlib.crc32(name.encode()), 1])
        rows = layout.values(data).reshape(-1, layout.shape[-1] if layout.shape else 1)
        return (_negative if extra is Extra.NEGATIVE else _masked)(rows, generator).tobytes()


def _negative(rows: Array, generator: np.random.Generator) -> Array:
    """Each row lies about a level of its own, from -128 down to -2^21 or as far as the type goes."""
    deepest = 15.9 if rows.dtype == np.float16 else 21
    levels = -(2.0 ** generator.uniform(7, deepest, (len(rows), 1)))
    changed: Array = np.clip(levels + rows.astype(np.float64), -(2.0**21), -128).astype(rows.dtype)
    return changed


def _masked(rows: Array, generator: np.random.Generator) -> Array:
    """Each row loses its head, its tail or scattered elements to -inf, and keeps at least one."""
    count, width = rows.shape
    columns, kept = np.arange(width), generator.integers(0, width, (count, 1))
    scattered = (generator.random(rows.shape) < 0.7) & (columns != kept)
    mask = np.choose(generator.integers(0, 3, (count, 1)), [columns < kept, columns > kept, scattered])
    changed = rows.copy()
    changed[mask] = -np.inf
    return changed

"""Arguments of a Triton kernel: arrays as Triton wants to see them, and as a launch needs them."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from typing import Any

import ml_dtypes
import numpy as np

from wavesan.errors import UsageError

_FLOATS = {"fp16": np.float16, "bf16": ml_dtypes.bfloat16, "fp32": np.float32, "fp64": np.float64}


class Tensor(np.ndarray):
    """A view of a NumPy array with the methods of a torch tensor that Triton and launch code call."""

    def data_ptr(self) -> int:
        return int(self.ctypes.data)

    def ptr_range(self) -> int:
        """Triton uses buffer instructions only for what is smaller than 2 GiB."""
        low, high = np.lib.array_utils.byte_bounds(self)
        return high - low

    def stride(self, axis: int | None = None) -> Any:
        strides = tuple(step // self.itemsize for step in self.strides)
        return strides if axis is None else strides[axis]

    def numel(self) -> int:
        return self.size

    def element_size(self) -> int:
        return self.itemsize

    def clone(self) -> Tensor:
        return tensor(self.copy())

    def zero_(self) -> Tensor:
        return self.copy_(0)

    def copy_(self, source: Any) -> Tensor:
        self[...] = source
        return self


def tensor(array: np.ndarray) -> Tensor:
    """The same memory, for code that calls `data_ptr` or `stride` before it launches."""
    return array.view(Tensor)


def for_triton(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return tensor(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, tuple) and any(isinstance(each, np.ndarray | np.generic | tuple) for each in value):
        parts = [for_triton(each) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return value


def for_launch(name: str, kind: Any, value: Any) -> Iterator[object]:
    """The arguments of `wavesan.check` for one parameter, whose type in Triton's signature is `kind`."""
    if isinstance(kind, tuple):
        for part_kind, part in zip(kind, value, strict=True):
            yield from for_launch(name, part_kind, part)
    elif kind.startswith("tensordesc"):
        from triton.backends.driver import decompose_descriptor, expand_signature  # noqa: PLC0415 (optional)

        yield from for_launch(name, tuple(expand_signature([kind], None, "")), decompose_descriptor(value))
    elif kind.startswith("*"):
        yield _memory(name, value)
    elif kind in _FLOATS:
        yield _FLOATS[kind](value)
    elif kind != "constexpr":
        yield int(value)


def _memory(name: str, value: Any) -> np.ndarray | None:
    """An array over the bytes that a pointer argument may reach."""
    if value is None or isinstance(value, np.ndarray):
        return value if value is None else value.view(np.ndarray)
    if not hasattr(value, "untyped_storage"):
        if not hasattr(value, "base"):  # which is what triton.reinterpret wraps
            raise UsageError(f"The argument {name} must be a NumPy array or a CPU tensor.")
        return _memory(name, value.base)
    if value.device.type != "cpu":
        raise UsageError(f"The tensor {name} is on {value.device.type}; the emulator needs it on the CPU.")
    storage = value.untyped_storage()
    size = storage.data_ptr() + storage.nbytes() - value.data_ptr() if value.data_ptr() else 0
    return np.frombuffer(memoryview((ctypes.c_ubyte * size).from_address(value.data_ptr())), np.uint8)

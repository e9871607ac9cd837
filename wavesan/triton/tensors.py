"""NumPy arrays as Triton wants to see them."""

from __future__ import annotations

from typing import Any

import numpy as np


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

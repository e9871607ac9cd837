"""Turns the arguments of a Triton launch into those of the compiled kernel, as Triton's own launcher does."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Iterator
from typing import Any

from wavesan.frontend.client import view_of
from wavesan.frontend.messages import TENSOR_ADDRESSES, Argument, TensorArgument

_POINTER_BYTES = 8


class Flattener:
    """`arrays` and `cpu_tensors` say whether a pointer may be to a NumPy array, and to a CPU tensor."""

    def __init__(self, *, arrays: bool = False, cpu_tensors: bool = False) -> None:
        self._arrays, self._cpu_tensors = arrays, cpu_tensors

    def flatten(self, name: str, kind: Any, value: Any) -> Iterator[Argument]:
        """`kind` is the parameter's type in Triton's signature."""
        if isinstance(kind, tuple):
            for index, (part_kind, part) in enumerate(zip(kind, value, strict=True)):
                yield from self.flatten(f"{name}[{index}]", part_kind, part)
        elif kind.startswith("tensordesc"):
            yield self.pointer(name, value.base)
            flags = [value.padding == "nan", *([value.round_f32_to_tf32] if _has_tf32_flag(value) else [])]
            parts = ("i64", value.shape), ("i64", value.strides), ("i1", flags)
            for part_kind, numbers in (*parts, ("i32", value.shape), ("i64", value.strides)):
                yield from (Argument(name, _scalar(part_kind, number)) for number in numbers)
        elif kind.startswith("*"):
            yield self.pointer(name, value)
        elif kind != "constexpr":
            yield Argument(name, _scalar(kind, value))

    def pointer(self, name: str, value: Any) -> Argument:
        address = value if isinstance(value, int) else 0 if value is None else value.data_ptr()
        packed = address.to_bytes(_POINTER_BYTES, "little")
        if isinstance(value, int) or not address:
            return Argument(name, packed)
        while not _is_array(value) and not hasattr(value, "untyped_storage") and hasattr(value, "base"):
            value = value.base  # which is what triton.reinterpret wraps
        tensor = _array(value) if _is_array(value) else _tensor(value)
        borrowed = self._arrays if _is_array(value) else self._cpu_tensors
        if address not in TENSOR_ADDRESSES and not (tensor and borrowed):
            raise ValueError(f"Pointer argument ({name}) cannot be accessed from Triton (cpu tensor?)")
        return Argument(name, packed, tensor)


def _has_tf32_flag(descriptor: Any) -> bool:
    return hasattr(descriptor, "round_f32_to_tf32")  # since Triton 3.7


def _is_array(value: Any) -> bool:
    return hasattr(value, "__array_interface__")


def _array(array: Any) -> TensorArgument:
    view = view_of(array.data_ptr(), (*array.shape, array.itemsize), (*array.strides, 1), 1)
    end = view.address + view.extent
    return TensorArgument(view, str(array.dtype), array.shape, (view.address, end, array.flags.writeable))


def _tensor(tensor: Any) -> TensorArgument | None:
    if not hasattr(tensor, "untyped_storage") or not (tensor.is_cpu or tensor.data_ptr() in TENSOR_ADDRESSES):
        return None
    storage = tensor.untyped_storage()
    view = view_of(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size())
    bounds = storage.data_ptr(), storage.data_ptr() + storage.nbytes(), True
    return TensorArgument(view, str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape), bounds)


def _scalar(kind: str, value: Any) -> bytes:
    if kind == "fp64":
        return struct.pack("<d", value)
    if kind in ("fp32", "f32", "bf16"):
        single = bytes(ctypes.c_float(value))
        return single[2:] if kind == "bf16" else single
    if kind == "fp16":
        return struct.pack("<e", value)
    size = -(-int(kind[1:]) // 8)
    return (int(value) % (1 << 8 * size)).to_bytes(size, "little")

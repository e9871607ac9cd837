"""Native types as Python sees them: through ctypes and NumPy."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import Any

from cdna.native.types import Number, Pointer, RecordType, Repeated, Type, resolve

SCALARS: dict[str, Any] = {
    "boolean": ctypes.c_bool,
    "f16": ctypes.c_uint16,  # its bits
    "f32": ctypes.c_float,
    "f64": ctypes.c_double,
    **{f"u{bits}": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"i{bits}": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
}


def ctype(annotation: Any) -> Any:
    """The ctypes type with the same layout. Pointers are integers."""
    return _ctype(resolve(annotation))


@cache
def _ctype(of: Type) -> Any:
    match of:
        case Number(lanes=lanes):
            scalar = SCALARS[repr(of.element)]
            return scalar * lanes if lanes else scalar
        case Pointer():
            return ctypes.c_uint64
        case Repeated(element, count):
            return _ctype(element) * count
        case RecordType(declaration):
            fields = [(name, _ctype(field)) for name, (_, field) in of.fields.items()]
            return type(declaration.__name__, (ctypes.Structure,), {"_fields_": fields, "__slots__": ()})


def dtype(annotation: Any) -> Any:
    """The NumPy dtype with the same layout."""
    import numpy as np  # noqa: PLC0415 (a check that makes no array starts faster)

    return np.dtype(ctype(annotation))


class PointerArgument:
    """Lets ctypes pass an address, a ctypes object, bytes or a NumPy array as a pointer."""

    @staticmethod
    def from_param(value: Any) -> Any:
        if isinstance(value, ctypes.Structure | ctypes.Array):
            return ctypes.byref(value)
        if isinstance(value, bytes):
            return value
        if hasattr(value, "ctypes"):
            return ctypes.c_void_p(value.ctypes.data)
        return ctypes.c_void_p(None if value is None else int(value))

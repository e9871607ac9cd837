"""Compiles a typed subset of Python to native code; docs/internals/native.md describes the subset."""

from typing import TYPE_CHECKING, Any, TypeAlias

from cdna.native import types
from cdna.native.functions import function, function_address, inline
from cdna.native.host import ctype, dtype
from cdna.native.library import Library, load_library, on_compile
from cdna.native.machine import vector_bits
from cdna.native.memory import (
    address,
    at,
    atomic,
    atomic_load,
    compare_exchange,
    copy,
    fill,
    gather,
    load,
    local,
    pointer,
    scatter,
    store,
    table,
)
from cdna.native.operations import (
    all_of,
    any_of,
    bitcast,
    call,
    concat,
    constants,
    external,
    fma,
    insert,
    intrinsic,
    iota,
    leading_zeros,
    likely,
    maximum,
    minimum,
    pack,
    permute,
    popcount,
    reduce,
    select,
    shuffle,
    shuffle2,
    splat,
    trailing_zeros,
    unlikely,
    unpack,
    unrolled,
)
from cdna.native.types import Array, CompileError, Ptr, Struct, offsetof, sizeof, vector
from cdna.native.values import Value, assume, convert, field_pointer, type_of

if TYPE_CHECKING:
    Vector: TypeAlias = Any
    u8: TypeAlias = int
    u16: TypeAlias = int
    u32: TypeAlias = int
    u64: TypeAlias = int
    i8: TypeAlias = int
    i16: TypeAlias = int
    i32: TypeAlias = int
    i64: TypeAlias = int
    f16: TypeAlias = float
    f32: TypeAlias = float
    f64: TypeAlias = float
    boolean: TypeAlias = bool
else:
    Vector = types.VectorMark
    boolean = types.BOOLEAN
    u8, u16, u32, u64 = types.U8, types.U16, types.U32, types.U64
    i8, i16, i32, i64 = types.I8, types.I16, types.I32, types.I64
    f16, f32, f64 = types.F16, types.F32, types.F64

__all__ = [
    "Array",
    "CompileError",
    "Library",
    "Ptr",
    "Struct",
    "Value",
    "Vector",
    "address",
    "all_of",
    "any_of",
    "assume",
    "at",
    "atomic",
    "atomic_load",
    "bitcast",
    "boolean",
    "call",
    "compare_exchange",
    "concat",
    "constants",
    "convert",
    "copy",
    "ctype",
    "dtype",
    "external",
    "f16",
    "f32",
    "f64",
    "field_pointer",
    "fill",
    "fma",
    "function",
    "function_address",
    "gather",
    "i8",
    "i16",
    "i32",
    "i64",
    "inline",
    "insert",
    "intrinsic",
    "iota",
    "leading_zeros",
    "likely",
    "load",
    "load_library",
    "local",
    "maximum",
    "minimum",
    "offsetof",
    "on_compile",
    "pack",
    "permute",
    "pointer",
    "popcount",
    "reduce",
    "scatter",
    "select",
    "shuffle",
    "shuffle2",
    "sizeof",
    "splat",
    "store",
    "table",
    "trailing_zeros",
    "type_of",
    "u8",
    "u16",
    "u32",
    "u64",
    "unlikely",
    "unpack",
    "unrolled",
    "vector",
    "vector_bits",
]

"""Run-time values: what their operators emit, and how they convert."""

from __future__ import annotations

import math
import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from cdna.native.builder import current
from cdna.native.types import (
    BOOLEAN,
    F64,
    I32,
    I64,
    U64,
    CompileError,
    Number,
    Pointer,
    RecordType,
    Repeated,
    Type,
    alignment,
    held_type,
    sizeof,
)

R = TypeVar("R")


class Value:
    """A run-time value. Its own attributes start with an underscore, leaving plain names to fields."""

    __slots__ = ("_name", "_type")
    __array_ufunc__ = None  # NumPy scalars defer to our reflected operators
    _name: str
    _type: Any

    def __init__(self, of: Number | Pointer, name: str) -> None:
        object.__setattr__(self, "_type", of)
        object.__setattr__(self, "_name", name)

    def __str__(self) -> str:
        return f"{self._type.llvm} {self._name}"

    def __repr__(self) -> str:
        return f"<run-time {self._type}>"

    def __bool__(self) -> bool:
        raise CompileError("only @inline and @function bodies can branch on a run-time value")

    def __iter__(self) -> Any:
        raise CompileError("a run-time value cannot be iterated")


def emit(of: Number | Pointer, instruction: str) -> Value:
    return wrap(of, current().compute(instruction))


def wrap(of: Number | Pointer, name: str) -> Value:
    return Numeric(of, name) if isinstance(of, Number) else Reference(of, name)


def literal(of: Number, number: Any) -> str:
    """LLVM's spelling of one scalar."""
    if of.kind != "f":
        return str(int(bool(number)) if of.kind == "b" else int(number) % (1 << of.bits))
    code = {16: "<e", 32: "<f", 64: "<d"}[of.bits]
    try:
        packed = struct.pack(code, number)
    except OverflowError:
        packed = struct.pack(code, math.copysign(math.inf, number))
    if of.bits == 16:
        return "0xH" + packed[::-1].hex().upper()
    return "0x" + struct.pack(">d", *struct.unpack(code, packed)).hex().upper()


def shuffled(first: Value, second: Value | None, indices: Sequence[int]) -> Value:
    other = second if second is not None else f"{first._type.llvm} poison"
    order = ", ".join(f"i32 {index}" for index in indices)
    result = first._type.with_lanes(len(indices))
    return emit(result, f"shufflevector {first}, {other}, <{len(indices)} x i32> <{order}>")


def _cast_name(source: Number, target: Number) -> str:
    if source.kind == "f" and target.kind == "f":
        return "fpext" if target.bits > source.bits else "fptrunc"
    if source.kind == "f":
        return "fptosi" if target.kind == "i" else "fptoui"
    if target.kind == "f":
        return "sitofp" if source.kind == "i" else "uitofp"
    if target.bits < source.bits:
        return "trunc"
    return "sext" if source.kind == "i" else "zext"


def convert(value: Any, annotation: Any) -> Any:
    """`value` as another type. A vector keeps its lanes when the type is a scalar."""
    target = held_type(annotation)
    if isinstance(target, Pointer):
        if isinstance(value, Reference):
            return Reference(target, value._name)
        return emit(target, f"inttoptr {convert(value, U64)} to ptr")
    if isinstance(value, Reference):
        return convert(emit(U64, f"ptrtoint {value} to i64"), target)
    if not isinstance(value, Value):
        text = literal(target.element, value)
        return Numeric(target, f"splat ({target.element.llvm} {text})" if target.lanes else text)
    source = value._type
    if source.lanes and target.lanes not in (0, source.lanes):
        raise CompileError(f"cannot convert {source} to {target}")
    result = _convert_lanes(value, target.with_lanes(source.lanes))
    if target.lanes and not source.lanes:
        single = target.with_lanes(1)
        result = emit(single, f"insertelement {single.llvm} poison, {result}, i32 0")
        return shuffled(result, None, [0] * target.lanes)
    return result


def _convert_lanes(value: Value, target: Number) -> Value:
    source = value._type
    if source.llvm == target.llvm:
        return value if source == target else Numeric(target, value._name)
    if target.kind == "b":
        return _compare("ne", value, 0)
    result = emit(target, f"{_cast_name(source, target)} {value} to {target.llvm}")
    # An out-of-range conversion is poison to LLVM, which would spread to whatever depends on it.
    return emit(target, f"freeze {result}") if source.kind == "f" and target.kind != "f" else result


def assignable(value: Any, annotation: Any) -> Value:
    """`value` for a place of a given type. Integers resize; any other change must be written out."""
    target = held_type(annotation)
    if isinstance(value, Value):
        source = value._type
        if isinstance(source, Pointer) or isinstance(target, Pointer):
            fits = source == target
        else:
            fits = (source.kind == "f") == (target.kind == "f") and source.lanes in (0, target.lanes)
    else:
        fits = value is not None and (not isinstance(value, float) or getattr(target, "kind", "") == "f")
    if not fits:
        raise CompileError(f"expected {target}, got {value!r}")
    result: Value = convert(value, target)
    return result


def type_of(value: Any) -> Any:
    """The type of a run-time value, or the one that a Python number takes on its own."""
    if isinstance(value, Value):
        return value._type
    if isinstance(value, bool):
        return BOOLEAN
    if isinstance(value, float):
        return F64
    if not hasattr(value, "__index__"):
        raise CompileError(f"{value!r} cannot be a run-time value")
    return I64 if value < 1 << 63 else U64


def common_type(values: Sequence[Any]) -> Any:
    """The type in which mixed operands meet."""
    types = [value._type for value in values if isinstance(value, Value)]
    if any(isinstance(each, Pointer) for each in types):
        if len(set(types)) > 1:
            raise CompileError(f"cannot mix {' and '.join(map(str, types))}")
        return types[0]
    numbers = [type_of(value) for value in values if not isinstance(value, Value)]
    lanes = {each.lanes for each in types} - {0}
    if len(lanes) > 1:
        raise CompileError(f"cannot mix {' and '.join(map(str, types))}")
    if F64 in numbers and all(each.kind != "f" for each in types):
        if types:
            raise CompileError(f"cannot mix a Python float and {types[0]}")
        return F64
    if all(each.kind == "b" for each in types):
        types += numbers
    widest = max(types, key=lambda each: (each.kind == "f", each.bits, each.kind == "u"))
    return widest.with_lanes(max(lanes, default=0))


def unify(*values: Any, widen: bool = False) -> list[Any]:
    """The operands, all in their common type."""
    target = common_type(values)
    if isinstance(target, Number) and target.kind in "ui":
        if widen and not target.lanes and target.bits < 32:
            target = Number(target.kind, 32)
        for value in values:
            if not isinstance(value, Value) and not -(1 << target.bits) <= value < 1 << target.bits:
                raise CompileError(f"{value} does not fit {target}")
    return [convert(value, target) for value in values]


# The instruction for unsigned, signed and float operands.
_ARITHMETIC = {
    "add": ("add", "add", "fadd"),
    "sub": ("sub", "sub", "fsub"),
    "mul": ("mul", "mul", "fmul"),
    "truediv": (None, None, "fdiv"),
    "floordiv": ("udiv", "sdiv", None),
    "mod": ("urem", "srem", "frem"),
    "and": ("and", "and", None),
    "or": ("or", "or", None),
    "xor": ("xor", "xor", None),
    "lshift": ("shl", "shl", None),
    "rshift": ("lshr", "ashr", None),
}


def _arithmetic(name: str, left: Any, right: Any) -> Value:
    if name.endswith("shift") and isinstance(left, Value):
        # The count has no say in the result's type.
        right = convert(right, type_of(left).element) if isinstance(right, Value) else right
    left, right = unify(left, right, widen=True)
    of = left._type
    instruction = _ARITHMETIC[name]["uif".index(of.kind.replace("b", "u"))]
    if instruction is None or (of.kind == "b" and name not in ("and", "or", "xor")):
        raise CompileError(f"{name} is not defined for {of}")
    if name.endswith("shift"):
        right = right & (of.bits - 1)
    return emit(of, f"{instruction} {left}, {right._name}")


def _compare(name: str, left: Any, right: Any) -> Value:
    left, right = unify(left, right, widen=True)
    kind, lanes = getattr(left._type, "kind", "u"), getattr(left._type, "lanes", 0)
    if kind == "f":
        test = "fcmp une" if name == "ne" else f"fcmp o{name}"
    else:
        test = "icmp " + ("" if name in ("eq", "ne") else "s" if kind == "i" else "u") + name
    return emit(BOOLEAN.with_lanes(lanes), f"{test} {left}, {right._name}")


class Numeric(Value):
    """A scalar or a vector."""

    __slots__ = ()

    def __neg__(self) -> Value:
        return emit(self._type, f"fneg {self}") if self._type.kind == "f" else _arithmetic("sub", 0, self)

    def __invert__(self) -> Value:
        return emit(self._type, f"xor {self}, {convert(-1, self._type)._name}")

    def __abs__(self) -> Any:
        of = self._type
        if of.kind == "f":
            return call_symbol(f"llvm.fabs.{of.suffix}", of, [self])
        if of.kind == "i":
            return call_symbol(f"llvm.abs.{of.suffix}", of, [self, convert(False, BOOLEAN)])
        return self

    def __getitem__(self, index: Any) -> Value:
        if not self._type.lanes:
            raise CompileError(f"{self._type} has no lanes")
        if isinstance(index, slice):
            return shuffled(self, None, range(self._type.lanes)[index])
        if not isinstance(index, Value):
            index = range(self._type.lanes)[index]
        return emit(self._type.element, f"extractelement {self}, {convert(index, I32)}")


class Reference(Value):
    """A pointer. One to a record also reads and writes its fields."""

    __slots__ = ()

    def __add__(self, count: Any) -> Reference:
        return offset(self, assignable(count, I64), self._type.target, sizeof(self._type.target))

    def __sub__(self, other: Any) -> Any:
        if isinstance(other, Reference):
            return (convert(self, I64) - convert(other, I64)) // sizeof(self._type.target)
        return self + -convert(other, I64)

    def __getitem__(self, index: Any) -> Value:
        return _read(self + index)

    def __setitem__(self, index: Any, value: Any) -> None:
        _write(self + index, value)

    def __getattr__(self, name: str) -> Value:
        if name.startswith("__"):
            raise AttributeError(name)
        return _read(field_pointer(self, name))

    def __setattr__(self, name: str, value: Any) -> None:
        _write(field_pointer(self, name), value)


class _Assumed(Reference):
    __slots__ = ("_known",)

    def __getattr__(self, name: str) -> Value:
        known: dict[str, Value] = self._known  # type: ignore[assignment]
        return known[name] if name in known else super().__getattr__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._known:
            raise CompileError(f"{name!r} is assumed not to change")
        super().__setattr__(name, value)


def assume(record: R, **fields: Any) -> R:
    """The record, with some fields that inlined code takes from here and not from memory."""
    given: Any = record
    result, types = _Assumed(given._type, given._name), given._type.target.fields
    known = {name: assignable(value, types[name][1]) for name, value in fields.items()}
    object.__setattr__(result, "_known", known)
    return cast(R, result)


def offset(base: Reference, count: Value, target: Type, step: int = 1) -> Reference:
    return Reference(Pointer(target), current().compute(f"getelementptr [{step} x i8], {base}, {count}"))


def field_pointer(record: Any, name: str) -> Any:
    """A pointer to a field."""
    target = record._type.target
    if not isinstance(target, RecordType) or name not in target.fields:
        raise CompileError(f"{target} has no field {name!r}")
    start, field = target.fields[name]
    return offset(record, convert(start, I64), field)


def _read(place: Reference) -> Value:
    target = place._type.target
    if isinstance(target, RecordType | Repeated):
        return Reference(held_type(target), place._name)
    if target == BOOLEAN:
        return _compare("ne", emit(Number("u", 8), f"load i8, {place}"), 0)
    return emit(target, f"load {target.llvm}, {place}, align {alignment(target)}")


def _write(place: Reference, value: Any) -> None:
    target = place._type.target
    value = assignable(value, target)
    if isinstance(target, RecordType | Repeated):
        size = convert(sizeof(target), I64)
        call_symbol("llvm.memmove.p0.p0.i64", None, [place, value, size, convert(False, BOOLEAN)])
    else:
        stored = convert(value, Number("u", 8)) if target == BOOLEAN else value
        current().do(f"store {stored}, {place}, align {alignment(target)}")


def call_target(callee: str, result: Number | Pointer | None, arguments: Sequence[Value]) -> Any:
    call = f"call {result.llvm if result else 'void'} {callee}({', '.join(map(str, arguments))})"
    return emit(result, call) if result else current().do(call)


def call_symbol(symbol: str, result: Number | Pointer | None, arguments: Sequence[Value]) -> Any:
    """Calls a function that another object, or LLVM itself, defines."""
    if not symbol.startswith("llvm."):  # LLVM declares its intrinsics from their calls
        parameters = ", ".join(argument._type.llvm for argument in arguments)
        declaration = f"declare {result.llvm if result else 'void'} @{symbol}({parameters})"
        current().module.declarations.setdefault(symbol, declaration)
    return call_target(f"@{symbol}", result, arguments)


def _bind(apply: Callable[[str, Any, Any], Value], name: str, reflected: bool = False) -> Any:
    def method(self: Value, other: Any) -> Any:
        if not isinstance(other, Value | float) and not hasattr(other, "__index__"):
            return NotImplemented
        if hasattr(other, "__index__") and not isinstance(other, bool):
            other = operator.index(other)
        return apply(name, other, self) if reflected else apply(name, self, other)

    return method


def _convert_to(of: Number, value: Any) -> Any:
    return convert(value, of)


Number.__call__ = _convert_to  # type: ignore[method-assign]
for _name in _ARITHMETIC:
    setattr(Numeric, f"__{_name}__", _bind(_arithmetic, _name))
    setattr(Numeric, f"__r{_name}__", _bind(_arithmetic, _name, reflected=True))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Value, f"__{_name}__", _bind(_compare, _name))

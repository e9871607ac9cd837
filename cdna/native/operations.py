"""Operations on numbers, lanes and masks that have no Python operator."""

from __future__ import annotations

import builtins
from collections.abc import Iterable, Sequence
from typing import Any

from cdna.native.memory import gather, local, pointer, store
from cdna.native.types import BOOLEAN, I32, U32, U64, CompileError, Number, held_type, number_type, sizeof
from cdna.native.values import (
    Numeric,
    Value,
    assignable,
    call_symbol,
    call_target,
    convert,
    emit,
    literal,
    shuffled,
    type_of,
    unify,
)


def unrolled(*bounds: int) -> tuple[int, ...]:
    """Like `range`, for a loop that is unrolled, with a compile-time index."""
    return tuple(range(*bounds))


def bitcast(value: Any, annotation: Any) -> Any:
    """The same bits as another type. A scalar type takes as many lanes as fill them."""
    source, target = type_of(value), number_type(annotation)
    bits = source.bits * max(source.lanes, 1)
    if not target.lanes and (bits != target.bits or source.lanes == 1):
        target = target.with_lanes(bits // target.bits)
    if target.bits * max(target.lanes, 1) != bits:
        raise CompileError(f"{source} and {target} differ in size")
    return emit(target, f"bitcast {convert(value, source)} to {target.llvm}")


def splat(value: Any, lanes: int) -> Any:
    return convert(value, type_of(value).with_lanes(lanes))


def constants(element: Any, numbers: Iterable[Any]) -> Any:
    of = number_type(element).element
    items = [f"{of.llvm} {literal(of, number)}" for number in numbers]
    return Numeric(of.with_lanes(len(items)), f"<{', '.join(items)}>")


def iota(element: Any, lanes: int) -> Any:
    return constants(element, range(lanes))


def insert(into: Any, index: Any, value: Any) -> Any:
    of = type_of(into)
    return emit(of, f"insertelement {into}, {assignable(value, of.element)}, {convert(index, I32)}")


def shuffle(value: Any, indices: Iterable[int]) -> Any:
    return shuffled(value, None, list(indices))


def shuffle2(first: Any, second: Any, indices: Iterable[int]) -> Any:
    """The lanes of `second` are numbered on from those of `first`."""
    return shuffled(first, second, list(indices))


def concat(*parts: Any) -> Any:
    if len(parts) == 1:
        return parts[0]
    halves = concat(*parts[: len(parts) // 2]), concat(*parts[len(parts) // 2 :])
    first, second = (type_of(half).lanes for half in halves)
    width = max(first, second)
    padded = [shuffle(half, [index % type_of(half).lanes for index in range(width)]) for half in halves]
    return shuffled(padded[0], padded[1], [*range(first), *range(width, width + second)])


def permute(value: Any, indices: Any) -> Any:
    """Lane i of the result is `value[indices[i]]`; the indices must be in range."""
    of = type_of(value)
    copy = local(of)
    store(copy, value)
    return gather(of.element, convert(indices, U32) * sizeof(of.element), base=copy)


def select(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Chooses with no branch, lane by lane if the condition is a vector."""
    if not isinstance(condition, Value):
        return chosen if condition else otherwise
    condition = convert(condition, BOOLEAN)
    chosen, otherwise = unify(chosen, otherwise)
    if lanes := type_of(condition).lanes:
        chosen, otherwise = splat(chosen, lanes), splat(otherwise, lanes)
    return emit(type_of(chosen), f"select {condition}, {chosen}, {otherwise}")


def pack(mask: Any) -> Any:
    """One bit for each lane, as a u32, or a u64 beyond 32 lanes."""
    lanes = type_of(mask).lanes
    bits = emit(Number("u", lanes), f"bitcast {convert(mask, BOOLEAN)} to i{lanes}")
    return convert(bits, U32 if lanes <= 32 else U64)


def unpack(bits: Any, lanes: int) -> Any:
    """The low bits of an integer as a vector of booleans."""
    return emit(BOOLEAN.with_lanes(lanes), f"bitcast {convert(bits, Number('u', lanes))} to <{lanes} x i1>")


def reduce(operation: str, value: Any) -> Any:
    of = type_of(value)
    if operation in ("min", "max"):
        operation = {"i": "s", "f": "f"}.get(of.kind, "u") + operation
    elif of.kind == "f":
        start = convert({"add": -0.0, "mul": 1.0}[operation], of.element)
        return call_symbol(f"llvm.vector.reduce.f{operation}.{of.suffix}", of.element, [start, value])
    return call_symbol(f"llvm.vector.reduce.{operation}.{of.suffix}", of.element, [value])


def any_of(mask: Any) -> Any:
    return reduce("or", convert(mask, BOOLEAN))


def all_of(mask: Any) -> Any:
    return reduce("and", convert(mask, BOOLEAN))


def _extreme(name: str, values: Sequence[Any], options: dict[str, Any]) -> Any:
    if not any(isinstance(value, Value) for value in values):
        return getattr(builtins, name)(*values, **options)
    result, *others = unify(*values)
    of = type_of(result)
    operation = {"i": f"s{name}", "f": f"{name}num"}.get(of.kind, f"u{name}")
    for other in others:
        result = call_symbol(f"llvm.{operation}.{of.suffix}", of, [result, other])
    return result


def minimum(*values: Any, **options: Any) -> Any:
    """`min` for run-time values too. A NaN loses to a number."""
    return _extreme("min", values, options)


def maximum(*values: Any, **options: Any) -> Any:
    return _extreme("max", values, options)


def _same_type(name: str, value: Any, *rest: Any) -> Any:
    of = type_of(value)
    return call_symbol(f"llvm.{name}.{of.suffix}", of, [convert(value, of), *rest])


def fma(left: Any, right: Any, addend: Any) -> Any:
    return _same_type("fma", *unify(left, right, addend))


def popcount(value: Any) -> Any:
    return _same_type("ctpop", value)


def leading_zeros(value: Any) -> Any:
    """The width, for 0."""
    return _same_type("ctlz", value, convert(False, BOOLEAN))


def trailing_zeros(value: Any) -> Any:
    """The width, for 0."""
    return _same_type("cttz", value, convert(False, BOOLEAN))


def likely(condition: Any) -> Any:
    return _same_type("expect", convert(condition, BOOLEAN), convert(True, BOOLEAN))


def unlikely(condition: Any) -> Any:
    return _same_type("expect", convert(condition, BOOLEAN), convert(False, BOOLEAN))


def external(symbol: str, result: Any, *arguments: Any) -> Any:
    """Calls a function of the C library. A Python int is passed as an i64."""
    return call_symbol(symbol, result and held_type(result), _typed(arguments))


def intrinsic(name: str, result: Any, *arguments: Any) -> Any:
    """Calls an LLVM intrinsic."""
    return external(name, result, *arguments)


def call(address: Any, result: Any, *arguments: Any) -> Any:
    """Calls the function at an address. The arguments' types must be those of its parameters."""
    callee = pointer(U64, address)
    return call_target(callee._name, result and held_type(result), _typed(arguments))


def _typed(arguments: Sequence[Any]) -> list[Value]:
    return [convert(argument, type_of(argument)) for argument in arguments]

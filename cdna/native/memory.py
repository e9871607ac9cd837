"""Pointers, and the ways to reach memory beyond `p[i]`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

from cdna.native.builder import current
from cdna.native.types import (
    BOOLEAN,
    I32,
    I64,
    U8,
    U64,
    Pointer,
    Struct,
    number_type,
    resolve,
    sizeof,
)
from cdna.native.values import Reference, assignable, call_symbol, convert, emit, literal, type_of

S = TypeVar("S", bound=Struct)


def pointer(target: Any, place: Any) -> Any:
    """An address, or any pointer, as a pointer to `target`."""
    return convert(place, Pointer(resolve(target)))


def at(struct: type[S], place: Any) -> S:
    """The record at an address."""
    record: S = pointer(struct, place)
    return record


def address(place: Any) -> Any:
    return convert(place, U64)


def local(element: Any, count: int = 1) -> Any:
    """A pointer to stack memory, not cleared, that lasts as long as the native function's call."""
    builder = current()
    name = builder.new_name()
    builder.blocks[0].lines.insert(0, f"{name} = alloca [{sizeof(element) * count} x i8], align 64")
    return Reference(Pointer(resolve(element)), name)


def table(element: Any, numbers: Iterable[Any]) -> Any:
    """A pointer to constants."""
    of, module = number_type(element), current().module
    items = [f"{of.llvm} {literal(of, number)}" for number in numbers]
    contents = f"[{len(items)} x {of.llvm}] [{', '.join(items)}]"
    if contents not in module.symbols:
        module.symbols[contents] = f"@table{len(module.symbols)}"
        module.definitions.append(f"{module.symbols[contents]} = private constant {contents}, align 64")
    return Reference(Pointer(of), module.symbols[contents])


def load(annotation: Any, place: Any, mask: Any = None, fill: Any = 0) -> Any:
    """Reads a scalar or vector. Lanes off in `mask` touch no memory and give `fill`."""
    of, place = number_type(annotation), pointer(U8, place)
    if mask is None:
        return emit(of, f"load {of.llvm}, {place}, align 1")
    arguments = f"ptr align 1 {place._name}, {mask}, {convert(fill, of)}"
    return emit(of, f"call {of.llvm} @llvm.masked.load.{of.suffix}.p0({arguments})")


def store(place: Any, value: Any, mask: Any = None) -> None:
    """Writes a run-time scalar or vector, in its own type."""
    place = pointer(U8, place)
    if mask is None:
        current().do(f"store {value._type.llvm} {value._name}, {place}, align 1")
    else:
        arguments = f"{value}, ptr align 1 {place._name}, {mask}"
        current().do(f"call void @llvm.masked.store.{type_of(value).suffix}.p0({arguments})")


def _lane_pointers(addresses: Any, mask: Any, base: Any) -> str:
    lanes = type_of(addresses).lanes
    if base is None:
        name = current().compute(f"inttoptr {convert(addresses, U64)} to <{lanes} x ptr>")
    else:
        index = convert(addresses, I32 if type_of(addresses).bits <= 32 else I64)
        name = current().compute(f"getelementptr i8, {pointer(U8, base)}, {index}")
    active = convert(True if mask is None else mask, BOOLEAN.with_lanes(lanes))
    return f"<{lanes} x ptr> align 1 {name}, {active}"


def gather(element: Any, addresses: Any, mask: Any = None, fill: Any = 0, *, base: Any = None) -> Any:
    """Reads one element for each lane. With `base`, `addresses` are signed byte offsets from it."""
    of = number_type(element).with_lanes(type_of(addresses).lanes)
    arguments = f"{_lane_pointers(addresses, mask, base)}, {convert(fill, of)}"
    return emit(of, f"call {of.llvm} @llvm.masked.gather.{of.suffix}.v{of.lanes}p0({arguments})")


def scatter(addresses: Any, value: Any, mask: Any = None, *, base: Any = None) -> None:
    """Writes one element for each lane; at one address the highest lane wins."""
    of = type_of(value)
    arguments = f"{value}, {_lane_pointers(addresses, mask, base)}"
    current().do(f"call void @llvm.masked.scatter.{of.suffix}.v{of.lanes}p0({arguments})")


def copy(target: Any, source: Any, size: Any) -> None:
    """Copies bytes; the ranges may overlap."""
    arguments = [pointer(U8, target), pointer(U8, source), convert(size, I64), convert(False, BOOLEAN)]
    call_symbol("llvm.memmove.p0.p0.i64", None, arguments)


def fill(target: Any, byte: Any, size: Any) -> None:
    arguments = [pointer(U8, target), convert(byte, U8), convert(size, I64), convert(False, BOOLEAN)]
    call_symbol("llvm.memset.p0.i64", None, arguments)


def atomic(operation: str, place: Any, value: Any) -> Any:
    """One of LLVM's `atomicrmw` operations, sequentially consistent; gives the old value."""
    of = place._type.target
    return emit(of, f"atomicrmw {operation} {place}, {assignable(value, of)} seq_cst")


def atomic_load(place: Any) -> Any:
    """A load that a loop repeats, and that acquires."""
    of = place._type.target
    return emit(of, f"load atomic {of.llvm}, {place} acquire, align {sizeof(of)}")


def compare_exchange(place: Any, expected: Any, new: Any) -> Any:
    """Gives the old value, which equals `expected` if the exchange took place."""
    of = place._type.target
    operands = f"{place}, {assignable(expected, of)}, {assignable(new, of)}"
    pair = current().compute(f"cmpxchg {operands} seq_cst seq_cst")
    return emit(of, f"extractvalue {{{of.llvm}, i1}} {pair}, 0")

"""Native types, their layout in memory, and the annotations that name them."""

from __future__ import annotations

import typing
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Generic, Literal, TypeVar

T = TypeVar("T")


class CompileError(Exception):
    """Python that has no native meaning."""


class Struct:
    """Base of records with C's layout. Each annotation of a subclass is a field."""


class Ptr(Generic[T]):
    """The annotation of a pointer."""

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...
        def __add__(self, count: int) -> Ptr[T]: ...
        def __sub__(self, other: Any) -> Any: ...


class Array(Ptr[T]):
    """The annotation of an embedded array: `Annotated[Array[T], size, ...]`."""


class VectorMark:
    """The annotation of a vector: `Annotated[Vector, element, lanes]`."""


@dataclass(frozen=True)
class Number:
    """A scalar (`lanes` is 0) or a vector. values.py makes it callable, as a conversion."""

    kind: Literal["u", "i", "f", "b"]
    bits: int
    lanes: int = 0

    @property
    def element(self) -> Number:
        return self.with_lanes(0)

    def with_lanes(self, lanes: int) -> Number:
        return self if lanes == self.lanes else replace(self, lanes=lanes)

    @property
    def llvm(self) -> str:
        scalar = {16: "half", 32: "float", 64: "double"}[self.bits] if self.kind == "f" else f"i{self.bits}"
        return f"<{self.lanes} x {scalar}>" if self.lanes else scalar

    @property
    def suffix(self) -> str:
        """Its spelling in the name of an overloaded intrinsic."""
        return (f"v{self.lanes}" if self.lanes else "") + ("f" if self.kind == "f" else "i") + str(self.bits)

    def __repr__(self) -> str:
        name = "boolean" if self.kind == "b" else f"{self.kind}{self.bits}"
        return f"{name}x{self.lanes}" if self.lanes else name


@dataclass(frozen=True)
class Pointer:
    """A pointer, and also a reference to a record or an array."""

    target: Type
    llvm = "ptr"


@dataclass(frozen=True)
class Repeated:
    element: Type
    count: int


@dataclass(frozen=True)
class RecordType:
    declaration: type[Struct]

    @property
    def fields(self) -> dict[str, tuple[int, Type]]:
        """The offset and type of each field."""
        return _layout(self)[0]


Type = Number | Pointer | Repeated | RecordType

BOOLEAN = Number("b", 1)
U8, U16, U32, U64 = (Number("u", bits) for bits in (8, 16, 32, 64))
I8, I16, I32, I64 = (Number("i", bits) for bits in (8, 16, 32, 64))
F16, F32, F64 = (Number("f", bits) for bits in (16, 32, 64))


def vector(element: Any, lanes: int) -> Any:
    """The type of `lanes` numbers."""
    return number_type(element).with_lanes(lanes)


def resolve(annotation: Any) -> Type:
    """The type that an annotation names."""
    if isinstance(annotation, Type):
        return annotation
    if isinstance(annotation, type) and issubclass(annotation, Struct):
        return RecordType(annotation)
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is Ptr:
        return Pointer(resolve(arguments[0]))
    if origin is Annotated and arguments[0] is VectorMark:
        return number_type(arguments[1]).with_lanes(arguments[2])
    if origin is Annotated and typing.get_origin(arguments[0]) is Array:
        result = resolve(typing.get_args(arguments[0])[0])
        for count in reversed(arguments[1:]):
            result = Repeated(result, count)
        return result
    raise CompileError(f"{annotation!r} is not a native type")


def number_type(annotation: Any) -> Number:
    result = resolve(annotation)
    if not isinstance(result, Number):
        raise CompileError(f"expected a scalar or vector type, not {result}")
    return result


def held_type(annotation: Any) -> Number | Pointer:
    """The type of the run-time value that stands for an annotation: records and arrays are pointers."""
    match resolve(annotation):
        case RecordType() as record:
            return Pointer(record)
        case Repeated(element):
            return Pointer(element)
        case Number() | Pointer() as held:
            return held


def sizeof(annotation: Any) -> int:
    match resolve(annotation):
        case Number(_, bits, lanes):
            return (bits * max(lanes, 1) + 7) // 8
        case Pointer():
            return 8
        case Repeated(element, count):
            return sizeof(element) * count
        case RecordType() as record:
            return _layout(record)[1]


def alignment(of: Type) -> int:
    """A vector is aligned as its element is, so any allocator's memory can hold one."""
    match of:
        case Number():
            return sizeof(of.element)
        case Pointer():
            return 8
        case Repeated(element):
            return alignment(element)
        case RecordType():
            return max(alignment(field) for _, field in of.fields.values())


def offsetof(struct: type[Struct], field: str) -> int:
    return RecordType(struct).fields[field][0]


@cache
def _layout(record: RecordType) -> tuple[dict[str, tuple[int, Type]], int]:
    fields: dict[str, tuple[int, Type]] = {}
    end, widest = 0, 1
    for name, annotation in typing.get_type_hints(record.declaration, include_extras=True).items():
        field = resolve(annotation)
        step = alignment(field)
        end += -end % step
        fields[name] = end, field
        end += sizeof(field)
        widest = max(widest, step)
    return fields, end + -end % widest

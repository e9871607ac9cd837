"""Parses the ARG and SPEC notation that flags, recipes and the Python API share."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import TYPE_CHECKING, Any

from wavesan.errors import UsageError, about
from wavesan.launch.elements import ElementType, Family, element_type, find_type
from wavesan.recipe.files import Folder

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Fill(Enum):
    RANDOM = auto()
    IOTA = auto()
    EMPTY = auto()  # zeros that count as unwritten


@dataclass(frozen=True)
class GeneratedBuffer:
    """`f32[512]`, `f32[512]=0`, `i32[8,64]=iota`."""

    element: ElementType
    shape: tuple[int, ...]
    fill: Fill | int | float


@dataclass(frozen=True)
class LoadedBuffer:
    """`@x.npy`, `bf16@x.npy`."""

    path: Path
    element: ElementType | None


@dataclass(frozen=True, eq=False)
class Shared:
    """A caller's array, which gets the kernel's writes."""

    array: NDArray[Any]


@dataclass(frozen=True)
class ScalarValue:
    """`i32=7`. A Python number has no type, and takes its width from the kernel's metadata."""

    element: ElementType | None
    value: int | float


@dataclass(frozen=True)
class BufferPointer:
    """`a`, `a+128`, or with no buffer `null`."""

    buffer: str | None
    offset: int = 0


@dataclass(frozen=True)
class Raw:
    """`bytes=@FILE`."""

    data: bytes
    path: Path | None = None


@dataclass(frozen=True)
class StructValue:
    """`{0:a,8:i32=7}`."""

    fields: tuple[Argument, ...]


Buffer = GeneratedBuffer | LoadedBuffer | Shared
Value = Buffer | ScalarValue | BufferPointer | Raw | StructValue
Spec = Buffer | Raw | StructValue


@dataclass(frozen=True)
class Argument:
    value: Value
    offset: int | None = None  # None: next in order
    text: str = ""  # as it was written, for messages


_NAME = r"[A-Za-z_]\w*"
_INTEGER = r"0[xX][0-9a-fA-F]{1,20}|\d{1,24}"
_PLACED = re.compile(rf"({_INTEGER})\s*:\s*(.*)", re.DOTALL)
_RAW = re.compile(r"bytes\s*=\s*@\s*(.+)", re.IGNORECASE)
_LOADED = re.compile(rf"({_NAME})?\s*@\s*(.+)")
_GENERATED = re.compile(rf"({_NAME})\s*\[([^\]]*)\]\s*(?:=\s*(.*))?")
_SCALAR = re.compile(rf"({_NAME})\s*=\s*(.*)")
_POINTER = re.compile(rf"({_NAME})\s*(?:([+-])\s*({_INTEGER}))?")
_NULLS = ("null", "nullptr")
_MAX_DEPTH = 16
_MAX_AXES = 32


def parse_argument(text: str, folder: Folder) -> Argument:
    with about(f"Cannot read the argument {text!r}"):
        return _argument(text, folder, 0)


def parse_spec(name: str, text: str, folder: Folder) -> Spec:
    with about(f"Cannot read the buffer {name}={text}"):
        if not re.fullmatch(_NAME, name) or name.lower() in _NULLS:
            raise UsageError("a buffer's name is a word of letters, digits and underscores, other than null")
        value = _value(text.strip(), folder, 0)
        if isinstance(value, ScalarValue | BufferPointer):
            raise UsageError("a buffer is written like f32[512], f32[512]=0, @x.npy or {0:a,8:b}")
        return value


def parts(value: Value) -> list[Value]:
    """A value and all that is nested in it."""
    if not isinstance(value, StructValue):
        return [value]
    return [value, *(part for field in value.fields for part in parts(field.value))]


def integer(text: str) -> int:
    """Decimal, with leading zeros allowed, or hexadecimal."""
    return int(text, 16 if _is_hexadecimal(text) else 10)


def _is_hexadecimal(text: str) -> bool:
    return text.lower().lstrip("+-").startswith("0x")


def _argument(text: str, folder: Folder, depth: int) -> Argument:
    text = text.strip()
    if placed := _PLACED.fullmatch(text):
        return Argument(_value(placed[2], folder, depth), integer(placed[1]), text)
    return Argument(_value(text, folder, depth), None, text)


def _value(text: str, folder: Folder, depth: int) -> Value:
    if text.startswith("{"):
        return _record(text, folder, depth + 1)
    if text.lower() in _NULLS:
        return BufferPointer(None)
    if match := _RAW.fullmatch(text):
        return _raw(_path(match[1], folder))
    if match := _LOADED.fullmatch(text):
        return LoadedBuffer(_path(match[2], folder), element_type(match[1]) if match[1] else None)
    if match := _GENERATED.fullmatch(text):
        element = element_type(match[1])
        return GeneratedBuffer(element, _shape(match[2]), _fill(match[3], element))
    if match := _SCALAR.fullmatch(text):
        element = element_type(match[1])
        return ScalarValue(element, _number(match[2], element))
    if match := _POINTER.fullmatch(text):
        distance = integer(match[3] or "0")
        return BufferPointer(match[1], -distance if match[2] == "-" else distance)
    raise UsageError(_advice(text))


def _advice(text: str) -> str:
    if re.fullmatch(rf"[+-]?({_INTEGER})", text):
        return f"a scalar needs its type, as in i32={text}"
    if re.fullmatch(r"[+-]?\d*\.?\d+(e[+-]?\d+)?", text, re.IGNORECASE):
        return f"a scalar needs its type, as in f32={text}"
    if text.endswith(".npy"):
        return f"a file needs an @ before it, as in @{text}"
    return "write a buffer like f32[512] or @x.npy, a scalar like i32=7, or a struct like {0:a,8:i32=7}"


def _path(text: str, folder: Folder) -> Path:
    path = folder.path(text)
    if not path.is_file():
        raise UsageError(f"there is no file {path}")
    return path


def _raw(path: Path) -> Raw:
    try:
        return Raw(path.read_bytes(), path)
    except OSError as error:
        raise UsageError(f"{path} is unreadable ({error.strerror})") from error


def _record(text: str, folder: Folder, depth: int) -> StructValue:
    if depth > _MAX_DEPTH:
        raise UsageError(f"structs nest at most {_MAX_DEPTH} deep")
    if not text.endswith("}"):
        raise UsageError("the struct has no closing brace")
    return StructValue(tuple(_argument(field, folder, depth) for field in _split_fields(text[1:-1])))


def _split_fields(text: str) -> list[str]:
    fields = [""]
    depth = 0
    for character in text:
        depth += (character in "{[") - (character in "}]")
        if character == "," and depth == 0:
            fields.append("")
        else:
            fields[-1] += character
    if depth:
        raise UsageError("its brackets do not match")
    return [field for field in fields if field.strip()]


def _shape(text: str) -> tuple[int, ...]:
    try:
        shape = tuple(math.prod(integer(n.strip()) for n in axis.split("*")) for axis in text.split(","))
    except ValueError:
        raise UsageError("the length is a number, a product like 64*512, or a shape like 64,512") from None
    # 1,024 would otherwise quietly be 24 elements.
    if re.search(r",0\d", text):
        raise UsageError("write the length without thousands separators, since a comma starts another axis")
    if min(shape) < 0 or len(shape) > _MAX_AXES or math.prod(filter(None, shape)) >> 56:
        raise UsageError(f"a shape has at most {_MAX_AXES} axes, none of them negative or beyond any memory")
    return shape


def _fill(text: str | None, element: ElementType) -> Fill | int | float:
    if text is None:
        return Fill.RANDOM
    if text.upper() in Fill.__members__:
        return Fill[text.upper()]
    return _number(text, element)


def _number(text: str, element: ElementType) -> int | float:
    text = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        if element.family is Family.FLOAT:
            return float.fromhex(text) if _is_hexadecimal(text) and "p" in text.lower() else float(text)
        value = integer(text)
    except ValueError:
        raise UsageError(f"{text!r} is not a value of type {element.name}") from None
    least, greatest = element.limits
    # Hexadecimal is how people write bit patterns, such as i32=0xffffffff.
    if _is_hexadecimal(text) and greatest < value < 1 << element.bits:
        return value - (1 << element.bits)
    if not least <= value <= greatest:
        raise UsageError(f"{element.name} holds {least} to {greatest}")
    return value


def unknown_buffer(name: str) -> str:
    """What to say of a pointer into a buffer that nobody declared."""
    if find_type(name):
        return f"{name} needs a length or a value, as in {name}[512] or {name}=7"
    return f"there is no buffer named {name!r}"

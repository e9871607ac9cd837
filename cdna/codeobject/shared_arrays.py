"""Reads the places of a kernel's `__shared__` arrays, which our toolchain records in a section of its own."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

import msgspec

from cdna.codeobject import names
from cdna.codeobject.code import CodeObject

SECTION = ".wavesan.lds"
_NUMBERS = re.compile(r"((?:\[\d+ x )*)(?:<(\d+) x )?(i8|i16|i32|i64|half|bfloat|float|double)>?\]*")
_C_NAMES = {"i8": "char", "i16": "short", "i32": "int", "i64": "long", "bfloat": "bfloat16"}


class NumberArray(NamedTuple):
    scalar: str  # as C spells it
    lanes: int  # of a vector element, and otherwise 1
    shape: tuple[int, ...]  # with 0 for the length of dynamic LDS


class SharedArray(msgspec.Struct, frozen=True, array_like=True):
    symbol: str
    start: int
    size: int  # 0 for dynamic LDS, which runs to the end
    group: int  # equal for arrays that one pointer may choose between
    type: str = ""  # as LLVM spells it

    @property
    def name(self) -> str:
        return names.demangle(self.symbol).rpartition("::")[2]

    @property
    def numbers(self) -> NumberArray | None:
        """None if it holds structs or pointers."""
        if parts := _NUMBERS.fullmatch(self.type):
            shape = tuple(map(int, re.findall(r"\d+", parts[1])))
            return NumberArray(_C_NAMES.get(parts[3], parts[3]), int(parts[2] or 1), shape)
        return None

    def holds(self, offset: int) -> bool:
        return self.start <= offset and (not self.size or offset < self.start + self.size)


class SharedLayout(msgspec.Struct, frozen=True):
    arrays: tuple[SharedArray, ...] = ()
    lines: tuple[tuple[int, int], ...] = ()  # each source line, or 0 for none, with a group that it accesses

    def at(self, offset: int) -> SharedArray | None:
        return next((array for array in self.arrays if array.holds(offset)), None)


@lru_cache(maxsize=16)
def _layouts(code: CodeObject) -> dict[str, SharedLayout]:
    section = code.section(SECTION)
    try:
        return (
            msgspec.json.decode(code.section_data(section), type=dict[str, SharedLayout]) if section else {}
        )
    except msgspec.DecodeError:
        return {}


def shared_layout(code: CodeObject, kernel: str) -> SharedLayout:
    """It is empty for an object that another toolchain built."""
    return _layouts(code).get(kernel, SharedLayout())

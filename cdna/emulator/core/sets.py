"""Operations on sets of registers."""

from typing import Any

from cdna import native
from cdna.emulator.core.layout import REGISTERS, RegisterSet
from cdna.native import function, inline, u32, u64


def overlap(first: RegisterSet, second: RegisterSet) -> Any:
    scalars = native.shuffle2(first.scalars & second.scalars, native.splat(u64(0), 2), [0, 1, *[2] * 6])
    return native.any_of(first.rows & second.rows | scalars != 0)


def clear(target: RegisterSet) -> None:
    target.rows = 0
    target.scalars = 0


def include(target: RegisterSet, other: RegisterSet) -> None:
    target.rows |= other.rows
    target.scalars |= other.scalars


def holds(members: RegisterSet, register: u32) -> Any:
    return native.pointer(u64, members)[register >> 6] >> (register & 63) & 1 != 0


@inline
def put(members: RegisterSet, register: u32, present: Any) -> None:
    word = native.pointer(u64, members) + (register >> 6)
    bit = u64(1) << (register & 63)
    word[0] = word[0] | bit if present else word[0] & ~bit


@function
def next_member(members: RegisterSet, start: u32) -> u32:
    """The lowest register from `start` on; REGISTERS if there is none."""
    while start < REGISTERS:
        bits = native.pointer(u64, members)[start >> 6] >> (start & 63)
        if bits:
            return start + u32(native.trailing_zeros(bits))
        start = (start | 63) + 1
    return REGISTERS

"""What the copies and the integer instructions that compilers build addresses from compute."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

from cdna.isa.instruction import Instruction, Operand

SCALAR_COPIES = frozenset({"s_mov_b32", "s_mov_b64", "s_movk_i32"})
COPIES = SCALAR_COPIES | {
    *("v_mov_b32", "v_mov_b64", "v_readfirstlane_b32"),
    *("v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"),
}
SCALAR_SELECTS = frozenset({"s_cselect_b32", "s_cselect_b64"})
SCALED_ADDS = {f"s_lshl{shift}_add_u32": shift for shift in (1, 2, 3, 4)}
_IN_PLACE = ("s_addk_i32", "s_mulk_i32", "s_bitset1_b32")


class Arithmetic(NamedTuple):
    """`function` gives the first operand, before it wraps, from the values of `sources_of` the instruction.

    It uses only Python's operators, so it also takes symbolic values that define them.
    """

    function: Callable[..., Any]
    addends: tuple[int, ...] = ()  # the positions of the sources that are added unscaled


def _rows(mnemonics: str, function: Callable[..., Any], *addends: int) -> dict[str, Arithmetic]:
    return dict.fromkeys(mnemonics.split(), Arithmetic(function, addends))


def _scaled_add(shift: int) -> Arithmetic:
    return Arithmetic(lambda index, base: (index << shift) + base, (1,))


def _product24(one: Any, other: Any) -> Any:
    return (one % 2**24) * (other % 2**24)


def _signed_product24(one: Any, other: Any) -> Any:
    return ((one + 2**23) % 2**24 - 2**23) * ((other + 2**23) % 2**24 - 2**23)


ARITHMETIC = {
    **_rows("s_add_u32 s_add_i32 s_addk_i32 v_add_u32 v_add_co_u32", operator.add, 0, 1),
    **_rows("v_add3_u32", lambda one, other, third: one + other + third, 0, 1, 2),
    **_rows("s_sub_u32 s_sub_i32 v_sub_u32 v_sub_co_u32", operator.sub, 0),
    **_rows("v_subrev_u32 v_subrev_co_u32", lambda one, other: other - one, 1),
    **_rows("s_mul_i32 s_mulk_i32 v_mul_lo_u32", operator.mul),
    **_rows("v_mul_u32_u24", _product24),
    **_rows("v_mad_u32_u24", lambda one, other, base: _product24(one, other) + base, 2),
    **_rows("v_mad_i32_i24", lambda one, other, base: _signed_product24(one, other) + base, 2),
    **_rows("v_mad_u64_u32", lambda one, other, base: one * other + base, 2),
    **_rows("s_and_b32 s_and_b64 v_and_b32", operator.and_),
    **_rows("s_or_b32 s_or_b64 v_or_b32", operator.or_),
    **_rows("v_or3_b32", lambda one, other, third: one | other | third),
    **_rows("s_bitset1_b32", lambda value, bit: value | 1 << (bit & 31)),
    **_rows("s_xor_b32", operator.xor),
    **_rows("s_min_u32", min),
    **_rows("s_bfe_u32", lambda value, field: value >> (field & 31) & (1 << (field >> 16 & 127)) - 1),
    **_rows("s_lshl_b32", lambda value, count: value << (count & 31)),
    **_rows("v_lshlrev_b32", lambda count, value: value << (count & 31)),
    **_rows("s_lshr_b32", lambda value, count: value >> (count & 31)),
    **_rows("s_lshr_b64", lambda value, count: value >> (count & 63)),
    **_rows("v_lshrrev_b64", lambda count, value: value >> (count & 63)),
    **_rows("v_lshl_add_u32", lambda index, count, base: (index << (count & 31)) + base, 2),
    **_rows("v_lshl_add_u64", lambda index, count, base: (index << (count & 7)) + base, 2),
    **_rows("v_lshl_or_b32", lambda index, count, base: index << (count & 31) | base),
    **_rows("v_add_lshl_u32", lambda one, other, count: one + other << (count & 31)),
    **{mnemonic: _scaled_add(shift) for mnemonic, shift in SCALED_ADDS.items()},
}


def sources_of(instruction: Instruction) -> list[Operand]:
    """In order. An instruction that works in place has its destination as its first source."""
    if instruction.mnemonic in _IN_PLACE:
        return list(instruction.operands)
    return [each for each in instruction.operands if each.role.startswith("src") or each.role == "simm16"]


def addends_of(instruction: Instruction) -> list[Operand]:
    """The sources that go into the result unscaled, as a base address does and an index does not."""
    sources, row = sources_of(instruction), ARITHMETIC.get(instruction.mnemonic)
    if row is None:
        return sources if instruction.mnemonic in COPIES else []
    return [sources[position] for position in row.addends]


def constant_of(operand: Operand) -> int:
    """The bits of a source that is no register, in 32 bits if it is a sign-extended `simm16`."""
    return operand.signed % 2**32 if operand.role == "simm16" else operand.value

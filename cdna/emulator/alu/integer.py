"""Vector integer arithmetic, logic, shifts and moves."""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from cdna import native
from cdna.emulator.alu import bits
from cdna.emulator.alu.form import OperandForm
from cdna.emulator.alu.lanewise import Lanewise, move
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import LANES
from cdna.native import Vector, i32, i64, maximum, minimum, select, u32, u64


def _saturating(signature: str, compute: Callable[..., Any], *, keeps_rest: bool = False) -> Lanewise:
    return Lanewise(signature, compute, saturates=True, keeps_rest=keeps_rest)


def _subtract_reversed(a: Vector, b: Vector) -> Vector:
    return b - a


def _multiply_add(a: Vector, b: Vector, c: Vector) -> Vector:
    return a * b + c


def _add_with_carry(
    form: OperandForm, a: Vector, b: Vector, carry_in: Vector = False
) -> tuple[Vector, Vector]:
    total = a + b + u32(carry_in)
    carry = (total < a) | (total == a) & carry_in
    return select(carry, 0xFFFFFFFF, total) if form.modifier("clamp") else total, carry


def _subtract_with_borrow(
    form: OperandForm, a: Vector, b: Vector, borrow_in: Vector = False
) -> tuple[Vector, Vector]:
    difference = a - b - u32(borrow_in)
    borrow = (a < b) | (a == b) & borrow_in
    return select(borrow, 0, difference) if form.modifier("clamp") else difference, borrow


def _subtract_reversed_with_borrow(
    form: OperandForm, a: Vector, b: Vector, *borrow: Vector
) -> tuple[Vector, Vector]:
    return _subtract_with_borrow(form, b, a, *borrow)


def _multiply_add_u64(form: OperandForm, a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    total = u64(a) * u64(b) + c
    return select(total < c, 2**64 - 1, total) if form.modifier("clamp") else total, total < c


def _multiply_add_i64(form: OperandForm, a: Vector, b: Vector, c: Vector) -> tuple[Vector, Vector]:
    """The mask is the 65th bit of the exact sum, which is its sign."""
    product = i64(a) * i64(b)
    total = product + c
    overflow = (product ^ total) & (c ^ total) < 0
    clamped = select(overflow, c >> 63 ^ 2**63 - 1, total)
    return clamped if form.modifier("clamp") else total, (total < 0) ^ overflow


def _align(high: Vector, low: Vector, count: Vector) -> Vector:
    return low >> count | high << 1 << ~count


def _permute_bytes(high: Vector, low: Vector, selectors: tuple[Vector, ...]) -> Vector:
    """Selectors 0-7 take a byte, 8-11 spread the sign of bytes 1, 3, 5 and 7, 12 gives 0, the rest 0xff."""
    result = u32(0)
    for position, selector in enumerate(selectors):
        byte = select(selector < 8, selector, 2 * selector + 1)
        on_top = i32(select(byte & 4 != 0, high, low) << 8 * (3 - (byte & 3)))
        taken = u32(on_top >> select(selector < 8, u32(24), 31)) & select(selector < 12, u32(0xFF), 0)
        result |= (taken | select(selector > 12, u32(0xFF), 0)) << 8 * position
    return result


def _truth_table(form: OperandForm, a: Vector, b: Vector, c: Vector) -> Vector:
    terms = [
        (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        for row in range(8)
        if form.bit("bitop3", row)
    ]
    return reduce(operator.or_, terms, u32(0))


def _count_lower_lanes(first_lane: int, mask: Vector, count: Vector) -> Vector:
    lower = native.constants(u32, [((1 << lane) - 1) >> first_lane for lane in range(LANES)])
    return native.popcount(mask & lower) + count


def _shift_and_pack(low: int, high: int, a: Vector, b: Vector, count: Vector) -> Vector:
    return bits.clip(a >> count, low, high) & 0xFF | bits.clip(b >> count, low, high) << 8


def next_random(state: Vector) -> Vector:
    """One step of the hardware's linear-feedback shift register."""
    return state << 1 ^ (state >> 31) * 197


def _extremes(kind: str) -> dict[str, Lanewise]:
    two, three = f"{kind} {kind} -> {kind}", f"{kind} {kind} {kind} -> {kind}"
    return {
        f"v_min_{kind}": Lanewise(two, minimum),
        f"v_max_{kind}": Lanewise(two, maximum),
        f"v_min3_{kind}": Lanewise(three, minimum, keeps_rest=True),
        f"v_max3_{kind}": Lanewise(three, maximum, keeps_rest=True),
        f"v_med3_{kind}": Lanewise(three, bits.median, keeps_rest=True),
    }


_COPY = move("u32 -> u32", lambda a: a)

SEMANTICS: dict[str, Lanewise] = {
    "v_mov_b32": _COPY,
    "v_accvgpr_read_b32": _COPY,
    "v_accvgpr_write_b32": _COPY,
    "v_accvgpr_mov_b32": _COPY,
    "v_mov_b64": move("u32x2 -> u32x2", lambda a: a),
    "v_cndmask_b32": move("u32 u32 mask -> u32", lambda a, b, second: select(second, b, a)),
    # Addition and subtraction
    "v_add_u32": _saturating("u32 u32 -> u32", operator.add),
    "v_sub_u32": _saturating("u32 u32 -> u32", operator.sub),
    "v_subrev_u32": _saturating("u32 u32 -> u32", _subtract_reversed),
    "v_add_i32": _saturating("i32 i32 -> i32", operator.add),
    "v_sub_i32": _saturating("i32 i32 -> i32", operator.sub),
    "v_add_u16": _saturating("u16 u16 -> u16", operator.add),
    "v_sub_u16": _saturating("u16 u16 -> u16", operator.sub),
    "v_subrev_u16": _saturating("u16 u16 -> u16", _subtract_reversed),
    "v_add_i16": _saturating("i16 i16 -> i16", operator.add, keeps_rest=True),
    "v_sub_i16": _saturating("i16 i16 -> i16", operator.sub, keeps_rest=True),
    "v_add_co_u32": Lanewise("form u32 u32 -> u32 mask", _add_with_carry),
    "v_addc_co_u32": Lanewise("form u32 u32 mask -> u32 mask", _add_with_carry),
    "v_sub_co_u32": Lanewise("form u32 u32 -> u32 mask", _subtract_with_borrow),
    "v_subb_co_u32": Lanewise("form u32 u32 mask -> u32 mask", _subtract_with_borrow),
    "v_subrev_co_u32": Lanewise("form u32 u32 -> u32 mask", _subtract_reversed_with_borrow),
    "v_subbrev_co_u32": Lanewise("form u32 u32 mask -> u32 mask", _subtract_reversed_with_borrow),
    "v_add3_u32": Lanewise("u32 u32 u32 -> u32", lambda a, b, c: a + b + c),
    "v_xad_u32": Lanewise("u32 u32 u32 -> u32", lambda a, b, c: (a ^ b) + c),
    "v_lshl_add_u32": Lanewise("u32 u32 u32 -> u32", lambda a, count, c: (a << count) + c),
    "v_add_lshl_u32": Lanewise("u32 u32 u32 -> u32", lambda a, b, count: (a + b) << count),
    "v_lshl_add_u64": Lanewise("u64 u32 u64 -> u64", lambda a, count, c: (a << (count & 7)) + c),
    # Multiplication
    "v_mul_lo_u32": Lanewise("u32 u32 -> u32", operator.mul),
    "v_mul_lo_u16": Lanewise("u16 u16 -> u16", operator.mul),
    "v_mul_hi_u32": Lanewise("u32 u32 -> u32", bits.multiply_high),
    "v_mul_hi_i32": Lanewise("i32 i32 -> i32", bits.multiply_high),
    "v_mul_u32_u24": _saturating("u24 u24 -> u32", operator.mul),
    "v_mul_i32_i24": _saturating("i24 i24 -> i32", operator.mul),
    "v_mul_hi_u32_u24": Lanewise("u24 u24 -> u32", bits.multiply_high),
    "v_mul_hi_i32_i24": Lanewise("i24 i24 -> i32", bits.multiply_high),
    "v_mad_u32_u24": _saturating("u24 u24 u32 -> u32", _multiply_add),
    "v_mad_i32_i24": _saturating("i24 i24 i32 -> i32", _multiply_add),
    "v_mad_u32_u16": _saturating("u16 u16 u32 -> u32", _multiply_add),
    "v_mad_i32_i16": _saturating("i16 i16 i32 -> i32", _multiply_add),
    "v_mad_u16": _saturating("u16 u16 u16 -> u16", _multiply_add, keeps_rest=True),
    "v_mad_i16": _saturating("i16 i16 i16 -> i16", _multiply_add, keeps_rest=True),
    "v_mad_legacy_u16": _saturating("u16 u16 u16 -> u16", _multiply_add),
    "v_mad_legacy_i16": _saturating("i16 i16 i16 -> i16", _multiply_add),
    "v_mad_u64_u32": Lanewise("form u32 u32 u64 -> u64 mask", _multiply_add_u64),
    "v_mad_i64_i32": Lanewise("form i32 i32 i64 -> i64 mask", _multiply_add_i64),
    **_extremes("u32"),
    **_extremes("i32"),
    **_extremes("u16"),
    **_extremes("i16"),
    # Logic
    "v_not_b32": Lanewise("u32 -> u32", operator.invert),
    "v_and_b32": move("u32 u32 -> u32", operator.and_),
    "v_or_b32": move("u32 u32 -> u32", operator.or_),
    "v_xor_b32": Lanewise("u32 u32 -> u32", operator.xor),
    "v_xnor_b32": Lanewise("u32 u32 -> u32", lambda a, b: ~(a ^ b)),
    "v_or3_b32": move("u32 u32 u32 -> u32", lambda a, b, c: a | b | c),
    "v_and_or_b32": move("u32 u32 u32 -> u32", lambda a, b, c: a & b | c),
    "v_bfi_b32": move("u32 u32 u32 -> u32", lambda mask, a, b: mask & a | ~mask & b),
    "v_bitop3_b32": move("form u32 u32 u32 -> u32", _truth_table),
    "v_bitop3_b16": Lanewise("form u16 u16 u16 -> u16", _truth_table, OperandUse.MOVE, keeps_rest=True),
    # Shifts and bit fields
    "v_lshlrev_b16": move("u16 u16 -> u16", lambda count, a: a << (count & 15)),
    "v_lshrrev_b16": move("u16 u16 -> u16", lambda count, a: a >> (count & 15)),
    "v_ashrrev_i16": move("u16 i16 -> i16", lambda count, a: a >> (count & 15)),
    "v_lshlrev_b32": move("u32 u32 -> u32", lambda count, a: a << count),
    "v_lshrrev_b32": move("u32 u32 -> u32", lambda count, a: a >> count),
    "v_ashrrev_i32": move("u32 i32 -> i32", lambda count, a: a >> count),
    "v_lshlrev_b64": move("u32 u64 -> u64", lambda count, a: a << count),
    "v_lshrrev_b64": move("u32 u64 -> u64", lambda count, a: a >> count),
    "v_ashrrev_i64": move("u32 i64 -> i64", lambda count, a: a >> count),
    "v_lshl_or_b32": move("u32 u32 u32 -> u32", lambda a, count, c: a << count | c),
    "v_alignbit_b32": move("u32 u32 u32 -> u32", _align),
    "v_alignbyte_b32": move("u32 u32 u32 -> u32", lambda high, low, count: _align(high, low, 8 * count)),
    "v_perm_b32": move("u32 u32 u8x4 -> u32", _permute_bytes),
    "v_bfe_u32": move("u32 u5 u5 -> u32", bits.extract),
    "v_bfe_i32": move("i32 u5 u5 -> i32", bits.extract),
    "v_bfm_b32": Lanewise("u32 u32 -> u32", lambda width, offset: (u32(1) << width) - 1 << offset),
    "v_bfrev_b32": move("u32 -> u32", partial(bits.unary, "bitreverse")),
    "v_ashr_pk_i8_i32": Lanewise("i32 i32 u32 -> u16", partial(_shift_and_pack, -128, 127), keeps_rest=True),
    "v_ashr_pk_u8_i32": Lanewise("i32 i32 u32 -> u16", partial(_shift_and_pack, 0, 255), keeps_rest=True),
    # Counting
    "v_bcnt_u32_b32": Lanewise("u32 u32 -> u32", lambda a, count: native.popcount(a) + count),
    "v_mbcnt_lo_u32_b32": Lanewise("u32 u32 -> u32", partial(_count_lower_lanes, 0)),
    "v_mbcnt_hi_u32_b32": Lanewise("u32 u32 -> u32", partial(_count_lower_lanes, 32)),
    "v_ffbl_b32": Lanewise("u32 -> i32", bits.first_set_from_bottom),
    "v_ffbh_u32": Lanewise("u32 -> i32", bits.first_set_from_top),
    "v_ffbh_i32": Lanewise("i32 -> i32", bits.first_unlike_sign),
    "v_prng_b32": Lanewise("u32 -> u32", next_random),
}

"""Vector floating-point arithmetic in f16, f32 and f64."""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from cdna import native
from cdna.emulator.alu import bits, formats, modes
from cdna.emulator.alu.formats import exponent_field, format_of, from_bits, is_nan, to_bits
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.alu.operands import Denormals
from cdna.native import Vector, f16, f32, fma, i32, inline, select, u32


def fma_for_half(a: Vector, b: Vector, c: Vector) -> Vector:
    """a * b + c of f16 values, rounded to odd, so that rounding it to f16 is like rounding once."""
    product = a * b  # exact in f32
    total = product + c
    from_c = total - product
    error = (product - (total - from_c)) + (c - from_c)
    inexact = abs(error) > 0.0
    rounded_away = inexact & ((error < 0.0) != (total < 0.0))
    return from_bits(to_bits(total) - u32(rounded_away) | u32(inexact))


def _unfused_half(a: Vector, b: Vector, c: Vector) -> Vector:
    return f32(f16(a * b)) + c


@inline
def _extreme(largest: bool, mode: u32, a: Vector, b: Vector) -> Vector:
    """-0 is below +0. A NaN loses to a number, but in IEEE mode a signalling one wins, quieted."""
    tie = to_bits(a) & to_bits(b) if largest else to_bits(a) | to_bits(b)
    result = select(a == b, from_bits(tie), select(a > b if largest else a < b, a, b))
    if native.unlikely(bits.anywhere(is_nan(a) | is_nan(b))):
        quiet = format_of(a).quiet
        result = select(is_nan(a), b, select(is_nan(b), a, result))
        for value in (b, a):
            signals = is_nan(value) & (to_bits(value) & quiet == 0) & (mode & modes.IEEE != 0)
            result = select(signals, from_bits(to_bits(value) | quiet), result)
    return result


def smallest(mode: u32, *values: Vector) -> Vector:
    return reduce(partial(_extreme, False, mode), values)


def largest(mode: u32, *values: Vector) -> Vector:
    return reduce(partial(_extreme, True, mode), values)


def _median(mode: u32, a: Vector, b: Vector, c: Vector) -> Vector:
    lower = smallest(mode, a, b)
    middle = largest(mode, lower, smallest(mode, largest(mode, a, b), c))
    return select(is_nan(a) | is_nan(b) | is_nan(c), smallest(mode, lower, c), middle)


def propagating(extreme: Callable[..., Any], a: Vector, b: Vector, c: Vector) -> Vector:
    """IEEE 754-2019's minimum or maximum of three, which is NaN if any of them is."""
    return select(is_nan(a) | is_nan(b) | is_nan(c), math.nan, extreme(u32(0), a, b, c))


def _fraction(below_one: float, value: Vector) -> Vector:
    fraction = value - bits.unary("floor", value)
    return select(fraction > below_one, below_one, fraction)


def frexp(value: Vector) -> tuple[Vector, Vector]:
    """A mantissa in [0.5, 1) and its exponent. Zero, infinity and NaN stay, with the exponent 0."""
    of = format_of(value)
    tiny = exponent_field(value) == 0
    normal = select(tiny, value * 2.0**64, value)
    mantissa = from_bits(to_bits(normal) & ~of.infinity | (of.bias - 1) << of.mantissa_bits)
    exponent = exponent_field(normal) - (of.bias - 1) - 64 * i32(tiny)
    regular = (abs(value) < math.inf) & (value != 0.0)
    return select(regular, mantissa, value), select(regular, exponent, 0)


def _on_cube(choices: Callable[..., tuple[Vector, ...]], x: Vector, y: Vector, z: Vector) -> Vector:
    """Picks by the cube face that (x, y, z) points at. The choices are for +x, -x, +y, -y, +z and -z."""
    values = [f32(choice) for choice in choices(x, y, z)]
    along_x, along_y, along_z = (
        select(axis < 0.0, values[2 * index + 1], values[2 * index]) for index, axis in enumerate((x, y, z))
    )
    z_is_major = (abs(z) >= abs(x)) & (abs(z) >= abs(y))
    return select(z_is_major, along_z, select(abs(y) >= abs(x), along_y, along_x))


_CUBE: dict[str, Callable[..., tuple[Vector, ...]]] = {
    "id": lambda x, y, z: (0.0, 1.0, 2.0, 3.0, 4.0, 5.0),
    "sc": lambda x, y, z: (-z, z, x, x, x, -x),
    "tc": lambda x, y, z: (-y, -y, z, -z, -y, -y),
    "ma": lambda x, y, z: (x + x, x + x, y + y, y + y, z + z, z + z),
}


def _of_format(f: str) -> dict[str, Lanewise]:
    one, two, three = f"{f} -> {f}", f"{f} {f} -> {f}", f"{f} {f} {f} -> {f}"
    count = "i16" if f == "f16" else "i32"
    below_one = 1 - 2.0 ** -(formats.named(f).mantissa_bits + 1)
    exact = partial(Lanewise, rounds=False)
    fused = fma_for_half if f == "f16" else fma
    return {
        f"v_add_{f}": Lanewise(two, operator.add),
        f"v_sub_{f}": Lanewise(two, operator.sub),
        f"v_subrev_{f}": Lanewise(two, lambda a, b: b - a),
        f"v_mul_{f}": Lanewise(two, operator.mul),
        f"v_fma_{f}": Lanewise(three, fused, keeps_rest=True),
        f"v_fmac_{f}": Lanewise(f"{f} {f} old -> {f}", fused),
        f"v_ldexp_{f}": Lanewise(f"{f} {count} -> {f}", formats.ldexp),
        f"v_fract_{f}": Lanewise(one, partial(_fraction, below_one)),
        f"v_min_{f}": exact(f"mode {two}", smallest),
        f"v_max_{f}": exact(f"mode {two}", largest),
        f"v_min3_{f}": exact(f"mode {three}", smallest, keeps_rest=True),
        f"v_max3_{f}": exact(f"mode {three}", largest, keeps_rest=True),
        f"v_med3_{f}": exact(f"mode {three}", _median, keeps_rest=True),
        f"v_trunc_{f}": exact(one, partial(bits.unary, "trunc")),
        f"v_ceil_{f}": exact(one, partial(bits.unary, "ceil")),
        f"v_floor_{f}": exact(one, partial(bits.unary, "floor")),
        f"v_rndne_{f}": exact(one, partial(bits.unary, "roundeven")),
        f"v_frexp_mant_{f}": exact(one, lambda a: frexp(a)[0]),
        f"v_frexp_exp_{count}_{f}": exact(f"{f} -> {count}", lambda a: frexp(a)[1]),
    }


_THREE_HALVES = "f16 f16 f16 -> f16"
_MAD_F16 = Lanewise(_THREE_HALVES, _unfused_half, denormals=Denormals.FLUSH)

SEMANTICS: dict[str, Lanewise] = {
    **_of_format("f16"),
    **_of_format("f32"),
    **_of_format("f64"),
    "v_fmamk_f32": Lanewise("f32 f32 f32 -> f32", fma),
    "v_fmaak_f32": Lanewise("f32 f32 f32 -> f32", fma),
    "v_mul_legacy_f32": Lanewise("f32 f32 -> f32", lambda a, b: select((a == 0.0) | (b == 0.0), 0.0, a * b)),
    "v_minimum3_f32": Lanewise("f32 f32 f32 -> f32", partial(propagating, smallest), rounds=False),
    "v_maximum3_f32": Lanewise("f32 f32 f32 -> f32", partial(propagating, largest), rounds=False),
    "v_fma_legacy_f16": Lanewise(_THREE_HALVES, fma_for_half),
    "v_mad_f16": Lanewise(_THREE_HALVES, _unfused_half, keeps_rest=True, denormals=Denormals.FLUSH),
    "v_mad_legacy_f16": _MAD_F16,
    "v_madmk_f16": _MAD_F16,
    "v_madak_f16": _MAD_F16,
    "v_mac_f16": Lanewise("f16 f16 old -> f16", _unfused_half, denormals=Denormals.FLUSH),
    **{
        f"v_cube{name}_f32": Lanewise("f32 f32 f32 -> f32", partial(_on_cube, choices))
        for name, choices in _CUBE.items()
    },
}

"""The three helpers around the Newton steps that compilers emit for a correctly rounded division.

The manual's pseudocode for v_div_scale and v_div_fmas does not give correct quotients near the ends of the
range. The thresholds here are those that AMD's rocjitsu emulator reports from hardware.
"""

import math

from cdna import native
from cdna.emulator.alu import bits, formats
from cdna.emulator.alu.formats import F32, exponent_field, format_of, from_bits, is_nan, to_bits
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.alu.operands import Denormals
from cdna.native import Vector, fma, i32, inline, select


def _step(value: Vector) -> int:
    """The power of two by which operands are scaled."""
    return 64 if format_of(value) is F32 else 128


def _scale(value: Vector, denominator: Vector, numerator: Vector) -> tuple[Vector, Vector]:
    """Scales the numerator or the denominator away from denormals; the mask says if only one of them is."""
    of = format_of(value)
    far, small = (96, 24) if of is F32 else (768, 53)
    above, below = exponent_field(numerator), exponent_field(denominator)
    is_denominator = to_bits(value) == to_bits(denominator)
    huge_quotient = above - below >= far
    tiny_quotient = above - below <= -far
    # The first rule that holds decides, so they are applied from the last.
    direction = i32((above <= small) | (below == 0))
    direction = select(tiny_quotient, i32(~is_denominator), direction)
    direction = select(below >= 2 * of.bias - 1, -i32(is_denominator | ~tiny_quotient), direction)
    direction = select(huge_quotient, i32(is_denominator), direction)
    scaled = value * formats.power_of_two(direction * _step(value), of)
    return select((denominator == 0.0) | (numerator == 0.0), math.nan, scaled), huge_quotient | tiny_quotient


@inline
def _fma_and_scale(a: Vector, b: Vector, quotient: Vector, scaled: Vector) -> Vector:
    result = native.splat(fma(a, b, quotient), native.type_of(scaled).lanes)
    if native.unlikely(bits.anywhere(scaled)):
        of, factor = format_of(result), 2.0 ** _step(result)
        # The hardware rounds once. Rounding twice differs only where the first lands on a tie of the second.
        down = result * (1 / factor)
        lost, error = result - down * factor, fma(a, b, quotient - result)
        on_tie = abs(lost) == math.ldexp(factor, -of.bias - of.mantissa_bits)
        beyond = on_tie & (abs(error) > 0.0) & ((error < 0.0) == (lost < 0.0))
        down = select(beyond, down + lost * (2 / factor), down)
        result = select(scaled, select(exponent_field(quotient) > of.bias, result * factor, down), result)
    return result


def _fix_up(quotient: Vector, denominator: Vector, numerator: Vector) -> Vector:
    """Gives the quotient its sign, and the results of the cases that the Newton steps cannot handle."""
    of = format_of(quotient)
    infinite = (denominator == 0.0) | (abs(numerator) == math.inf)
    zero = (numerator == 0.0) | (abs(denominator) == math.inf)
    underflows = exponent_field(numerator) - exponent_field(denominator) < -of.bias - of.mantissa_bits
    magnitude = select(is_nan(quotient), math.inf, abs(quotient))
    magnitude = select(infinite, math.inf, select(zero | underflows, 0.0, magnitude))
    result = to_bits(magnitude) | (to_bits(numerator) ^ to_bits(denominator)) & of.sign
    result = select(infinite & zero, of.sign | of.infinity | of.quiet, result)
    for operand in (denominator, numerator):
        result = select(is_nan(operand), to_bits(operand) | of.quiet, result)
    return from_bits(result)


SEMANTICS: dict[str, Lanewise] = {
    **{f"v_div_scale_{f}": Lanewise(f"{f} {f} {f} -> {f} mask", _scale) for f in ("f32", "f64")},
    **{
        f"v_div_fmas_{f}": Lanewise(f"{f} {f} {f} vcc -> {f}", _fma_and_scale, denormals=Denormals.KEEP)
        for f in ("f32", "f64")
    },
    **{
        f"v_div_fixup_{f}": Lanewise(f"{f} {f} {f} -> {f}", _fix_up, keeps_rest=True, rounds=False)
        for f in ("f16", "f32", "f64")
    },
    "v_div_fixup_legacy_f16": Lanewise("f16 f16 f16 -> f16", _fix_up, rounds=False),
}

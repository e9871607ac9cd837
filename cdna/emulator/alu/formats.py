"""Floating-point formats, from fp4 to f64: their fields, and conversion to and from f32."""

from __future__ import annotations

import math
from dataclasses import dataclass
from enum import Enum, auto

from cdna import native
from cdna.emulator.alu.bits import clip
from cdna.native import Vector, bitcast, f16, f32, f64, i32, select, type_of, u16, u32, u64


class Specials(Enum):
    """How a format spells infinity and NaN."""

    IEEE = auto()
    TOP_IS_NAN = auto()  # no infinity; the largest magnitude is NaN
    MINUS_ZERO_IS_NAN = auto()  # no infinity, and one zero
    NONE = auto()


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    bias: int
    specials: Specials = Specials.IEEE

    @property
    def bits(self) -> int:
        return 1 + self.exponent_bits + self.mantissa_bits

    @property
    def sign(self) -> int:
        return 1 << (self.bits - 1)

    @property
    def infinity(self) -> int:
        """The mask of the exponent field."""
        return self.sign - (1 << self.mantissa_bits)

    @property
    def quiet(self) -> int:
        return 1 << (self.mantissa_bits - 1)

    @property
    def largest(self) -> int:
        """The code of the largest finite value."""
        if self.specials is Specials.IEEE:
            return self.infinity - 1
        return self.sign - (2 if self.specials is Specials.TOP_IS_NAN else 1)


F64 = FloatFormat(11, 52, 1023)
F32 = FloatFormat(8, 23, 127)
F16 = FloatFormat(5, 10, 15)
BF16 = FloatFormat(8, 7, 127)

_NAMED = {
    "f64": F64,
    "f32": F32,
    "f16": F16,
    "bf16": BF16,
    "fp8": FloatFormat(4, 3, 7, Specials.TOP_IS_NAN),
    "bf8": FloatFormat(5, 2, 15),
    "fp6": FloatFormat(2, 3, 1, Specials.NONE),
    "bf6": FloatFormat(3, 2, 3, Specials.NONE),
    "fp4": FloatFormat(2, 1, 1, Specials.NONE),
}
_FNUZ = {
    "fp8": FloatFormat(4, 3, 8, Specials.MINUS_ZERO_IS_NAN),
    "bf8": FloatFormat(5, 2, 16, Specials.MINUS_ZERO_IS_NAN),
}


def named(name: str, fnuz: bool = False) -> FloatFormat:
    """A format by its name in mnemonics."""
    return _FNUZ[name] if fnuz and name in _FNUZ else _NAMED[name]


def format_of(value: Vector) -> FloatFormat:
    return F64 if type_of(value).bits == 64 else F32


def to_bits(value: Vector) -> Vector:
    return bitcast(value, u64 if type_of(value).bits == 64 else u32)


def from_bits(bits: Vector) -> Vector:
    return bitcast(bits, f64 if type_of(bits).bits == 64 else f32)


def is_nan(value: Vector) -> Vector:
    return value != value


def exponent_field(value: Vector) -> Vector:
    of = format_of(value)
    return i32((to_bits(value) & of.infinity) >> of.mantissa_bits)


def power_of_two(exponent: Vector, of: FloatFormat) -> Vector:
    """2 ** exponent as an f32 or f64, in which it must be normal."""
    biased = u64(exponent + of.bias) if of is F64 else u32(exponent + of.bias)
    return from_bits(biased << of.mantissa_bits)


def ldexp(value: Vector, exponent: Vector) -> Vector:
    """value * 2 ** exponent, rounded once."""
    if format_of(value) is F32:
        return f32(f64(value) * power_of_two(clip(exponent, -300, 300), F64))
    # The last step is the largest, so only it can round: 969 is 1022 less the 53 bits of a significand.
    last = clip(exponent, -1022, 1023)
    middle = clip(exponent - last, -969, 1023)
    first = clip(exponent - last - middle, -969, 1023)
    return value * power_of_two(first, F64) * power_of_two(middle, F64) * power_of_two(last, F64)


def flush(bits: Vector, of: FloatFormat) -> Vector:
    """Replaces a denormal with the zero of its sign."""
    return select(bits & of.infinity == 0, bits & of.sign, bits)


def decode(code: Vector, of: FloatFormat) -> Vector:
    """The value of the low bits of `code`: an f64 for f64, else an f32, which is exact."""
    if of.bits >= 32:
        return from_bits(code)
    if of is BF16:
        return from_bits(code << 16)
    if of is F16:
        return f32(bitcast(u16(code), f16))
    # Aligned with the fields of an f16, a narrower format differs by a factor, denormals included.
    magnitude = code & (of.sign - 1)
    half = (code & of.sign) << (16 - of.bits) | magnitude << (10 - of.mantissa_bits)
    value = decode(half, F16) * 2.0 ** (F16.bias - of.bias)
    if of.specials is Specials.TOP_IS_NAN:
        return select(magnitude == of.sign - 1, math.nan, value)
    if of.specials is Specials.MINUS_ZERO_IS_NAN:
        if of.exponent_bits == F16.exponent_bits:  # its top binade is where f16 has infinity
            value = select(magnitude >= of.infinity, decode(half - (1 << 10), F16), value)
        return select(half == F16.sign, math.nan, value)
    return value


def encode(value: Vector, of: FloatFormat, *, saturate: Vector = False, noise: Vector = None) -> Vector:
    """The code nearest to a value, ties to even.

    `noise` rounds stochastically instead: it is a fraction of the last place, in units of 2 ** -32, that is
    added before truncation. With `saturate`, a finite value that is too large gives the largest code.
    """
    if of.bits >= 32:
        return to_bits(value)
    if noise is None and saturate is False:
        if of is F16:
            return u32(bitcast(f16(value), u16))
        if of is BF16:
            bits = to_bits(value)
            return select(is_nan(value), bits | F32.quiet, bits + 0x7FFF + (bits >> 16 & 1)) >> 16
    sign = to_bits(value) >> 31 << (of.bits - 1)
    code = _round_magnitude(value, of, noise)
    if of.specials is Specials.NONE:
        return sign | native.minimum(code, of.largest)
    finite = abs(value) < math.inf
    too_large = (code > of.largest) | ~finite
    code = select(too_large, u32(of.largest + 1) - u32(finite & saturate), code)
    if of.specials is Specials.IEEE:
        return sign | select(is_nan(value), of.infinity | of.quiet, code)
    if of.specials is Specials.MINUS_ZERO_IS_NAN:
        return select(code == 0, 0, sign | code)  # one past the largest code is this format's NaN
    return sign | code


def _round_magnitude(value: Vector, of: FloatFormat, noise: Vector) -> Vector:
    """The code of a magnitude, as if the format's exponent had no upper limit."""
    exponent = exponent_field(value)
    significand = to_bits(value) & 0x7FFFFF | u32(exponent != 0) << 23
    binade = native.maximum(exponent, 1) - F32.bias + of.bias - 1  # negative for a denormal result
    dropped = u32(native.minimum(23 - of.mantissa_bits - native.minimum(binade, 0), 31))
    if noise is None:
        increment = (u32(1) << (dropped - 1)) - 1 + (significand >> dropped & 1)
    else:
        increment = noise >> (32 - dropped)
    return ((significand + increment) >> dropped) + (u32(native.maximum(binade, 0)) << of.mantissa_bits)

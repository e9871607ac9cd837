"""Reciprocals, roots, exponentials, logarithms and sines.

The hardware promises one unit in the last place and does not publish its tables. These are as accurate, as
series on whole vectors, so that results do not depend on the host's C library.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from cdna import native
from cdna.emulator.alu import bits, floating, formats
from cdna.emulator.alu.formats import F32, is_nan, power_of_two
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.alu.operands import Denormals
from cdna.emulator.state import LANES
from cdna.native import Vector, f32, f64, i32, i64, select, u64


def _polynomial(x: Vector, coefficients: Sequence[float]) -> Vector:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = native.fma(x, result, coefficient)
    return result


def _exp2(x: Vector) -> Vector:
    """Gives no denormal, which also spares the host its slow path for them."""
    limited = select(x > -126.0, select(x < 128.0, x, 128.0), -126.0)
    whole = bits.unary("roundeven", limited)
    series = _polynomial(limited - whole, [math.log(2) ** n / math.factorial(n) for n in range(8)])
    half = i32(whole) >> 1
    result = series * power_of_two(half, F32) * power_of_two(i32(whole) - half, F32)
    return select(x < -126.0, 0.0, select(is_nan(x), x + x, result))


def _log2(x: Vector) -> Vector:
    mantissa, exponent = floating.frexp(x)
    low = mantissa < math.sqrt(0.5)
    centred = f64(select(low, mantissa + mantissa, mantissa))
    ratio = (centred - 1.0) / (centred + 1.0)
    series = _polynomial(ratio * ratio, [2 / math.log(2) / (2 * n + 1) for n in range(6)])
    result = f32(native.fma(ratio, series, f64(exponent - i32(low))))
    return select(x == 0.0, -math.inf, select(x < 0.0, math.nan, select(x < math.inf, result, x + x)))


def _sine_near_zero(turns: Vector) -> Vector:
    """For at most a quarter of a turn."""
    terms = [(-1) ** n * math.tau ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(8)]
    return f32(turns * _polynomial(turns * turns, terms))


def _sine(turns: Vector) -> Vector:
    within = f64(turns - bits.unary("roundeven", turns))
    folded = select(within > 0.25, 0.5 - within, select(within < -0.25, -0.5 - within, within))
    return select(turns == 0.0, turns, _sine_near_zero(folded))


def _cosine(turns: Vector) -> Vector:
    return _sine_near_zero(0.25 - abs(f64(turns - bits.unary("roundeven", turns))))


def _reciprocal_root(x: Vector) -> Vector:
    return native.convert(1.0 / bits.unary("sqrt", f64(x)), native.type_of(x))


def _two_over_pi(precision: int) -> int:
    """That many bits of 2 / pi after the point, by Machin's formula."""
    one = 1 << (precision + 64)

    def arctangent_of_inverse(n: int) -> int:
        return sum((-1) ** k * (one // n ** (2 * k + 1) // (2 * k + 1)) for k in range(precision // 4))

    return (2 * one << precision) // (16 * arctangent_of_inverse(5) - 4 * arctangent_of_inverse(239))


def _segment_of_two_over_pi(x: Vector, segment: Vector) -> Vector:
    """53 bits of 2 / pi, starting further in for a large x, whose product with the first bits is whole."""
    known, size = 1201, 336  # the bits that the hardware has; bytes enough for the furthest segment
    digits = (_two_over_pi(known) << (8 * size - known)).to_bytes(size)
    windows = native.table(u64, [int.from_bytes(digits[start : start + 8]) for start in range(size - 8)])
    exponent = formats.exponent_field(x)
    start = native.splat(i32(segment) * 53 + native.maximum(exponent - 1077, 0), LANES)
    window = native.gather(u64, start & ~7, base=windows)
    return formats.ldexp(f64(i64(window << (start & 7) >> 11)), 128 * i32(exponent >= 1968) - 53 - start)


_ROOTS: dict[str, Callable[[Any], Any]] = {
    "rcp": lambda x: 1.0 / x,
    "sqrt": lambda x: bits.unary("sqrt", x),
    "rsq": _reciprocal_root,
}
_POWERS = {"exp": _exp2, "log": _log2}
_WAVES = {"sin": _sine, "cos": _cosine}


def _without_denormals(compute: Callable[[Any], Any]) -> Lanewise:
    return Lanewise("f32 -> f32", compute, rounds=False, denormals=Denormals.FLUSH)


SEMANTICS: dict[str, Lanewise] = {
    **{
        f"v_{name}_f16": Lanewise("f16 -> f16", f, rounds=False)
        for name, f in (_ROOTS | _POWERS | _WAVES).items()
    },
    **{f"v_{name}_f32": _without_denormals(f) for name, f in (_ROOTS | _POWERS).items()},
    **{f"v_{name}_f32": Lanewise("f32 -> f32", f, rounds=False) for name, f in _WAVES.items()},
    **{f"v_{name}_f64": Lanewise("f64 -> f64", f, rounds=False) for name, f in _ROOTS.items()},
    **{f"v_{name}_legacy_f32": _without_denormals(f) for name, f in _POWERS.items()},
    "v_rcp_iflag_f32": _without_denormals(_ROOTS["rcp"]),
    "v_trig_preop_f64": Lanewise("f64 u5 -> f64", _segment_of_two_over_pi, rounds=False),
}

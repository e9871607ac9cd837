"""Tells whether the values of two lanes differ only by rounding, as after a reduction in two orders.

The error of a sum follows the size of its terms, which may be far larger than the sum. So a wave remembers
the largest floats that its latest reduction moved between lanes.
"""

from typing import Any

from cdna import native
from cdna.emulator.state import Row
from cdna.native import Ptr, Struct, Vector, f32, f64, function, i16, inline, u16, u32, u64

_OF_VALUE, _OF_TERMS = 2.0**-12, 2.0**-18  # how far apart two floats may be


class Terms(Struct):
    largest: Row  # for each lane, as the bits of a float or of the upper half of a double
    are_doubles: u32
    has_reduced: u32
    is_stored: u32  # the next cross-lane instruction begins another reduction


def _magnitude(bits: Vector) -> Vector:
    """0 for what is no ordinary float, such as a small integer of either sign, or a stand-in for infinity."""
    return native.select((bits >> 23 & 0xFF) - 64 < 128, bits & 0x7FFFFFFF, 0)


@inline
def add_terms(terms: Terms, moved: Vector, register: u32, doubles: Any) -> None:
    """Pairs of registers are aligned, so the upper half of a double is in an odd one."""
    if terms.is_stored or not terms.has_reduced:
        terms.largest, terms.are_doubles, terms.has_reduced, terms.is_stored = 0, u32(doubles), 1, 0
    if register & 1 or not doubles:
        terms.largest = native.maximum(terms.largest, _magnitude(moved))


def _are_close(one: Vector, other: Vector, scale: Any) -> Vector:
    limit = native.maximum(native.minimum(abs(one), abs(other)) * _OF_VALUE, scale * _OF_TERMS)
    return abs(one - other) <= limit


def _are_floats(one: Vector, other: Vector) -> Vector:
    return ((_magnitude(one) != 0) | (one << 1 == 0)) & ((_magnitude(other) != 0) | (other << 1 == 0))


def _double(upper: Any) -> Any:
    return native.bitcast(u64(upper) << 32, f64)


@function
def beyond_rounding(terms: Terms, own: Ptr[Row], kept: Ptr[Row], rows: u32) -> u64:
    """The lanes whose values differ by more."""
    largest, differing = native.reduce("max", terms.largest), u64(0)
    scale = f32(0.0) if terms.are_doubles else native.bitcast(largest, f32)
    for row in range(rows):
        one, other = own[row], kept[row]
        close = _are_floats(one, other) & _are_close(
            native.bitcast(one, f32), native.bitcast(other, f32), scale
        )
        first, second = native.bitcast(one, u16), native.bitcast(other, u16)
        halves = (first == second) | (abs(i16(first - second)) == 1) & ((first & 0x7FFF) - 0x1000 < 0x6800)
        close |= halves[0::2] & halves[1::2]
        if terms.are_doubles and row | 1 < rows:
            one, other = own[row | 1], kept[row | 1]
            close |= _are_floats(one, other) & _are_close(_double(one), _double(other), _double(largest))
        differing |= native.pack(~close)
    return differing

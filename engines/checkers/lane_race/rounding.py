"""Tells whether the values of two lanes differ only by rounding, as after a reduction in two orders."""

from typing import Any

from cdna import native
from cdna.emulator.state import Row
from cdna.native import Ptr, Vector, f32, i16, i32, inline, u16, u32, u64

_TOLERANCE = 2.0**-12  # of the largest value; a mean is small beside the terms whose rounding it inherits
_SMALLEST_SCALE = 2.0**-8


def _is_float(bits: Vector) -> Vector:
    """Small integers, of either sign, are not."""
    return (bits >> 23 & 0xFF) - 80 < 128


def _are_neighbours(one: Any, other: Any, signed: Any, least: int) -> Vector:
    """Floats whose bits differ by at most 1."""
    exponent = one << 1 >> 1
    return (one == other) | (abs(signed(one - other)) == 1) & (exponent >= least) & (
        ~one << 1 >> 1 >= least >> 2
    )


@inline
def beyond_rounding(
    own: Ptr[Row], kept: Ptr[Row], rows: u32, lanes: u64, doubles: Any, scale: Ptr[f32]
) -> u64:
    """Those of `lanes` whose values differ by more. `scale` holds the largest of this store so far."""
    differing = u64(0)
    for row in range(rows):
        one, other = own[row], kept[row]
        floats = (one != other) & (_is_float(one) | (one == 0)) & (_is_float(other) | (other == 0))
        first, second = native.bitcast(one, f32), native.bitcast(other, f32)
        counted = floats & native.unpack(lanes, 64)
        largest = native.reduce("max", native.select(counted, native.minimum(abs(first), abs(second)), 0.0))
        scale[0] = native.maximum(scale[0], largest, _SMALLEST_SCALE)
        close = floats & (abs(first - second) <= scale[0] * _TOLERANCE)
        halves = _are_neighbours(native.bitcast(one, u16), native.bitcast(other, u16), i16, 0x1000)
        close |= halves[0::2] & halves[1::2]
        if doubles and row | 1 < rows:
            upper = own[row | 1]
            close |= _are_neighbours(upper, kept[row | 1], i32, 0x38000000) & _is_float(upper)
        differing |= native.pack(~close)
    return differing & lanes

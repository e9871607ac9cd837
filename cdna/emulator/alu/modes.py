"""The MODE register's say in floating-point results: rounding, denormals, clamping and overflow."""

from typing import Any

from cdna import native
from cdna.emulator.alu import formats
from cdna.emulator.alu.formats import F16, F32, FloatFormat
from cdna.emulator.state import Op, Wave
from cdna.native import Vector, i32, inline, select, u32

DX10_CLAMP = 1 << 8
IEEE = 1 << 9
FP16_OVERFLOW = 1 << 23

_ROUNDING = 0xF
_HOST_NEAREST = 1


def _shift(of: FloatFormat) -> int:
    """f32 has the lower of each two fields; f16 and f64 share the upper."""
    return 0 if of is F32 else 2


def rounding(mode: u32, of: FloatFormat) -> u32:
    """0 is to nearest, 1 up, 2 down, 3 toward zero."""
    return mode >> _shift(of) & 3


def keeps_denormal_inputs(mode: u32, of: FloatFormat) -> Any:
    return mode & 0x10 << _shift(of) != 0


def keeps_denormal_results(mode: u32, of: FloatFormat) -> Any:
    return mode & 0x20 << _shift(of) != 0


def run_with_rounding(handler: Any, wave: Wave, op: Op, of: FloatFormat) -> None:
    """Runs a handler under the host's matching rounding mode, so that it needs no second body.

    LLVM takes arithmetic to be free of that state and may move it, but not out of a call.
    """
    mode = wave.mode
    native.intrinsic("llvm.set.rounding", None, i32(u32(0x0321) >> 4 * rounding(mode, of) & 3))
    wave.mode = mode & ~_ROUNDING
    handler(wave, op)
    wave.mode = mode
    native.intrinsic("llvm.set.rounding", None, i32(_HOST_NEAREST))


@inline
def flush_input(mode: u32, code: Vector, of: FloatFormat) -> Vector:
    if native.unlikely(not keeps_denormal_inputs(mode, of)):
        code = formats.flush(code, of)
    return code


@inline
def flush_result(mode: u32, code: Vector, of: FloatFormat) -> Vector:
    if native.unlikely(not keeps_denormal_results(mode, of)):
        code = formats.flush(code, of)
    return code


@inline
def limit_half(mode: u32, value: Vector) -> Vector:
    """Under FP16_OVFL a finite value stays finite as an f16."""
    if native.unlikely(mode & FP16_OVERFLOW):
        largest = formats.decode(u32(F16.largest), F16)
        limited = native.minimum(native.maximum(value, -largest), largest)
        value = select(abs(value) < float("inf"), limited, value)
    return value


def apply_omod(mode: u32, value: Vector, omod: int, of: FloatFormat) -> Vector:
    """The hardware ignores the output modifier in IEEE mode, and where results keep denormals."""
    ignored = (mode & IEEE != 0) | keeps_denormal_results(mode, of)
    return select(ignored, value, value * (2.0, 4.0, 0.5)[omod - 1] + 0.0)


def apply_clamp(mode: u32, value: Vector) -> Vector:
    """To [0, 1]. NaN becomes 0 under DX10_CLAMP."""
    clamped = select(value > 1.0, 1.0, select(value > 0.0, value, 0.0))
    return select(formats.is_nan(value) & (mode & DX10_CLAMP == 0), value, clamped)

"""Conversions among integers, f16, bf16, f32 and f64."""

from collections.abc import Callable
from functools import partial
from typing import Any

from cdna.emulator.alu import bits, formats
from cdna.emulator.alu.formats import BF16, F16, FloatFormat, is_nan
from cdna.emulator.alu.lanewise import Lanewise, move
from cdna.emulator.alu.operands import Denormals, OperandType
from cdna.native import Vector, f32, f64, i32, select, u32


def _same(value: Vector) -> Vector:
    return value


def _pair(convert: Callable[[Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda low, high: (convert(low), convert(high))


def _to_integer(name: str, value: Vector) -> Vector:
    """Truncates, and saturates at the kind's limits. NaN gives 0."""
    kind = OperandType.parse(name)
    lowest = -(1 << (kind.width - 1)) if kind.signed else 0
    beyond = lowest + (1 << kind.width)
    whole = i32(value) if kind.signed or kind.width < 32 else u32(value)
    limited = select(value >= float(beyond), beyond - 1, select(value <= float(lowest), lowest, whole))
    return select(is_nan(value), 0, limited)


def _nearest(name: str, value: Vector) -> Vector:
    return _to_integer(name, bits.unary("roundeven", value))


def _signed_normalized(value: Vector) -> Vector:
    return _nearest("i16", select(value < -1.0, -1.0, f64(value)) * 32767.0)


def _unsigned_normalized(value: Vector) -> Vector:
    return _nearest("u16", f64(value) * 65535.0)


def _insert_byte(value: Vector, position: Vector, into: Vector) -> Vector:
    return into & ~(u32(0xFF) << 8 * position) | u32(_nearest("u8", value)) << 8 * position


def _byte_to_float(position: int, source: tuple[Vector, ...]) -> Vector:
    return f32(i32(source[position]))


def _half_toward_zero(value: Vector) -> Vector:
    return formats.decode(formats.encode(value, F16, saturate=True, noise=u32(0)), F16)


def _stochastic(of: FloatFormat, value: Vector, noise: Vector) -> Vector:
    return formats.encode(value, of, noise=noise)


SEMANTICS: dict[str, Lanewise] = {
    # To floats
    **{f"v_cvt_f32_{kind}": Lanewise(f"{kind} -> f32", f32) for kind in ("i32", "u32", "f64")},
    **{f"v_cvt_f64_{kind}": Lanewise(f"{kind} -> f64", f64, rounds=False) for kind in ("i32", "u32", "f32")},
    **{f"v_cvt_f16_{kind}": Lanewise(f"{kind} -> f16", f32) for kind in ("i16", "u16", "f32")},
    **{
        f"v_cvt_f32_ubyte{byte}": Lanewise("u8x4 -> f32", partial(_byte_to_float, byte), rounds=False)
        for byte in range(4)
    },
    "v_cvt_f32_f16": Lanewise("f16 -> f32", _same, rounds=False),
    "v_cvt_f32_bf16": Lanewise("bf16 -> f32", _same, rounds=False, denormals=Denormals.KEEP),
    "v_cvt_off_f32_i4": Lanewise("i4 -> f32", lambda a: f32(a) * 0.0625, rounds=False),
    "v_cvt_pk_f16_f32": Lanewise("f32 f32 -> f16x2", _pair(_same), rounds=False),
    "v_cvt_pk_bf16_f32": Lanewise("f32 f32 -> bf16x2", _pair(_same), denormals=Denormals.KEEP),
    "v_cvt_pkrtz_f16_f32": Lanewise("f32 f32 -> f16x2", _pair(_half_toward_zero), rounds=False),
    "v_cvt_sr_f16_f32": Lanewise("f32 u32 -> u16", partial(_stochastic, F16), keeps_rest=True),
    "v_cvt_sr_bf16_f32": Lanewise("f32 u32 -> u16", partial(_stochastic, BF16), keeps_rest=True),
    "v_pack_b32_f16": move("u16 u16 -> u16x2", _pair(_same)),
    # To integers
    **{
        f"v_cvt_{kind}_{f}": Lanewise(f"{f} -> {kind}", partial(_to_integer, kind))
        for f, width in (("f16", 16), ("f32", 32), ("f64", 32))
        for kind in (f"i{width}", f"u{width}")
    },
    "v_cvt_flr_i32_f32": Lanewise("f32 -> i32", lambda a: _to_integer("i32", bits.unary("floor", a))),
    "v_cvt_rpi_i32_f32": Lanewise(
        "f32 -> i32", lambda a: _to_integer("i32", bits.unary("floor", f64(a) + 0.5))
    ),
    "v_cvt_norm_i16_f16": Lanewise("f16 -> i16", _signed_normalized),
    "v_cvt_norm_u16_f16": Lanewise("f16 -> u16", _unsigned_normalized),
    **{
        f"v_cvt_pknorm_{kind}_{f}": Lanewise(f"{f} {f} -> {kind}x2", _pair(normalize))
        for f in ("f16", "f32")
        for kind, normalize in (("i16", _signed_normalized), ("u16", _unsigned_normalized))
    },
    "v_cvt_pk_u8_f32": Lanewise("f32 u32 u32 -> u32", _insert_byte),
    "v_cvt_pkaccum_u8_f32": Lanewise("f32 u32 old -> u32", _insert_byte),
    "v_cvt_pk_u16_u32": Lanewise("u32 u32 -> u16x2", _pair(lambda a: bits.clip(a, 0, 0xFFFF))),
    "v_cvt_pk_i16_i32": Lanewise("i32 i32 -> i16x2", _pair(lambda a: bits.clip(a, -0x8000, 0x7FFF))),
    "v_sat_pk_u8_i16": Lanewise("i16x2 -> u8x2", lambda pair: [bits.clip(half, 0, 255) for half in pair]),
}

"""Conversions to and from fp8, bf8, fp6, bf6 and fp4: plain, scaled by a power of two, and stochastic."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu import formats, modes
from cdna.emulator.alu.form import AluSemantics, OperandForm, Procedure
from cdna.emulator.alu.formats import FloatFormat
from cdna.emulator.alu.integer import next_random
from cdna.emulator.alu.lanewise import Lanewise
from cdna.emulator.alu.operands import Denormals, Operands
from cdna.emulator.state import LANES, Op, Row, Wave
from cdna.native import Ptr, Vector, inline, select, u32

_BLOCK = 32  # elements of one fp6 conversion, for each lane


def _factor(scale: Vector) -> Vector:
    """Only the exponent of a scale counts. It is read as E8M0, in which 0 is 2 ** -127 and 255 is NaN."""
    exponent = scale & formats.F32.infinity
    power = formats.from_bits(select(exponent == 0, 1 << 22, exponent))
    return select(exponent == formats.F32.infinity, math.nan, power)


def _scale_down(value: Vector, scale: Vector) -> Vector:
    """Keeps a finite value finite, since saturation tells the two apart."""
    quotient = value / _factor(scale)
    overflowed = (abs(quotient) == math.inf) & (abs(value) < math.inf)
    return select(overflowed, formats.from_bits(formats.to_bits(quotient) - 1), quotient)


def _pack(name: str, form: OperandForm, mode: u32, values: Sequence[Vector], noise: Vector = None) -> Vector:
    of, word = formats.named(name, form.fnuz), u32(0)
    for position, value in enumerate(values):
        code = formats.encode(value, of, saturate=mode & modes.FP16_OVERFLOW != 0, noise=noise)
        word |= code << position * of.bits
        noise = None if noise is None else next_random(noise)
    return word


def _unpack(name: str, count: int, form: OperandForm, word: Vector, scale: Vector = None) -> Any:
    of = formats.named(name, form.fnuz)
    values = [formats.decode(word >> position * of.bits, of) for position in range(count)]
    if scale is not None:
        values = [value * _factor(scale) for value in values]
    return values if count > 1 else values[0]


def _listed(sources: Sequence[Any]) -> list[Vector]:
    return [value for source in sources for value in (source if isinstance(source, tuple) else [source])]


def _to_narrow(
    name: str, sources: str, result: str, *, scaled: bool = False, noisy: bool = False
) -> Lanewise:
    """The noise and then the scale follow the values among the sources."""

    def compute(form: OperandForm, mode: u32, *inputs: Any) -> Vector:
        values = _listed(inputs)
        scale = values.pop() if scaled else None
        noise = values.pop() if noisy else None
        return _pack(
            name, form, mode, [_scale_down(each, scale) if scaled else each for each in values], noise
        )

    signature = f"form mode {sources}{' u32' * (noisy + scaled)} -> {result}"
    return Lanewise(signature, compute, keeps_rest=True, denormals=Denormals.KEEP)


def _from_narrow(name: str, count: int, sources: str, wide: str) -> Lanewise:
    signature = f"form {sources} -> {wide}{'x2' if count == 2 else ''}"
    compute = partial(_unpack, name, count)
    return Lanewise(signature, compute, keeps_rest=True, rounds=False, denormals=Denormals.KEEP)


def element_at(rows: Ptr[Row], position: u32, width: int) -> Vector:
    """An element of a run of registers, in the low bits of the result. A 6-bit one may lie across two."""
    row, offset = position * width // 32, position * width % 32
    low = rows[row] >> offset
    return low if 32 % width == 0 else low | rows[row + 1] << 1 << (31 - offset)


@inline
def _convert_block(
    source: FloatFormat, result: FloatFormat, how: str, wave: Wave, op: Op, form: OperandForm
) -> None:
    """`how` is "pk32", "sr_pk32", or "2xpk16", which takes its elements from two sources in turn."""
    operands = Operands(wave, op, form)
    scale = operands.source(1 if how == "pk32" else 2, "u32")
    noise = native.splat(operands.source(1, "u32") if how == "sr_pk32" else u32(0), LANES)
    words = native.local(Row, result.bits + 1)
    native.fill(words, 0, (result.bits + 1) * native.sizeof(Row))
    for position in range(u32(_BLOCK)):
        if not form.is_vector(0):
            code = native.splat(state.scalar32(wave, op, 0), LANES)
        elif how == "2xpk16":
            code = wave.rows[op.sources[position & 1] + position // 2]
        else:
            code = element_at(wave.rows + op.sources[0], position, source.bits)
        value = formats.decode(code, source)
        value = value * _factor(scale) if source.bits < result.bits else _scale_down(value, scale)
        code = formats.encode(value, result, noise=noise if how == "sr_pk32" else None)
        noise = next_random(noise)
        row, offset = position * result.bits // 32, position * result.bits % 32
        words[row] |= code << offset
        words[row + 1] |= code >> 1 >> (31 - offset)
    for row in range(result.bits):
        state.write_row(wave, op.vdst + row, words[row], operands.lanes)


def _block(source: str, result: str, how: str) -> Procedure:
    return Procedure(partial(_convert_block, formats.named(source), formats.named(result), how))


def _eight_bit(name: str) -> dict[str, AluSemantics]:
    meanings: dict[str, AluSemantics] = {
        f"v_cvt_f32_{name}": _from_narrow(name, 1, "u8", "f32"),
        f"v_cvt_pk_f32_{name}": _from_narrow(name, 2, "u16", "f32"),
        f"v_cvt_pk_{name}_f32": _to_narrow(name, "f32 f32", "u16"),
        f"v_cvt_sr_{name}_f32": _to_narrow(name, "f32", "u8", noisy=True),
        f"v_cvt_scalef32_f32_{name}": _from_narrow(name, 1, "u8 u32", "f32"),
        f"v_cvt_scalef32_f16_{name}": _from_narrow(name, 1, "u8 u32", "f16"),
    }
    for wide, pair in _PAIRS.items():
        meanings |= {
            f"v_cvt_scalef32_pk_{wide}_{name}": _from_narrow(name, 2, "u16 u32", wide),
            f"v_cvt_scalef32_pk_{name}_{wide}": _to_narrow(name, pair, "u16", scaled=True),
            f"v_cvt_scalef32_sr_{name}_{wide}": _to_narrow(name, wide, "u8", scaled=True, noisy=True),
        }
    return meanings


def _smaller(wide: str, pair: str) -> dict[str, AluSemantics]:
    meanings: dict[str, AluSemantics] = {
        f"v_cvt_scalef32_pk_{wide}_fp4": _from_narrow("fp4", 2, "u8 u32", wide),
        f"v_cvt_scalef32_pk_fp4_{wide}": _to_narrow("fp4", pair, "u8", scaled=True),
        f"v_cvt_scalef32_sr_pk_fp4_{wide}": _to_narrow("fp4", f"{wide}x2", "u8", scaled=True, noisy=True),
    }
    packing = "2xpk16" if wide == "f32" else "pk32"
    for name in ("fp6", "bf6"):
        meanings |= {
            f"v_cvt_scalef32_pk32_{wide}_{name}": _block(name, wide, "pk32"),
            f"v_cvt_scalef32_{packing}_{name}_{wide}": _block(wide, name, packing),
            f"v_cvt_scalef32_sr_pk32_{name}_{wide}": _block(wide, name, "sr_pk32"),
        }
    return meanings


# How two values of each wide format come as sources.
_PAIRS = {"f32": "f32 f32", "f16": "f16x2", "bf16": "bf16x2"}

SEMANTICS: dict[str, AluSemantics] = {
    **_eight_bit("fp8"),
    **_eight_bit("bf8"),
    **{key: semantics for wide, pair in _PAIRS.items() for key, semantics in _smaller(wide, pair).items()},
}

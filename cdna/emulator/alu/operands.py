"""Reads the sources and writes the results of vector instructions, with every modifier applied.

A signature names the kind of each operand. An integer kind (`u8`, `i24`, `u64`) is a 32- or 64-bit value,
extended by its sign; `f16` and `bf16` are held as f32. `f16x2` and the like are tuples, lowest element
first. A source that is not a vector register stays a scalar, and broadcasts where it meets a vector.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu import bits, dpp, formats, modes
from cdna.emulator.alu.form import OperandForm
from cdna.emulator.alu.formats import BF16, F16, FloatFormat
from cdna.emulator.state import LANES, Op, Wave
from cdna.native import Vector, bitcast, type_of, u32, u64

# The offset and width of each SDWA selector.
_PARTS = ((0, 8), (8, 8), (16, 8), (24, 8), (0, 16), (16, 16), (0, 32))
_WHOLE = 6
_SIGN_EXTEND, _PRESERVE = 1, 2  # values of dst_unused
_RESULT = 3  # the result's bit of op_sel


class Denormals(Enum):
    BY_MODE = auto()
    FLUSH = auto()
    KEEP = auto()


@dataclass(frozen=True)
class OperandType:
    width: int
    count: int  # 0 for a single value
    signed: bool
    format: FloatFormat | None

    @staticmethod
    def parse(name: str) -> OperandType:
        element, _, count = name.partition("x")
        if element[0] in "ui":
            return OperandType(int(element[1:]), int(count or 0), element[0] == "i", None)
        of = formats.named(element)
        return OperandType(of.bits, int(count or 0), False, of)

    @property
    def dwords(self) -> int:
        return -(-self.width * max(self.count, 1) // 32)


class Operands:
    """One instruction's view of the wave while its handler is traced."""

    def __init__(
        self, wave: Wave, op: Op, form: OperandForm, denormals: Denormals = Denormals.BY_MODE
    ) -> None:
        self._wave, self._op, self._form, self._denormals = wave, op, form, denormals
        self._mode = wave.mode
        self.lanes = state.active_lanes(wave)  # those that are written
        if form.layout == "dpp":
            self._with_source = dpp.lanes_with_source(form, self.lanes)
            self.lanes = dpp.written_lanes(form, self.lanes, self._with_source)

    def source(self, index: int, name: str) -> Any:
        form = self._form
        if name == "mask":
            return native.unpack(state.scalar64(self._wave, self._op, index), LANES)
        mixed = name == "mix"  # v_fma_mix: op_sel_hi says whether a source is an f16
        kind = OperandType.parse(("f16" if form.bit("op_sel_hi", index) else "f32") if mixed else name)
        words = self._words(index, kind.dwords)
        negate, absolute = form.neg >> index & 1, form.abs >> index & 1
        if not kind.count:
            negate |= form.bit("neg_lo", index) and kind.format is not None and not mixed
            return self._value(_element(words, kind, self._position(index, kind)), kind, negate, absolute)
        if form.layout == "packed" and kind.count == 2:
            halves = ("op_sel", "neg_lo"), ("op_sel_hi", "neg_hi")
            picks = [(form.bit(pick, index), form.bit(sign, index)) for pick, sign in halves]
        else:
            picks = [(position, negate) for position in range(kind.count)]
        return tuple(self._value(_element(words, kind, at), kind, sign, absolute) for at, sign in picks)

    def destination(self, name: str) -> Any:
        """The value that the result's registers hold before the instruction."""
        kind = OperandType.parse(name)
        words = [self._wave.rows[self._op.vdst + row] for row in range(kind.dwords)]
        values = tuple(self._value(_element(words, kind, at), kind, 0, 0) for at in range(max(kind.count, 1)))
        return values if kind.count else values[0]

    def write(self, name: str, value: Any, *, keeps_rest: bool, upper_half: bool) -> None:
        """With `keeps_rest`, a result narrower than its register leaves the other bits as they are."""
        kind = OperandType.parse(name)
        codes = [self._code(each, kind) for each in (value if kind.count else [value])]
        if kind.width >= 32:
            words = [word for code in codes for word in _split(_spread(code))]
        else:
            words = [u32(0)] * kind.dwords
            for position, code in enumerate(codes):
                row, offset = divmod(position * kind.width, 32)
                words[row] |= _spread(code & (1 << kind.width) - 1) << offset
        if len(words) == 1:
            words = [self._place(words[0], kind.width * max(kind.count, 1), keeps_rest, upper_half)]
        for row, word in enumerate(words):
            state.write_row(self._wave, self._op.vdst + row, word, self.lanes)

    def mask(self, condition: Vector) -> u64:
        """A bit for each lane; a lane that does not take part gives 0."""
        packed: u64 = native.pack(_spread(condition))
        return packed & self.lanes

    def _words(self, index: int, count: int) -> list[Vector]:
        wave, op, form = self._wave, self._op, self._form
        if form.is_vector(index):
            words = [wave.rows[op.sources[index] + row] for row in range(count)]
        elif count == 1:
            words = [state.scalar32(wave, op, index)]
        else:
            words = _split(state.scalar64(wave, op, index))
            if form.layout == "packed":
                words[1] |= u32(op.constants[index])  # a constant stands for both halves
        if form.layout == "dpp" and index == 0:
            return [dpp.read(form, word, self._with_source) for word in words]
        selector = form.modifier(f"src{index}_sel", _WHOLE)
        if selector < _WHOLE:
            return [u32(bits.field(words[0], *_PARTS[selector], extend_sign=bool(form.sext >> index & 1)))]
        return words

    def _position(self, index: int, kind: OperandType) -> int:
        """Which part of its register op_sel gives to a narrow source."""
        if kind.width == 8:
            return self._form.modifier("op_sel") & 3
        return self._form.bit("op_sel", index) if kind.width == 16 else 0

    def _value(self, code: Vector, kind: OperandType, negate: int, absolute: int) -> Vector:
        sign = 1 << (kind.width - 1)
        if absolute:
            code &= sign - 1
        if negate:
            code ^= sign
        if kind.format is None:
            if kind.width < 32:
                return bits.field(code, 0, kind.width, extend_sign=kind.signed)
            return bits.signed(code) if kind.signed else code
        if self._denormals is Denormals.FLUSH:
            code = formats.flush(code, kind.format)
        elif self._denormals is Denormals.BY_MODE and kind.format is not BF16:
            code = modes.flush_input(self._mode, code, kind.format)
        return formats.decode(code, kind.format)

    def _code(self, value: Vector, kind: OperandType) -> Vector:
        form, mode, of = self._form, self._mode, kind.format
        if of is None:
            return u64(value) if kind.width == 64 else u32(value)
        if form.modifier("omod"):
            value = modes.apply_omod(mode, value, form.modifier("omod"), of)
        if form.modifier("clamp"):
            value = modes.apply_clamp(mode, value)
        code = formats.encode(modes.limit_half(mode, value) if of is F16 else value, of)
        if self._denormals is Denormals.FLUSH:
            return formats.flush(code, of)
        if self._denormals is Denormals.BY_MODE and of is not BF16:
            return modes.flush_result(mode, code, of)
        return code

    def _place(self, word: Vector, width: int, keeps_rest: bool, upper_half: bool) -> Vector:
        """Moves a result to the part of its register that SDWA or op_sel names."""
        form = self._form
        selector, unused = form.modifier("dst_sel", _WHOLE), form.modifier("dst_unused")
        if selector < _WHOLE:
            offset, width = _PARTS[selector]
            word = u32(bits.field(word, 0, width, extend_sign=unused == _SIGN_EXTEND))
            keeps_rest = unused == _PRESERVE
        elif width == 8:
            offset = 8 * (form.modifier("op_sel") >> 2)
        elif width == 16:
            offset = 16 if upper_half or form.bit("op_sel", _RESULT) else 0
            keeps_rest |= offset > 0
        else:
            return word
        if not keeps_rest:
            return word << offset
        return word << offset | self._wave.rows[self._op.vdst] & ~((1 << width) - 1 << offset)


def _element(words: list[Vector], kind: OperandType, position: int) -> Vector:
    """An element in the low bits of a word; what lies above it is left there."""
    if kind.width == 64:
        return _join(*words[2 * position : 2 * position + 2])
    row, offset = divmod(position * kind.width, 32)
    return words[row] >> offset if offset else words[row]


def _spread(value: Vector) -> Vector:
    return value if type_of(value).lanes else native.splat(value, LANES)


def _join(low: Vector, high: Vector) -> Vector:
    if not type_of(low).lanes:
        return u64(high) << 32 | u64(low)
    interleaved = [lane + half for lane in range(LANES) for half in (0, LANES)]
    return bitcast(native.shuffle(native.concat(low, high), interleaved), u64)


def _split(code: Vector) -> list[Vector]:
    if type_of(code).bits == 32:
        return [code]
    if not type_of(code).lanes:
        return [u32(code), u32(code >> 32)]
    words = bitcast(code, u32)
    return [words[0::2], words[1::2]]

"""Decodes bytes into instructions. Each distinct encoding is decoded once, and then looked up."""

from __future__ import annotations

import copyreg
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate
from types import MappingProxyType

from cdna.isa import effects
from cdna.isa.forms import Form, OperandSlot, table_of
from cdna.isa.instruction import Encoding, Extension, File, Flow, Instruction, Operand, Unit
from cdna.isa.layouts import gather
from cdna.isa.modifiers import is_legal, offset_is_signed
from cdna.isa.printer import render
from cdna.target import Target

_LONGEST = 16
_BATCH = 4096
_LITERAL, _INVALID = File.LITERAL, Encoding.INVALID
_NO_MODIFIERS: Mapping[str, int] = MappingProxyType({})
# Cuts code into what are very likely its instructions, at the speed of C. It is only a hint: a piece counts
# if it is the bytes of a valid instruction, and where one is not, the cutting starts again.
_LIKELY_INSTRUCTION = re.compile(
    rb"""
      [^\xf9\xfa\xff] [^\xff] . [\x00-\x2d\x32-\x47\x4c-\xb9\xbb-\xbf]  # the usual 4 bytes
    | ..\xac\xd3 .{12}                                  # a scaled MFMA
    | ... [\xc0-\xff\x2e-\x31\x48-\x4b] .{4}            # a long encoding, v_fmamk or v_fmaak
    | .. [\x00-\x7f] \xba .{4}                          # s_setreg_imm32_b32
    | .. [\x80-\xff] \xbf | ... [\xb0-\xbd]             # SOPP and SOPK
    | (?: \xff. | .\xff ) . [\x80-\xbf] .{4}            # a scalar literal
    | [\xf9\xfa\xff] [%s] . [\x00-\x7f] .{4}            # SDWA, DPP or a vector literal
    | .{1,4}
    """
    % b"".join(b"\\x%02x" % even for even in range(0, 256, 2)),
    re.DOTALL | re.VERBOSE,
)


@dataclass(frozen=True)
class Listing:
    """A decoded range, as two lists of one length."""

    addresses: list[int]
    instructions: list[Instruction]


def decode(target: Target, code: bytes | memoryview, offset: int = 0) -> Instruction:
    """The instruction at `offset`. A word that starts none, or is cut short, gives one that is not valid."""
    return _decoder(target).decode(bytes(code[offset : offset + _LONGEST]))


# Instructions compare by identity, so a pickled one is interned again.
copyreg.pickle(Instruction, lambda instruction: (decode, (instruction.target, instruction.raw)))


def decode_range(target: Target, code: bytes | memoryview, address: int = 0) -> Listing:
    """All of `code`, whose first byte is at `address`."""
    instructions = decode_all(target, bytes(code))
    addresses = list(accumulate([instruction.size for instruction in instructions], initial=address))
    addresses.pop()
    return Listing(addresses, instructions)


def decode_all(target: Target, code: bytes) -> list[Instruction]:
    decoder = _decoder(target)
    try:
        return list(map(decoder.known.__getitem__, _LIKELY_INSTRUCTION.findall(code)))
    except KeyError:
        return _decode_with_wrong_guesses(decoder, code)


def _decode_with_wrong_guesses(decoder: _Decoder, code: bytes) -> list[Instruction]:
    known = decoder.known.get
    instructions: list[Instruction] = []
    offset, batch = 0, _BATCH
    while offset < len(code):
        pieces = _LIKELY_INSTRUCTION.findall(code, offset, offset + batch)
        found = list(map(known, pieces))
        stop, batch = min(offset + batch, len(code)), _BATCH
        index = 0
        for _ in range(found.count(None)):
            following = found.index(None, index)
            offset += sum(map(len, pieces[index:following]))
            index, piece = following, pieces[following]
            instruction = found[index] = known(piece) or decoder.new(code[offset : offset + _LONGEST])
            if instruction.size != len(piece):
                # A wrong guess suggests data, where guessing far ahead would be wasted again and again.
                stop, batch = offset + instruction.size, 4 * _LONGEST
                del found[index + 1 :]
                break
        instructions += found  # type: ignore[arg-type]  # no None is left
        offset = stop
    return instructions


class _Known(dict[bytes, Instruction]):
    """Indexing decodes what is new, and raises KeyError unless the bytes are one valid instruction."""

    def __init__(self, new: Callable[[bytes], Instruction]) -> None:
        self._new = new

    def __missing__(self, raw: bytes) -> Instruction:
        instruction = self._new(raw)
        if instruction.size != len(raw) or instruction.encoding is _INVALID:
            raise KeyError(raw)
        return instruction


class _Decoder:
    """The interned instructions of one target."""

    def __init__(self, target: Target) -> None:
        self.known = _Known(self.new)
        self._invalid: dict[bytes, Instruction] = {}
        self._target = target
        self._match = table_of(target).match
        self._readers: dict[Form, _Reader] = {}

    def decode(self, code: bytes) -> Instruction:
        # No valid instruction is the start of another.
        return self.known.get(code[:8]) or self.known.get(code[:4]) or self.known.get(code) or self.new(code)

    def new(self, code: bytes) -> Instruction:
        """The same as `decode`, for what is probably not known yet."""
        word = int.from_bytes(code, "little")
        if form := self._match(word):
            reader = self._readers.get(form) or self._readers.setdefault(form, _Reader(self._target, form))
            if instruction := reader.read(word, code):
                return self.known.setdefault(instruction.raw, instruction)
        raw = code[:4]
        kinds = ".long", Encoding.INVALID, Extension.NONE, Unit.NONE
        instruction = Instruction(
            self._target, raw, len(raw), *kinds, (), _NO_MODIFIERS, 0, 0, 0, Flow.INVALID, None, render
        )
        return self._invalid.setdefault(raw, instruction)


@cache
def _operands_of(slot: OperandSlot) -> dict[object, Operand]:
    """Operands are shared too, among all the forms that have the slot: by their bits, and their literal."""
    return {}


class _Reader:
    """Makes the instructions of one form, with all that does not depend on their bits worked out before."""

    def __init__(self, target: Target, form: Form) -> None:
        layout = form.shape.layout
        self._target, self._form, self._size = target, form, layout.size
        self._kinds = form.mnemonic, layout.encoding, layout.extension, effects.UNITS[layout.encoding]
        self._effects = effects.effects_of(form.mnemonic)
        self._slots = [
            (slot, slot.bits, _operands_of(slot), slot.role in ("vdst", "sdst"))
            for slot in form.shape.slots
            if slot.role != "off"
        ]
        self._modifier_bits = form.shape.modifier_bits
        self._modifiers: dict[int, tuple[Mapping[str, int], int, bool]] = {}
        self._returns_in_data = "_atomic_" in form.mnemonic and layout.encoding in (
            Encoding.MUBUF,
            Encoding.SMEM,
        )
        self._displaced = self._effects.flow in (Flow.JUMP, Flow.BRANCH, Flow.CALL)

    def read(self, word: int, code: bytes) -> Instruction | None:
        operands, size, implicit = [], self._size, self._effects
        reads, results = implicit.reads, 0
        for slot, bits, shared, is_result in self._slots:
            operand = shared.get(word & bits)
            if operand is None:
                literal = word >> 32 & 0xFFFFFFFF
                operand = shared.get(key := (word & bits, literal)) or slot.operand(word, literal)
                if operand is None:
                    return None
                if operand.file is _LITERAL:
                    size, shared[key] = 8, operand
                else:
                    shared[word & bits] = operand
            operands.append(operand)
            # Where one operand's mask is the whole set, the instruction shares it.
            if is_result:
                results = results | operand.mask if results else operand.mask
            elif operand.mask:
                reads = reads | operand.mask if reads else operand.mask
        found = self._modifiers.get(word & self._modifier_bits) or self._new_modifiers(word)
        if found is None or size > len(code):
            return None
        modifiers, also_reads, merges = found
        if self._returns_in_data and (modifiers.get("sc0") or modifiers.get("glc")):
            operands.append(_returned(self._form.mnemonic, operands[0]))
            results |= operands[-1].mask
        if implicit.swaps:
            results |= operands[1].mask
        partial = implicit.partial
        if implicit.merges or (merges and results):
            partial |= results if implicit.merges else operands[0].mask
            reads |= partial
        if implicit.accumulates:
            reads |= results
        if implicit.reads_status:
            also_reads = effects.hardware_register_reads(operands[1].value)
        mnemonic, encoding, extension, unit = self._kinds
        return Instruction(
            self._target,
            code[:size],
            size,
            mnemonic,
            encoding,
            extension,
            unit,
            tuple(operands),
            modifiers,
            reads | also_reads if also_reads else reads,
            results | implicit.writes if implicit.writes else results,
            partial,
            implicit.flow,
            4 * operands[-1].signed if self._displaced else None,
            render,
        )

    def _new_modifiers(self, word: int) -> tuple[Mapping[str, int], int, bool] | None:
        """The modifiers, the registers that they read, and whether they make the write partial."""
        form, word = self._form, word & self._modifier_bits
        positions = form.shape.layout.modifiers
        values = {name: gather(word, positions[name]) for name in form.shape.modifiers}
        if "offset" in values and offset_is_signed(form):
            bits = len(positions["offset"])
            values["offset"] -= values["offset"] >> bits - 1 << bits
        if not is_legal(form, values):
            return None
        found = MappingProxyType(values), effects.modifiers_read(values), effects.modifiers_merge(values)
        return self._modifiers.setdefault(word, found)


def _returned(mnemonic: str, data: Operand) -> Operand:
    """Buffer and scalar atomics return into their data registers; a compare-swap into the first half."""
    dwords = data.dwords // 2 if "cmpswap" in mnemonic else data.dwords
    mask = data.mask & (1 << data.number + dwords) - 1
    return replace(data, role=data.role[0] + "dst", dwords=dwords, mask=mask)


@cache
def _decoder(target: Target) -> _Decoder:
    return _Decoder(target)

"""The opcode table, loaded: for each opcode, the forms that it can take and the operands of each."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from cdna.isa import registers
from cdna.isa.constants import FLOATS, INTEGERS, LITERAL_CODE, inline_values, literal_value
from cdna.isa.instruction import DataType, File, Operand, Special
from cdna.isa.layouts import LAYOUTS, EncodingLayout, Field, scatter
from cdna.target import Target

TABLE = Path(__file__).with_name("opcodes.txt")

# The kinds of thing that an operand may or may not accept, each with its operand codes.
SOURCE_KINDS: dict[str, tuple[int, ...]] = {
    "v": tuple(range(256, 512)),
    "a": tuple(range(512, 768)),
    "s": (*range(102), *range(108, 124)),
    "p": tuple(range(102, 108)),  # the pairs flat_scratch, xnack_mask and vcc
    "m": (registers.M0,),
    "e": (registers.EXEC_LO, registers.EXEC_HI),
    "c": (*INTEGERS, *FLOATS),
    "l": (LITERAL_CODE,),
    "x": (235, 236, 237, 238),
    "y": (239,),
    "z": (251, 252, 253),
}
_KIND_OF = {code: kind for kind, codes in SOURCE_KINDS.items() for code in codes}
_SPECIAL_READS = {
    Special.VCCZ.value: registers.VCC_MASK,
    Special.EXECZ.value: registers.EXEC_MASK,
    Special.SCC.value: registers.SCC_MASK,
}
_IMPLIED = {"vcc": registers.VCC, "literal": LITERAL_CODE, "off": 0}


@dataclass(frozen=True, eq=False)
class OperandSlot:
    """One operand of a form."""

    role: str  # "off" holds the place of an absent address
    field: Field  # of width 0 where the operand is implied
    dwords: int
    type: DataType
    signed: bool  # it extends the sign of a literal
    kinds: str  # letters of SOURCE_KINDS
    bits: int  # all the bits that it depends on

    def operand(self, word: int, literal: int = 0) -> Operand | None:
        """None where the bits name nothing that this operand accepts."""
        field, code = self.field, self.field.code(word)
        if self.role == "simm16":
            return Operand(self.role, File.IMMEDIATE, value=code)
        if _KIND_OF.get(code, "?") not in self.kinds:
            return None
        value = mask = 0
        if code == LITERAL_CODE:
            file, index, value = File.LITERAL, code, literal_value(literal, self.type, self.signed)
        elif code in INTEGERS or code in FLOATS:
            file, index, value = File.CONSTANT, code, inline_values(self.type)[code]
        elif 128 <= code < 256:
            file, index, mask = File.SPECIAL, code, _SPECIAL_READS.get(code, 0)
        else:
            first = _first_register(code, self.dwords)
            if first is None:
                return None
            file, index = (File.SGPR, File.VGPR, File.AGPR)[first >> 8], first & 255
            mask = registers.span(first, self.dwords)
        neg, absolute, sext = bool(word & field.neg), bool(word & field.abs), bool(word & field.sext)
        return Operand(self.role, file, index, self.dwords, self.type, value, neg, absolute, sext, mask)


def _first_register(code: int, dwords: int) -> int | None:
    """Vector tuples start at an even register. Scalar ones lose their low bits, as in the hardware."""
    if code >= 256:
        return code if (code & 255) + dwords <= 256 and not (dwords > 1 and code & 1) else None
    if _KIND_OF[code] != "s":
        return code if dwords == 1 or (dwords == 2 and not code & 1 and code != registers.M0) else None
    first = code & -min(dwords, 4)
    end = registers.VCC if code < registers.SGPR_COUNT else registers.M0
    return first if first + dwords <= end else None


@dataclass(frozen=True, eq=False)
class Shape:
    """All that many opcodes of a layout have in common."""

    layout: EncodingLayout
    suffix: str  # that LLVM prints after the mnemonic
    slots: tuple[OperandSlot, ...]  # in the order of the text
    mask: int  # `word & mask == template & mask` for every instruction of this shape
    template: int  # what LLVM's assembler puts in the bits that are no operand
    modifier_bits: int
    modifiers: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Form:
    mnemonic: str
    shape: Shape
    mask: int  # the shape's, with the opcode
    template: int


@cache
def _slot(layout: EncodingLayout, text: str) -> OperandSlot:
    role, place, dwords, kind, kinds, letters = text.split(":")
    if place in _IMPLIED:
        field, kinds = Field(0, 0, base=_IMPLIED[place]), "pl"
    else:
        name, _, file = place.partition("/")
        field = layout.fields[name].holding(file)
        field = replace(
            field,
            neg=field.neg if "n" in letters else 0,
            abs=field.abs if "a" in letters else 0,
            sext=field.neg if "N" in letters else field.sext if "s" in letters else 0,
        )
    bits = field.bits | field.neg | field.abs | field.sext
    data_type = DataType.B64 if kind == "i64" else DataType(kind)
    return OperandSlot(role, field, int(dwords), data_type, kind == "i64", kinds, bits)


@cache
def _shape(text: str) -> Shape:
    name, suffix, slots, *numbers = (part.strip() for part in text.split("|"))
    layout = LAYOUTS[name]
    fixed, template, shown = (int(number, 16) for number in numbers)
    modifiers = tuple(name for name, bits in layout.modifiers.items() if scatter(-1, bits) & shown)
    operands = tuple(_slot(layout, slot) for slot in slots.split())
    return Shape(layout, suffix, operands, layout.mask | fixed, template, shown, modifiers)


@cache
def _opcode_bits(top: int) -> int:
    """The bits of a first dword that tell its opcode, given its top nine."""
    for layout in LAYOUTS.values():
        prefix = layout.mask & 0xFF800000
        if top << 23 & prefix == layout.value & prefix:
            return prefix | layout.opcode.bits
    return 0


def opcode_key(word: int) -> int:
    """Equal for two words only if they have the same encoding, roughly, and the same opcode."""
    bits = _opcode_bits(word >> 23 & 0x1FF)
    return bits << 32 | word & bits


class Table:
    """The forms of one target. They are built on first use: most programs need few."""

    def __init__(self, target: Target) -> None:
        self._entries: dict[int, list[tuple[str, str, int]]] = defaultdict(list)
        self._keys: dict[str, dict[int, None]] = defaultdict(dict)
        self._forms: dict[int, tuple[Form, ...]] = {}
        lines = [line for line in TABLE.read_text().splitlines() if not line.startswith("#")]
        for shape, opcodes in zip(lines[::2], lines[1::2], strict=True):
            layout = LAYOUTS[shape.split(maxsplit=2)[1]]
            for entry in opcodes.split():
                entry, _, only = entry.partition("@")
                if only in ("", target.name):
                    number, mnemonic = entry.split(":")
                    opcode = int(number) << layout.opcode.low
                    key = opcode_key(layout.value | opcode)
                    self._entries[key].append((mnemonic, shape[2:], opcode))
                    self._keys[mnemonic][key] = None

    @property
    def mnemonics(self) -> list[str]:
        return sorted(self._keys)

    def match(self, word: int) -> Form | None:
        """The form of the instruction in the low bits of `word`."""
        key = opcode_key(word)
        for form in self._forms.get(key) or self._with_key(key):
            if not (word ^ form.template) & form.mask:
                return form
        return None

    def named(self, mnemonic: str) -> list[Form]:
        """Shortest first."""
        keys = self._keys.get(mnemonic, ())
        forms = [form for key in keys for form in self._with_key(key) if form.mnemonic == mnemonic]
        return sorted(forms, key=lambda form: (bool(form.shape.layout.extension), form.shape.layout.size))

    def _with_key(self, key: int) -> tuple[Form, ...]:
        forms = self._forms.get(key)
        if forms is None:
            forms = tuple(_form(*entry) for entry in self._entries.get(key, ()))
            self._forms[key] = forms
        return forms


def _form(mnemonic: str, text: str, opcode: int) -> Form:
    shape = _shape(text)
    return Form(mnemonic, shape, shape.mask | shape.layout.opcode.bits, shape.template | opcode)


@cache
def table_of(target: Target) -> Table:
    return Table(target)

"""Builds instructions from LLVM's syntax or from Python values, and refuses illegal ones."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from functools import lru_cache

from cdna.isa import constants, modifiers, registers, symbolic, syntax
from cdna.isa.decoder import decode
from cdna.isa.forms import Form, OperandSlot, table_of
from cdna.isa.instruction import DataType, Encoding, File, Instruction, Operand, Special, Unit
from cdna.isa.layouts import gather, scatter
from cdna.isa.printer import operand_text
from cdna.isa.syntax import AssemblyError, Register, Source
from cdna.target import Target

Argument = Register | Operand | int | float | str

_CACHED = 1 << 18
_SUFFIX = re.compile(r"(.*?)(_e32|_e64|_dpp|_sdwa)?")
_LABEL = re.compile(r"([\w.$]+):(.*)")
_ALIASES = {"v_accvgpr_read": "v_accvgpr_read_b32", "v_accvgpr_write": "v_accvgpr_write_b32"}


class _MisfitError(Exception):
    """Why one form cannot hold the operands, and how far it got: the furthest is the one reported."""

    def __init__(self, progress: int, reason: str) -> None:
        self.progress, self.reason = progress, reason


@lru_cache(_CACHED)
def assemble(target: Target, line: str) -> Instruction:
    """One line in LLVM's syntax. With no suffix the shortest encoding that fits is taken. Cached."""
    mnemonic, *words = syntax.words(line) or [""]
    if mnemonic == "s_waitcnt":
        words = [" ".join(words)]

    def encode(form: Form) -> Instruction:
        count = _operand_count(form, words)
        named = {}
        for word in words[count:]:
            try:
                name, value = modifiers.parse(form, word)
            except ValueError:
                raise _MisfitError(1, f"cannot read {word}") from None
            named[name] = value
        return _encode(target, form, [syntax.source(word) for word in words[:count]], named)

    return _first_fit(target, mnemonic, encode, line.strip())


def assemble_lines(target: Target, source: str) -> list[Instruction]:
    """Many lines, with `name:` labels for branches, and comments after `;` or `//`."""
    instructions: list[Instruction] = []
    labels: dict[str, int] = {}
    branches: list[tuple[int, int, str]] = []
    address = 0
    for line in map(syntax.without_comment, source.splitlines()):
        if label := _LABEL.fullmatch(line):
            if label[1] in labels:
                raise AssemblyError(f"The label {label[1]} is defined twice.")
            labels[label[1]], line = address, label[2].strip()
        if not line:
            continue
        if re.fullmatch(r"s_(branch|cbranch_(?!join|g_fork)|call_b64).*[\s,][A-Za-z_.$][\w.$]*", line):
            name = syntax.words(line)[-1]
            branches.append((len(instructions), address + 4, name))
            line = line.removesuffix(name) + "0"
        instructions.append(assemble(target, line))
        address += instructions[-1].size
    for index, end, name in branches:
        if name not in labels:
            raise AssemblyError(f"There is no label {name}.")
        instructions[index] = with_displacement(instructions[index], labels[name] - end)
    return instructions


@lru_cache(_CACHED, typed=True)
def build(target: Target, mnemonic: str, *operands: Argument, **named: int) -> Instruction:
    """`build(GFX950, "global_load_dword", vgpr(1), vgpr(2, 2), "off", offset=8, sc1=True)`.

    Operands go in LLVM's order; strings are LLVM's spellings ("vcc", "exec", "m0", "off"). A branch takes
    its simm16. Modifiers are those of `Instruction.modifiers`; s_waitcnt takes vmcnt, lgkmcnt and expcnt.
    """
    sources = [_source(operand) for operand in operands]
    if mnemonic == "s_waitcnt" and not operands:
        return assemble(target, f"s_waitcnt {' '.join(f'{name}({count})' for name, count in named.items())}")
    words = [
        mnemonic,
        ", ".join(map(_spelling, operands)),
        *(f"{name}:{value:d}" for name, value in named.items()),
    ]
    return _first_fit(
        target, mnemonic, lambda form: _encode(target, form, sources, named), " ".join(words).strip()
    )


def with_displacement(branch: Instruction, displacement: int) -> Instruction:
    """The same branch or call, to `displacement` bytes from its end; AssemblyError if out of reach."""
    if branch.displacement is None:
        raise AssemblyError(f"`{branch}` is not a direct branch.")
    if displacement % 4 or not -(1 << 17) <= displacement < 1 << 17:
        raise AssemblyError(f"{branch.mnemonic} cannot reach {displacement} bytes.")
    return decode(branch.target, (displacement // 4).to_bytes(2, "little", signed=True) + branch.raw[2:])


def _spelling(argument: Argument) -> str:
    return operand_text(argument) if isinstance(argument, Operand) else str(argument)


def _source(argument: Argument) -> Source:
    if isinstance(argument, str):
        return syntax.source(argument)
    if not isinstance(argument, Operand):
        return Source(argument)
    value: Register | Special | int = argument.value
    if argument.is_register:
        value = Register(argument.number, argument.dwords)
    elif argument.file is File.SPECIAL:
        value = Special(argument.index)
    elif argument.file is File.CONSTANT:
        value = constants.INTEGERS.get(argument.index, value)
    return Source(value, argument.neg, argument.abs, argument.sext)


def _first_fit(target: Target, name: str, encode: Callable[[Form], Instruction], line: str) -> Instruction:
    parts = _SUFFIX.fullmatch(name)
    assert parts
    forms = table_of(target).named(_ALIASES.get(parts[1], parts[1]))
    if parts[2]:
        forms = [form for form in forms if parts[2] == (form.shape.suffix or _implied_suffix(form))]
    if not forms:
        raise AssemblyError(f"{target} has no instruction {name!r}.")
    best = _MisfitError(-1, "")
    for form in forms:
        try:
            return encode(form)
        except _MisfitError as misfit:
            best = misfit if misfit.progress > best.progress else best
    raise AssemblyError(f"Cannot assemble `{line}`: {best.reason}.")


def _implied_suffix(form: Form) -> str:
    layout = form.shape.layout
    return f"_{layout.extension}" if layout.extension else "_e32" if layout.size == 4 else "_e64"


def _takes_offset_operand(form: Form) -> bool:
    """A scalar access writes its offset as the last operand, unless a register is there."""
    return form.shape.layout.name == "SMEM.immediate" and "offset" in form.shape.modifiers


def _operand_count(form: Form, words: Sequence[str]) -> int:
    count = len(form.shape.slots)
    return count + 1 if _takes_offset_operand(form) and words[count : count + 1] != ["glc"] else count


def _encode(target: Target, form: Form, sources: list[Source], named: dict[str, int]) -> Instruction:
    slots = form.shape.slots
    if (
        _takes_offset_operand(form)
        and len(sources) == len(slots) + 1
        and isinstance(offset := sources[-1].value, int)
    ):
        if "offset" in named:
            raise _MisfitError(0, "it has two offsets")
        sources, named = sources[:-1], named | {"offset": offset}
    if form.mnemonic == "s_endpgm" and not sources:
        sources = [Source(0)]
    if len(sources) != len(slots):
        raise _MisfitError(0, f"it takes {len(slots)} operands")
    word = form.template
    literals, placed = set(), []
    for position, (slot, source) in enumerate(zip(slots, sources, strict=True)):
        try:
            bits, literal = _operand_bits(slot, source)
        except (ValueError, OverflowError) as error:
            reason = error.args[0] if isinstance(error, AssemblyError) else "is out of range or unreadable"
            raise _MisfitError(2 + position, f"operand {position + 1} {reason}") from None
        word |= bits
        placed.append((slot.field, bits))
        literals |= set() if literal is None else {literal}
    if any(field.code(word) != field.code(bits) for field, bits in placed):
        raise _MisfitError(20, "its result and its data or accumulator must be in the same register file")
    word = _with_modifiers(form, word, named)
    if len(literals) > 1:
        raise _MisfitError(20, "an instruction holds only one literal")
    code = word.to_bytes(form.shape.layout.size, "little") + b"".join(
        x.to_bytes(4, "little") for x in literals
    )
    instruction = decode(target, code)
    chosen = table_of(target).match(word)
    if chosen is not form or not instruction.valid:
        raise _MisfitError(10, "these operands and modifiers do not go together")
    _check_constant_bus(instruction)
    _check_accumulator(instruction)
    if form.mnemonic in ("s_set_gpr_idx_on", "s_set_gpr_idx_mode") and instruction["simm16"].value > 15:
        raise _MisfitError(20, "the index mode has four bits")
    return instruction


def _with_modifiers(form: Form, word: int, named: dict[str, int]) -> int:
    shape = form.shape
    for name, value in named.items():
        if name not in shape.modifiers and (value or name not in shape.layout.modifiers):
            raise _MisfitError(9, f"it cannot take {name}")
    for name in ("op_sel", "op_sel_hi") if form.mnemonic.startswith("v_dot") else ():
        if name in named and named[name] != modifiers.default(form, name):
            raise _MisfitError(9, f"a dot product cannot take {name}")
    if shape.layout.name == "SMEM.both" and "offset" not in named:
        raise _MisfitError(0, "it has no offset")
    if "dpp_ctrl" in shape.modifiers and "dpp_ctrl" not in named:
        raise _MisfitError(0, "DPP needs a control such as row_shr:1")
    for name in shape.modifiers:
        bits = shape.layout.modifiers[name]
        value = int(named.get(name, modifiers.default(form, name)))
        stored = scatter(value, bits) & shape.modifier_bits
        back = gather(stored, bits)
        if name == "offset" and modifiers.offset_is_signed(form):
            back -= back >> len(bits) - 1 << len(bits)
        if back != value or (name == "offset" and not modifiers.offset_is_usable(form, value)):
            raise _MisfitError(11, f"{name} cannot be {value}")
        word = word & ~(scatter(-1, bits) & shape.modifier_bits) | stored
    return word


def _operand_bits(slot: OperandSlot, source: Source) -> tuple[int, int | None]:
    """The bits of one operand, and the literal that it needs."""
    field, value, literal = slot.field, source.value, None
    if slot.role == "off" or value == "off":
        if slot.role != value:
            raise AssemblyError("must be off" if slot.role == "off" else "cannot be off")
        return 0, None
    if slot.role == "simm16":
        number = symbolic.immediate_value(value) if isinstance(value, str) else value
        if not isinstance(number, int) or not -(1 << field.width - 1) <= number < 1 << field.width:
            raise AssemblyError(f"must be an integer of {field.width} bits")
        return number % (1 << field.width) << field.low, None
    if isinstance(value, str):
        raise AssemblyError("is no register or number")
    if isinstance(value, Register):
        code = _register_code(slot, value)
    elif isinstance(value, Special):
        code = value.value
    else:
        code, literal = _constant_code(slot, value)
    bits = field.encode(code)
    if bits is None or slot.operand(bits) is None:
        what = "a literal" if literal is not None else value if isinstance(value, Register) else "a constant"
        raise AssemblyError(f"cannot be {what}")
    for wanted, bit in ((source.neg, field.neg), (source.abs, field.abs), (source.sext, field.sext)):
        if wanted and not bit:
            raise AssemblyError("cannot take that neg, abs or sext")
        bits |= bit if wanted else 0
    return bits, literal


def _register_code(slot: OperandSlot, register: Register) -> int:
    if register.count != slot.dwords:
        raise AssemblyError(f"must be {slot.dwords} register{'s' if slot.dwords > 1 else ''} wide")
    alignment = min(register.count, 2 if register.number >= registers.VGPR0 else 4)
    if register.number % alignment:
        raise AssemblyError(f"must start at a multiple of {alignment}")
    return register.number


def _constant_code(slot: OperandSlot, value: int | float) -> tuple[int, int | None]:
    kind = slot.type
    width = 64 if kind in constants.WIDE else 16 if kind in constants.SIXTEEN_BITS else 32
    always_literal = slot.field.width == 0
    if isinstance(value, float):
        for code, known in constants.FLOATS.items():
            if value in (known, round(known, 8)) and not always_literal:
                return code, None
        bits = constants.float_bits(value, DataType.F16 if kind is DataType.B16 else kind)
    elif -(1 << width - 1) <= value < 1 << width:
        bits = value % (1 << width)
    elif width == 16 and constants.inline_code(value, kind) is not None:
        bits = value
    else:
        raise AssemblyError(f"does not fit in {width} bits")
    inline = constants.inline_code(bits, kind)
    if inline is not None and not always_literal:
        return inline, None
    if kind is DataType.F64 and isinstance(value, int) and bits < 1 << 32:
        return constants.LITERAL_CODE, bits  # LLVM's way to write the high half
    literal = bits >> 32 if kind is DataType.F64 else bits & 0xFFFFFFFF
    if constants.literal_value(literal, kind, slot.signed) != bits and not (slot.signed and bits == literal):
        raise AssemblyError("cannot be made from a 32-bit literal")
    return constants.LITERAL_CODE, literal


def _check_accumulator(instruction: Instruction) -> None:
    """An MFMA with more than four result registers accumulates in place or from elsewhere."""
    if instruction.mnemonic.startswith("v_mfma") and instruction["vdst"].dwords > 4:
        source = instruction["src2"].mask
        if source & instruction.writes and source != instruction.writes:
            raise _MisfitError(20, "the accumulator partly overlaps the result")


def _check_constant_bus(instruction: Instruction) -> None:
    """A vector instruction reads at most one scalar register or literal."""
    if instruction.unit is not Unit.VALU or instruction.encoding is Encoding.MFMA:
        return
    scalars = {
        (operand.index, operand.dwords if operand.file is File.SGPR else 0)
        for operand in instruction.operands
        if operand.role.startswith("src") and operand.file in (File.SGPR, File.LITERAL, File.SPECIAL)
    }
    if instruction.mnemonic.startswith("v_div_fmas"):
        scalars.add((registers.VCC, 2))
    if instruction.mnemonic == "v_writelane_b32":
        scalars.discard((registers.M0, 1))
    if len(scalars) > 1:
        raise _MisfitError(20, "a vector instruction reads only one scalar register or literal")

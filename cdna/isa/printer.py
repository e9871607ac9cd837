"""Prints instructions exactly as LLVM's disassembler does."""

from cdna.isa import constants, modifiers, registers, symbolic
from cdna.isa.forms import table_of
from cdna.isa.instruction import DataType, Encoding, File, Instruction, Operand, Special

SPECIAL_NAMES = {special.value: f"src_{special.name.lower()}" for special in Special}


def render(instruction: Instruction) -> str:
    word = int.from_bytes(instruction.raw, "little")
    form = table_of(instruction.target).match(word) if instruction.valid else None
    if form is None:
        if instruction.size < 4:
            return ".byte " + ", ".join(f"{byte:#04x}" for byte in instruction.raw)
        return f".long {word:#010x}"
    operands = []
    for slot in form.shape.slots:
        if slot.role == "off":
            operands.append("off")
        elif slot.role == "simm16":
            operands.append(_immediate(instruction, instruction["simm16"].value))
        elif slot.field.width == 0 and instruction[slot.role].file is File.LITERAL and slot.role != "src0":
            operands.append(hex(instruction[slot.role].value))  # the constant of v_fmamk and v_fmaak
        else:
            operands.append(operand_text(instruction[slot.role]))
    values, extra = dict(instruction.modifiers), []
    if instruction.encoding is Encoding.SMEM and "offset" in values:
        offset = hex(values.pop("offset"))
        if instruction.operand("soffset"):
            extra.append(f"offset:{offset}")
        else:
            operands.append(offset)
    parts = [form.mnemonic + form.shape.suffix, ", ".join(operands), *extra, *modifiers.spell(form, values)]
    return " ".join(part for part in parts if part)


def _immediate(instruction: Instruction, value: int) -> str:
    mnemonic = instruction.mnemonic
    if mnemonic == "s_waitcnt":
        return symbolic.waitcnt_text(value)
    if mnemonic.startswith(("s_getreg", "s_setreg")):
        return symbolic.hwreg_text(value)
    if mnemonic.startswith("s_sendmsg"):
        return symbolic.sendmsg_text(value)
    if mnemonic.startswith("s_set_gpr_idx"):
        return symbolic.gpr_idx_text(value)
    if mnemonic == "s_endpgm":
        return str(value) if value else ""
    if instruction.displacement is not None:
        return str(value)
    return hex(value) if instruction.encoding is Encoding.SOPK or value > 64 else str(value)


def operand_text(operand: Operand) -> str:
    if operand.is_register:
        text = registers.name(operand.number, operand.dwords)
    elif operand.file is File.SPECIAL:
        text = SPECIAL_NAMES[operand.index]
    else:
        text = _constant(operand)
    if operand.sext:
        return f"sext({text})"
    if operand.abs:
        return f"-|{text}|" if operand.neg else f"|{text}|"
    if operand.neg:
        return f"neg({text})" if operand.file in (File.CONSTANT, File.LITERAL) else f"-{text}"
    return text


def _constant(operand: Operand) -> str:
    """LLVM prints a literal that an inline constant could give as that constant."""
    kind, value = operand.type, operand.value
    code: int | None = operand.index
    if operand.file is File.LITERAL:
        if kind in (DataType.F16, DataType.BF16):
            value &= 0xFFFF
        elif kind is DataType.B64:
            value &= 0xFFFFFFFF
        code = constants.inline_code(value, DataType.B32 if kind is DataType.B16 else kind)
    if code in constants.INTEGERS:
        return str(constants.INTEGERS[code])
    if code in constants.FLOATS and kind is DataType.B16 and operand.file is File.CONSTANT:
        return hex(constants.float_bits(constants.FLOATS[code], DataType.F16))
    if code in constants.FLOATS:
        return repr(constants.FLOATS[code] if kind in constants.WIDE else round(constants.FLOATS[code], 8))
    return hex(value >> 32 if kind is DataType.F64 else value & 0xFFFF if kind is DataType.B16 else value)

"""The kinds of instruction that the wait-state rules tell apart."""

import re
from enum import IntFlag, auto
from functools import cache

from cdna.isa import registers
from cdna.isa.instruction import Encoding, Extension, File, Instruction, Special, Unit


class Trait(IntFlag):
    SALU = auto()
    VALU = auto()  # MFMA too
    VMEM = auto()
    LDS = auto()
    MFMA = auto()
    XDL = auto()  # an MFMA whose inputs are not f32 or f64
    DGEMM = auto()  # one of f64
    DOT = auto()
    TRANSCENDENTAL = auto()
    FMA_F64 = auto()
    DIV_FMAS = auto()
    READS_LANE = auto()
    PICKS_LANE = auto()  # by an SGPR
    PERMLANE = auto()
    SETS_HARDWARE_REGISTER = auto()
    GETS_HARDWARE_REGISTER = auto()
    SETS_VSKIP = auto()
    RETURNS_FROM_TRAP = auto()
    USES_M0_EARLY = auto()
    # The rest depend on operands and modifiers.
    DPP = auto()
    WRITES_SCALAR = auto()  # of a VALU instruction
    WRITES_EXEC = auto()  # of a VALU instruction
    WRITES_M0 = auto()  # of a SALU instruction
    READS_ZERO_FLAG = auto()  # VCCZ or EXECZ, as data
    SHIFTS_RESULT = auto()  # SDWA or op_sel moves the result within its register
    STORES_WIDE = auto()
    BUFFER_TO_LDS = auto()


_BY_UNIT = {Unit.SALU: Trait.SALU, Unit.VALU: Trait.VALU, Unit.VMEM: Trait.VMEM, Unit.LDS: Trait.LDS}
_BY_NAME = (
    (r"v_(mfma|smfmac)_.*", Trait.MFMA),
    (r"v_(mfma|smfmac)_.*(?<!_f32)(?<!_f64)", Trait.XDL),
    (r"v_mfma_f64_.*", Trait.DGEMM),
    (r"v_dot.*", Trait.DOT),
    (r"v_(exp|log|rcp|rsq|sqrt|sin|cos)_.*", Trait.TRANSCENDENTAL),
    (r"v_fmac?_f64", Trait.FMA_F64),
    (r"v_div_fmas_.*", Trait.DIV_FMAS),
    (r"v_read(first)?lane_b32", Trait.READS_LANE),
    (r"v_(read|write)lane_b32", Trait.PICKS_LANE),
    (r"v_permlane.*", Trait.PERMLANE),
    (r"s_setreg_.*", Trait.SETS_HARDWARE_REGISTER),
    (r"s_getreg_b32", Trait.GETS_HARDWARE_REGISTER),
    (r"s_setvskip", Trait.SETS_VSKIP),
    (r"s_rfe_.*", Trait.RETURNS_FROM_TRAP),
    (r"s_movrel.*|s_sendmsg.*|s_ttracedata|ds_gws_.*|ds_.*_addtid_b32|.*_lds_.*", Trait.USES_M0_EARLY),
    (r"v_cvt_scalef32_(sr_)?pk_fp4_.*", Trait.SHIFTS_RESULT),
)
_PICKS_BYTE = re.compile(r"v_cvt_(scalef32_)?sr_(fp8|bf8)_.*")
_ZERO_FLAGS = (Special.VCCZ.value, Special.EXECZ.value)
_WHOLE_DWORD = 6
_VALU, _SALU, _VMEM = int(Trait.VALU), int(Trait.SALU), int(Trait.VMEM)
_WRITES_SCALAR = int(Trait.WRITES_SCALAR)


@cache
def _of_name(mnemonic: str, unit: Unit) -> int:
    named = sum(trait for pattern, trait in _BY_NAME if re.fullmatch(pattern, mnemonic))
    return int(_BY_UNIT.get(unit, 0) | named)


def traits_of(instruction: Instruction) -> int:
    """A set of `Trait`s, as a plain int, which is many times faster to work with."""
    traits = _of_name(instruction.mnemonic, instruction.unit)
    if traits & _VALU:
        return traits | _of_vector_operands(instruction)
    if traits & _SALU:
        return int(traits | Trait.WRITES_M0) if instruction.writes & registers.M0_MASK else traits
    if instruction.modifier("lds"):
        traits |= Trait.BUFFER_TO_LDS.value
    if traits & _VMEM and (data := instruction.operand("vdata")) and data.dwords > 2:
        traits |= Trait.STORES_WIDE.value
    return traits


def _of_vector_operands(instruction: Instruction) -> int:
    traits = 0
    if instruction.writes & registers.ALL_SCALARS:
        traits = _WRITES_SCALAR
        if instruction.writes & registers.EXEC_MASK:
            traits |= Trait.WRITES_EXEC.value
    for operand in instruction.operands:
        if operand.index in _ZERO_FLAGS and operand.file is File.SPECIAL:
            traits |= Trait.READS_ZERO_FLAG.value
    modifiers = instruction.modifiers
    if instruction.extension:
        if instruction.extension is Extension.DPP:
            traits |= Trait.DPP.value
        elif modifiers.get("dst_sel", _WHOLE_DWORD) != _WHOLE_DWORD:
            traits |= Trait.SHIFTS_RESULT.value
    elif (select := modifiers.get("op_sel")) and instruction.encoding is Encoding.VOP3:
        moves = select & 8 or (select & 4 and _PICKS_BYTE.fullmatch(instruction.mnemonic))
        traits |= Trait.SHIFTS_RESULT.value if moves else 0
    return traits

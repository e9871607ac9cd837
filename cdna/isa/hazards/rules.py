"""The table of wait-state rules: those that LLVM's hazard recognizer keeps for gfx942 and gfx950, and the
ISA guide's for what compilers never emit (VSKIP, and VCCZ or EXECZ as data)."""

from collections.abc import Callable
from dataclasses import dataclass

from cdna.isa.hazards import matrix
from cdna.isa.hazards.traits import Trait as T
from cdna.isa.instruction import Instruction
from cdna.isa.registers import ALL_SCALARS, ALL_VECTORS, EXEC_MASK, M0_MASK, VCC_MASK

# What links two instructions, as a mask of each that must meet: registers, or hardware registers.
Link = Callable[[Instruction], int]


@dataclass(frozen=True)
class Side:
    traits: T  # any of these
    link: Link
    unless: T = T(0)  # noqa: RUF009

    def covers(self, traits: int) -> bool:
        return bool(traits & self.traits) and not traits & self.unless


@dataclass(frozen=True)
class Rule:
    name: str
    producer: Side
    consumer: Side
    wait_states: int | Callable[[Instruction, Instruction], int]
    summary: str  # completes "The second instruction ..."
    cautious: bool = False  # LLVM keeps it, though the ISA guide asks for nothing


def _roles(*roles: str, within: int = -1) -> Link:
    def link(instruction: Instruction) -> int:
        found = 0
        for operand in instruction.operands:
            found |= operand.mask if operand.role in roles else 0
        return found & within

    return link


def _writes(within: int) -> Link:
    return lambda instruction: instruction.writes & within


def _reads(within: int) -> Link:
    return lambda instruction: instruction.reads & within


def _always(_: Instruction) -> int:
    return -1


def _touches(instruction: Instruction) -> int:
    return (instruction.reads | instruction.writes) & ALL_VECTORS


def _takes_carry(instruction: Instruction) -> bool:
    return instruction.mnemonic.startswith(("v_addc_", "v_subb", "v_cndmask_"))


def _scalar_sources(instruction: Instruction) -> int:
    roles = ("src0", "src1") if _takes_carry(instruction) else ("src0", "src1", "src2")
    return _roles(*roles, within=ALL_SCALARS)(instruction)


def _carry_in(instruction: Instruction) -> int:
    return instruction["src2"].mask if _takes_carry(instruction) else 0


def _dpp_other_operands(instruction: Instruction) -> int:
    return _roles("vdst", "src1", within=ALL_VECTORS)(instruction)


def _hardware_register(instruction: Instruction) -> int:
    return 1 << (instruction["simm16"].value & 63)


def _sets_vskip(setreg: Instruction) -> int:
    bits = setreg["simm16"].value
    offset, width = bits >> 6 & 31, (bits >> 11) + 1
    return int(bits & 63 == _MODE and offset <= _VSKIP_BIT < offset + width)


def _after_dot(dot: Instruction, user: Instruction) -> int:
    """Only the same instruction, accumulating, gets the result forwarded."""
    same = (dot.mnemonic, dot.encoding) == (user.mnemonic, user.encoding)
    return 0 if same and not dot.writes & _roles("src0", "src1")(user) else 3


def _after_wide_store(store: Instruction, _: Instruction) -> int:
    """A buffer store whose offset is an SGPR needs one less, not none (llvm/llvm-project#197267)."""
    offset = store.operand("soffset")
    return 1 if offset and offset.is_register else 2


_MODE, _TRAP_STATUS, _VSKIP_BIT = 1, 3, 28
_VECTOR_UNITS = T.VALU | T.VMEM | T.LDS
_SGPR = Side(T.WRITES_SCALAR, _writes(ALL_SCALARS))
_EXEC = Side(T.WRITES_EXEC, _always)
_VGPR = Side(T.VALU, _writes(ALL_VECTORS))
_SETREG = Side(T.SETS_HARDWARE_REGISTER, _hardware_register)
_MFMA = Side(T.MFMA, _writes(ALL_VECTORS))
_WRITER = Side(_VECTOR_UNITS, _writes(ALL_VECTORS), unless=T.MFMA)

# fmt: off
RULES = (
    Rule("setreg", _SETREG, Side(T.SETS_HARDWARE_REGISTER | T.GETS_HARDWARE_REGISTER, _hardware_register), 2,
         "uses a hardware register that s_setreg has just set"),
    Rule("setreg-rfe", _SETREG, Side(T.RETURNS_FROM_TRAP, lambda _: 1 << _TRAP_STATUS), 1,
         "returns from a trap just after TRAPSTS was set"),
    Rule("setreg-vskip", Side(T.SETS_HARDWARE_REGISTER, _sets_vskip), Side(_VECTOR_UNITS, _always), 2,
         "is a vector instruction just after s_setreg set VSKIP"),
    Rule("vskip-getreg", Side(T.SETS_VSKIP, lambda _: 1 << _MODE),
         Side(T.GETS_HARDWARE_REGISTER, _hardware_register), 2,
         "reads MODE just after s_setvskip"),
    Rule("salu-m0", Side(T.WRITES_M0, _writes(M0_MASK)), Side(T.USES_M0_EARLY, _always), 1,
         "uses M0, which a scalar instruction has just written"),
    Rule("salu-m0-buffer", Side(T.WRITES_M0, _writes(M0_MASK)), Side(T.BUFFER_TO_LDS, _always), 1,
         "uses M0, which a scalar instruction has just written", cautious=True),

    Rule("valu-sgpr-vmem", _SGPR, Side(T.VMEM, _reads(ALL_SCALARS & ~EXEC_MASK)), 5,
         "is a memory access that reads an SGPR which a VALU instruction has just written"),
    Rule("valu-sgpr-lane", _SGPR, Side(T.PICKS_LANE, _roles("src1")), 4,
         "selects a lane by an SGPR that a VALU instruction has just written"),
    Rule("valu-vcc-div-fmas", _SGPR, Side(T.DIV_FMAS, _reads(VCC_MASK)), 4,
         "reads VCC, which a VALU instruction has just written"),
    Rule("valu-zero-flag", _SGPR, Side(T.READS_ZERO_FLAG, _reads(VCC_MASK | EXEC_MASK)), 5,
         "reads VCCZ or EXECZ just after a VALU instruction changed it"),
    Rule("valu-sgpr-valu", _SGPR, Side(T.VALU, _scalar_sources), 2,
         "reads an SGPR that a VALU instruction has just written"),
    Rule("valu-sgpr-carry", _SGPR, Side(T.VALU, _carry_in), 2,
         "takes a carry or a lane mask that a VALU instruction has just written", cautious=True),

    Rule("valu-exec-dpp", _EXEC, Side(T.DPP, _always), 5,
         "uses DPP just after a VALU instruction wrote EXEC"),
    Rule("valu-exec-lane", _EXEC, Side(T.READS_LANE | T.PICKS_LANE | T.PERMLANE, _always), 4,
         "moves data between lanes just after a VALU instruction wrote EXEC"),
    Rule("valu-exec-mfma", _EXEC, Side(T.MFMA, _always), 4,
         "is an MFMA just after a VALU instruction wrote EXEC"),
    Rule("valu-exec-vmem", _EXEC, Side(T.VMEM, _reads(EXEC_MASK)), 5,
         "is a memory access just after a VALU instruction wrote EXEC", cautious=True),

    Rule("valu-dpp", _VGPR, Side(T.DPP, _roles("src0")), 2,
         "reads through DPP a register that a VALU instruction has just written"),
    Rule("valu-dpp-operand", _VGPR, Side(T.DPP, _dpp_other_operands), 2,
         "uses DPP, and a VALU instruction has just written another of its operands", cautious=True),
    Rule("valu-readlane", _VGPR, Side(T.READS_LANE, _roles("src0")), 1,
         "reads a lane of a register that a VALU instruction has just written"),
    Rule("valu-permlane", _VGPR, Side(T.PERMLANE, _touches), 2,
         "swaps lanes of a register that a VALU instruction has just written"),
    Rule("valu-mfma", Side(T.VALU, _writes(ALL_VECTORS), unless=T.MFMA | T.DOT),
         Side(T.MFMA, _reads(ALL_VECTORS)), 2,
         "is an MFMA that reads a register which a VALU instruction has just written"),
    Rule("transcendental", Side(T.TRANSCENDENTAL, _writes(ALL_VECTORS)),
         Side(T.VALU, _reads(ALL_VECTORS), unless=T.TRANSCENDENTAL), 1,
         "reads the result of the transcendental instruction before it"),
    Rule("shifted-result", Side(T.SHIFTS_RESULT, _writes(ALL_VECTORS)), Side(T.VALU, _touches), 1,
         "uses a register that SDWA or op_sel has just written in part"),
    Rule("wide-store", Side(T.STORES_WIDE, _roles("vdata")), Side(T.VALU, _writes(ALL_VECTORS)),
         _after_wide_store, "overwrites the data of a store of more than 8 bytes"),
    Rule("dot", Side(T.DOT, _writes(ALL_VECTORS)), Side(_VECTOR_UNITS, _touches, unless=T.MFMA), _after_dot,
         "uses the result of a dot product too soon"),

    Rule("mfma-read", _MFMA, Side(_VECTOR_UNITS, _reads(ALL_VECTORS), unless=T.MFMA), matrix.before_read,
         "reads the result of an MFMA too soon"),
    Rule("mfma-write", _MFMA, _WRITER, lambda mfma, _: matrix.timing_of(mfma).write,
         "overwrites a register that an MFMA has yet to write"),
    Rule("mfma-factor", _MFMA, Side(T.MFMA, matrix.factors), matrix.before_read,
         "multiplies by the result of an MFMA too soon"),
    Rule("mfma-accumulator", _MFMA, Side(T.MFMA, matrix.accumulator), matrix.before_accumulating,
         "accumulates onto the result of an MFMA too soon"),
    Rule("mfma-input", Side(T.XDL, matrix.accumulator), _WRITER,
         lambda mfma, _: matrix.timing_of(mfma).input_write,
         "overwrites the accumulator input of an MFMA that has yet to read it"),
    Rule("dgemm-fma", Side(T.DGEMM, _always), Side(T.FMA_F64, _always), 2,
         "is an f64 FMA just after an f64 MFMA", cautious=True),
)
# fmt: on

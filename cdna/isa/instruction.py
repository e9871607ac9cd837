"""A decoded instruction and its operands: immutable, position-independent, interned by their bytes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, StrEnum

from cdna.isa import registers
from cdna.target import Target


class Encoding(StrEnum):
    """VOP1, VOP2 and VOPC may carry a DPP or SDWA word: see `Instruction.extension`."""

    SOP1 = "SOP1"
    SOP2 = "SOP2"
    SOPK = "SOPK"
    SOPC = "SOPC"
    SOPP = "SOPP"
    SMEM = "SMEM"
    VOP1 = "VOP1"
    VOP2 = "VOP2"
    VOPC = "VOPC"
    VOP3 = "VOP3"
    VOP3P = "VOP3P"  # packed math, dot products, v_fma_mix, v_accvgpr_read and v_accvgpr_write
    MFMA = "MFMA"  # v_mfma, v_mfma_scale (16 bytes) and v_smfmac
    DS = "DS"
    MUBUF = "MUBUF"
    MTBUF = "MTBUF"
    FLAT = "FLAT"
    GLOBAL = "GLOBAL"
    SCRATCH = "SCRATCH"
    INVALID = "INVALID"  # four bytes that start no instruction


class Extension(StrEnum):
    NONE = ""
    DPP = "dpp"
    SDWA = "sdwa"


class Unit(StrEnum):
    """The part of the compute unit that executes an instruction."""

    SALU = "salu"  # with branches, waits and s_nop
    SMEM = "smem"
    VALU = "valu"  # with MFMA
    LDS = "lds"
    VMEM = "vmem"  # buffer, flat, global and scratch
    NONE = "none"


class Flow(Enum):
    """Where control goes next."""

    NEXT = "next"
    JUMP = "jump"  # s_branch
    BRANCH = "branch"  # s_cbranch_*: to its target or on
    CALL = "call"  # s_call_b64, with a displacement
    INDIRECT_JUMP = "indirect-jump"  # s_setpc_b64 (returns too), s_rfe, s_cbranch_join and _g_fork
    INDIRECT_CALL = "indirect-call"  # s_swappc_b64
    END = "end"  # s_endpgm and its variants
    TRAP = "trap"  # s_trap; the handler may or may not resume
    INVALID = "invalid"

    __hash__ = object.__hash__  # Enum's is written in Python


class File(Enum):
    SGPR = "sgpr"  # any scalar register: `index` 106 is VCC, 124 is M0, 126 is EXEC
    VGPR = "vgpr"
    AGPR = "agpr"
    CONSTANT = "constant"  # an inline constant; `index` is its operand code
    LITERAL = "literal"  # the dword after the instruction
    IMMEDIATE = "immediate"  # a field of the instruction, such as simm16
    SPECIAL = "special"  # a read-only source; `index` is its operand code, see `Special`

    __hash__ = object.__hash__  # Enum's is written in Python


class Special(Enum):
    SHARED_BASE = 235
    SHARED_LIMIT = 236
    PRIVATE_BASE = 237
    PRIVATE_LIMIT = 238
    POPS_EXITING_WAVE_ID = 239
    VCCZ = 251
    EXECZ = 252
    SCC = 253


class DataType(StrEnum):
    """How an operand takes constants. Signedness is the mnemonic's business."""

    B16 = "b16"
    B32 = "b32"  # also registers of any width that take no 64-bit constant
    B64 = "b64"
    F16 = "f16"
    BF16 = "bf16"
    F32 = "f32"
    F64 = "f64"
    PK_B16 = "pk_b16"
    PK_F16 = "pk_f16"
    PK_BF16 = "pk_bf16"
    PK_F32 = "pk_f32"  # two dwords of v_pk_*_f32 and v_pk_mov_b32; a constant is 32 bits


@dataclass(frozen=True, slots=True)
class Operand:
    """Roles are the same in every encoding of an operation:

    - ALU: `vdst`, `sdst`, `src0`, `src1`, `src2`. The result of a compare, a carry-out and v_readlane's
      destination are `sdst`; a carry-in and v_cndmask's selector are `src2`, also where VCC is implied.
      The constant of v_fmamk is `src1`, that of v_fmaak `src2`. v_fmac, v_mac and v_dot*c have no `src2`:
      they read `vdst`. SOPK compares and s_setreg have `src0`. SOPK and SOPP have `simm16`.
      v_mfma_scale adds `scale0` and `scale1`; the index of v_smfmac is `src2`.
    - Memory: `vdst` (loaded or returned), `vdata` and `vdata1` (stored), `vaddr`, `saddr`, `srsrc`,
      `soffset`; scalar memory has `sdst` and `sdata`, and `saddr` or `srsrc`. What is `off` is absent.
    """

    role: str
    file: File
    index: int = 0  # within the file: 3 for v3, a3 and s3
    dwords: int = 1
    type: DataType = DataType.B32
    # Of a CONSTANT, LITERAL or IMMEDIATE: the bits that the instruction sees, unsigned, before neg and abs.
    # 64 bits for B64 and F64, else 32. A 16-bit float constant is in the low half, with a zero high half.
    value: int = 0
    neg: bool = False  # VOP3, DPP and SDWA; VOP3P has the modifiers neg_lo and neg_hi instead
    abs: bool = False
    sext: bool = False
    mask: int = 0  # the registers that it names

    @property
    def is_register(self) -> bool:
        return self.file in _FILE_BASE

    @property
    def is_vector(self) -> bool:
        return self.file in (File.VGPR, File.AGPR)

    @property
    def number(self) -> int:
        """Its first register, in the one numbering."""
        return self.index + _FILE_BASE[self.file]

    @property
    def signed(self) -> int:
        """`value` as a signed number: of 16 bits for `simm16`, else of the operand's width."""
        wide = self.type in (DataType.B64, DataType.F64)
        bits = 16 if self.role == "simm16" else 64 if wide else 32
        return self.value - (1 << bits) if self.value >> (bits - 1) else self.value


_FILE_BASE = {File.SGPR: 0, File.VGPR: registers.VGPR0, File.AGPR: registers.AGPR0}


@dataclass(eq=False, slots=True, repr=False)
class Instruction:
    """Never changed once made (it is not frozen only because that triples the cost of making one).

    It compares and hashes by identity, which interning makes the same as by target and bytes.

    `modifiers` holds every modifier that the instruction can have, as an int, by LLVM's name:

    - VOP3: clamp, omod (0 none, 1 *2, 2 *4, 3 /2), op_sel (bit n for srcN, bit 3 for the result), bitop3
    - VOP3P: clamp, op_sel, op_sel_hi, neg_lo, neg_hi (bit n for srcN); v_fma_mix has neg and abs on operands
    - MFMA: cbsz, abid, blgp (for f64 it negates A, B, C); with scales op_sel and op_sel_hi
    - DPP: dpp_ctrl (the raw 9 bits), row_mask, bank_mask, bound_ctrl
    - SDWA: dst_sel, src0_sel, src1_sel (0-3 a byte, 4-5 a word, 6 the dword), dst_unused (0 pad,
      1 sign-extend, 2 preserve), clamp, omod
    - memory: offset (signed where the hardware's is), offset0, offset1, gds, sc0, sc1, nt, glc, offen, idxen,
      lds, format
    """

    target: Target
    raw: bytes
    size: int
    mnemonic: str  # without _e32, _e64, _dpp or _sdwa
    encoding: Encoding
    extension: Extension
    unit: Unit
    operands: tuple[Operand, ...]
    modifiers: Mapping[str, int]
    # Implicit registers are included. Every vector instruction that obeys EXEC reads it; MODE is read by
    # float arithmetic. Registers reached through M0 (s_movrel*) count as all SGPRs, read and partly written.
    reads: int
    writes: int
    # The registers of `writes` that keep part of their old value in an *active* lane (d16 loads, SDWA
    # preserve, DPP, v_writelane, s_cmov, s_bitset, op_sel of a 16-bit result). They are in `reads` too.
    # Inactive lanes keep their value under any vector write, and that is not counted here.
    partial: int
    flow: Flow
    displacement: int | None  # of a direct branch or call, in bytes from the *end* of the instruction
    render: Callable[[Instruction], str]  # the printer, which makes `text` on first use
    _text: str | None = field(default=None, init=False)

    def operand(self, role: str) -> Operand | None:
        for operand in self.operands:
            if operand.role == role:
                return operand
        return None

    def __getitem__(self, role: str) -> Operand:
        """The operand that must be there: `instruction["vdst"]`."""
        operand = self.operand(role)
        if operand is None:
            raise KeyError(f"{self.text} has no {role}")
        return operand

    def modifier(self, name: str) -> int:
        """0 for a modifier that the instruction cannot have."""
        return self.modifiers.get(name, 0)

    def branch_target(self, address: int) -> int | None:
        """Where a direct branch or call at `address` goes."""
        return None if self.displacement is None else address + self.size + self.displacement

    @property
    def valid(self) -> bool:
        return self.encoding is not Encoding.INVALID

    @property
    def text(self) -> str:
        """As LLVM's disassembler prints it."""
        if self._text is None:
            self._text = self.render(self)
        return self._text

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"<{self.text}>"

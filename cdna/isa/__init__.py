"""The instruction set of gfx950 and gfx942: decoder, assembler, memory accesses and wait states.

`cdna.isa.registers` has the register numbering, `cdna.isa.memory` what memory instructions do,
`cdna.isa.waitcnt` the rules of the wait counters, and `cdna.isa.hazards` the wait-state rules.
"""

from cdna.isa import registers
from cdna.isa.assembler import Argument, assemble, assemble_lines, build, with_displacement
from cdna.isa.decoder import Listing, decode, decode_all, decode_range
from cdna.isa.instruction import (
    DataType,
    Encoding,
    Extension,
    File,
    Flow,
    Instruction,
    Operand,
    Special,
    Unit,
)
from cdna.isa.memory import MemoryAccess, access_of
from cdna.isa.syntax import AssemblyError, Register, agpr, sgpr, vgpr
from cdna.isa.waitcnt import Wait, wait_of
from cdna.target import GFX942, GFX950, TARGETS, Target

__all__ = [
    "GFX942",
    "GFX950",
    "TARGETS",
    "Argument",
    "AssemblyError",
    "DataType",
    "Encoding",
    "Extension",
    "File",
    "Flow",
    "Instruction",
    "Listing",
    "MemoryAccess",
    "Operand",
    "Register",
    "Special",
    "Target",
    "Unit",
    "Wait",
    "access_of",
    "agpr",
    "assemble",
    "assemble_lines",
    "build",
    "decode",
    "decode_all",
    "decode_range",
    "registers",
    "sgpr",
    "vgpr",
    "wait_of",
    "with_displacement",
]

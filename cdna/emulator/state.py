"""A wave's registers and an instruction's record: all that the meaning of an ALU instruction can see."""

from collections.abc import Callable
from functools import reduce
from typing import Annotated

from cdna import native
from cdna.isa.registers import EXEC
from cdna.native import Array, Struct, Vector, inline, u16, u32, u64

LANES = 64
ALL_LANES = 2**LANES - 1

# VGPRs and AGPRs are one file, as on the hardware: a[n] is row accum_offset + n. The spare rows catch the
# tail of a wide operand that starts near the end.
ROWS = 512 + 32

# `Wave.scalars` is indexed by the hardware's operand codes (cdna.isa.registers: VCC, M0, EXEC), and these:
SCC = 125  # 0 or 1; this code names no register on GFX9
ZERO = 128  # always 0, and so is the next
VCCZ = 130  # as a source operand; set only before an instruction that names it
EXECZ = 132

SOURCE_ROLES = ("src0", "src1", "src2", "scale0", "scale1")
FIELDS = 6

Row = Annotated[Vector, u32, LANES]


class Wave(Struct):
    scalars: Annotated[Array[u32], 159]
    mode: u32  # the MODE register: rounding in bits 0-3, denormals in 4-7, DX10_CLAMP 8, IEEE 9, FP16_OVFL 23
    rows: Annotated[Array[Row], ROWS]  # 64-byte aligned


class Op(Struct):
    """The operands of one instruction. All but `fields` are filled in from their roles.

    A vector operand is an index into `Wave.rows`, a scalar one an index into `Wave.scalars`. A constant,
    literal or aperture has the index ZERO and its bits in `constants`, so it needs no variant of its own.
    """

    vdst: u16
    sdst: u16
    sources: Annotated[Array[u16], 6]  # in the order of SOURCE_ROLES
    constants: Annotated[Array[u64], 5]  # 0 for a register
    simm16: u32  # zero-extended
    fields: Annotated[Array[u32], FIELDS]  # `Binding.fields`


def scalar32(wave: Wave, op: Op, source: int) -> u32:
    """A source that is not a vector register."""
    return wave.scalars[op.sources[source]] | u32(op.constants[source])


def scalar64(wave: Wave, op: Op, source: int) -> u64:
    return read_pair(wave, op.sources[source]) | op.constants[source]


def read_pair(wave: Wave, index: int) -> u64:
    pair: u64 = native.load(u64, wave.scalars + index)
    return pair


def write_pair(wave: Wave, index: int, value: u64) -> None:
    native.store(wave.scalars + index, u64(value))


def active_lanes(wave: Wave) -> u64:
    return read_pair(wave, EXEC)


def fold(combine: Callable[[Vector, Vector], Vector], *rows: Vector) -> Vector:
    """Combines rows into 16 lanes. To test those costs less than to gather a bit from each of 64."""
    return reduce(combine, [row[first : first + 16] for row in rows for first in range(0, LANES, 16)])


@inline
def write_row(wave: Wave, index: int, value: Vector, lanes: u64) -> None:
    """Writes the given lanes of a vector register."""
    if native.likely(lanes == ALL_LANES):
        wave.rows[index] = value
    else:
        wave.rows[index] = native.select(native.unpack(lanes, LANES), value, wave.rows[index])

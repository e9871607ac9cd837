"""Finds where vector instructions may be skipped (`s_setvskip`) or indexed (`s_set_gpr_idx_on`)."""

from __future__ import annotations

import operator
from enum import IntFlag
from functools import cache
from itertools import accumulate

from cdna.flow.graph import Block, Graph
from cdna.flow.solver import forward
from cdna.isa import File, Instruction, registers

_MODE_REGISTER = 1  # its id in s_setreg


class VectorMode(IntFlag):
    """Switches that may be on. The values are their bits in the MODE register."""

    PLAIN = 0
    INDEXED = 1 << 27
    VSKIP = 1 << 28


_BOTH = VectorMode.INDEXED | VectorMode.VSKIP


class Modes:
    def __init__(self, graph: Graph) -> None:
        self.starts = [VectorMode.PLAIN] * len(graph.blocks)  # by block
        self.any = any(
            mode_after(VectorMode.PLAIN, instruction)
            for block in graph.blocks
            if block.body.writes & registers.MODE_MASK
            for instruction in block.body.instructions
        )
        if self.any:
            self.starts = forward(graph.blocks, graph.entries, VectorMode.PLAIN, _through, operator.or_)

    def before(self, block: Block) -> list[VectorMode]:
        """The switches that may be on before each instruction, and at the end."""
        start, instructions = self.starts[block.index], block.body.instructions
        if not block.body.writes & registers.MODE_MASK:
            return [start] * (len(instructions) + 1)
        return list(accumulate(instructions, mode_after, initial=start))


def _through(block: Block, mode: VectorMode) -> VectorMode:
    if block.body.writes & registers.MODE_MASK:
        for instruction in block.body.instructions:
            mode = mode_after(mode, instruction)
    return mode


def mode_after(mode: VectorMode, instruction: Instruction) -> VectorMode:
    if not instruction.writes & registers.MODE_MASK:
        return mode
    written, maybe_on = _switches(instruction)
    return VectorMode(mode & ~written | maybe_on)


@cache
def _switches(instruction: Instruction) -> tuple[int, int]:
    """The switches that an instruction writes, and those of them that it may turn on."""
    match instruction.mnemonic:
        case "s_set_gpr_idx_on":
            return VectorMode.INDEXED.value, VectorMode.INDEXED.value
        case "s_set_gpr_idx_off":
            return VectorMode.INDEXED.value, 0
        case "s_setvskip":
            bits, which = _constant(instruction, "src0"), _constant(instruction, "src1")
            off = bits == 0 or (bits is not None and which is not None and not bits >> (which & 31) & 1)
            return VectorMode.VSKIP.value, 0 if off else VectorMode.VSKIP.value
        case "s_setreg_b32" | "s_setreg_imm32_b32":
            field = instruction["simm16"].value
            if field & 63 == _MODE_REGISTER:
                offset, size = field >> 6 & 31, (field >> 11 & 31) + 1
                written = (1 << size) - 1 << offset & _BOTH.value
                value = _constant(instruction, "src0")
                return written, written if value is None else written & value << offset
    return 0, 0


def _constant(instruction: Instruction, role: str) -> int | None:
    operand = instruction[role]
    return operand.value if operand.file in (File.CONSTANT, File.LITERAL, File.IMMEDIATE) else None

"""Finds the loads that read only a kernel's arguments or its dispatch packet."""

from __future__ import annotations

from cdna.flow import Block, Graph, forward
from cdna.isa import File, Instruction, access_of, registers
from cdna.isa.arithmetic import SCALAR_COPIES, sources_of
from cdna.isa.memory import AddressMode, MemoryOperation

# The registers that hold the low halves of such pointers, and those that hold the high halves.
_Halves = tuple[int, int]

# Beside the copies, these take a constant to step a pointer or clear the bits above its 48.
_KEEP_POINTER = SCALAR_COPIES | {"s_add_u32", "s_addc_u32", "s_add_i32", "s_and_b32"}


def kernarg_loads(graph: Graph, pointers: tuple[int, ...]) -> set[int]:
    """The addresses of loads whose base is, on every path, one of the SGPR pairs that start at `pointers`."""
    lows = sum(1 << first for first in pointers)
    loads: dict[int, list[int]] = {}

    def through(block: Block, halves: _Halves) -> _Halves:
        if not (halves[0] | halves[1]) & (block.body.reads | block.body.writes):
            loads.pop(block.index, None)
            return halves
        loads[block.index], after = _follow(block, halves)
        return halves if after == halves else after  # the same object spares the solver a join

    forward(graph.blocks, graph.entries, (lows, lows << 1), through, lambda a, b: (a[0] & b[0], a[1] & b[1]))
    return {address for found in loads.values() for address in found}


def _follow(block: Block, halves: _Halves) -> tuple[list[int], _Halves]:
    lows, highs = halves
    found: list[int] = []
    held = lows | highs
    for offset, instruction in zip(block.body.offsets, block.body.instructions, strict=True):
        if instruction.reads & held:
            if _loads_through(instruction, lows, highs):
                found.append(block.address + offset)
            lows, highs = _carry(instruction, lows), _carry(instruction, highs)
        elif instruction.writes & held:
            lows, highs = lows & ~instruction.writes, highs & ~instruction.writes
        else:
            continue
        if not (held := lows | highs):
            break
    return found, (lows, highs)


def _loads_through(instruction: Instruction, lows: int, highs: int) -> bool:
    access = access_of(instruction)
    if (
        access is None
        or access.operation is not MemoryOperation.LOAD
        or access.to_lds
        or access.saddr is None
    ):
        return False
    first = access.saddr.number
    return access.mode in (AddressMode.SCALAR, AddressMode.GLOBAL) and bool(
        lows >> first & highs >> first + 1 & 1
    )


def _carry(instruction: Instruction, holders: int) -> int:
    """The registers that hold one half of a pointer after an instruction, given those before it."""
    kept = holders & ~instruction.writes
    if instruction.mnemonic not in _KEEP_POINTER:
        return kept
    sources = [operand for operand in sources_of(instruction) if operand.file is File.SGPR]
    if len(sources) != 1:
        return kept
    source = sources[0]
    held = holders >> source.number & registers.span(0, source.dwords)
    return kept | held << instruction["sdst"].number

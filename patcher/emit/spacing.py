"""The wait states that inserted code needs from the kernel's instructions around it.

Inserted code only ever moves the kernel's instructions apart, and owes nothing at its own end. What is
left is a kernel's instruction that comes shortly before it, and the clauses of XNACK.
"""

from __future__ import annotations

from collections.abc import Sequence

import msgspec

from cdna.flow import Block, Graph, with_aliases
from cdna.isa import Instruction, Unit, decode, hazards, registers
from patcher.assembly import Template

_CLAUSED = (Unit.VMEM, Unit.SMEM)


class Piece(msgspec.Struct, frozen=True, gc=False):
    """A template with its registers filled in."""

    template: Template
    raw: bytes
    mask: int  # the registers that it names


class Spacing:
    """Of one kernel."""

    def __init__(self, graph: Graph, aliased: bool) -> None:
        self._graph, self._aliased = graph, aliased
        self._reach = hazards.longest_reach(any(block.body.has_mfma for block in graph.blocks))

    def around(self, block: Block, position: int, piece: Piece) -> tuple[int, int]:
        """The wait states to put before and after a piece that precedes the instruction at `position`."""
        template, mask = piece.template, piece.mask
        first, last = template.first, template.last
        leading = self._owed(block, position, piece) if template.front else 0
        if not leading and first is not None and first.unit in _CLAUSED:
            leading = self._joins_clause(block, position - 1, first, mask)
        return leading, last is not None and last.unit in _CLAUSED and self._joins_clause(
            block, position, last, mask
        )

    def _owed(self, block: Block, position: int, piece: Piece) -> int:
        """To the instructions that may have come shortly before, on any path."""
        named = mask = piece.mask | hazards.IMPLICIT_LINKS
        if self._aliased:
            mask = with_aliases(mask, self._graph.kernel.descriptor)
        vectors, depth = mask & registers.ALL_VECTORS, self._reach - piece.template.front[0][0]
        needed = 0
        fewest: dict[int, int] = {}
        stack = [(block, position, 0)]
        while stack:
            block, position, since = stack.pop()
            instructions = block.body.instructions
            while position and since < depth:
                position -= 1
                producer = instructions[position]
                if producer.writes & mask or producer.reads & vectors:
                    if self._aliased and (producer.writes | producer.reads & vectors) & mask & ~named:
                        # The rules compare names, and this register has two.
                        needed = max(needed, hazards.reach(producer) - since)
                    else:
                        needed = max(needed, _lacking(producer, since, piece))
                since += hazards.wait_states(producer) if producer.mnemonic == "s_nop" else 1
            for index in block.predecessors if since < depth else ():
                if since < fewest.get(index, depth):
                    fewest[index] = since
                    earlier = self._graph.blocks[index]
                    stack.append((earlier, len(earlier.body.instructions), since))
        return needed

    def _joins_clause(self, block: Block, position: int, ours: Instruction, mask: int) -> bool:
        """Whether our memory instruction would make a clause unsafe to replay by standing next to it."""
        if not 0 <= position < len(block.body.instructions):
            index = block.index + (1 if position > 0 else -1)
            if not 0 <= index < len(self._graph.blocks):
                return False
            block, position = self._graph.blocks[index], 0 if position > 0 else -1
        instructions = block.body.instructions
        if instructions[position].unit is not ours.unit:
            return False
        reads, writes = _clause(instructions, position % len(instructions))
        return bool(ours.writes or writes & (reads | mask))


def _lacking(producer: Instruction, since: int, piece: Piece) -> int:
    lacking, remaining = 0, hazards.reach(producer) - since
    for distance, offset in piece.template.front:
        if distance + lacking >= remaining:
            break
        consumer = decode(producer.target, piece.raw, offset)
        lacking = max(lacking, hazards.required(producer, consumer) - since - distance)
    return lacking


def _clause(instructions: Sequence[Instruction], position: int) -> tuple[int, int]:
    """What the run of memory instructions around a position reads and writes."""
    unit, reads, writes = instructions[position].unit, 0, 0
    for run in (range(position, -1, -1), range(position + 1, len(instructions))):
        for index in run:
            if instructions[index].unit is not unit:
                break
            reads |= instructions[index].reads
            writes |= instructions[index].writes
    return reads, writes

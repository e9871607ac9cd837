"""Shows a kernel as an optimizer would have left it: with no calls, and its variables in registers.

Polls and seeds are inferred from what flows through registers within one function. So where a call or the
stack stands in the way, they are inferred on this view. It is never run, and its registers have no limit.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import NamedTuple

from cdna.flow import Block, Graph, forward
from cdna.isa import File, Instruction, Operand, assemble, registers
from engines.sites import constants
from engines.sites.constants import Known
from engines.sites.inlining import inlined


class Unfolded(NamedTuple):
    graph: Graph
    originals: dict[int, int]  # the real address of each instruction that was left as it is
    covered: set[int]  # the real addresses that it shows, in either way


class _Move(NamedTuple):
    """Between places. That of a lane is the complement of the address of a v_writelane."""

    target: int
    source: int | Operand
    whole: bool = True  # or else it moves some bytes, and keeps the rest


_Line = tuple[int, Instruction] | _Move


def unfold(graph: Graph) -> Unfolded | None:
    """None if the view would be too large."""
    copies = inlined(graph)
    if copies is None:
        return None
    blocks, entries = copies
    places = _Places()
    starts: list[Known] = forward(blocks, entries, {}, _through, constants.join)
    listings = [list(_lines(block, dict(known), places)) for block, known in zip(blocks, starts, strict=True)]
    originals: dict[int, int] = {}
    laid_out, address = [], 0
    for block, lines in zip(blocks, listings, strict=True):
        instructions = []
        for position, line in enumerate(lines):
            if isinstance(line, _Move):
                instructions.append(_instruction(line, places, block.body.instructions[0]))
            else:
                originals[address + position] = line[0]
                instructions.append(line[1])
        laid_out.append(_placed(block, address, instructions))
        address += len(instructions)
    view = replace(graph, blocks=tuple(laid_out), entries=entries, functions=frozenset(), references=())
    return Unfolded(view, originals, {address for block in blocks for address, _ in block})


class _Places:
    """Gives each dword of the stack a register, and each set of lane writes that meet in a read."""

    def __init__(self) -> None:
        self._merged: dict[int, int] = {}
        self._registers: dict[int, int] = {}

    def merge(self, places: set[int]) -> int:
        first, *others = {self._leader(place) for place in places}
        self._merged.update(dict.fromkeys(others, first))
        return first

    def register(self, place: int) -> int:
        if 0 <= place < constants.STACK:
            return place
        return self._registers.setdefault(self._leader(place), registers.COUNT + len(self._registers))

    def _leader(self, place: int) -> int:
        while place in self._merged:
            place = self._merged[place]
        return place


def _through(block: Block, before: Known) -> Known:
    known = dict(before)
    for address, instruction in block:
        constants.step(known, address, instruction)
    return known


def _lines(block: Block, known: Known, places: _Places) -> Iterator[_Line]:
    for address, instruction in block:
        yield from _moves(address, instruction, known, places) or [(address, instruction)]
        constants.step(known, address, instruction)


def _moves(address: int, instruction: Instruction, known: Known, places: _Places) -> Sequence[_Line]:
    """What stands for an access to the stack or to a spill's lane; nothing for any other instruction."""
    if transfer := constants.transfer_of(instruction, known):
        register, place = transfer.data.number, transfer.place
        target, source = (register, place) if transfer.loads else (place, register)
        return [_Move(target + each, source + each, transfer.whole) for each in range(transfer.data.dwords)]
    lane = constants.lane_of(instruction)
    if lane is None:
        return []
    if instruction.mnemonic == "v_writelane_b32":
        return [_Move(~address, instruction["src0"])]
    if spilled := constants.spilled_in(known, instruction["src0"]).get(lane):
        return [_Move(instruction["sdst"].number, places.merge({~each for each in spilled.writers}))]
    return []


def _instruction(move: _Move, places: _Places, neighbour: Instruction) -> Instruction:
    def operand(role: str, place: int) -> Operand:
        number = places.register(place)
        return Operand(role, File.SGPR, number, mask=1 << number)  # the file whose indices are numbers

    target = operand("vdst", move.target)
    source = move.source if isinstance(move.source, Operand) else operand("src0", move.source)
    kept = target.mask if not move.whole and move.target >= constants.STACK else 0
    model = assemble(neighbour.target, "v_mov_b32 v0, v0" if move.whole else "v_not_b32 v0, v0")
    return replace(model, operands=(target, source), reads=source.mask | kept, writes=target.mask)


def _placed(block: Block, address: int, instructions: list[Instruction]) -> Block:
    """Each instruction has the size 1. Of a body, only what the inference reads is brought up to date."""
    body = replace(
        block.body,
        instructions=tuple(instructions),
        offsets=tuple(range(len(instructions))),
        reads=reduce(or_, (each.reads for each in instructions)),
        writes=reduce(or_, (each.writes for each in instructions)),
    )
    return replace(block, address=address, end=address + len(instructions), body=body, targets=())

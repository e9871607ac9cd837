"""Finds instructions that follow each other more closely than the hardware's wait-state rules allow."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from cdna.flow import Block, Body, Exit, Graph, Program, forward
from cdna.isa import Encoding, Instruction, Unit, hazards

_Scan = tuple[list[hazards.Hazard], hazards.Window]


class Skip(NamedTuple):
    """A conditional branch forward, by addresses."""

    branch: int
    fallthrough: int
    target: int


@dataclass(frozen=True)
class TooClose:
    producer: int  # addresses
    consumer: int
    rule: str
    required: int
    found: int
    distance: int  # in instructions
    stalled: bool  # something between the two takes longer than the one wait state that it counts for
    skips: tuple[Skip, ...]  # the branches that are taken on the way


def too_close(program: Program, graph: Graph) -> Iterator[TooClose]:
    scans: dict[tuple[Body, hazards.Window], _Scan] = program.cache("waitcheck.spacing")
    latest: dict[int, list[hazards.Hazard]] = {}  # by block; a window only grows, so the last has them all

    def through(block: Block, window: hazards.Window) -> hazards.Window:
        key = block.body, window
        found, after = scans.get(key) or scans.setdefault(key, hazards.scan(block.body.instructions, window))
        if found:
            latest[block.index] = found
        return after

    forward(graph.blocks, graph.entries, hazards.CLEAR, through, hazards.merge)
    for index, found in sorted(latest.items()):
        # The closest of the ways in which one pair meets comes first.
        pairs = [pair for hazard in found for pair in _pairs(graph, graph.blocks[index], hazard)]
        yield from sorted(pairs, key=lambda pair: (pair.consumer, pair.producer, pair.found, pair.stalled))


def _pairs(graph: Graph, block: Block, hazard: hazards.Hazard) -> Iterator[TooClose]:
    """Goes back `found` wait states from the consumer, on every path, to the address of the producer."""
    consumer = block.address + block.body.offsets[hazard.consumer_index]
    # An MFMA accumulates onto the latest result in each register, and LLVM waits for no earlier one.
    accumulates = hazard.rule == "mfma-accumulator"
    linked = hazard.producer.writes & block.body.instructions[hazard.consumer_index].reads
    skips: tuple[Skip, ...] = ()
    paths, seen = [(block, hazard.consumer_index, hazard.found, 0, False, linked, skips)], set()
    while paths:
        block, position, left, distance, stalled, linked, skips = paths.pop()
        while position and left >= 0:
            position, distance = position - 1, distance + 1
            instruction = block.body.instructions[position]
            if left == 0 and instruction is hazard.producer and (linked or not accumulates):
                producer = block.address + block.body.offsets[position]
                yield TooClose(
                    producer, consumer, hazard.rule, hazard.required, hazard.found, distance, stalled, skips
                )
            if accumulates and instruction.encoding is Encoding.MFMA:
                linked &= ~instruction.writes
            left -= hazards.wait_states(instruction)
            stalled = stalled or _stalls(instruction)
        for before in (graph.blocks[index] for index in block.predecessors if left >= 0):
            is_skip = before.exit is Exit.CONDITIONAL and before.end < block.address
            taken = (Skip(before.last, before.end, block.address), *skips) if is_skip else skips
            if (before.index, left, linked, taken) not in seen:
                seen.add((before.index, left, linked, taken))
                paths.append((before, len(before.body.instructions), left, distance, stalled, linked, taken))


def _stalls(instruction: Instruction) -> bool:
    slow = instruction.encoding is Encoding.MFMA or instruction.unit in (Unit.VMEM, Unit.LDS)
    return slow or instruction.mnemonic.startswith(("s_barrier", "s_waitcnt", "v_permlane"))

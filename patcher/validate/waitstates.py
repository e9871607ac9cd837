"""Checks the wait-state rules across the seams between the kernel's instructions and inserted ones.

Inserting code only moves original instructions further apart, so a pair matters if one of the two is new,
or if something between them was replaced.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from heapq import heappop, heappush
from operator import itemgetter
from typing import NamedTuple

from cdna.flow import Block, Graph
from cdna.isa import Encoding, Instruction, hazards, registers
from cdna.isa.hazards import CLEAR, LONGEST_WINDOW, Window, reach, required, scan, wait_states
from patcher.validate.stretch import StraightLine, Stretch

_MFMA = Encoding.MFMA


class Violation(NamedTuple):
    producer: Instruction
    consumer: Instruction
    required: int
    found: int


class StretchSpacing:
    """What the rules need to know of a stretch, whichever path is taken through it."""

    def __init__(self, stretch: Stretch) -> None:
        self.inside: list[Violation] = []
        self.length = 0  # wait states on its shortest path, up to LONGEST_WINDOW
        self.tail: Window = CLEAR
        self.head: list[tuple[int, Instruction]] = []  # consumers, by the fewest wait states from the start
        self.links = hazards.IMPLICIT_LINKS  # with all the registers that those use
        self._demands: dict[Instruction, tuple[int, Instruction | None]] = {}
        if stretch.segments:
            self._measure(stretch)
            self._scan(stretch)

    def demand(self, producer: Instruction) -> tuple[int, Instruction | None]:
        """How many wait states must lie between a producer and the start, and for which consumer."""
        demand = self._demands.get(producer)
        if demand is None:
            demand, furthest = (0, None), reach(producer)
            for distance, consumer in self.head:
                if distance >= furthest:
                    break
                lacking = required(producer, consumer) - distance
                if lacking > demand[0]:
                    demand = lacking, consumer
            self._demands[producer] = demand
        return demand

    def _measure(self, stretch: Stretch) -> None:
        self.length = LONGEST_WINDOW
        seen = set()
        pending = [(0, 0)]
        while pending:
            distance, start = heappop(pending)
            if start not in stretch.segments:
                self.length = min(self.length, distance)
            elif start not in seen:
                seen.add(start)
                for instruction in stretch.segments[start].line.instructions:
                    if distance >= LONGEST_WINDOW:
                        break
                    if hazards.is_consumer(instruction):
                        self.head.append((distance, instruction))
                        self.links |= instruction.reads | instruction.writes
                    distance += wait_states(instruction)
                else:
                    for successor in stretch.segments[start].successors:
                        heappush(pending, (distance, successor))
        self.head.sort(key=itemgetter(0))

    def _scan(self, stretch: Stretch) -> None:
        windows = {0: CLEAR}
        pending = [0]
        while pending:
            start = heappop(pending)
            if pending and pending[0] == start:
                continue
            segment = stretch.segments[start]
            found, window = _scanned(segment.line, windows[start])
            self.inside += found
            for successor in segment.successors:
                if successor not in stretch.segments:
                    self.tail |= window
                elif successor not in windows or not window <= windows[successor]:
                    windows[successor] = windows.get(successor, CLEAR) | window
                    heappush(pending, successor)


@lru_cache(maxsize=1 << 15)
def _scanned(line: StraightLine, entering: Window) -> tuple[list[Violation], Window]:
    found, leaving = scan(line.instructions, entering)
    return [
        Violation(h.producer, line.instructions[h.consumer_index], h.required, h.found) for h in found
    ], leaving


# Inserted code in a block: the position of the instruction that it precedes, itself, and whether it
# stands in for that instruction.
Seam = tuple[int, StretchSpacing, bool]
Seams = Mapping[int, Sequence[Seam]]  # by block index, in the order of execution
# An instruction that may have run shortly before, the wait states since, and whether it is new.
_Producer = tuple[Instruction, int, bool]


def check_wait_states(
    graph: Graph, prologue: StretchSpacing, seams: Seams
) -> Iterator[tuple[int, Violation]]:
    """Each violation that the original lacks, with the original address nearest to it."""
    for violation in prologue.inside:
        yield graph.kernel.entry, violation
    # Where an original instruction may follow a new producer, or an old one more closely than it did.
    exposed = [(graph.entries[-1], 0)] * bool(prologue.tail)
    for index, row in seams.items():
        exposed += [(index, at + replaces) for at, spacing, replaces in row if replaces or spacing.tail]
    longest = hazards.longest_reach(bool(exposed) or any(block.body.has_mfma for block in graph.blocks))
    patched = _Past(graph, prologue.tail, seams)
    for index, row in seams.items():
        block = graph.blocks[index]
        for number, (position, spacing, _) in enumerate(row):
            for violation in spacing.inside:
                yield _address(block, position), violation
            if not spacing.head:
                continue
            depth = longest - spacing.head[0][0]
            for producer, since, _ in patched.before(block, position, number, depth, spacing.links):
                demand, consumer = spacing.demand(producer)
                if consumer is not None and demand > since:
                    needed = required(producer, consumer)
                    yield (
                        _address(block, position),
                        Violation(producer, consumer, needed, needed - demand + since),
                    )
    # The wait states that a mutant takes from an s_nop are its declared fault, so they count as kept.
    seams = {
        index: [
            (at, spacing, replaces and graph.blocks[index].body.instructions[at].mnemonic != "s_nop")
            for at, spacing, replaces in row
        ]
        for index, row in seams.items()
    }
    original, patched = _Past(graph, CLEAR, {}), _Past(graph, prologue.tail, seams)
    for index, position in sorted(_shortly_after(graph, exposed)):
        block, row = graph.blocks[index], seams.get(index, ())
        if any(at == position and replaces for at, _, replaces in row):
            continue
        for violation, is_new in patched.violations(block, position):
            if is_new or all(
                old.producer is not violation.producer for old, _ in original.violations(block, position)
            ):
                yield _address(block, position), violation


def _address(block: Block, position: int) -> int:
    return block.address + block.body.offsets[min(position, len(block.body.offsets) - 1)]


class _Past:
    """Looks back from a place in a kernel, along every path, through the code that was inserted."""

    def __init__(self, graph: Graph, entering: Window, seams: Seams) -> None:
        self._graph, self._entering, self._seams = graph, entering, seams

    def violations(self, block: Block, position: int) -> Iterator[tuple[Violation, bool]]:
        """Those that end at an original instruction, and whether their producer is new."""
        consumer = block.body.instructions[position]
        number = sum(at + replaces <= position for at, _, replaces in self._seams.get(block.index, ()))
        depth = LONGEST_WINDOW if hazards.is_consumer(consumer) else 0
        for producer, since, is_new in self.before(block, position, number, depth, registers.ALL_REGISTERS):
            if (needed := required(producer, consumer)) > since:
                yield Violation(producer, consumer, needed, since), is_new

    def before(self, block: Block, position: int, number: int, depth: int, links: int) -> list[_Producer]:
        """What may run within `depth` wait states before a position that follows `number` of the seams.

        It leaves out original instructions that no rule could link to a user of the registers `links`.
        """
        found: list[_Producer] = []
        vectors = links & registers.ALL_VECTORS
        fewest: dict[int, int] = {}
        stack = [(block, position, number, 0)]
        while stack:
            block, position, number, since = stack.pop()
            instructions, row = block.body.instructions, self._seams.get(block.index, ())
            while since < depth:
                if number and row[number - 1][0] + row[number - 1][2] == position:
                    number -= 1
                    position, spacing, _ = row[number]
                    found += [(producer, since + age, True) for producer, age in spacing.tail]
                    since += spacing.length
                elif position:
                    position -= 1
                    producer = instructions[position]
                    if producer.writes & links or producer.reads & vectors or producer.encoding is _MFMA:
                        found.append((producer, since, False))
                    since += wait_states(producer) if producer.mnemonic == "s_nop" else 1
                else:
                    if block.index == self._graph.entries[-1]:
                        found += [(producer, since + age, True) for producer, age in self._entering]
                    for index in block.predecessors:
                        if since < fewest.get(index, depth):
                            fewest[index] = since
                            earlier = self._graph.blocks[index]
                            stack.append(
                                (earlier, len(earlier.body.sizes), len(self._seams.get(index, ())), since)
                            )
                    break
        return found


def _shortly_after(graph: Graph, places: Sequence[tuple[int, int]]) -> set[tuple[int, int]]:
    """The instructions, by block and position, that a rule could reach from any of some places."""
    fewest: dict[tuple[int, int], int] = {}
    stack = [(index, position, 0) for index, position in places]
    while stack:
        index, position, since = stack.pop()
        block = graph.blocks[index]
        if position == len(block.body.instructions):
            stack += [(successor, 0, since) for successor in block.successors]
        elif since < fewest.get((index, position), LONGEST_WINDOW):
            fewest[index, position] = since
            stack.append((index, position + 1, since + 1))
    return set(fewest)

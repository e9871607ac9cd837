"""Searches backwards from an instruction for the accesses that no wait has completed yet."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from heapq import heappop, heappush

from cdna.flow import Block, Body, Graph, Program, VectorMode
from cdna.isa import Instruction, Unit, access_of, wait_of
from cdna.isa.waitcnt import WaitRule


@dataclass(frozen=True)
class InFlight:
    address: int
    instruction: Instruction
    rule: WaitRule
    distance: int  # instructions from it to the place, on the shortest path where it is not waited for
    later: int  # the highest count that covers it on every such path


# The positions in a body that matter to a rule, and for each the count waited for, or None for an access.
_Steps = tuple[list[int], list[int | None]]


class Lookback:
    def __init__(self, program: Program, graph: Graph) -> None:
        self._graph = graph
        modes = program.modes(graph)
        self._modes = cache(modes.before) if modes.any else None
        self._steps: dict[tuple[Body, WaitRule], _Steps] = program.cache("waitcheck.steps")

    def in_flight(
        self,
        block: Block,
        position: int,
        rule: WaitRule,
        wanted: Callable[[Instruction], object],
        worth_entering: Callable[[Block], object] = lambda _: True,
    ) -> list[InFlight]:
        """The `wanted` accesses that may be outstanding before an instruction, nearest first.

        A path's `depth` is how many more accesses, going back, can still be outstanding. A block is entered
        again only with a greater depth or fewer later accesses, so the search ends on any loop.
        """
        found: dict[int, InFlight] = {}
        entered: dict[int, list[tuple[int, int]]] = {}
        paths = [(0, block.index, position, rule.capacity or 1, 0)]
        while paths:
            distance, index, end, depth, later = heappop(paths)
            block = self._graph.blocks[index]
            for place, count in self._backwards(block, end, rule):
                if count is not None:
                    depth = min(depth, count)
                else:
                    instruction = block.body.instructions[place]
                    if wanted(instruction):
                        address = block.address + block.body.offsets[place]
                        nearest, fewest = distance + end - place, later
                        if known := found.get(address):
                            nearest, fewest = min(nearest, known.distance), min(later, known.later)
                        found[address] = InFlight(address, instruction, rule, nearest, fewest)
                    if rule.capacity and not self._may_be_skipped(block, place):
                        depth, later = depth - 1, later + 1
                if not depth:
                    break
            for before in block.predecessors if depth else ():
                earlier, ways = self._graph.blocks[before], entered.setdefault(before, [])
                if not any(more >= depth and fewer <= later for more, fewer in ways) and worth_entering(
                    earlier
                ):
                    ways.append((depth, later))
                    heappush(paths, (distance + end, before, len(earlier.body.instructions), depth, later))
        return sorted(found.values(), key=lambda each: (each.distance, each.address))

    def issued_between(self, block: Block, start: int, end: int, rule: WaitRule) -> int:
        """How many accesses from one position of a block up to another are sure to count under a rule."""
        steps = self._backwards(block, end, rule) if rule.capacity else ()
        return sum(n is None and at >= start and not self._may_be_skipped(block, at) for at, n in steps)

    def _backwards(self, block: Block, end: int, rule: WaitRule) -> Iterator[tuple[int, int | None]]:
        key = block.body, rule
        if key not in self._steps:
            self._steps[key] = _steps(block.body, rule)
        places, counts = self._steps[key]
        for index in range(bisect_left(places, end) - 1, -1, -1):
            yield places[index], counts[index]

    def _may_be_skipped(self, block: Block, position: int) -> bool:
        return self._modes is not None and VectorMode.VSKIP in self._modes(block)[position]


def _steps(body: Body, rule: WaitRule) -> _Steps:
    places: list[int] = []
    counts: list[int | None] = []
    for position, instruction in enumerate(body.instructions):
        if instruction.unit is Unit.VALU:
            continue
        if wait := wait_of(instruction):
            places.append(position)
            counts.append(rule.count(wait.vmcnt, wait.lgkmcnt))
        elif (access := access_of(instruction)) and access.queue in rule.queues:
            places.append(position)
            counts.append(None)
    return places, counts

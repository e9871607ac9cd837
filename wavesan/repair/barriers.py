"""Chooses where barriers could go, from the control-flow graph alone."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cache

from cdna.flow import Block, Graph
from cdna.isa import Flow, access_of, registers
from cdna.isa.registers import EXEC_MASK
from engines.sites.origins import AT_ENTRY, inputs, instruction_at, reconverges, writers

Path = tuple[int, int]  # from one instruction to another, by their addresses

_ON_LANES = ("s_cbranch_execz", "s_cbranch_execnz")
_MOST_BARRIERS = 4  # in one proposal


class BarrierPlanner:
    """`inserted` has the addresses before which earlier repairs have put a barrier."""

    def __init__(self, graph: Graph, inserted: Collection[int]) -> None:
        self._graph = graph
        self._barriers = {*inserted, *(address for address, each in graph if each.mnemonic == "s_barrier")}
        self._reached = cache(self._reach)
        self._divergent = _divergent_blocks(graph)

    def connects(self, start: int, goal: int) -> bool:
        """Whether a wave can go from one instruction to the other and meet no barrier."""
        return goal in self._reached(start, frozenset())

    def covers(self, paths: Iterable[Path]) -> Iterator[dict[int, int]]:
        """Sets of places that together cut as many of the paths as can be cut, the likeliest first.

        Each place comes with the end of a path that it cuts.
        """
        paths = [path for path in dict.fromkeys(paths) if self.connects(*path)]
        places = list(dict.fromkeys(place for path in paths for place in self._places_on(*path)))
        for first in sorted(places, key=lambda place: len(self._uncut(paths, {place}))):
            chosen: dict[int, int] = {}
            place, left = first, paths
            while len(chosen) < _MOST_BARRIERS and (rest := self._uncut(left, {*chosen, place})) != left:
                chosen[place] = min({goal for _, goal in {*left} - {*rest}}, key=_following(place))
                place, left = min(places, key=lambda each: len(self._uncut(rest, {*chosen, each}))), rest
            if chosen:
                yield chosen

    def _uncut(self, paths: list[Path], places: set[int]) -> list[Path]:
        return [(start, goal) for start, goal in paths if goal in self._reached(start, frozenset(places))]

    def _reach(self, start: int, places: frozenset[int]) -> set[int]:
        block, position = self._graph.locate(start)
        reached: set[int] = set()
        pending = [(block, position + 1)]
        while pending:
            block, position = pending.pop()
            for offset in block.body.offsets[position:]:
                address = block.address + offset
                if address in reached or address in places or address in self._barriers:
                    break
                reached.add(address)
            else:
                pending += [(self._graph.blocks[index], 0) for index in block.successors]
        return reached

    def _places_on(self, start: int, goal: int) -> Iterator[int]:
        """Just before the goal if every wave comes there; then the nearest other blocks that all come to."""
        between = self._reached(start, frozenset())
        block, position = self._graph.locate(goal)
        pending, seen = [(block, position)], set[int]()
        for block, position in pending:
            offsets, instructions = block.body.offsets, block.body.instructions
            position -= instructions[position].flow is not Flow.NEXT
            address = block.address + offsets[position]
            if position >= 0 and block.index not in self._divergent and address in between:
                yield address
            if block.address in between:
                for index in sorted(set(block.predecessors) - seen, reverse=True):
                    seen.add(index)
                    earlier = self._graph.blocks[index]
                    pending.append((earlier, len(earlier.body.offsets) - 1))


def _following(place: int) -> Callable[[int], tuple[bool, int]]:
    return lambda address: (address < place, address)


def _divergent_blocks(graph: Graph) -> set[int]:
    """The blocks that a wave enters or skips according to its own lanes, before it rejoins the others.

    A wave that only leaves is not counted, since a barrier does not wait for a wave that has ended.
    """
    after = _post_dominators(graph)
    divergent: set[int] = set()
    for block in graph.blocks:
        if block.body.instructions[-1].mnemonic not in _ON_LANES or not _tests_thread(graph, block.last):
            continue
        if any(_only_ends(graph.blocks[index]) for index in block.successors) and not _loops_back(block):
            continue
        pending, seen = list(block.successors), set()
        while pending:
            index = pending.pop()
            if index not in seen and (index == block.index or not after[block.index] >> index & 1):
                seen.add(index)
                pending += graph.blocks[index].successors
        divergent |= seen
    return divergent


def _tests_thread(graph: Graph, branch: int) -> bool:
    """Whether a branch's mask depends on a thread's id or an atomic, and not only on shared values."""
    pending, seen = [(branch, EXEC_MASK)], set[int]()
    for address, mask in pending:
        for register in registers.numbers(mask):
            found = writers(graph, address, register)
            if AT_ENTRY in found and register == registers.VGPR0:
                return True
            for writer in found - seen - {AT_ENTRY}:
                seen.add(writer)
                instruction = instruction_at(graph, writer)
                if "mbcnt" in instruction.mnemonic or ((it := access_of(instruction)) and it.atomic):
                    return True
                if not reconverges(instruction):
                    pending.append((writer, inputs(instruction) & ~EXEC_MASK))
    return False


def _only_ends(block: Block) -> bool:
    return not block.successors and len(block.body.stops) <= 1


def _loops_back(block: Block) -> bool:
    return any(index <= block.index for index in block.successors)


def _post_dominators(graph: Graph) -> list[int]:
    """For each block, a bit for each block that every path from it to the end passes."""
    everything = (1 << len(graph.blocks)) - 1
    after, changed = [everything] * len(graph.blocks), True
    while changed:
        changed = False
        for block in reversed(graph.blocks):
            common = everything if block.successors else 0
            for index in block.successors:
                common &= after[index]
            common |= 1 << block.index
            changed |= common != after[block.index]
            after[block.index] = common
    return after

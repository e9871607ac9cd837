"""Tells a loop that waits for another wave from one that works its way through data in memory."""

from __future__ import annotations

from collections import deque
from functools import cache
from itertools import islice

from cdna.flow import Graph, Loop
from cdna.isa import Instruction, Unit, registers
from cdna.isa.arithmetic import COPIES, addends_of
from engines.sites.origins import (
    inputs,
    instruction_at,
    is_test,
    reads_memory,
    slice_of,
    successors_of,
    uses,
    writers,
)

# How many instructions are followed. A counter is close to its test, and a loop can have thousands.
_NEAREST = 96
# After the `s_` or `v_` of a mnemonic.
_SELECTS = ("cndmask", "cselect", "cmov")
_IDEMPOTENT = (*_SELECTS, "min", "max", "and", "or_b", "or3")
_WRAPS = (*_SELECTS, "and_b", "bfe", "mul_hi", "ff1", "ffbl")


class Progress:
    """What changes from one iteration of a loop to the next. `nested` are the blocks of its inner loops."""

    def __init__(self, graph: Graph, loop: Loop, nested: frozenset[int]) -> None:
        self._graph, self._loop, self._nested = graph, loop, nested
        self._sources, self._own_slice = cache(self._sources_of), cache(self._own_slice_of)

    def is_bound(self, read: int, is_plain: bool) -> bool:
        """Whether a load is compared with, or added to, a variable that every iteration changes.

        Such a loop ends even if no other wave ever writes, so the load is its bound or its step. For a load
        that `is_plain`, and so is no atomic, it is enough that some iterations change the variable.
        """
        for address, instruction, held in islice(uses(self._graph, read, through=_computes), _NEAREST):
            if self._contains(address) and (is_test(instruction) or addends_of(instruction)):
                others = self._slice(address, inputs(instruction) & ~held)
                computed = {at for at, each in others.items() if each.mnemonic not in COPIES}
                accumulates = computed == {address, read}
                steps = (at for at in others if self._is_step(at, read, accumulates))
                if any(is_plain or self._always_runs(at, read) for at in steps):
                    return True
        return False

    def goes_round(self, read: int, address_mask: int) -> bool:
        """Whether a read's address wraps around, in a loop that no counter ends."""
        moves = self._slice(read, address_mask).values()
        return any(each.mnemonic[2:].startswith(_WRAPS) for each in moves) and not any(
            is_test(instruction) and self._tests_counter(address, instruction, read)
            for index in self._loop.blocks
            for address, instruction in self._graph.blocks[index]
        )

    def ignores_result(self, read: int, address_mask: int) -> bool:
        """Whether a read's address moves on alike whatever it finds, unlike that of a binary search."""
        moves = slice_of(self._graph, read, address_mask, lambda at, _: self._contains(at))
        carried = (at for at in moves if self._contains(at) and at in self._own_slice(at))
        return read not in moves and all(self._always_runs(at, read) for at in carried)

    def _tests_counter(self, address: int, test: Instruction, read: int) -> bool:
        origins = slice_of(self._graph, address, inputs(test), lambda _, each: each.mnemonic in COPIES)
        return any(
            self._contains(at)
            and self._is_step(at, read)
            and self._always_runs(at, read)
            and all(map(addends_of, self._own_slice(at).values()))
            for at in origins
        )

    def _is_step(self, address: int, read: int, accumulates: bool = False) -> bool:
        """Whether an instruction gives a variable a new value, from its old one, in this very loop."""
        instruction, cycle = instruction_at(self._graph, address), self._own_slice(address)
        if instruction.mnemonic in COPIES or instruction.mnemonic[2:].startswith(_IDEMPOTENT):
            return False
        if address not in cycle or (read in cycle and not accumulates) or reads_memory(instruction):
            return False
        in_this_loop = self._graph.locate(address)[0].index not in self._nested
        return in_this_loop and not any(map(is_test, cycle.values()))

    def _always_runs(self, address: int, read: int) -> bool:
        """Whether an instruction lies, with no lane turned off, on every way from a read back to it."""
        graph = self._graph
        if instruction_at(graph, address).unit is Unit.VALU:
            masks = writers(graph, address, registers.EXEC) - writers(graph, read, registers.EXEC)
            if any(self._contains(at) and "saveexec" in instruction_at(graph, at).mnemonic for at in masks):
                return False
        start, avoided = graph.locate(read)[0].index, graph.locate(address)[0].index
        seen, work = {avoided}, [start] * (start != avoided)
        while work:
            following = successors_of(graph, work.pop()) & self._loop.blocks - seen
            seen |= following
            work += following
        return start == avoided or start not in seen

    def _contains(self, address: int) -> bool:
        return address >= 0 and self._graph.locate(address)[0].index in self._loop.blocks

    def _writers(self, address: int, mask: int) -> set[int]:
        found = (writers(self._graph, address, register) for register in registers.numbers(mask))
        return {at for each in found for at in each if self._contains(at)}

    def _sources_of(self, address: int) -> tuple[Instruction, set[int]]:
        instruction = instruction_at(self._graph, address)
        return instruction, set() if is_test(instruction) else self._writers(address, inputs(instruction))

    def _slice(self, address: int, mask: int) -> dict[int, Instruction]:
        """The nearest instructions of the loop that some registers come from, up to the comparisons."""
        found: dict[int, Instruction] = {}
        work = deque(sorted(self._writers(address, mask)))
        while work and len(found) < _NEAREST:
            if (at := work.popleft()) not in found:
                found[at], earlier = self._sources(at)
                work += sorted(earlier)
        return found

    def _own_slice_of(self, address: int) -> dict[int, Instruction]:
        return self._slice(address, inputs(instruction_at(self._graph, address)))


def _computes(instruction: Instruction) -> bool:
    return not is_test(instruction)

"""Searches forwards from an instruction, over only those that affect the order of memory accesses."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Collection, Iterator
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from cdna.flow import Block, Body, Graph, Program
from cdna.isa import Instruction, Unit, access_of, wait_of
from cdna.isa.memory import MemoryOperation, Queue, Scope
from cdna.isa.waitcnt import VMCNT_MAX


class Act(Enum):
    LDS_READ = auto()
    LDS_WRITE = auto()  # atomics too
    DIRECT_LOAD = auto()
    BARRIER = auto()
    VECTOR_WAIT = auto()  # any s_waitcnt that names vmcnt
    WRITE_BACK = auto()
    INVALIDATE = auto()
    FLAG_READ = auto()  # a global load with scope bits
    FLAG_WRITE = auto()  # a global store with scope bits, or an atomic


class Spot(NamedTuple):
    block: Block
    position: int

    @property
    def address(self) -> int:
        return self.block.address + self.block.body.offsets[self.position]


@cache
def act_of(instruction: Instruction) -> Act | None:
    if instruction.mnemonic == "s_barrier":
        return Act.BARRIER
    if wait := wait_of(instruction):
        return Act.VECTOR_WAIT if wait.vmcnt < VMCNT_MAX else None
    access = access_of(instruction)
    if access is None or access.queue is Queue.SCALAR:
        return None
    if not access.touches_memory:
        return {MemoryOperation.WRITE_BACK: Act.WRITE_BACK, MemoryOperation.INVALIDATE: Act.INVALIDATE}.get(
            access.operation
        )
    loads = access.operation is MemoryOperation.LOAD
    if access.to_lds:
        return Act.DIRECT_LOAD
    if access.queue is Queue.DS:
        return Act.LDS_READ if loads else Act.LDS_WRITE
    if access.operation is MemoryOperation.ATOMIC or access.scope != Scope.NONE:
        return Act.FLAG_READ if loads else Act.FLAG_WRITE
    return None


class Lookahead:
    def __init__(self, program: Program, graph: Graph) -> None:
        self._graph = graph
        self._acts: dict[Body, tuple[list[int], list[Act]]] = program.cache("waitcheck.acts")

    def acts(self, block: Block, after: int = -1) -> Iterator[tuple[int, Act]]:
        body = block.body
        if body not in self._acts:
            acts = [None if each.unit is Unit.VALU else act_of(each) for each in body.instructions]
            self._acts[body] = [at for at, act in enumerate(acts) if act], [act for act in acts if act]
        positions, acts_there = self._acts[body]
        start = bisect_right(positions, after)
        return zip(positions[start:], acts_there[start:], strict=True)

    def reach(self, start: Spot, wanted: Collection[Act], stops: Collection[Act] = ()) -> Iterator[Spot]:
        """What is `wanted` on the paths from an instruction, each path ending at the first of `stops`."""
        paths, seen = [start], set[int]()
        while paths:
            block, after = paths.pop()
            for position, act in self.acts(block, after):
                if act in wanted:
                    yield Spot(block, position)
                if act in stops:
                    break
            else:
                paths += [
                    Spot(self._graph.blocks[index], -1) for index in block.successors if index not in seen
                ]
                seen.update(block.successors)

    def first(self, start: Spot, wanted: Collection[Act], stops: Collection[Act] = ()) -> Spot | None:
        return next(self.reach(start, wanted, stops), None)

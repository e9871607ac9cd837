"""The one argument by which a mutant is equivalent for every input: it weakens a wait that never waits."""

from __future__ import annotations

from cdna.flow import Block, Graph, forward
from cdna.isa import Instruction, access_of, wait_of
from cdna.isa.memory import Queue
from fuzz.faults.catalogue import InjectedFault

VMCNT_MAX, LGKMCNT_MAX = 63, 15  # an oracle keeps its own copy of the rules

_Counts = tuple[int, int]  # the most that vmcnt and lgkmcnt can be


def idle_waits(graph: Graph) -> set[tuple[InjectedFault, int]]:
    """The faults, with their addresses, that touch only counters which no path brings above the wait's."""
    starts = forward(graph.blocks, graph.entries, (0, 0), _through, _higher)
    found = set()
    for block, counts in zip(graph.blocks, starts, strict=True):
        for address, instruction in block:
            after = _after(counts, instruction)
            if wait_of(instruction) is not None:
                vector, other = (old == new for old, new in zip(counts, after, strict=True))
                idle = {InjectedFault.VMCNT_OFF_BY_ONE: vector, InjectedFault.LGKMCNT_OFF_BY_ONE: other}
                idle[InjectedFault.WAIT_DROPPED] = vector and other
                found |= {(fault, address) for fault, holds in idle.items() if holds}
            counts = after
    return found


def _through(block: Block, counts: _Counts) -> _Counts:
    for instruction in block.body.instructions:
        counts = _after(counts, instruction)
    return counts


def _higher(first: _Counts, second: _Counts) -> _Counts:
    return max(first[0], second[0]), max(first[1], second[1])


def _after(counts: _Counts, instruction: Instruction) -> _Counts:
    vector, other = counts
    if wait := wait_of(instruction):
        return min(vector, wait.vmcnt), min(other, wait.lgkmcnt)
    if access := access_of(instruction):
        vector = min(VMCNT_MAX, vector + (access.queue in (Queue.VECTOR, Queue.FLAT)))
        # A scalar load of several dwords counts for more than one.
        step = LGKMCNT_MAX if access.queue is Queue.SCALAR else access.queue is not Queue.VECTOR
        other = min(LGKMCNT_MAX, other + step)
    return vector, other

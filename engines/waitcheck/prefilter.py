"""A quick first pass that clears the kernels in which no register is used before its wait.

`cdna.flow.Outstanding` keeps a state for every instruction. Most kernels are clean and need none of them,
so this follows the same counters in local variables, and leaves the others to be looked at closely.
"""

from __future__ import annotations

from functools import cache, reduce
from operator import or_

from cdna.flow import Block, Body, Graph, Pending, Program, forward
from cdna.isa import Flow, Instruction, Unit, wait_of
from cdna.isa.memory import LGKMCNT_MAX, VMCNT_MAX, Queue, queue_of

_NOTHING = Pending()
_WAIT = -1
_VECTOR, _DS, _FLAT = int(Queue.VECTOR), int(Queue.DS), int(Queue.FLAT)


def is_clean(program: Program, graph: Graph) -> bool:
    """True only if no instruction touches an outstanding register. It assumes that nothing is skipped."""
    walks: dict[tuple[Body, Pending], Pending | None] = program.cache("waitcheck.screen")
    clean = True

    def through(block: Block, pending: Pending) -> Pending:
        nonlocal clean
        body = block.body
        if not pending.registers & (body.reads | body.writes) and not _is_counted(body):
            return pending
        key = body, pending
        after = walks.get(key, key)
        if after is key:
            after = walks[key] = _walk(body, pending)
        if isinstance(after, Pending):
            return after
        clean = False
        return _NOTHING

    forward(graph.blocks, graph.entries, _NOTHING, through, _join)
    return clean


def _is_counted(body: Body) -> bool:
    """Whether it may have an access or a wait: a stop that is not the branch at its end."""
    stops = body.stops
    return len(stops) > 1 or (bool(stops) and body.instructions[stops[0]].flow is Flow.NEXT)


def _join(first: Pending, second: Pending) -> Pending:
    return first if first == second else first.join(second)


@cache
def _step(instruction: Instruction) -> tuple[int, int, int] | None:
    """The queue of an access, or _WAIT with the two counts; None if no counter is concerned."""
    if wait := wait_of(instruction):
        return _WAIT, wait.vmcnt, wait.lgkmcnt
    queue = queue_of(instruction)
    return None if queue is None else (int(queue), 0, 0)


def _walk(body: Body, pending: Pending) -> Pending | None:
    """The state at the end of a body; None if something in it touches an outstanding register."""
    union, vector, lds, until_vmcnt_0, until_lgkmcnt_0 = pending
    vector_alu, counted = Unit.VALU, False
    for instruction in body.instructions:
        step = None if instruction.unit is vector_alu else _step(instruction)
        touches = union and (union & instruction.reads or union & instruction.writes)
        if touches and Pending(union, vector, lds, until_vmcnt_0, until_lgkmcnt_0).conflicts(instruction):
            return None
        if step is None:
            continue
        queue, vmcnt, lgkmcnt = step
        filled, counted = instruction.writes, True
        union |= filled
        if queue == _VECTOR:
            vector = (filled, *vector) if vector or filled else ()
        elif queue == _DS:
            lds = (filled, *lds) if lds or filled else ()
        elif queue != _WAIT:
            until_lgkmcnt_0 |= filled
            until_vmcnt_0 |= filled if queue == _FLAT else 0
        elif union:
            vector, lds = vector[:vmcnt], lds[:lgkmcnt]
            until_vmcnt_0, until_lgkmcnt_0 = until_vmcnt_0 if vmcnt else 0, until_lgkmcnt_0 if lgkmcnt else 0
        if union and (queue == _WAIT or len(vector) > VMCNT_MAX or len(lds) > LGKMCNT_MAX):
            vector, lds = _still_filling(vector[:VMCNT_MAX]), _still_filling(lds[:LGKMCNT_MAX])
            union = reduce(or_, vector + lds, until_vmcnt_0 | until_lgkmcnt_0)
    if not union:
        return _NOTHING
    return Pending(union, vector, lds, until_vmcnt_0, until_lgkmcnt_0) if counted else pending


def _still_filling(queue: tuple[int, ...]) -> tuple[int, ...]:
    while queue and not queue[-1]:
        queue = queue[:-1]
    return queue

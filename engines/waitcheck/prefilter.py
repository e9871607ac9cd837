"""A quick first pass that clears the kernels in which no register is used before its wait.

`cdna.flow.Outstanding` keeps a state for every instruction. Most kernels are clean and need none of them,
so this pass keeps only the state at the start of each block.
"""

from __future__ import annotations

from cdna.flow import Block, Body, Graph, Pending, Program, forward
from cdna.flow.outstanding import counter_event
from cdna.isa import Flow, Unit

_NOTHING = Pending()


def is_clean(program: Program, graph: Graph) -> bool:
    """True only if no instruction touches an outstanding register. It assumes that nothing is skipped."""
    walks: dict[tuple[Body, Pending], Pending | None] = program.cache("waitcheck.prefilter")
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

    forward(graph.blocks, graph.entries, _NOTHING, through, Pending.join)
    return clean


def _is_counted(body: Body) -> bool:
    """Whether it may have an access or a wait: a stop that is not the branch at its end."""
    stops = body.stops
    return len(stops) > 1 or (bool(stops) and body.instructions[stops[0]].flow is Flow.NEXT)


def _walk(body: Body, pending: Pending) -> Pending | None:
    """The state at the end of a body; None if something in it touches an outstanding register."""
    vector_alu, outstanding = Unit.VALU, pending.registers
    for instruction in body.instructions:
        touches = outstanding and (outstanding & instruction.reads or outstanding & instruction.writes)
        if touches and pending.conflicts(instruction):
            return None
        if instruction.unit is not vector_alu and (event := counter_event(instruction)):
            pending = pending.counted(event, False)
            outstanding = pending.registers
    return pending

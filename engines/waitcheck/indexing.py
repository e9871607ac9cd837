"""Finds the instructions under `s_set_gpr_idx_on` whose index may lead to a register that is being loaded."""

from __future__ import annotations

from collections.abc import Iterator

from cdna.flow import Graph, Pending, Program, VectorMode
from cdna.flow.outstanding import CounterEvent, counter_event
from cdna.isa import Instruction, Unit, Wait, registers

_LARGEST_ARRAY = 32  # registers that one index can reach in compiled code


def blind_indexing(program: Program, graph: Graph) -> Iterator[tuple[int, Wait]]:
    """Each address, and the loosest wait that would settle it. A wait also serves the rest of its block."""
    modes = program.modes(graph)
    for block in graph.blocks if modes.any else ():
        switches = modes.before(block)
        if not any(VectorMode.INDEXED in mode for mode in switches):
            continue
        pending = program.outstanding(graph).before(block)[0]
        for (address, instruction), mode in zip(block, switches, strict=False):
            if event := counter_event(instruction):
                pending = pending.counted(event, VectorMode.VSKIP in mode)
            elif VectorMode.INDEXED in mode and (reached := _reach(instruction) & pending.registers):
                wait = _wait_for(pending, reached)
                pending = pending.counted(CounterEvent(wait, None, 0), False)
                yield address, wait


def _reach(instruction: Instruction) -> int:
    mask = 0
    for operand in instruction.operands if instruction.unit is Unit.VALU else ():
        if operand.is_vector:
            mask |= registers.span(operand.number + 1, _LARGEST_ARRAY - 1)
    return mask


def _wait_for(pending: Pending, wanted: int) -> Wait:
    def count(until_zero: int, in_order: tuple[int, ...], none: int) -> int:
        ages = (age for age, filled in enumerate(in_order) if filled & wanted)
        return 0 if until_zero & wanted else next(ages, none)

    return Wait(
        count(pending.until_vmcnt_0, pending.vector, Wait().vmcnt),
        count(pending.until_lgkmcnt_0, pending.lds, Wait().lgkmcnt),
    )

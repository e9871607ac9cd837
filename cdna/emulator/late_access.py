"""Tells whether an LDS access may still be in flight when its wave reaches the next barrier."""

from collections.abc import Mapping

from cdna.isa import Flow, Instruction, Unit, access_of, wait_of
from cdna.isa.memory import MemoryOperation, Queue
from cdna.isa.waitcnt import LGKMCNT_MAX, VMCNT_MAX

_FARTHEST = 512  # instructions, over all paths


def spans_barrier(code: Mapping[int, Instruction], site: int, hostile: bool) -> bool:
    """If so, other waves cannot tell a wave that is held before the access from one at the barrier.

    That needs every path to reach a barrier with nothing on the way but arithmetic, scalar loads, and LDS
    accesses that queue behind this one. Under `hostile`, a wait on vmcnt could deliver a direct load.
    """
    access = access_of(code[site]) if site in code else None
    if access is None or access.queue is not Queue.DS:
        return False
    pending = [(site + code[site].size, 0)]
    for _ in range(_FARTHEST):
        if not pending:
            return True
        address, later = pending.pop()
        instruction = code.get(address)
        if instruction is None or address == site or later >= LGKMCNT_MAX:
            return False
        if instruction.mnemonic == "s_barrier":
            continue
        wait, access = wait_of(instruction), access_of(instruction)
        if wait and (wait.lgkmcnt <= later or (hostile and wait.vmcnt < VMCNT_MAX)):
            return False
        if access and access.queue is Queue.DS:
            later += 1
        elif access and not (instruction.unit is Unit.SMEM and access.operation is MemoryOperation.LOAD):
            return False
        following = address + instruction.size
        if instruction.flow not in (Flow.NEXT, Flow.BRANCH, Flow.JUMP):
            return False
        if instruction.flow is not Flow.JUMP:
            pending.append((following, later))
        if instruction.displacement is not None:
            pending.append((following + instruction.displacement, later))
    return False

"""Finds the plain stores whose value is accumulated from a load: `*p += x`, but not `*p |= x`."""

from collections.abc import Iterator, Sequence
from functools import cache

from cdna.emulator.handler import OperandUse, OperationFamily, family_of
from cdna.emulator.semantics import semantics_of
from cdna.emulator.steps import crosses_lanes
from cdna.isa import Flow, Instruction, access_of, registers
from cdna.isa.memory import AddressMode, MemoryOperation, Queue

_FARTHEST = 128  # instructions from the load to the store
_NO_DATA = registers.EXEC_MASK | registers.MODE_MASK
_NO_SHUFFLES = ("v_readfirstlane", "v_writelane", "v_mfma", "v_smfmac")
_ACCUMULATING = (OperationFamily.SUM, OperationFamily.PRODUCT)


@cache
def is_shuffle(instruction: Instruction) -> bool:
    """Whether it moves a vector register between lanes."""
    return crosses_lanes(instruction) and not instruction.mnemonic.startswith(_NO_SHUFFLES)


def is_reduction(instruction: Instruction) -> bool:
    """Whether its result may stand for several lanes."""
    return is_shuffle(instruction) or "bcnt" in instruction.mnemonic


def accumulations(code: Sequence[tuple[int, Instruction]]) -> Iterator[tuple[int, list[int]]]:
    """Each such store, and those loads. Whether they have one address is known only when they run."""
    for index, (site, instruction) in enumerate(code):
        access = access_of(instruction)
        if access and access.operation is MemoryOperation.STORE and access.mode is not AddressMode.SCRATCH:
            data = sum({each.mask for each in instruction.operands if each.role.startswith("vdata")})
            if loads := _loads_behind(data, access.queue, code[max(index - _FARTHEST, 0) : index]):
                yield site, loads


def _loads_behind(data: int, queue: Queue, before: Sequence[tuple[int, Instruction]]) -> list[int]:
    """Empty if a reduction feeds the value: every lane then adds the wave's total, which is meant once."""
    copied, accumulated, loads = data, 0, []
    for site, each in reversed(before):
        if each.mnemonic == "s_barrier" or each.flow not in (Flow.NEXT, Flow.BRANCH):
            break
        if not each.writes & (copied | accumulated):
            continue
        if is_reduction(each):
            return []
        accumulates = bool(each.writes & accumulated) or _accumulates(each)
        access, feeds_sum = access_of(each), each.writes & accumulated
        copied, accumulated = copied & ~each.writes, accumulated & ~each.writes
        if access is None and accumulates:
            accumulated |= each.reads & ~_NO_DATA
        elif access is None:
            copied |= each.reads & ~_NO_DATA
        elif feeds_sum and access.operation is MemoryOperation.LOAD and _may_alias(queue, access.queue):
            loads.append(site)
        if not copied | accumulated:
            break
    return loads


def _accumulates(instruction: Instruction) -> bool:
    semantics = semantics_of(instruction)
    computes = semantics is not None and semantics.use is OperandUse.COMPUTE
    return computes and family_of(instruction.mnemonic) in _ACCUMULATING and "cvt" not in instruction.mnemonic


def _may_alias(one: Queue, other: Queue) -> bool:
    return Queue.FLAT in (one, other) or (one is Queue.DS) == (other is Queue.DS)

"""Faults that give a kernel a value that is unwritten, from a lane that is off, or another lane's."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from itertools import chain

from cdna.emulator.handler import OperandUse, OperationFamily, family_of
from cdna.emulator.semantics import semantics_of
from cdna.flow import Graph
from cdna.isa import Extension, Instruction, access_of, registers
from cdna.isa.memory import AddressMode, MemoryOperation
from engines.sites.origins import instruction_at
from fuzz.faults.edits import with_address
from patcher.probes import Clobber, Probe, sgprs, vgprs

_ODD_PARITY = 0x69969669, 0x96696996  # the lanes of one half: a lane's partner in a butterfly is in the other


@cache
def skipped(store: Instruction) -> Probe:
    """No lane runs it. It is still counted, so every wait covers what it did."""
    return Probe(f"s_mov_b64 exec, 0\n{store.text}", clobbers=Clobber.EXEC)


def is_first_lds_store(graph: Graph, address: int) -> bool:
    """Whether a plain store to LDS can run before any barrier, and so is the first to write its bytes."""
    block, position = graph.locate(address)
    access = access_of(block.body.instructions[position])
    if access is None or (access.mode, access.operation) != (AddressMode.DS, MemoryOperation.STORE):
        return False
    waiting, seen = [(block, position)], {block.index}
    while waiting:
        block, end = waiting.pop()
        if all(each.mnemonic != "s_barrier" for each in block.body.instructions[:end]):
            if block.index in graph.entries:
                return True
            earlier = [graph.blocks[index] for index in block.predecessors if index not in seen]
            seen.update(block.predecessors)
            waiting += [(each, len(each.body.instructions)) for each in earlier]
    return False


@cache
def colliding(store: Instruction) -> Probe | None:
    """Each odd lane stores where its even neighbour does."""
    access = access_of(store)
    if access is None or access.vaddr is None or access.mode is AddressMode.SCRATCH:
        return None
    count, moves = access.vaddr.dwords, []
    for index in range(count):
        source, target = registers.name(access.vaddr.number + index), f"{{moved[{index}]}}"
        moves += [f"v_mov_b32 {target}, {source}", f"v_mov_b32_dpp {target}, {source} quad_perm:[0,0,2,2]"]
    return Probe("\n".join([*moves, with_address(store, "{moved}")]), {"moved": vgprs(count)})


def diverged(graph: Graph, address: int) -> Probe | None:
    """A shuffle runs once for each half of the lanes, as in the two arms of a branch.

    One whose result is only added is left alone, because the 0 of a lane that is off is no fault there.
    """
    shuffle = instruction_at(graph, address)
    if shuffle.extension is Extension.DPP:
        is_shuffle = bool(shuffle.modifier("bound_ctrl")) and shuffle.operand("vdst") is not None
    else:
        is_shuffle = shuffle.mnemonic in ("ds_bpermute_b32", "ds_swizzle_b32")
    later = (each for at, each in graph if at > address)
    return _in_halves(shuffle) if is_shuffle and not _is_added(shuffle, later) else None


def _is_added(shuffle: Instruction, later: Iterable[Instruction]) -> bool:
    """Follows the result through copies and products to its first other use."""
    held = 0
    for each in chain([shuffle], later):
        if each is shuffle or each.reads & held:
            semantics, family = semantics_of(each), family_of(each.mnemonic)
            is_copy = semantics is not None and semantics.use is OperandUse.MOVE
            if family is OperationFamily.SUM or not (is_copy or family is OperationFamily.PRODUCT):
                return family is OperationFamily.SUM
            held |= each.writes
    return False


@cache
def _in_halves(shuffle: Instruction) -> Probe:
    low, high = _ODD_PARITY
    once = f"{shuffle.text}\n" + "s_waitcnt lgkmcnt(0)\n" * (shuffle.extension is not Extension.DPP)
    return Probe(
        f"s_mov_b32 {{half[0]}}, {low}\ns_mov_b32 {{half[1]}}, {high}\n"
        f"s_and_b64 exec, {{exec}}, {{half}}\n{once}s_andn2_b64 exec, {{exec}}, {{half}}\n{once}",
        {"half": sgprs(2)},
        Clobber.EXEC | Clobber.SCC,
    )

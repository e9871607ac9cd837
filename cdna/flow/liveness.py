"""Which registers hold a value that the kernel may still read, in any lane.

A vector write replaces the active lanes only. So the analysis keeps two sets, the registers live in the
lanes that are active and those live in the others, and moves registers between them where EXEC changes.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from functools import cache
from itertools import accumulate, islice
from typing import NamedTuple

from cdna.codeobject import Descriptor
from cdna.flow.graph import Block, Body, Graph
from cdna.flow.modes import Modes, VectorMode, mode_after
from cdna.flow.solver import forward
from cdna.flow.text import Text
from cdna.isa import Extension, File, Instruction, Target, Unit, registers
from cdna.isa.forms import table_of
from cdna.isa.registers import ALL_REGISTERS, ALL_VECTORS, ALL_VGPRS, EXEC_MASK

# The forward pass keeps the vector registers that may have been written, and in this spare bit whether
# EXEC may be other than all the lanes that the wave started with.
_MASKED = 1
_NOT_VECTORS = ALL_REGISTERS & ~ALL_VECTORS
_WORK_ITEM_IDS = registers.vgpr_mask(0)
_IGNORES_EXEC = ("v_mfma", "v_smfmac", "v_permlane")
_READS_ANY_LANE = (
    *(*_IGNORES_EXEC, "v_readlane", "v_readfirstlane"),
    *("ds_bpermute", "ds_permute", "ds_swizzle", "ds_read_b64_tr", "ds_read_b96_tr"),
)
_WRITES_ANY_LANE = (*_IGNORES_EXEC, "v_writelane")


class _Change(Enum):
    """What an instruction does to EXEC."""

    NARROWS = auto()
    WIDENS = auto()
    FILLS = auto()
    ARBITRARY = auto()


# Reading a member from its enum is slow.
_NARROWS, _WIDENS, _FILLS, _ARBITRARY = _Change

# Of one instruction, or of several of which only the last changes EXEC: what it reads, and reads in inactive
# lanes; all registers but those that it replaces; what it writes, and writes in inactive lanes; its change.
# A library has 100,000s of these, and a plain tuple is made and unpacked twice as fast as a named one.
_Effect = tuple[int, int, int, int, int, _Change | None]


class _Summary(NamedTuple):
    # Of each instruction, last first. None for the usual kind, whose `reads` and `writes` say it all.
    effects: tuple[_Effect | None, ...]
    stretches: tuple[_Effect, ...]  # the same, merged
    writes: int
    writes_inactive: int
    masked: int | None  # _MASKED or 0 at the end; None if the body leaves EXEC alone


class Liveness:
    def __init__(self, graph: Graph, text: Text, modes: Modes) -> None:
        self._descriptor = descriptor = graph.kernel.descriptor
        known: dict[tuple[Body, VectorMode], _Summary] = text.cache("liveness")
        keys = zip([block.body for block in graph.blocks], modes.starts, strict=True)
        self._summaries = [known.get(key) or known.setdefault(key, _summary(*key)) for key in keys]
        self._answers: dict[
            int, tuple[tuple[int, ...], dict[int, int]]
        ] = {}  # the last of `around`, by block
        # Where EXEC has never changed, a write replaces every lane that matters, unless some instruction
        # that ignores EXEC has put a value into a lane that the wave did not start with.
        self._beyond_exec = 0
        touched = graph.registers
        for summary in self._summaries:
            if summary.writes_inactive:
                self._beyond_exec |= summary.writes_inactive
            for reads, _, _, writes, _, _ in filter(None, summary.effects) if modes.any else ():
                touched |= reads | writes
        self._allocated = _NOT_VECTORS | registers.vgpr_mask(0, min(descriptor.vector_registers, 256))
        self._allocated |= registers.agpr_mask(0, descriptor.agprs) | graph.registers
        touched &= self._allocated
        self._aliased = registers.vgprs_used(touched) > descriptor.accum_offset
        # Every register that the kernel may read or write, under either name and through any index.
        self.touched = with_aliases(touched, descriptor) if self._aliased else touched
        if self._aliased:
            self._beyond_exec = with_aliases(self._beyond_exec, descriptor)
        self._written = forward(graph.blocks, graph.entries, _WORK_ITEM_IDS, self._through, operator.or_)
        self._ends = self._solve(graph)

    def before(self, block: Block) -> list[int]:
        """The registers live before each instruction of a block, and at its end."""
        return self._walk(block, range(len(block.body.offsets) + 1))

    def around(self, block: Block, positions: tuple[int, ...]) -> Mapping[int, int]:
        """Of `before(block)`, only what holds before and after the instructions at some positions."""
        answer = self._answers.get(block.index)
        if answer is None or answer[0] != positions:
            points = sorted({*positions, *[position + 1 for position in positions]})
            answer = positions, dict(zip(points, self._walk(block, points), strict=True))
            self._answers[block.index] = answer
        return answer[1]

    def _walk(self, block: Block, positions: Sequence[int]) -> list[int]:
        effects, _, writes, _, masked = self._summaries[block.index]
        written = self._written[block.index]
        unmasked = masked is None and not written & _MASKED
        written = with_aliases(written | writes, self._descriptor) if self._aliased else written | writes
        holding = (written | _NOT_VECTORS) & self._allocated
        active, inactive = self._ends[block.index]
        steps = zip(reversed(block.body.instructions), effects, strict=True)
        live, reached = [], len(effects)
        for position in reversed(positions):
            for instruction, effect in islice(steps, reached - position):
                if effect is None:
                    replaced = instruction.writes
                    active = (active | replaced) ^ replaced | instruction.reads
                    if unmasked and inactive:
                        inactive &= ~replaced | self._beyond_exec
                    continue
                reads, reads_inactive, spares, _, _, change = effect
                if change is not None:
                    active, inactive = _regroup(change, active, inactive)
                active = active & spares | reads
                if unmasked:
                    inactive &= spares | self._beyond_exec
                inactive |= reads_inactive
            reached = position
            live.append((active | inactive) & holding)
        live.reverse()
        return [with_aliases(mask, self._descriptor) for mask in live] if self._aliased else live

    def _through(self, block: Block, written: int) -> int:
        _, _, writes, _, masked = self._summaries[block.index]
        if masked is not None and masked != written & _MASKED:
            written ^= _MASKED
        # Handing on the same object spares the solver a join, and saves memory.
        return written if (more := written | writes) == written else more

    def _solve(self, graph: Graph) -> list[tuple[int, int]]:
        """The two sets at the end of each block."""
        blocks = graph.blocks
        starts = [(0, 0)] * len(blocks)
        ends = list(starts)
        stale = bytearray(b"\1" * len(blocks))
        index = len(blocks) - 1
        while index >= 0:
            stale[index] = 0
            block = blocks[index]
            if len(block.successors) == 1:
                active, inactive = ends[index] = starts[block.successors[0]]
            else:
                active = inactive = 0
                for successor in block.successors:
                    active |= starts[successor][0]
                    inactive |= starts[successor][1]
                ends[index] = active, inactive
            _, stretches, _, _, masked = self._summaries[index]
            unmasked = masked is None and not self._written[index] & _MASKED
            for reads, reads_inactive, spares, _, _, change in stretches:
                if change is not None:
                    active, inactive = _regroup(change, active, inactive)
                active = active & spares | reads
                if unmasked and inactive:
                    inactive &= spares | self._beyond_exec
                if reads_inactive:
                    inactive |= reads_inactive
            if (active, inactive) != starts[index]:
                starts[index] = active, inactive
                for predecessor in block.predecessors:
                    stale[predecessor] = 1
            index = stale.rfind(1, 0, index)
            if index < 0:
                index = stale.rfind(1)
        return ends


def _summary(body: Body, mode: VectorMode) -> _Summary:
    effects: list[_Effect | None]
    if mode or body.writes & registers.MODE_MASK:
        modes = accumulate(body.instructions, mode_after, initial=mode)
        effects = list(map(_in_mode, map(_effect, body.instructions), body.instructions, modes))
    else:
        crossing = _crossing(body.instructions[0].target)
        effects = [
            _effect(each)
            if each.partial or each.extension or each.mnemonic in crossing or each.writes & EXEC_MASK
            else None
            for each in body.instructions
        ]
    effects.reverse()
    return _summarize(body, effects)


def with_aliases(mask: int, descriptor: Descriptor) -> int:
    """Adds the other name of each register that has two: v[accum_offset + i] is a[i]."""
    shared = max(0, min(256, descriptor.vector_registers) - descriptor.accum_offset)
    distance = registers.AGPR0 - registers.VGPR0 - descriptor.accum_offset
    as_agprs = registers.agpr_mask(0, shared)
    return mask | (mask & as_agprs) >> distance | (mask << distance) & as_agprs


def _regroup(change: _Change, active: int, inactive: int) -> tuple[int, int]:
    """The two sets before EXEC changes, from those after."""
    if change is _NARROWS:
        return active | inactive, inactive
    if change is _WIDENS:
        return active, inactive | active & ALL_VECTORS
    if change is _FILLS:
        return active, active & ALL_VECTORS
    return active | inactive, inactive | active & ALL_VECTORS


def _summarize(body: Body, effects: list[_Effect | None]) -> _Summary:
    stretches: list[_Effect] = []
    reads = reads_inactive = replaced = writes_inactive = 0
    writes = body.writes & ALL_VECTORS
    change = masked = None
    for instruction, effect in zip(reversed(body.instructions), effects, strict=True):
        if effect is None:
            its_writes = instruction.writes
            reads = (reads | its_writes) ^ its_writes | instruction.reads
            replaced |= its_writes
            continue
        its_reads, its_inactive_reads, its_spares, its_writes, its_inactive_writes, its_change = effect
        if its_change is not None:
            stretches.append((reads, reads_inactive, ALL_REGISTERS ^ replaced, 0, 0, change))
            reads, reads_inactive, replaced, change = 0, 0, 0, its_change
            if masked is None:
                masked = 0 if change is _FILLS else _MASKED
        reads = reads & its_spares | its_reads
        replaced |= ALL_REGISTERS ^ its_spares
        writes |= its_writes
        reads_inactive |= its_inactive_reads
        writes_inactive |= its_inactive_writes
    stretches.append((reads, reads_inactive, ALL_REGISTERS ^ replaced, 0, 0, change))
    return _Summary(tuple(effects), tuple(stretches), writes, writes_inactive, masked)


@cache
def _crossing(target: Target) -> frozenset[str]:
    """The mnemonics that may read or write lanes that are off."""
    return frozenset(name for name in table_of(target).mnemonics if any(_lanes(name, Extension.NONE)))


@cache
def _effect(instruction: Instruction) -> _Effect:
    reads_any, writes_any = _lanes(instruction.mnemonic, instruction.extension)
    reads, writes = instruction.reads, instruction.writes
    if instruction.mnemonic == "v_writelane_b32":
        # It reads no lane of its destination, and one lane of 64 is too few to count as replacing it.
        reads &= _NOT_VECTORS
    spares, vectors = _written(writes, instruction.partial)
    change = _change(instruction) if writes & EXEC_MASK else None
    return (
        reads,
        reads & ALL_VECTORS if reads_any else 0,
        spares,
        vectors,
        vectors if writes_any else 0,
        change,
    )


@cache
def _lanes(mnemonic: str, extension: Extension) -> tuple[bool, bool]:
    """Whether it may read, and write, lanes that are off."""
    return extension is Extension.DPP or mnemonic.startswith(_READS_ANY_LANE), mnemonic.startswith(
        _WRITES_ANY_LANE
    )


@cache
def _written(writes: int, partial: int) -> tuple[int, int]:
    """Cached so that instructions share these large integers."""
    return ALL_REGISTERS & ~writes | partial, writes & ALL_VECTORS


def _change(instruction: Instruction) -> _Change:
    mnemonic = instruction.mnemonic
    sources = [operand for operand in instruction.operands if operand.role.startswith("src")]
    from_exec = [operand.mask == EXEC_MASK for operand in sources]
    all_ones = any(operand.file is File.CONSTANT and operand.signed == -1 for operand in sources)
    if mnemonic in ("s_mov_b64", "s_or_saveexec_b64") and all_ones:
        return _FILLS
    if mnemonic.startswith("v_cmpx") or mnemonic in ("s_and_saveexec_b64", "s_andn1_saveexec_b64"):
        return _NARROWS
    if (mnemonic == "s_and_b64" and any(from_exec)) or (mnemonic == "s_andn2_b64" and from_exec[0]):
        return _NARROWS
    if mnemonic == "s_or_saveexec_b64" or (mnemonic == "s_or_b64" and any(from_exec)):
        return _WIDENS
    return _ARBITRARY


def _in_mode(effect: _Effect, instruction: Instruction, mode: VectorMode) -> _Effect:
    if not mode or instruction.unit in (Unit.SALU, Unit.SMEM):
        return effect
    reads, reads_inactive, spares, writes, writes_inactive, change = effect
    if mode & VectorMode.VSKIP:
        spares = ALL_REGISTERS
    if mode & VectorMode.INDEXED and instruction.unit is Unit.VALU:
        reads, reads_inactive, writes, writes_inactive = (
            mask | _and_above(mask) for mask in (reads, reads_inactive, writes, writes_inactive)
        )
        reads, spares = reads | registers.M0_MASK, spares | ALL_VECTORS
    return reads, reads_inactive, spares, writes, writes_inactive, change


def _and_above(mask: int) -> int:
    """The registers that an index, which is unsigned, can lead to from those of a set."""
    above = 0
    for file in (ALL_VGPRS, registers.ALL_AGPRS):
        named = mask & file
        above |= file & -(named & -named)
    return above

"""Emits one kernel's copy of all the code that it reaches, with its probes inline."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, chain

import numpy as np

from cdna.flow import Block
from cdna.isa import Instruction, Target, assemble
from patcher.emit import transfers
from patcher.emit.layout import CodeLayout, Numbers, Transfers, lay_out
from patcher.emit.pieces import Filled, Pieces
from patcher.emit.prologue import restore_entry
from patcher.emit.spacing import Spacing
from patcher.emit.transfers import Fixup, Translation
from patcher.manifest import Change, KernelMap
from patcher.plan.kernel import INDIRECT, Insertion, KernelPlan
from patcher.plan.needs import Position

_LITERAL = struct.Struct("<I")
_WORD_MASK = 0xFFFFFFFF
# Reading a member from its enum is slow.
_GUARD, _BEFORE, _INSTEAD, _AFTER = Position.GUARD, Position.BEFORE, Position.INSTEAD, Position.AFTER

# A group's code, the bytes before its instruction, and the size of that or of what stands in for it.
_Edit = tuple[bytes, int, int]


@dataclass(frozen=True)
class Emitted:
    """A kernel's copy, laid out from address 0."""

    code: bytearray
    map: KernelMap
    distances: tuple[int, ...]  # the offsets of literals that lead from the copy to fixed addresses

    @property
    def size(self) -> int:
        return len(self.code)

    def code_at(self, address: int) -> bytearray:
        return self.moved_code(self.code, self.distances, address)

    def map_at(self, address: int) -> KernelMap:
        return self.map.moved(address)

    @staticmethod
    def moved_code(code: bytes | bytearray, distances: Sequence[int], address: int) -> bytearray:
        moved = bytearray(code)
        for offset in distances:
            (distance,) = _LITERAL.unpack_from(moved, offset)
            _LITERAL.pack_into(moved, offset, distance - address & _WORD_MASK)
        return moved


class Emitter:
    """Emits the kernels of one object, which share most of their pieces."""

    def __init__(self, target: Target, table: int) -> None:
        self.target = target
        self.table = table  # the address of the ABI's table
        self.pieces = Pieces(target)

    def emit(self, plan: KernelPlan, data: bytes) -> Emitted:
        """Raises CannotPatch."""
        return _Copy(self, plan).emit(data)


class _Copy:
    """Group 0 is the prologue; each of the others is an instruction with the code inserted around it."""

    def __init__(self, emitter: Emitter, plan: KernelPlan) -> None:
        self._emitter, self._plan, self._graph = emitter, plan, plan.graph
        self._spacing = Spacing(plan.graph, plan.aliased)
        # The first group of each block, and one past the last.
        self._firsts = list(accumulate([len(block.body.sizes) for block in plan.graph.blocks], initial=1))
        self._edits: dict[int, _Edit] = {}  # by group; the others are as the original has them
        self._branches: list[int] = []  # in threes: group, offset from its instruction, destination
        self._fixups: list[tuple[int, Fixup]] = []
        self._changes: dict[int, Change] = {}

    def emit(self, data: bytes) -> Emitted:
        plan, blocks = self._plan, self._graph.blocks
        for block, following in zip(blocks, self._firsts[1:], strict=True):
            if block.body.instructions[-1].displacement is not None:
                self._branches += (following - 1, 0, block.targets[0])
            elif block.exit in INDIRECT:
                self._translate_transfer(block, following - 1)
        self._translate_addresses()
        for index, insertions in plan.insertions.items():
            for position, each in insertions.items():
                self._insert(blocks[index], position, self._firsts[index] + position, each)
        self._prologue()
        layout, columns = self._lay_out()
        literals = []
        for group, fixup in self._fixups:
            place = int(columns[2][group])
            literals.append(place + fixup.offset)
            _LITERAL.pack_into(layout.code, literals[-1], fixup.address - place - fixup.place & _WORD_MASK)
        tools = plan.tool_registers
        kernel = KernelMap(
            self._graph.kernel.name,
            0,
            len(layout.code),
            KernelMap.pack(*(column[1:] for column in columns)),
            self._changes,
            layout.islands,
            plan.homes,
            plan.spill_area,
            tools.to_bytes((tools.bit_length() + 7) // 8, "little"),
            plan.sources,
            data,
        )
        return Emitted(layout.code, kernel, tuple(literals))

    def _lay_out(self) -> tuple[CodeLayout, tuple[Numbers, ...]]:
        """Also gives the map's four columns, with a first row for the prologue."""
        blocks = self._graph.blocks
        original = b"".join([block.body.raw for block in blocks])
        packed = b"".join([b"\0", *[block.body.sizes for block in blocks]])
        sizes = np.frombuffer(packed, np.uint8).astype(np.int64)
        ends = sizes.cumsum()
        originals = ends - sizes
        firsts = np.array(self._firsts)
        edited = np.array(sorted(self._edits))
        codes, leads, lengths = zip(*map(self._edits.__getitem__, edited.tolist()), strict=True)
        # The prologue is edited, so a run of the original follows each edit.
        kept = map(slice, ends[edited].tolist(), [*originals[edited[1:]].tolist(), None])
        code = bytearray().join(chain.from_iterable(zip(codes, map(original.__getitem__, kept), strict=True)))
        gaps = np.array([block.address for block in blocks]) - originals[firsts[:-1]]
        originals[1:] += gaps.repeat(firsts[1:] - firsts[:-1])

        totals, before = sizes.copy(), np.zeros_like(sizes)
        totals[edited], before[edited], sizes[edited] = list(map(len, codes)), leads, lengths
        groups, offsets, destinations = np.array(self._branches, np.int64).reshape(-1, 3).T
        targets = 1 + originals[1:].searchsorted(destinations)
        layout = lay_out(code, totals, Transfers(groups, before[groups] + offsets, targets))
        places = layout.starts + before
        return layout, (originals, layout.starts, places, places + sizes)

    def _translate_transfer(self, block: Block, group: int) -> None:
        last, target = block.body.instructions[-1], self._emitter.target
        if planned := self._plan.chains.get(block.index):
            subtraction = b""
            if planned.subtraction:
                (filled,) = self._emitter.pieces.of(planned.subtraction)
                subtraction = self._spaced(block, len(block.body.sizes) - 1, filled, block.last)
            self._change(group, transfers.chain(target, last, block.targets, planned, subtraction))
            self._changes[block.last] = Change.CHAIN
        else:
            self._change(group, transfers.direct(target, last, block.targets[0]))
            self._changes[block.last] = Change.DIRECT

    def _translate_addresses(self) -> None:
        target = self._emitter.target
        for address, keeps_scc in self._plan.getpcs.items():
            group, getpc = self._locate(address)
            corrected = transfers.corrected_getpc(target, getpc["sdst"].number, address + 4, keeps_scc)
            # The instruction keeps its own bytes, whose unused source field need not be zero.
            self._change(group, corrected._replace(raw=getpc.raw + corrected.raw[getpc.size :]), getpc.size)
        if shift := self._plan.stack:
            group, start = self._locate(shift.address)
            raised = assemble(target, f"s_mov_b32 s{start['sdst'].index}, {shift.value}")
            self._change(group, Translation(raised.raw))
            self._changes[shift.address] = Change.STACK
        for address, instruction in self._plan.shifted.items():
            self._change(self._locate(address)[0], Translation(instruction.raw))
            self._changes[address] = Change.SHIFTED

    def _locate(self, address: int) -> tuple[int, Instruction]:
        block, position = self._graph.locate(address)
        return self._firsts[block.index] + position, block.body.instructions[position]

    def _change(self, group: int, translation: Translation, size: int | None = None) -> None:
        """`size` is how much of the code stands for the instruction, if not all."""
        self._edits[group] = translation.raw, 0, size or len(translation.raw)
        for offset, to in translation.branches:
            self._branches += (group, offset, to)
        self._fixups += [(group, fixup) for fixup in translation.fixups]

    def _insert(self, block: Block, position: int, group: int, insertions: Sequence[Insertion]) -> None:
        site, instruction = block.address + block.body.offsets[position], block.body.instructions[position]
        own, _, size = self._edits.get(group) or (instruction.raw, 0, instruction.size)
        before = after = b""
        guard = None
        for insertion in insertions:
            filled, where = self._emitter.pieces.of(insertion), insertion[1].position
            if where is _INSTEAD:
                own = self._replacement(block, position, filled[0], site)
                size = len(own)
                self._changes[site] = Change.REPLACED if insertion[1].texts[0] else Change.DELETED
                self._fixups = [each for each in self._fixups if each[0] != group]
                continue
            if where is _GUARD:
                guard = filled[0]
                continue
            if guard is not None:
                skipped = self._spaced(block, position, filled[0], site)
                before += self._spaced(block, position, guard.skipping(len(skipped)), site) + skipped
                guard = None
            elif where is not _AFTER:
                before += self._spaced(block, position, filled[0], site)
            if where is not _BEFORE:
                after += self._spaced(block, position + 1, filled[-1], site)
        self._edits[group] = before + own + after, len(before), size

    def _spaced(self, block: Block, position: int, filled: Filled, site: int) -> bytes:
        """A piece that goes before the instruction at `position`, with the wait states around it."""
        leading, trailing = self._spacing.around(block, position, filled.piece)
        if leading or trailing:
            waiting = self._emitter.pieces.waiting
            return waiting(leading) + filled.at(site) + waiting(trailing)
        return filled.at(site)

    def _replacement(self, block: Block, position: int, filled: Filled, site: int) -> bytes:
        # The instruction may have been a wait state that two others rely on, and a mutant has one fault.
        return self._spaced(block, position, filled, site) or self._emitter.pieces.waiting(1)

    def _prologue(self) -> None:
        plan, emitter = self._plan, self._emitter
        code = b""
        if plan.entry:
            table = transfers.corrected_getpc(emitter.target, plan.spare_pair, emitter.table, False)
            self._fixups += [(0, fixup) for fixup in table.fixups]
            code = table.raw + emitter.pieces.of(plan.entry)[0].at(self._graph.kernel.entry)
        code += emitter.pieces.plain(
            restore_entry(self._graph.kernel.descriptor, plan.descriptor, plan.spare_pair)
        )
        start = self._graph.blocks[self._graph.entries[-1]]
        if start.index:
            self._branches += (0, len(code), start.address)
            code += emitter.pieces.plain("s_branch 0")
        self._edits[0] = code, 0, 0

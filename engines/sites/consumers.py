"""Finds the stores through which a loaded value can have an effect.

A wave that runs none of them has thrown the value away, so its load races with nothing. Triton relies on
this: when a tile is smaller than the workgroup, the spare waves load and compute, and only skip the store.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cache, cached_property, reduce
from itertools import accumulate

from cdna.flow import Block, Graph, Program, loops
from cdna.flow.solver import forward
from cdna.isa import Flow, Instruction, registers
from cdna.isa.memory import AddressMode, MemoryOperation
from cdna.isa.registers import ALL_VECTORS, EXEC_MASK
from engines.sites.origins import address_operands, is_test, reconverges, slice_of
from engines.sites.site import Class, Site, SiteSpace

# The registers that depend on the value, and the lane masks whose `or` with EXEC ends a branch on it.
_State = tuple[int, int]

_SKIPS = ("s_cbranch_execz", "s_cbranch_execnz")
_UNIFORM_BRANCHES = ("s_cbranch_vccz", "s_cbranch_vccnz", "s_cbranch_scc0", "s_cbranch_scc1")
_ELSE = ("s_or_saveexec_b64", "s_andn2_saveexec_b64")


class _Escapes(Exception):
    """The value may have an effect that no store with active lanes would show."""


class Consumers:
    def __init__(self, program: Program, graph: Graph, sites: Mapping[int, Site]) -> None:
        self._program, self._graph, self._sites = program, graph, sites
        self._live = cache(lambda block: program.liveness(graph).before(block))
        self._whole_exec = cache(self._where_exec_is_whole)
        self.of = cache(self._of)

    def _of(self, load: int) -> frozenset[int] | None:
        """The stores and atomics that take a load's value; None if every wave must count as using it."""
        site, graph = self._sites.get(load), self._graph
        if site is None or site.kind is not Class.LOAD or not site.instruction.writes:
            return None
        if self._program.modes(graph).any or graph.has_aliases:
            return None
        block, position = graph.locate(load)
        found: set[int] = set()
        known: dict[tuple[int, int], _State] = {}  # by block, and apart for when EXEC holds the value
        work = [(block, position + 1, (site.instruction.writes, 0))]
        try:
            while work:
                block, start, state = work.pop()
                held, masks, successors = self._through(block, start, state, found)
                for index in successors if held else ():
                    old = known.get((index, held & EXEC_MASK))
                    new = (held, masks) if old is None else (held | old[0], masks & old[1])
                    if new != old:
                        known[index, held & EXEC_MASK] = new
                        work.append((graph.blocks[index], 0, new))
        except _Escapes:
            return None
        return frozenset(found)

    def may_be_skipped(self, load: int) -> bool:
        """Whether the code lets a wave run a load and none of its consumers, for engines that cannot see."""
        stores, graph = self.of(load), self._graph
        if stores is None:
            return False
        shared = self._conditions(load)
        certain = {graph.locate(at)[0].index for at in stores if self._conditions(at) <= shared}
        seen, work = set(certain), {graph.locate(load)[0].index} - certain
        while work:
            block = graph.blocks[work.pop()]
            if not block.successors:
                return True
            seen.add(block.index)
            work |= set(block.successors) - seen
        return False

    def _conditions(self, address: int) -> set[int]:
        """The comparisons that may turn off the lanes of an access."""
        access = self._sites[address].access
        assert access is not None
        mask = EXEC_MASK | (access.vaddr.mask if access.vaddr and access.mode is AddressMode.BUFFER else 0)
        found = slice_of(
            self._graph, address, mask, lambda _, each: not is_test(each) and not reconverges(each)
        )
        return {at for at, each in found.items() if is_test(each)}

    @cached_property
    def _loop_exits(self) -> set[int]:
        return {index for loop in loops(self._graph) for index, _ in loop.exits}

    @cached_property
    def _exec_at_start(self) -> Sequence[_State]:
        """As for a value on which every change of EXEC depends."""
        return forward(
            self._graph.blocks,
            self._graph.entries,
            (0, 0),
            lambda block, state: reduce(_exec_after, block.body.instructions, state),
            lambda first, second: (first[0] | second[0], first[1] & second[1]),
        )

    def _where_exec_is_whole(self, block: Block) -> list[bool]:
        states = accumulate(block.body.instructions, _exec_after, initial=self._exec_at_start[block.index])
        return [not narrowed for narrowed, _ in states]

    def _through(
        self, block: Block, start: int, state: _State, found: set[int]
    ) -> tuple[int, int, Sequence[int]]:
        """The state after a block, and its successors. While EXEC holds the value, so does every result."""
        (held, masks), live, body = state, self._live(block), block.body
        whole = self._whole_exec(block)
        for position in range(start, len(body.instructions)):
            # Under a narrowed EXEC a write leaves other lanes as they were, so only liveness can clear it.
            held &= live[position] | EXEC_MASK
            if not held:
                break
            instruction = body.instructions[position]
            if read := held & (instruction.reads | EXEC_MASK):
                if instruction.mnemonic in _UNIFORM_BRANCHES:
                    join, written = self._arithmetic_after(block)
                    return held | written, masks & ~written, (join,)
                self._check_use(block, block.address + body.offsets[position], instruction, read, found)
                held, masks = _after_use(instruction, held, masks)
            else:
                replaces = whole[position] and _replaces_active_lanes(instruction)
                held &= ~instruction.writes | (0 if replaces else ALL_VECTORS)
                masks &= ~instruction.writes
        return held, masks, block.successors

    def _arithmetic_after(self, branch: Block) -> tuple[int, int]:
        """Where the paths of a branch join, and what they write. They may only compute, as in `tanh`."""
        blocks, block, ahead, written = self._graph.blocks, branch, set[int](), 0
        while block.successors and all(blocks[each].address > block.address for each in block.successors):
            ahead.update(block.successors)
            block = blocks[min(ahead, key=lambda each: blocks[each].address)]
            ahead.remove(block.index)
            if not ahead:
                return block.index, written
            sites = (self._sites.get(block.address + offset) for offset in block.body.offsets)
            if any(site and site.kind is not Class.WAIT for site in sites):
                break
            if block.body.instructions[-1].flow not in (Flow.NEXT, Flow.JUMP, Flow.BRANCH):
                break
            for instruction in block.body.instructions:
                written |= instruction.writes
        raise _Escapes

    def _check_use(
        self, block: Block, address: int, instruction: Instruction, read: int, found: set[int]
    ) -> None:
        site = self._sites.get(address)
        if instruction.flow not in (Flow.NEXT, Flow.JUMP, Flow.END):
            if instruction.mnemonic not in _SKIPS or block.index in self._loop_exits:
                raise _Escapes
        elif site and site.kind is not Class.WAIT and not _only_gives_a_result(site):
            if not site.touches_memory or site.kind is Class.LOAD or self._may_hide_lanes(site, read):
                raise _Escapes
            found.add(address)

    def _may_hide_lanes(self, site: Site, read: int) -> bool:
        """Whether the value can turn a store's lanes off, or they may go to the stack, unseen."""
        assert site.access is not None
        if site.space is SiteSpace.FLAT and self._graph.kernel.descriptor.enable_private_segment:
            return True
        checked = site.access.mode not in (AddressMode.GLOBAL, AddressMode.FLAT)  # against a range
        return bool(read & EXEC_MASK) or (
            checked and any(operand.mask & read for operand in address_operands(site.access))
        )


def _replaces_active_lanes(instruction: Instruction) -> bool:
    """An instruction that keeps a part of its destination reads it too."""
    return (
        instruction.mnemonic.startswith("v_")
        and not instruction.mnemonic.startswith("v_writelane")
        and not instruction.extension
        and not instruction.reads & instruction.writes & ALL_VECTORS
    )


def _only_gives_a_result(site: Site) -> bool:
    access = site.access
    reads = (MemoryOperation.LOAD, MemoryOperation.COUNTED)
    return access is not None and access.operation in reads and access.returns


def _exec_after(state: _State, instruction: Instruction) -> _State:
    held, masks = _after_use(instruction, *state)
    return held & EXEC_MASK, masks


def _after_use(instruction: Instruction, held: int, masks: int) -> _State:
    """Follows the compiler's `if` and `else`: EXEC is free of the value again where they join."""
    name, others = instruction.mnemonic, instruction.reads & ~EXEC_MASK
    saved = instruction.writes & registers.ALL_SCALARS & ~EXEC_MASK
    takes_mask = instruction.reads & EXEC_MASK and others and not others & ~masks
    opens = name.endswith("saveexec_b64") and not held & EXEC_MASK
    keeps = takes_mask and name in (*_ELSE, "s_xor_b64")
    masks = masks & ~instruction.writes | (saved if opens or keeps else 0)
    held |= instruction.writes
    if takes_mask and name in ("s_or_b64", "s_or_saveexec_b64") and instruction.writes & EXEC_MASK:
        held &= ~EXEC_MASK
    return held, masks

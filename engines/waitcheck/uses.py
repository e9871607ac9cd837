"""Finds registers that are read or overwritten before the load that fills them is waited for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

from cdna.flow import Block, Graph, Pending, Program, with_aliases
from cdna.isa import Flow, Instruction, Unit, access_of
from cdna.isa.waitcnt import WaitRule
from engines.waitcheck.flight import InFlight, Lookback
from engines.waitcheck.prefilter import is_clean
from engines.waitcheck.tgsplit import without_flat


@dataclass(frozen=True)
class Fix:
    """One s_waitcnt that is missing, and the early uses that it would cover."""

    place: int
    counter: str
    count: int
    uses: tuple[StaticEarlyUse, ...]


@dataclass(frozen=True)
class StaticEarlyUse:
    load: InFlight
    address: int
    registers: int
    reads: bool  # or else it only overwrites them
    unused: bool  # nothing goes on to read what it makes of them


def missing_waits(program: Program, graph: Graph) -> Iterator[Fix]:
    if graph.kernel.descriptor.tg_split:
        program, graph = without_flat(program, graph)
    if program.modes(graph).any or graph.has_aliases or not is_clean(program, graph):
        yield from _EarlyUses(program, graph).fixes()


class _EarlyUses:
    def __init__(self, program: Program, graph: Graph) -> None:
        self._graph = graph
        self._live = cache(lambda block: program.liveness(graph).before(block))
        self._before = cache(program.outstanding(graph).before)
        self._lookback = Lookback(program, graph)
        self._has_aliases = graph.has_aliases
        # By the identity of a list of states, which the program's cache shares and keeps alive.
        self._conflicts: dict[int, list[tuple[int, int]]] = program.cache("waitcheck.conflicts")

    def fixes(self) -> Iterator[Fix]:
        for block in self._graph.blocks:
            if conflicts := self._conflicts_in(block):
                for counter in ("vmcnt", "lgkmcnt"):
                    yield from self._fixes_in(block, conflicts, counter)

    def _conflicts_in(self, block: Block) -> list[tuple[int, int]]:
        """Each position that touches outstanding registers, and those as their loads name them."""
        states, instructions = self._before(block), block.body.instructions
        if self._has_aliases:
            masks = map(self._aliased_conflicts, states, instructions)
            return [(position, mask) for position, mask in enumerate(masks) if mask]
        if id(states) not in self._conflicts:
            self._conflicts[id(states)] = [
                (position, mask)
                for position, (state, instruction) in enumerate(zip(states, instructions, strict=False))
                if state.registers and (mask := state.conflicts(instruction))
            ]
        return self._conflicts[id(states)]

    def _aliased_conflicts(self, state: Pending, instruction: Instruction) -> int:
        touched = instruction.reads if access_of(instruction) else instruction.reads | instruction.writes
        return state.conflicts(instruction) | self._with_aliases(touched) & ~touched & state.registers

    def _with_aliases(self, mask: int) -> int:
        return with_aliases(mask, self._graph.kernel.descriptor) if self._has_aliases else mask

    def _fixes_in(self, block: Block, conflicts: list[tuple[int, int]], counter: str) -> Iterator[Fix]:
        """A wait goes before the first early use, and serves the later ones whose loads precede it."""
        groups: list[tuple[int, list[tuple[int, StaticEarlyUse]]]] = []
        for position, mask in conflicts:
            for load in self._loads(block, position, mask, counter):
                if not groups or load.distance <= position - groups[-1][0]:
                    groups.append((position, []))
                place, members = groups[-1]
                count = load.later - self._lookback.issued_between(block, place, position, load.rule)
                members.append((count, self._use(block, position, mask, load)))
        for place, members in groups:
            address = block.address + block.body.offsets[place]
            yield Fix(address, counter, min(count for count, _ in members), tuple(use for _, use in members))

    def _loads(self, block: Block, position: int, mask: int, counter: str) -> Iterator[InFlight]:
        instruction = block.body.instructions[position]
        access = access_of(instruction)
        for rule in WaitRule:
            # A later load in the same in-order queue lands later, so only what it reads matters there.
            in_order = access is not None and rule.capacity and access.queue in rule.queues
            early = mask & self._with_aliases(instruction.reads) if in_order else mask
            if rule.counter == counter and early & self._before(block)[position].held_by(rule):
                yield from self._filling(block, position, rule, early)

    def _filling(self, block: Block, position: int, rule: WaitRule, mask: int) -> list[InFlight]:
        def still_outstanding(earlier: Block) -> int:
            return self._before(earlier)[-1].registers & mask

        return self._lookback.in_flight(
            block, position, rule, lambda load: load.writes & mask, still_outstanding
        )

    def _use(self, block: Block, position: int, mask: int, load: InFlight) -> StaticEarlyUse:
        instruction = block.body.instructions[position]
        early = mask & load.instruction.writes
        live = self._live(block)[position + 1]
        computes = instruction.unit in (Unit.VALU, Unit.SALU) and instruction.flow is Flow.NEXT
        reads = bool(early & self._with_aliases(instruction.reads))
        unused = computes and not live & (instruction.writes if reads else early)
        return StaticEarlyUse(load, block.address + block.body.offsets[position], early, reads, unused)

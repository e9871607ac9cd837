"""Places where data seems to be handed over before it has arrived.

Whether two accesses meet depends on addresses, which only a run gives, and an access in flight across a
barrier is ordinary pipelining. So these are warnings, about shapes that compilers do not emit.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from cdna.flow import Block, Body, Graph, Loop, Program, loops
from cdna.isa import Instruction, Target, access_of, build, registers
from cdna.isa.memory import AddressMode, MemoryOperation
from cdna.isa.waitcnt import WaitRule
from engines.waitcheck.ahead import Act, Lookahead, Spot, act_of
from engines.waitcheck.flags import flag_writes
from engines.waitcheck.flight import InFlight, Lookback
from engines.waitcheck.layout import in_order, once_through

_LDS_WRITERS = (Act.LDS_WRITE, Act.DIRECT_LOAD)
_READS = (Act.LDS_READ,)
_WAITS = (Act.VECTOR_WAIT,)
_BARRIERS = (Act.BARRIER,)


class HandoverKind(Enum):
    ACROSS_BARRIER = auto()  # an LDS access is in flight at a barrier, and one that could conflict follows
    FLAT_ACROSS_BARRIER = auto()  # a FLAT store is in flight at a barrier, in a kernel that has LDS
    SPLIT_BARRIER = auto()  # a global store is in flight at a barrier, in tgsplit mode
    NOTHING_DELIVERED = auto()  # LDS is read when only direct loads that are still in flight have written it
    NEVER_WAITED = auto()  # a loop has direct loads, a barrier and LDS reads, and no wait on vmcnt
    LAST_READ = auto()  # a direct load is in flight at a read, and nothing reads LDS once it has arrived
    LDS_FLAG = auto()  # FLAT writes a flag in LDS while a ds access is in flight
    RELEASE = auto()  # a flag is written while buffer_wbl2 is in flight
    ACQUIRE = auto()  # buffer_inv is issued while a flag's read is in flight


@dataclass(frozen=True)
class Handover:
    kind: HandoverKind
    access: InFlight
    place: int  # the instruction before which a wait would settle it
    other: int  # the access that may come too early


def handovers(program: Program, graph: Graph) -> Iterator[Handover]:
    search = _Search(program, graph)
    marked: dict[Body, list[int]] = program.cache("waitcheck.marked")
    for block in graph.blocks:
        if block.body not in marked:
            marked[block.body] = _marked(block.body)
        for position in marked[block.body]:
            yield from search.at(Spot(block, position))
    if graph.registers & registers.M0_MASK:
        yield from search.direct_loads()
    yield from search.lds_flags(flag_writes(program, graph))


@cache
def _marks(target: Target) -> frozenset[Instruction]:
    scopes = [{"sc0": bits & 1, "sc1": bits >> 1} for bits in range(4)]
    fences = [build(target, name, **scope) for name in ("buffer_wbl2", "buffer_inv") for scope in scopes]
    return frozenset((build(target, "s_barrier"), *fences))


def _marked(body: Body) -> list[int]:
    """The positions of fences, and of barriers but for the usual one, right after `s_waitcnt lgkmcnt(0)`."""
    instructions = body.instructions
    marks = _marks(instructions[0].target)
    if marks.isdisjoint(instructions):
        return []
    drain = build(instructions[0].target, "s_waitcnt", lgkmcnt=0)
    return [
        position
        for position, each in enumerate(instructions)
        if each in marks and not (position and instructions[position - 1] is drain and each.size == 4)
    ]


def _is(*acts: Act) -> Callable[[Instruction], bool]:
    return lambda instruction: act_of(instruction) in acts


def _stores(*modes: AddressMode) -> Callable[[Instruction], bool]:
    def matches(instruction: Instruction) -> bool:
        access = access_of(instruction)
        return access is not None and access.operation is MemoryOperation.STORE and access.mode in modes

    return matches


def _reads_a_flag(instruction: Instruction) -> bool:
    access = access_of(instruction)
    return act_of(instruction) in (Act.FLAG_READ, Act.FLAG_WRITE) and access is not None and access.returns


class _Search:
    def __init__(self, program: Program, graph: Graph) -> None:
        self._program, self._graph = program, graph
        self._back, self._ahead = Lookback(program, graph), Lookahead(program, graph)

    def at(self, spot: Spot) -> Iterator[Handover]:
        match act_of(spot.block.body.instructions[spot.position]):
            case Act.BARRIER:
                yield from self._across(spot, Act.LDS_WRITE, (*_READS, *_LDS_WRITERS))
                yield from self._across(spot, Act.LDS_READ, _LDS_WRITERS)
                descriptor = self._graph.kernel.descriptor
                if descriptor.tg_split:
                    yield from self._nearest(
                        HandoverKind.SPLIT_BARRIER, spot, _stores(AddressMode.GLOBAL, AddressMode.BUFFER)
                    )
                elif descriptor.group_segment_fixed_size and not descriptor.enable_private_segment:
                    flat = _stores(AddressMode.FLAT)  # with a stack, it would more likely go there
                    yield from self._nearest(
                        HandoverKind.FLAT_ACROSS_BARRIER, spot, flat, WaitRule.LGKMCNT_ZERO
                    )
            case Act.WRITE_BACK:
                for flag in self._ahead.reach(spot, (Act.FLAG_WRITE,), (Act.FLAG_WRITE, *_WAITS)):
                    yield from self._nearest(HandoverKind.RELEASE, flag, _is(Act.WRITE_BACK))
            case Act.INVALIDATE:
                yield from self._nearest(HandoverKind.ACQUIRE, spot, _reads_a_flag)

    def direct_loads(self) -> Iterator[Handover]:
        loads = [spot for spot, act in self._acts(self._graph.blocks) if act is Act.DIRECT_LOAD]
        if loads:
            yield from self._nothing_delivered()
            yield from self._never_waited(loads)
            yield from (found for _, found in self._last_reads())
            if outer := self._loops_around_pipelines():
                yield from _Search(self._program, once_through(self._graph, outer)).undrained()

    def undrained(self) -> Iterator[Handover]:
        """The last reads that no wait follows at all. With one, the load may be for the next tile."""
        return (found for read, found in self._last_reads() if not self._ahead.first(read, _WAITS))

    def lds_flags(self, writes: set[int]) -> Iterator[Handover]:
        for address in sorted(writes):
            spot = Spot(*self._graph.locate(address))
            pending = self._back.in_flight(*spot, WaitRule.LGKMCNT_IN_ORDER, _is(Act.LDS_READ, Act.LDS_WRITE))
            for access in [each for each in pending if each.address not in writes][:1]:
                yield Handover(HandoverKind.LDS_FLAG, access, address, address)

    def _acts(self, blocks: Iterable[Block]) -> Iterator[tuple[Spot, Act]]:
        return ((Spot(block, at), act) for block in blocks for at, act in self._ahead.acts(block))

    def _loops_around_pipelines(self) -> list[Loop]:
        """Those of a persistent kernel, which fills and drains its pipeline for each tile."""
        every = loops(self._graph)
        pipelines = [loop for loop in every if loop.depth > 1 and self._is_pipeline(loop)]
        return [loop for loop in every if any(inner.blocks < loop.blocks for inner in pipelines)]

    def _is_pipeline(self, loop: Loop) -> bool:
        acts = {act for _, act in self._acts(self._graph.blocks[index] for index in loop.blocks)}
        return acts >= {Act.DIRECT_LOAD, Act.BARRIER, Act.LDS_READ}

    def _nearest(
        self,
        kind: HandoverKind,
        spot: Spot,
        wanted: Callable[[Instruction], bool],
        rule: WaitRule = WaitRule.VMCNT_IN_ORDER,
    ) -> Iterator[Handover]:
        for access in self._back.in_flight(*spot, rule, wanted)[:1]:
            yield Handover(kind, access, spot.address, spot.address)

    def _across(self, barrier: Spot, before: Act, after: tuple[Act, ...]) -> Iterator[Handover]:
        for access in self._back.in_flight(*barrier, WaitRule.LGKMCNT_IN_ORDER, _is(before))[:1]:
            if other := self._ahead.first(barrier, after, _BARRIERS):
                yield Handover(HandoverKind.ACROSS_BARRIER, access, barrier.address, other.address)

    def _nothing_delivered(self) -> Iterator[Handover]:
        """Takes all blocks in a row, so that a write or wait that a branch can skip still counts as there."""
        loading = False
        for spot, act in self._acts(in_order(self._graph)):
            loading = loading or act is Act.DIRECT_LOAD
            if act is Act.LDS_READ:
                yield from self._nearest(HandoverKind.NOTHING_DELIVERED, spot, _is(Act.DIRECT_LOAD))
            if act in (Act.LDS_READ, Act.LDS_WRITE) or (loading and act is Act.VECTOR_WAIT):
                return

    def _never_waited(self, loads: list[Spot]) -> Iterator[Handover]:
        checked: set[int] = set()
        for load in loads:
            if load.block.index in checked:
                continue
            checked.add(load.block.index)
            if not self._leads(load, load):
                continue
            around = self._ahead.reach(load, (*_READS, *_BARRIERS, Act.DIRECT_LOAD), _WAITS)
            cycle = [spot for spot in around if spot.block is load.block or self._leads(spot, load)]
            checked.update(spot.block.index for spot in cycle)
            acts = {act_of(spot.block.body.instructions[spot.position]): spot for spot in reversed(cycle)}
            if Act.BARRIER in acts and Act.LDS_READ in acts:
                yield from self._nearest(HandoverKind.NEVER_WAITED, acts[Act.LDS_READ], _is(Act.DIRECT_LOAD))

    def _leads(self, start: Spot, load: Spot) -> bool:
        """Whether a direct load can be reached with no wait on vmcnt."""
        return load in self._ahead.reach(start, (Act.DIRECT_LOAD,), _WAITS)

    def _last_reads(self) -> Iterator[tuple[Spot, Handover]]:
        acts = list(self._acts(self._graph.blocks))
        loads = [spot for spot, act in acts if act is Act.DIRECT_LOAD]
        last_load = {load.block.index: load.position for load in loads}
        loading = self._blocks_before(last_load)
        reported: set[int] = set()
        for (before, previous), (read, act) in zip([(loads[0], Act.DIRECT_LOAD), *acts], acts, strict=False):
            if act is not Act.LDS_READ or (previous is act and before.block is read.block):
                continue  # the first of a run of reads speaks for the rest
            if read.block.index in loading or read.position < last_load.get(read.block.index, -1):
                continue
            for found in self._nearest(HandoverKind.LAST_READ, read, _is(Act.DIRECT_LOAD)):
                if found.access.address not in reported and not self._is_read_again(read):
                    reported.add(found.access.address)
                    yield read, found

    def _blocks_before(self, goals: Iterable[int]) -> set[int]:
        """The blocks from whose end one of `goals` can be reached."""
        found: set[int] = set()
        pending = list(goals)
        while pending:
            earlier = set(self._graph.blocks[pending.pop()].predecessors) - found
            found |= earlier
            pending += earlier
        return found

    def _is_read_again(self, read: Spot) -> bool:
        """Whether a wait and then a read follow, with no write between that would explain the read."""
        waits = self._ahead.reach(read, _WAITS)
        return any(self._ahead.first(wait, _READS, (Act.LDS_WRITE,)) for wait in waits)

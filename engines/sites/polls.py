"""Infers which LDS reads are polls, since an atomic load of LDS is encoded like any other read.

A poll decides the exit of a loop that has no barrier and that cannot end by itself. Its address is
loop-invariant, or goes round an array of flags.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from cdna.flow import Block, Exit, Graph, Loop
from cdna.isa import registers
from cdna.isa.memory import Atomic
from engines.sites.flags import has_uniform_address, only_tests_equality
from engines.sites.origins import (
    address_mask,
    inputs,
    predecessors_of,
    reads_memory,
    reconverges,
    successors_of,
    uses,
)
from engines.sites.progress import Progress
from engines.sites.site import Class, Role, Site, SiteSpace
from engines.sites.sums import same_address

# How many blocks may lie between a loop and the copy of its first test that a compiler puts before it.
_PEELED_BLOCKS = 4
_COUNTS = (Atomic.ADD, Atomic.SUB, Atomic.INC, Atomic.DEC, Atomic.APPEND, Atomic.CONSUME)


class LoopReads(NamedTuple):
    """The reads that decide the exit of a loop with no barrier, and the compiler's copies before it."""

    polls: set[int]
    bounds: set[int]  # of a loop that ends by itself


def find_loop_reads(
    graph: Graph, loops: tuple[Loop, ...], sites: Mapping[int, Site], wanted: Callable[[Site], bool]
) -> LoopReads:
    reads: dict[int, list[Site]] = {}
    barriers: set[int] = set()
    for site in sites.values():
        if site.kind is Class.BARRIER:
            barriers.add(graph.locate(site.address)[0].index)
        elif wanted(site) and site.observes:
            reads.setdefault(graph.locate(site.address)[0].index, []).append(site)
    barriers |= calls_that_reach(graph, barriers)
    found = LoopReads(set(), set())
    for loop in loops:
        if not loop.blocks.isdisjoint(barriers) or loop.blocks.isdisjoint(reads):
            continue
        deciding = _deciding_reads(graph, loop)
        candidates = [
            site for index in loop.blocks for site in reads.get(index, ()) if site.address in deciding
        ]
        if any(map(_is_known_to_be_plain, candidates)) and not _only_spins(graph, loop, sites, deciding):
            candidates = [site for site in candidates if not _is_known_to_be_plain(site)]
        if not candidates:
            continue
        nested = frozenset(index for each in loops if each.blocks < loop.blocks for index in each.blocks)
        progress, invariant = Progress(graph, loop, nested), _with_invariant_address(graph, loop, candidates)
        for site in candidates:
            if (site in invariant or _scans(graph, sites, progress, site)) and not _draws_work(graph, site):
                is_bound = site.kind is Class.LOAD and progress.is_bound(
                    site.address, _is_known_to_be_plain(site)
                )
                copies = _peeled_copies(graph, loop, site, reads, barriers)
                (found.bounds if is_bound else found.polls).update((site.address, *copies))
    return found


def _scans(graph: Graph, sites: Mapping[int, Site], progress: Progress, site: Site) -> bool:
    """Whether a read goes round an array of flags. A search goes by the data, or ends with the array."""
    mask = address_mask(site.instruction)
    return (
        progress.goes_round(site.address, mask)
        and (only_tests_equality(graph, site.address) or progress.ignores_result(site.address, mask))
        and has_uniform_address(graph, sites, site)
    )


def _is_known_to_be_plain(site: Site) -> bool:
    """Unlike `ds_read`, a FLAT load has scope bits if it is atomic or volatile."""
    return site.space is SiteSpace.FLAT and site.role is Role.DATA


def _only_spins(graph: Graph, loop: Loop, sites: Mapping[int, Site], deciding: set[int]) -> bool:
    """Whether a loop does nothing but test memory, unlike one that reads its bound from there."""
    inside = (sites.get(address) for index in loop.blocks for address, _ in graph.blocks[index])
    return all(site.address in deciding for site in inside if site and site.touches_memory)


def _draws_work(graph: Graph, site: Site) -> bool:
    """Whether it steps a counter and makes an address of the result. Such a loop waits for nobody."""
    if site.access is None or site.access.atomic not in _COUNTS:
        return False
    for _, instruction, held in uses(graph, site.address):
        if reads_memory(instruction) and address_mask(instruction) & held:
            return True
    return False


def calls_that_reach(graph: Graph, blocks: set[int]) -> set[int]:
    """The blocks that call a function in which one of `blocks` may run."""
    calls: set[int] = set()
    seen = set(blocks)
    work = list(blocks) if graph.functions else []
    while work:
        index = work.pop()
        calls.update(
            each for each in graph.blocks[index].predecessors if graph.blocks[each].exit is Exit.CALL
        )
        work += predecessors_of(graph, index) - seen
        seen.update(work)
    return calls


def _deciding_reads(graph: Graph, loop: Loop) -> set[int]:
    """The memory reads in the backward slice of a loop's exit conditions."""
    branches = {index for index, _ in loop.exits}
    needed_after = dict.fromkeys(loop.blocks, 0)
    found: set[int] = set()
    matter: set[int] = set()
    work = set(branches)
    while work:
        block = graph.blocks[work.pop()]
        needed = needed_after[block.index]
        if block.index in branches and block.exit is Exit.CONDITIONAL:
            needed |= block.body.instructions[-1].reads
        for address, instruction in reversed(list(block)):
            if not instruction.writes & needed:
                continue
            needed &= ~instruction.writes
            if reads_memory(instruction):
                found.add(address)
            elif not reconverges(instruction):
                needed |= inputs(instruction)
            if block.index not in matter and not instruction.writes & registers.EXEC_MASK:
                # As in `a && b`, whether this block runs decides as much as what it computes.
                matter.add(block.index)
                controlling = _controlling(graph, loop, block) - branches
                branches |= controlling
                work |= controlling
        for index in loop.blocks & predecessors_of(graph, block.index):
            if needed & ~needed_after[index]:
                needed_after[index] |= needed
                work.add(index)
    return found


def _controlling(graph: Graph, loop: Loop, block: Block) -> set[int]:
    """The nearest branches that decide whether a block runs in an iteration."""
    found: set[int] = set()
    seen = {block.index}
    work = [block.index]
    while work:
        index = work.pop()
        if index in loop.headers:
            continue
        for before in loop.blocks & predecessors_of(graph, index) - seen:
            seen.add(before)
            if _can_avoid(graph, loop, before, block.index):
                found.add(before)
            else:
                work.append(before)
    return found


def _can_avoid(graph: Graph, loop: Loop, start: int, avoided: int) -> bool:
    """Whether the iteration can end after block `start` without running block `avoided`."""
    seen = {avoided}
    work = [start]
    while work:
        for index in successors_of(graph, work.pop()) - seen:
            if index in loop.headers or index not in loop.blocks:
                return True
            seen.add(index)
            work.append(index)
    return False


def _with_invariant_address(graph: Graph, loop: Loop, candidates: list[Site]) -> list[Site]:
    """Those whose address is the same in every iteration, even if it is computed anew in each."""
    written = 0
    for index in loop.blocks:
        written |= graph.blocks[index].body.writes
    varying_before = dict.fromkeys(loop.headers, written)
    varying_at = {site.address: 0 for site in candidates}
    work = set(loop.headers)
    while work:
        block = graph.blocks[work.pop()]
        varying = varying_before[block.index]
        for address, instruction in block:
            if address in varying_at:
                varying_at[address] |= varying
            if reads_memory(instruction) or inputs(instruction) & varying:
                varying |= instruction.writes
            else:
                varying &= ~instruction.writes
        for index in loop.blocks & successors_of(graph, block.index):
            if index not in varying_before or varying & ~varying_before[index]:
                varying_before[index] = varying_before.get(index, 0) | varying
                work.add(index)
    return [site for site in candidates if not address_mask(site.instruction) & varying_at[site.address]]


def _peeled_copies(
    graph: Graph, loop: Loop, poll: Site, reads: Mapping[int, list[Site]], barriers: set[int]
) -> Iterator[int]:
    """`while (!flag)` is often compiled as `if (!flag) do … while (!flag)`, and the first read polls too."""
    before: set[int] = set()
    edge = set(loop.headers)
    for _ in range(_PEELED_BLOCKS):
        edge = {index for at in edge - barriers for index in predecessors_of(graph, at)}
        edge -= loop.blocks | before
        before |= edge
    tests = {graph.blocks[index].last for index in before if graph.blocks[index].exit is Exit.CONDITIONAL}
    for index in before:
        for site in reads.get(index, ()):
            if (
                site.instruction.mnemonic == poll.instruction.mnemonic
                and not _barrier_follows(graph.blocks[index], site.address)
                and same_address(graph, site.address, poll.address)
                and not _is_written_back(graph, site.address)
                and any(
                    address in tests or instruction.writes & registers.EXEC_MASK
                    for address, instruction, _ in uses(graph, site.address)
                )
            ):
                yield site.address


def _is_written_back(graph: Graph, read: int) -> bool:
    """Whether a read's value goes back to its address before any branch, as in `count++`."""
    block, _ = graph.locate(read)
    return any(
        read < address < block.end and reads_memory(instruction) and same_address(graph, read, address)
        for address, instruction, _ in uses(graph, read)
    )


def _barrier_follows(block: Block, start: int) -> bool:
    return any(address > start and instruction.mnemonic == "s_barrier" for address, instruction in block)

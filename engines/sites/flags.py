"""Tells flags from data where the encoding does not, apart from the polls of `polls.py`.

`volatile` compiles to the scope bits of a system-scope atomic, and an atomic access to LDS has none.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from cdna.flow import Graph, Program
from cdna.isa import Flow, Instruction, registers, wait_of
from cdna.isa.arithmetic import COPIES, constant_of, sources_of
from cdna.isa.memory import MemoryOperation, Queue, Scope
from engines.sites.origins import (
    AT_ENTRY,
    address_mask,
    inputs,
    instruction_at,
    is_test,
    reads_memory,
    slice_of,
    sources,
    uses,
    writers,
)
from engines.sites.site import Class, Role, Site, SiteSpace
from engines.sites.sums import constant_part

_SYSTEM = Scope.SC0 | Scope.SC1
_FENCES = (MemoryOperation.WRITE_BACK, MemoryOperation.INVALIDATE)
_WAVE_BITS = 6


def _tests_of(graph: Graph, read: int) -> list[tuple[Instruction, int]]:
    """The first comparisons of a read's value, each with the registers in which it has that."""
    found = uses(graph, read, through=lambda each: not is_test(each))
    return [(instruction, held) for _, instruction, held in found if is_test(instruction)]


def _is_equality(test: Instruction) -> bool:
    name = test.mnemonic
    return "bitcmp" in name or (name.split("_")[2] in ("eq", "ne", "lg") and "_f" not in name)


def only_tests_equality(graph: Graph, read: int) -> bool:
    return all(_is_equality(test) for test, _ in _tests_of(graph, read))


def is_tested_as_flag(graph: Graph, read: int) -> bool:
    """Whether a value is tested as an integer, for equality or against a constant, and decides a branch."""
    return any(
        _is_equality(test) or ("_f" not in test.mnemonic and not inputs(test) & ~held)
        for test, held in _tests_of(graph, read)
    ) and any(
        instruction.flow is Flow.BRANCH or instruction.writes & registers.EXEC_MASK
        for _, instruction, _ in uses(graph, read)
    )


def has_uniform_address(graph: Graph, sites: Mapping[int, Site], site: Site) -> bool:
    """Whether an address comes only from constants, arguments, counters and the index of the wave."""

    def is_followed(at: int, instruction: Instruction) -> bool:
        return not reads_memory(instruction) and not is_test(instruction)

    mask = address_mask(site.instruction)
    origins = slice_of(graph, site.address, mask, is_followed)
    if any(reads_memory(each) and sites[at].role is not Role.KERNARG for at, each in origins.items()):
        return False
    by_lane = slice_of(
        graph, site.address, mask, lambda at, each: is_followed(at, each) and not _drops_lane(each)
    )
    readers = {site.address: mask} | {
        at: inputs(each) for at, each in by_lane.items() if is_followed(at, each) and not _drops_lane(each)
    }
    ids = registers.VGPR0
    return not any(each.mnemonic.startswith("v_mbcnt") for each in by_lane.values()) and not any(
        read >> ids & 1 and AT_ENTRY in writers(graph, at, ids) for at, read in readers.items()
    )


def _drops_lane(instruction: Instruction) -> bool:
    shift = {"v_lshrrev_b32": "src0", "v_bfe_u32": "src1"}.get(instruction.mnemonic)
    if shift is None:
        return instruction.mnemonic == "v_readfirstlane_b32"
    return not instruction[shift].is_register and instruction[shift].value >= _WAVE_BITS


def volatile_accesses(graph: Graph, sites: Mapping[int, Site]) -> set[int]:
    """The loads and stores that have LLVM's code for `volatile`: sc0 and sc1, then a wait for vmcnt(0).

    An acquiring load has that wait too, and a store that follows a fence or raises a flag may be an atomic. A
    FLAT store in a kernel's own code is not one: only for `volatile` does LLVM leave the address space open.
    """
    marked = [
        site
        for site in sites.values()
        if site.role is not Role.DATA and site.access and site.access.scope == _SYSTEM
    ]
    if not marked:
        return set()
    ordered = [site for site in sites.values() if site.kind is not Class.WAIT]
    fences = {
        site.address
        for before, site, after in zip([None, *ordered], ordered, [*ordered[1:], None], strict=False)
        if (site.kind is Class.STORE and _is_fence(before, *_FENCES))
        or (site.kind is Class.LOAD and _is_fence(after, MemoryOperation.INVALIDATE))
    }

    def is_flag(site: Site) -> bool:
        return site.address in fences or (site.kind is Class.STORE and _raises_flag(graph, sites, site))

    return {
        site.address
        for site in marked
        if site.touches_memory
        and _is_waited_for(graph, site)
        and (_is_flat_store(graph, site) or not is_flag(site))
    }


def _is_flat_store(graph: Graph, site: Site) -> bool:
    is_flat = site.access is not None and site.access.queue is Queue.FLAT
    return is_flat and site.kind is Class.STORE and not graph.functions


def _is_fence(site: Site | None, *operations: MemoryOperation) -> bool:
    return site is not None and site.access is not None and site.access.operation in operations


def _is_waited_for(graph: Graph, site: Site) -> bool:
    block, position = graph.locate(site.address)
    following = next(
        (each for each in block.body.instructions[position + 1 :] if each.mnemonic != "s_nop"), None
    )
    wait = wait_of(following) if following else None
    return wait is not None and wait.vmcnt == 0


def _raises_flag(graph: Graph, sites: Mapping[int, Site], store: Site) -> bool:
    """Whether all lanes store one constant, other than 0, to one place."""
    makers = [
        instruction_at(graph, at) for at in sources(graph, store.address, store.instruction["vdata"].number)
    ]
    constant = all(each.mnemonic in COPIES and constant_of(sources_of(each)[0]) for each in makers)
    return bool(makers) and constant and has_uniform_address(graph, sites, store)


def released_flag_reads(program: Program, graph: Graph, sites: Mapping[int, Site]) -> set[int]:
    """The LDS reads that test a variable which some wave writes with a release, even if they do so once."""
    variables = {constant_part(graph, at) for at in _releases(program, graph, sites)} - {None}
    return {
        site.address
        for site in (sites.values() if variables else ())
        if site.space is SiteSpace.LDS
        and site.observes
        and constant_part(graph, site.address) in variables
        and is_tested_as_flag(graph, site.address)
    }


def _releases(program: Program, graph: Graph, sites: Mapping[int, Site]) -> Iterator[int]:
    """A release in LDS is a wait between two writes, which no register needs and no barrier follows."""
    listed = list(sites.values())
    wait_kind, lds = Class.WAIT, SiteSpace.LDS
    for data, fence, flag in zip(listed, listed[1:], listed[2:], strict=False):
        if fence.kind is not wait_kind or data.space is not lds or flag.space is not lds:
            continue
        wait = wait_of(fence.instruction)
        if data.observes or flag.kind is Class.LOAD or wait is None or wait.lgkmcnt or not wait.expcnt:
            continue
        block, position = graph.locate(fence.address)
        pending = program.outstanding(graph).before(block)[position]
        if not any(pending.lds) and not pending.until_lgkmcnt_0:
            yield flag.address

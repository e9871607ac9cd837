"""The faults that can be injected, and which instructions each applies to."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from enum import StrEnum

from cdna.flow import Block, Exit, Graph
from cdna.isa import Instruction
from cdna.isa.memory import AddressMode, Atomic, MemoryOperation, Scope
from engines.sites import Class, Role, Site, Sites
from engines.sites.origins import instruction_at
from fuzz.faults import atomics, edits, values
from patcher.probes import DELETE, Probe

Edit = dict[int, Probe]  # what stands in for the instruction at each address


class InjectedFault(StrEnum):
    BARRIER_DROPPED = "barrier-dropped"
    BARRIER_EARLY = "barrier-early"
    BARRIER_LATE = "barrier-late"
    BARRIER_SKIPPED = "barrier-skipped"
    NOP_SHORTENED = "nop-shortened"
    WAIT_DROPPED = "wait-dropped"
    VMCNT_OFF_BY_ONE = "vmcnt-off-by-one"
    LGKMCNT_OFF_BY_ONE = "lgkmcnt-off-by-one"
    WRONG_DATA_ADDRESS = "wrong-data-address"
    WRONG_FLAG_ADDRESS = "wrong-flag-address"
    LDS_OVERRUN = "lds-overrun"
    NEGATIVE_BUFFER_OFFSET = "negative-buffer-offset"
    POINTER_OVERRUN = "pointer-overrun"
    FIRST_STORE_DROPPED = "first-store-dropped"
    LANES_COLLIDE = "lanes-collide"
    SHUFFLE_DIVERGED = "shuffle-diverged"
    FLAG_WRITE_DROPPED = "flag-write-dropped"
    SCOPE_NARROWED = "scope-narrowed"
    RELEASE_DROPPED = "release-dropped"
    RELEASE_MISPLACED = "release-misplaced"
    ACQUIRE_DROPPED = "acquire-dropped"
    ACQUIRE_MISPLACED = "acquire-misplaced"
    ATOMIC_SPLIT = "atomic-split"
    ATOMIC_VOLATILE = "atomic-volatile"
    WRONG_RMW = "wrong-rmw"
    WRONG_BITWISE = "wrong-bitwise"
    CAS_FAILS = "cas-fails"
    CAS_IGNORED = "cas-ignored"


_RELEASES = (MemoryOperation.WRITE_BACK, MemoryOperation.SCALAR_WRITE_BACK)
_OVERRUNS = {
    AddressMode.DS: InjectedFault.LDS_OVERRUN,
    AddressMode.BUFFER: InjectedFault.NEGATIVE_BUFFER_OFFSET,
}


def faults_at(sites: Sites, address: int) -> dict[InjectedFault, Edit]:
    """Every fault that can be injected at one instruction. Raises KeyError if none starts there."""
    site, instruction = sites.at.get(address), instruction_at(sites.graph, address)
    probes = dict(_in_place(site)) if site else {}
    if instruction.mnemonic == "s_nop":
        probes[InjectedFault.NOP_SHORTENED] = edits.shortened(instruction)
    if values.is_first_lds_store(sites.graph, address):
        probes[InjectedFault.FIRST_STORE_DROPPED] = values.skipped(instruction)
    probes[InjectedFault.SHUFFLE_DIVERGED] = values.diverged(sites.graph, address)
    found: dict[InjectedFault, Edit | None] = {
        fault: {address: probe} for fault, probe in probes.items() if probe
    }
    if site and site.kind is Class.BARRIER:
        found[InjectedFault.BARRIER_EARLY] = _moved(sites, site, _is_shared, forwards=False)
        found[InjectedFault.BARRIER_LATE] = _moved(sites, site, _is_shared, forwards=True)
    elif site and site.kind is Class.FENCE and site.access is not None:
        if site.access.operation in _RELEASES:
            found[InjectedFault.RELEASE_MISPLACED] = _moved(sites, site, _writes_flag, forwards=True)
        else:
            found[InjectedFault.ACQUIRE_MISPLACED] = _moved(sites, site, _reads_flag, forwards=False)
    return {fault: edit for fault, edit in found.items() if edit is not None}


def _in_place(site: Site) -> Iterator[tuple[InjectedFault, Probe | None]]:
    instruction, access = site.instruction, site.access
    if site.kind is Class.BARRIER:
        yield InjectedFault.BARRIER_DROPPED, DELETE
        yield InjectedFault.BARRIER_SKIPPED, edits.SKIPPED_BY_SOME
    elif site.kind is Class.WAIT:
        yield InjectedFault.WAIT_DROPPED, DELETE
        yield InjectedFault.VMCNT_OFF_BY_ONE, edits.loosened(instruction, "vmcnt")
        yield InjectedFault.LGKMCNT_OFF_BY_ONE, edits.loosened(instruction, "lgkmcnt")
    if access is None or site.role is Role.KERNARG:
        return
    if site.kind is Class.FENCE:
        yield (
            InjectedFault.RELEASE_DROPPED if access.operation in _RELEASES else InjectedFault.ACQUIRE_DROPPED,
            DELETE,
        )
    elif site.touches_memory:
        is_flag = site.role in (Role.FLAG, Role.POLL)
        yield (
            InjectedFault.WRONG_FLAG_ADDRESS if is_flag else InjectedFault.WRONG_DATA_ADDRESS,
            edits.displaced(instruction),
        )
        yield _OVERRUNS.get(access.mode, InjectedFault.POINTER_OVERRUN), edits.overrun(instruction)
        if access.operation is MemoryOperation.STORE and not is_flag:
            yield InjectedFault.LANES_COLLIDE, values.colliding(instruction)
        if site.role is Role.FLAG and not site.observes and access.atomic in (None, Atomic.SWAP):
            yield InjectedFault.FLAG_WRITE_DROPPED, DELETE
    if access.scope & Scope.SC1:
        yield InjectedFault.SCOPE_NARROWED, edits.narrowed(instruction)
    if site.kind is Class.ATOMIC:
        yield InjectedFault.ATOMIC_SPLIT, atomics.split(instruction)
        yield InjectedFault.ATOMIC_VOLATILE, atomics.split(instruction, volatile=True)
        bitwise = access.atomic in atomics.BITWISE
        yield (
            InjectedFault.WRONG_BITWISE if bitwise else InjectedFault.WRONG_RMW,
            atomics.with_wrong_operation(instruction),
        )
        if site.compares:
            yield InjectedFault.CAS_FAILS, atomics.failing(instruction)
            yield InjectedFault.CAS_IGNORED, atomics.ignored(instruction)


def _is_shared(site: Site) -> bool:
    """Scalar accesses are left out: they nearly always read constants."""
    return site.touches_memory and not site.instruction.mnemonic.startswith("s_")


def _writes_flag(site: Site) -> bool:
    return site.role is Role.FLAG and site.kind is not Class.LOAD and site.may_touch_global


def _reads_flag(site: Site) -> bool:
    return site.role is Role.FLAG and site.observes and site.may_touch_global


def _moved(sites: Sites, site: Site, wanted: Callable[[Site], bool], *, forwards: bool) -> Edit | None:
    """Takes an instruction to the far side of the nearest wanted access, unless its like comes first."""
    # A barrier must still be passed as often as before, so it may not cross a branch or a label.
    for address, instruction in _outwards(sites.graph, site.address, forwards, site.kind is Class.BARRIER):
        other = sites.at.get(address)
        if instruction is site.instruction:
            return None
        if other is not None and wanted(other):
            order = (instruction, site.instruction) if forwards else (site.instruction, instruction)
            return {site.address: DELETE, address: Probe("\n".join(each.text for each in order))}
    return None


def _outwards(graph: Graph, start: int, forwards: bool, straight: bool) -> Iterator[tuple[int, Instruction]]:
    """The instructions after or before one, those of the nearest blocks first."""
    block, position = graph.locate(start)
    listing = list(block)
    yield from listing[position + 1 :] if forwards else reversed(listing[:position])
    seen = {block.index}
    queue = deque([block])
    while queue:
        block = queue.popleft()
        for index in block.successors if forwards else block.predecessors:
            other = graph.blocks[index]
            if index in seen or (
                straight and not _always_follows(*((block, other) if forwards else (other, block)))
            ):
                continue
            seen.add(index)
            queue.append(other)
            yield from other if forwards else reversed(list(other))


def _always_follows(first: Block, second: Block) -> bool:
    return first.exit in (Exit.FALL, Exit.BRANCH) and second.predecessors == (first.index,)

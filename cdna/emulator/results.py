"""Turns what the threads of a dispatch recorded into faults and footprints."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal

from cdna.device import Allocation, Fault, Launch, Printed, Stop, Touched
from cdna.emulator import abi, faults
from cdna.emulator.core.layout import FOOTPRINTS, FaultKind
from cdna.emulator.memory import AllocationPart, DeviceMemory, MappedAllocation
from cdna.emulator.program import PreparedKernel, name_of
from cdna.emulator.worker import EmulatorWorker
from cdna.isa import access_of, registers
from cdna.isa.memory import MemoryOperation

_USES: dict[int, Literal["address", "branch", "store"]] = {
    FaultKind.UNWRITTEN_ADDRESS: "address",
    FaultKind.UNWRITTEN_BRANCH: "branch",
    FaultKind.UNWRITTEN_STORE: "store",
}
_LIMITS = {
    "seconds": (Stop.TIME_LIMIT, "The time limit passed before the kernel finished."),
    "instructions": (
        Stop.INSTRUCTION_BUDGET,
        "The instruction budget was spent with no wave ending, and with no proof of a hang.",
    ),
    "workgroups": (
        Stop.WORKGROUP_LEFT_OUT,
        "The kernel cannot finish, perhaps because it waits for a workgroup that was left out.",
    ),
}


def collect_faults(
    workers: Sequence[EmulatorWorker],
    launch: Launch,
    program: PreparedKernel,
    memory: DeviceMemory,
    stop: Fault | None,
) -> list[Fault]:
    """One for each kind and pair of sites, in the order of the sites; then `stop`."""
    alike: dict[tuple[int, int, int], list[Any]] = {}
    for worker in workers:
        for seen in worker.state.faults[: worker.state.fault_count]:
            alike.setdefault((seen.site, seen.problem, seen.other), []).append(seen)
    found: list[Fault] = []
    for key in sorted(alike):
        first = min(alike[key], key=lambda seen: seen.workgroup)
        count = sum(seen.count for seen in alike[key])
        place = {"site": first.site, "workgroup": launch.workgroup_at(first.workgroup), "wave": first.wave}
        found.append(_fault(first, place | {"count": count}, launch, program, memory))
    for fault in found:
        if (
            isinstance(fault, faults.OutOfBounds) and fault.address in abi.NO_HEAP
        ):  # all else may follow from it
            return [
                faults.MissingInstruction(
                    site=fault.site, workgroup=fault.workgroup, wave=fault.wave, name="malloc or free"
                )
            ]
    return [*found, stop] if stop else found


def with_assert_text(fault: Fault, printed: Sequence[Printed]) -> Fault:
    texts = [each.text.strip() for each in printed if each.error]
    return replace(fault, message=texts[-1]) if texts and isinstance(fault, faults.Trap) else fault


def _fault(
    seen: Any, place: dict[str, Any], launch: Launch, program: PreparedKernel, memory: DeviceMemory
) -> Fault:
    match seen.problem:
        case FaultKind.READ_EARLY | FaultKind.OVERWRITTEN_EARLY:
            overwrites = seen.problem == FaultKind.OVERWRITTEN_EARLY
            return faults.EarlyUse(**place, load=seen.other, distance=seen.detail, overwrites=overwrites)
        case FaultKind.GLOBAL_BOUNDS | FaultKind.SCRATCH_BOUNDS:
            access = access_of(program.instructions[seen.site])
            writes = access is not None and access.operation is not MemoryOperation.LOAD
            place |= {"address": seen.detail, "size": seen.size, "writes": writes}
            if seen.problem == FaultKind.SCRATCH_BOUNDS:
                return faults.OutOfBounds(**place, space="scratch")
            block = memory.find(seen.detail)
            sections = block.sections if block and writes else ()
            protected = any(each.start <= seen.detail < each.end and not each.writable for each in sections)
            return faults.OutOfBounds(
                **place, space="global", allocation=memory.nearest(seen.detail), read_only=protected
            )
        case FaultKind.LDS_BOUNDS:
            return faults.LdsOutOfRange(
                **place, address=seen.detail, size=seen.size, limit=abi.lds_bytes(launch)
            )
        case FaultKind.REGISTER_BOUNDS:
            return faults.RegisterOutOfRange(**place, register=registers.name(seen.detail))
        case FaultKind.TRAP:
            return faults.Trap(**place, code=program.instructions[seen.site]["simm16"].value & 0xFF)
        case FaultKind.RAN_OFF:
            return faults.RanOffCode(**place, address=program.exits[seen.site])
        case FaultKind.MISSING:
            return faults.MissingInstruction(**place, name=name_of(program.instructions[seen.site]))
    return faults.UninitializedUse(**place, load=seen.other, use=_USES[seen.problem])


def stop_for(fault: Fault) -> tuple[Stop, str] | None:
    """Why a fault ended the dispatch, also as a sentence; None if it is of a kind that does not."""
    match fault:
        case faults.Trap():
            return (
                Stop.TRAP,
                f"A wave trapped at {fault.site:#x}, as it does for a failed assert or an abort.",
            )
        case faults.RanOffCode():
            return (
                Stop.RAN_OFF_CODE,
                f"A wave left the kernel's code after the instruction at {fault.site:#x}.",
            )
        case faults.MissingInstruction():
            return (
                Stop.MISSING_INSTRUCTION,
                f"The emulator cannot execute {fault.name}, which a wave reached at {fault.site:#x}.",
            )
        case faults.Hang(unstarted=0):
            return (
                Stop.HANG,
                "The kernel hangs: every wave that is left spins for ever, or waits for one that does.",
            )
        case faults.Hang():
            return (
                Stop.HANG,
                f"The kernel hangs: its waves wait for ever, with {fault.unstarted:,} workgroups kept out.",
            )
        case faults.BudgetSpent():
            return _LIMITS[fault.limit]
    return None


def collect_footprint(
    workers: Sequence[EmulatorWorker], regions: Sequence[tuple[MappedAllocation, AllocationPart]]
) -> list[Touched]:
    found: dict[Allocation, list[list[range]]] = {}
    for worker in workers:
        for index, kind, ranges in worker.touched():
            block, section = regions[index]
            shift = section.start - block.allocation.address
            if not block.tool:
                shifted = (
                    [range(each.start + shift, each.stop + shift) for each in ranges] if shift else ranges
                )
                found.setdefault(block.allocation, [[] for _ in range(FOOTPRINTS)])[kind].extend(shifted)
    allocations = sorted(found, key=lambda allocation: allocation.address)
    return [Touched(each, *map(_merged, found[each])) for each in allocations]


def _merged(ranges: Iterable[range]) -> tuple[range, ...]:
    merged: list[range] = []
    for each in sorted(ranges, key=lambda each: each.start):
        if merged and each.start <= merged[-1].stop:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, each.stop))
        else:
            merged.append(each)
    return tuple(merged)

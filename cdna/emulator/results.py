"""Turns what the threads of a dispatch recorded into faults and footprints."""

from collections.abc import Iterable, Sequence
from typing import Any

from cdna.device import Allocation, Fault, Printed, Touched
from cdna.emulator import faults
from cdna.emulator.core.layout import FOOTPRINTS, FaultKind
from cdna.emulator.installed import observers
from cdna.emulator.memory import AllocationPart, MappedAllocation
from cdna.emulator.observer import Reported, RunningDispatch
from cdna.emulator.program import PreparedKernel, name_of
from cdna.emulator.worker import EmulatorWorker


def collect_faults(
    workers: Sequence[EmulatorWorker],
    run: RunningDispatch,
    program: PreparedKernel,
    printed: Sequence[Printed],
    last: Fault | None,
) -> list[Fault]:
    """One for each kind and pair of sites, in the order of the sites; then `last`."""
    alike: dict[tuple[int, int, int], list[Any]] = {}
    for worker in workers:
        for seen in worker.state.faults[: worker.state.fault_count]:
            alike.setdefault((seen.site, seen.kind, seen.other), []).append(seen)
    by_owner: dict[int, list[Reported]] = {}
    for (site, kind, other), instances in sorted(alike.items()):
        first = min(instances, key=lambda seen: seen.workgroup)
        reported = Reported(
            site=site,
            workgroup=run.launch.workgroup_at(first.workgroup),
            wave=first.wave,
            count=sum(seen.count for seen in instances),
            kind=kind if kind >= FaultKind.TRAP else kind & 0xFF,
            other=other,
            detail=first.detail,
            size=first.size,
        )
        by_owner.setdefault(kind >> 8, []).append(reported)
    found = [fault for each in observers() for fault in each.faults(by_owner.get(each.handle.index, ()), run)]
    found += [_own_fault(each, program, printed) for each in by_owner.get(FaultKind.TRAP >> 8, ())]
    found.sort(key=lambda fault: fault.site)
    return [*found, last] if last else found


def _own_fault(seen: Reported, program: PreparedKernel, printed: Sequence[Printed]) -> Fault:
    if seen.kind == FaultKind.RAN_OFF:
        return seen.to(faults.RanOffCode, address=program.exits[seen.site])
    instruction = program.instructions[seen.site]
    if seen.kind == FaultKind.MISSING:
        return seen.to(faults.MissingInstruction, name=name_of(instruction))
    message = next((each.text.strip() for each in reversed(printed) if each.error), "")
    return seen.to(faults.Trap, code=instruction["simm16"].value & 0xFF, message=message)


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

"""Maps what the emulator saw in a patched kernel back to the original's instructions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cdna.device import Allocation, Fault
from cdna.emulator import (
    EarlyUse,
    Hang,
    LdsOutOfRange,
    OutOfBounds,
    RegisterOutOfRange,
    UninitializedUse,
)
from engines.gaps import Gap, GapKind
from patcher.manifest import KernelMap


@dataclass(frozen=True)
class Added:
    """The addresses of all that the patcher has added to a kernel, as a container."""

    layout: KernelMap

    def __contains__(self, address: object) -> bool:
        layout = self.layout
        if not isinstance(address, int) or not layout.entry <= address < layout.end:
            return False
        group = bisect_right(layout.starts, address) - 1
        return group < 0 or not layout.places[group] <= address < layout.afters[group]


def in_original(
    faults: Sequence[Fault], layout: KernelMap, buffer: Allocation | None
) -> tuple[list[Fault], list[Gap]]:
    """The kernel's own faults at their original addresses, and a gap for each fault of a probe."""
    added = Added(layout)
    own: list[Fault] = []
    gaps: list[Gap] = []
    # A probe that copies a register which the kernel should not have named is not to blame for it.
    is_beyond = any(isinstance(each, RegisterOutOfRange) and each.site not in added for each in faults)
    for fault in faults:
        if isinstance(fault, RegisterOutOfRange) and fault.site in added and is_beyond:
            continue
        if fault.site in added and _is_probes_own(fault, added, buffer):
            where = layout.original_of(fault.site)
            gaps.append(GapKind.FAULTY_PROBE.gap(address=where, fault=type(fault).__name__))
        elif not _is_echo(fault, added):
            own.append(_moved(fault, layout))
    return own, gaps


def _is_probes_own(fault: Fault, added: Added, buffer: Allocation | None) -> bool:
    match fault:
        case EarlyUse():
            return fault.load in added
        case OutOfBounds():
            return buffer is not None and fault.allocation == buffer and fault.writes
    return isinstance(fault, RegisterOutOfRange)


def _is_echo(fault: Fault, added: Added) -> bool:
    """A probe that reads an instruction's operands or memory meets what the instruction then meets."""
    if isinstance(fault, UninitializedUse):
        return fault.site in added or fault.load in added
    return isinstance(fault, OutOfBounds | LdsOutOfRange) and fault.site in added


def _moved(fault: Fault, layout: KernelMap) -> Fault:
    def original(address: int) -> int:
        return layout.original_of(address) if layout.entry <= address < layout.end else address

    if isinstance(fault, EarlyUse | UninitializedUse):
        fault = replace(fault, load=original(fault.load))
    elif isinstance(fault, Hang):
        fault = replace(fault, waves=tuple(replace(wave, site=original(wave.site)) for wave in fault.waves))
    return replace(fault, site=original(fault.site))

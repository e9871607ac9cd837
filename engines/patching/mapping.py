"""Maps what the emulator saw in a patched kernel back to the original's instructions."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cdna.device import Allocation, Fault
from engines.checkers.bounds import RegisterOutOfRange
from engines.faults import Blame, CheckerFault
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

    def original(address: int) -> int:
        return layout.original_of(address) if layout.entry <= address < layout.end else address

    for fault in faults:
        if not isinstance(fault, CheckerFault):
            own.append(replace(fault, site=original(fault.site)))
        elif (blame := fault.blame(added, buffer)) is Blame.KERNEL:
            own.append(fault.moved(original))
        elif blame is Blame.PROBE and not (is_beyond and isinstance(fault, RegisterOutOfRange)):
            gaps.append(GapKind.FAULTY_PROBE.gap(address=original(fault.site), fault=type(fault).__name__))
    return own, gaps

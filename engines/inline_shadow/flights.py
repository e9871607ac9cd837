"""Bounds how many barriers an access can stay in flight across. For most it is none."""

from __future__ import annotations

from enum import IntEnum

from cdna.isa import wait_of
from cdna.isa.memory import LGKMCNT_MAX, VMCNT_MAX, Queue
from engines.sites import Class, Site, Sites

LONGEST = 15


class CompletionCounter(IntEnum):
    """What says that an access is complete."""

    NONE = 0  # it always is by the next barrier
    DS = 1
    VECTOR = 2
    FLAT = 3
    SCALAR = 4

    @property
    def code(self) -> int:
        """Two bits, which tell it from the other counters of its space."""
        return int(CompletionCounter.DS if self is CompletionCounter.SCALAR else self)


# Issuing more than a counter holds completes the oldest. FLAT and scalar accesses complete out of order.
CAPACITIES = {CompletionCounter.DS: LGKMCNT_MAX, CompletionCounter.VECTOR: VMCNT_MAX}
_COUNTERS = {queue: CompletionCounter[queue.name] for queue in Queue}


def counter_of(site: Site, sites: Sites) -> CompletionCounter:
    counter = _COUNTERS[site.access.queue] if site.access else CompletionCounter.NONE
    return (
        CompletionCounter.VECTOR
        if counter is CompletionCounter.FLAT and sites.graph.kernel.descriptor.tg_split
        else counter
    )


def left_by(site: Site, counter: CompletionCounter) -> int | None:
    """How many of the latest operations a wait leaves in flight; None if it completes none.

    Of a FLAT access this tells about the lanes in LDS.
    """
    wait = wait_of(site.instruction)
    if wait is None:
        return None
    if counter not in CAPACITIES:
        return None if wait.lgkmcnt else 0
    left = wait.vmcnt if counter is CompletionCounter.VECTOR else wait.lgkmcnt
    return left if left < CAPACITIES[counter] else None


def barriers_crossed(sites: Sites, start: Site) -> int:
    """The most on any path, up to LONGEST."""
    counter, (block, _) = counter_of(start, sites), sites.graph.locate(start.address)
    capacity, most = CAPACITIES.get(counter), 0
    may_skip = sites.program.modes(sites.graph).any  # and what VSKIP skips does not count
    seen: set[tuple[int, int, int]] = set()
    work = [(block.index, start.address, 0, 0)]
    while work and most < LONGEST:
        index, after, younger, crossed = work.pop()
        for site in sites.in_block[index]:
            if site.address <= after:
                continue
            if site.kind is Class.BARRIER:
                crossed += 1
                most = max(most, crossed)
            elif site.kind is Class.WAIT:
                left = left_by(site, counter)
                if left is not None and left <= younger:
                    break
            elif capacity and not may_skip and counter_of(site, sites) is counter:
                younger += 1
                if younger == capacity:
                    break
        else:
            for successor in sites.graph.blocks[index].successors:
                if (successor, younger, crossed) not in seen:
                    seen.add((successor, younger, crossed))
                    work.append((successor, -1, younger, crossed))
    return min(most, LONGEST)

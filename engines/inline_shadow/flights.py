"""Bounds how many barriers an access can stay in flight across. For most it is none."""

from enum import IntEnum

from cdna.isa import wait_of
from cdna.isa.waitcnt import IN_ORDER, WaitRule, counted_as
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


_RULES = {CompletionCounter[queue.name]: rule for queue, rule in IN_ORDER.items()}
CAPACITIES = {counter: rule.capacity for counter, rule in _RULES.items()}


def counter_of(site: Site, sites: Sites) -> CompletionCounter:
    if site.access is None:
        return CompletionCounter.NONE
    return CompletionCounter[counted_as(site.access.queue, bool(sites.graph.kernel.descriptor.tg_split)).name]


def left_by(site: Site, counter: CompletionCounter) -> int | None:
    """`WaitRule.left_by` for a site, which may be no wait. For FLAT this tells about the LDS lanes."""
    wait = wait_of(site.instruction)
    return None if wait is None else _RULES.get(counter, WaitRule.LGKMCNT_ZERO).left_by(wait)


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

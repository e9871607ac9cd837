"""Tells from the code alone whether any flag can have been written after an access."""

from collections.abc import Collection
from functools import cached_property

from cdna.isa.memory import MemoryOperation, Scope
from engines.inline_shadow.touches import hears, tells
from engines.sites import Class, Site, Sites

_MANY = 32  # barriers, as in a loop


class Flags:
    """Only the sites that ran count."""

    def __init__(self, sites: Sites, executed: Collection[int]) -> None:
        self._sites, self._ran = sites, [sites.at[address] for address in executed]
        self._writes = [site for site in self._ran if tells(site, sites)]

    @property
    def are_written(self) -> bool:
        return bool(self._writes)

    @cached_property
    def are_released(self) -> bool:
        """Whether a write-back ran, which completes the stores of other waves too."""
        fences = (site.access for site in self._ran if site.access and site.kind is Class.FENCE)
        return any(each.operation is MemoryOperation.WRITE_BACK and each.scope & Scope.SC1 for each in fences)

    def may_be_one(self, *pair: Site) -> bool:
        """Whether two `volatile` accesses may be to a flag, which some other site reads as one."""
        volatile = self._sites.volatile
        heard = any(hears(site, self._sites) and site.address not in volatile for site in self._ran)
        return heard and all(site.address in volatile for site in pair)

    def may_follow(self, site: Site) -> bool:
        """Whether its own wave may write a flag with it, or later."""
        block, _ = self._sites.graph.locate(site.address)
        in_block = any(site.address <= each.address < block.end for each in self._writes)
        return in_block or not self._leading.isdisjoint(block.successors)

    def may_publish(self, site: Site, barriers: int) -> bool:
        """To another workgroup, if its wave had passed so many barriers. A later one passes it on to the
        other waves, even if its own has ended by then.
        """
        if not any(each.may_touch_global for each in self._writes):
            return False
        return self.may_follow(site) or self._most_barriers > min(barriers, _MANY - 1)

    @cached_property
    def _most_barriers(self) -> int:
        """That a wave can pass before it writes a flag, up to _MANY."""
        graph, writes, most = self._sites.graph, {site.address for site in self._writes}, 0
        before = dict.fromkeys(graph.entries, 0)
        work = list(before)
        while work:
            index = work.pop()
            passed = before[index]
            for site in self._sites.in_block[index]:
                passed = min(passed + (site.kind is Class.BARRIER), _MANY)
                most = max(most, passed * (site.address in writes))
            for successor in graph.blocks[index].successors:
                if before.get(successor, -1) < passed:
                    before[successor] = passed
                    work.append(successor)
        return most

    @cached_property
    def _leading(self) -> set[int]:
        """The blocks from whose start a flag's write can be reached."""
        graph = self._sites.graph
        found = {graph.locate(site.address)[0].index for site in self._writes}
        work = list(found)
        while work:
            fresh = set(graph.blocks[work.pop()].predecessors) - found
            found |= fresh
            work += fresh
        return found

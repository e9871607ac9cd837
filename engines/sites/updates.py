"""Finds plain read-modify-writes, such as `*p += x` or `if (x > *p) *p = x`, to tell a lost update."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from cdna.flow import Graph, loops
from cdna.isa import Flow, registers
from engines.sites.origins import address_mask, inputs, reads_memory, slice_of
from engines.sites.site import Class, Role, Site
from engines.sites.sums import overlap

_NEIGHBOURS = 48  # loads before a store, or stores after a load, that may be its other half


@dataclass(frozen=True)
class Update:
    """A store whose value, or whose being made, depends on a load from the same address."""

    load: int
    store: int
    narrowed: bool  # some other condition lets fewer threads store than load


class Updates:
    def __init__(self, graph: Graph, sites: Mapping[int, Site]) -> None:
        self._graph, self._sites = graph, sites
        self.of = cache(self._of)

    def is_lost(self, first: int, second: int, one_workgroup: bool) -> bool:
        """Whether a race between two accesses needs an atomic, because a barrier could not cure it."""
        one, other = self.of(first), self.of(second)
        if one is None or other is None:
            return False
        if not one_workgroup or (self.is_indirect(one.store) and self.is_indirect(other.store)):
            return True
        # Threads that take turns at an element, as in a sort or an FFT, only lack a barrier between turns.
        return one == other and (first == second or not one.narrowed) and not self._moves(one)

    def _of(self, address: int) -> Update | None:
        """The update that an access is half of."""
        site = self._sites.get(address)
        if site is None or site.role is Role.KERNARG or site.kind not in (Class.LOAD, Class.STORE):
            return None
        sites = self._sites.values()
        if site.kind is Class.LOAD:
            pairs = [(site, it) for it in sites if it.kind is Class.STORE and it.address > address]
        else:
            pairs = [(it, site) for it in sites if it.kind is Class.LOAD and it.address < address][::-1]
        return next(filter(None, (self._between(*pair) for pair in pairs[:_NEIGHBOURS])), None)

    def _between(self, load: Site, store: Site) -> Update | None:
        spaces = (load.may_touch_lds and store.may_touch_lds) or (
            load.may_touch_global and store.may_touch_global
        )
        if not spaces or not overlap(self._graph, load.address, store.address):
            return None
        derived, decides, narrowed = load.instruction.writes, False, False
        for address, each in self._graph:
            if load.address < address < store.address:
                depends = bool(inputs(each) & derived & ~registers.EXEC_MASK)
                if each.flow is Flow.BRANCH or each.writes & registers.EXEC_MASK:
                    decides |= depends
                    narrowed |= not depends and each.mnemonic != "s_cbranch_execz"
                derived = derived | each.writes if depends else derived & ~each.writes
        data = store.instruction.reads & ~address_mask(store.instruction) & ~registers.EXEC_MASK
        return Update(load.address, store.address, narrowed) if decides or data & derived else None

    def _address_slice(self, access: int) -> list[int]:
        mask = address_mask(self._sites[access].instruction)
        return list(slice_of(self._graph, access, mask, lambda _, each: not reads_memory(each)))

    def is_indirect(self, access: int) -> bool:
        """Whether data picks the element, as in a histogram or a scatter."""
        sites = (self._sites.get(address) for address in self._address_slice(access))
        return any(it and it.observes and not it.instruction.mnemonic.startswith("s_") for it in sites)

    def _moves(self, update: Update) -> bool:
        """Whether a loop around the update computes a new address for each round."""
        own = self._graph.locate(update.store)[0].index
        around = {index for loop in loops(self._graph) if own in loop.blocks for index in loop.blocks}
        return any(self._graph.locate(at)[0].index in around for at in self._address_slice(update.store))

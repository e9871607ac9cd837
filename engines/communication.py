"""Tells whether a kernel's waves pass values to each other through flags, so that their order matters."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

from cdna.codeobject import Kernel
from cdna.device import Touched
from engines.sites import Class, Role, Site, Sites


def reads_flag(site: Site) -> bool:
    """Whether a site may tell its wave what another wave has published."""
    return site.role in (Role.FLAG, Role.POLL) and site.observes


@dataclass
class Communication:
    """What is known of one kernel. `observe` sets the two fields for its latest dispatch."""

    readers: tuple[Site, ...] | None  # of flags; None if the code cannot be followed
    possible: bool  # by the code alone
    through_lds: bool = False
    through_global: bool = False

    @classmethod
    def of(cls, sites: Sites | None) -> Communication:
        if sites is None:
            return cls(None, possible=True)
        readers = tuple(filter(reads_flag, sites))
        # A plain store to a flag in global memory is a race in any order.
        signals = any(site.role is Role.FLAG and site.kind is not Class.LOAD for site in sites)
        return cls(readers, any(signals or site.may_touch_lds for site in readers))

    def observe(self, recorded: Set[int], footprint: Sequence[Touched]) -> None:
        """Scope bits also serve as cache hints, so a load counts only if the kernel writes what it reads."""
        ran = [site for site in self.readers or () if site.address in recorded]
        in_global = [site for site in ran if site.may_touch_global]
        self.through_lds = any(site.may_touch_lds for site in ran)
        loads = self.readers is None or bool(in_global)
        fetches = self.readers is None or any(site.kind is Class.ATOMIC for site in in_global)
        self.through_global = any(
            (fetches and each.updated) or (loads and _overlap(each.read, each.written + each.updated))
            for each in footprint
        )


@runtime_checkable
class SeesCommunication(Protocol):
    """A session whose engine sees every access, so that its verdict on one order is complete."""

    def communication(self, kernel: Kernel) -> Communication: ...


def _overlap(sorted_ranges: Sequence[range], others: Iterable[range]) -> bool:
    starts = [each.start for each in sorted_ranges]
    before = ((bisect_left(starts, other.stop), other) for other in others)
    return any(count and sorted_ranges[count - 1].stop > other.start for count, other in before)

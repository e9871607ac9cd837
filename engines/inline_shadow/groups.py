"""Says which accesses one probe may check together, ahead of some of them or after."""

from collections.abc import Hashable

from cdna.isa.memory import AddressMode
from engines.inline_shadow import progress
from engines.inline_shadow.layout import Shadow
from engines.inline_shadow.touches import hears, tells
from engines.patching.groups import Member
from engines.sites import Class, Site

_MOST_IN_LDS = 16
MOST_IN_GLOBAL = 4  # each takes five VGPRs
_ORDERING = (Class.BARRIER, Class.FENCE, Class.UNCLASSIFIED)


class ShadowGrouping:
    """The members of a group differ only in their registers and offsets. In LDS they share a base."""

    def __init__(self, shadow: Shadow) -> None:
        self._shadow = shadow

    def kind(self, member: Member) -> Hashable | None:
        access, touches = member.site.access, self._shadow.touches.get(member.site.address)
        if access is None or touches is None:
            return None
        base = access.vaddr.number if access.mode is AddressMode.DS and access.vaddr else None
        shape = access.mode, access.width, access.scope, access.idxen, len(access.pieces)
        return *touches, *shape, base, self._orders(member.site)

    def most(self, site: Site) -> int:
        access, shadow = site.access, self._shadow
        assert access is not None
        if self._orders(site) or site.kind is Class.ATOMIC:
            return 1
        if access.mode is AddressMode.DS:
            return _MOST_IN_LDS // len(access.pieces)
        is_wide = any(map(shadow.is_wide, shadow.touches[site.address]))
        is_vector = access.mode in (AddressMode.GLOBAL, AddressMode.BUFFER)
        return MOST_IN_GLOBAL if is_vector and (is_wide or access.to_lds) else 1

    def separates(self, first: Site, site: Site) -> bool:
        """Keys hold places on counters, and a wave's store must be seen before its next access there."""
        if self._orders(site) or progress.count(site, self._shadow):
            return True
        ours, theirs = (self._shadow.touches.get(each.address, ()) for each in (first, site))
        return any(a.space is b.space and (a.use.writes or b.use.writes) for a in ours for b in theirs)

    def _orders(self, site: Site) -> bool:
        sites = self._shadow.sites
        return site.kind in _ORDERING or tells(site, sites) or hears(site, sites)

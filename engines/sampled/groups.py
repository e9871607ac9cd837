"""Says which accesses share one sampling decision."""

from collections.abc import Hashable

from engines.patching.groups import Member
from engines.sampled.uses import has_value, spaces_of, use_of
from engines.sites import Class, Site, Sites

_LARGEST = 16


class SampleGrouping:
    """The members of a group use the same watchpoints, and nothing between them orders waves."""

    def __init__(self, sites: Sites) -> None:
        self._most = 1 if sites.synchronizing else _LARGEST  # any wait may complete an acquire

    def kind(self, member: Member) -> Hashable | None:
        use = use_of(member.site)
        return None if use is None else (use, spaces_of(member.site), has_value(member.site))

    def most(self, site: Site) -> int:
        return self._most

    def separates(self, first: Site, site: Site) -> bool:
        return site.kind is Class.BARRIER

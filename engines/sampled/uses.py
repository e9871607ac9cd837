"""What an access does to memory, as far as watchpoints tell accesses apart."""

from enum import IntFlag

from cdna.events import Effect, Space
from engines.memory_model import conflicts, traits_of
from engines.sites import Class, Role, Site


class WatchUse(IntFlag):
    READ = 1
    WRITE = 2
    ATOMIC_READ = 4
    ATOMIC_WRITE = 8


_TRAITS = {
    WatchUse.READ: traits_of(Effect.LOAD),
    WatchUse.WRITE: traits_of(Effect.STORE),
    WatchUse.ATOMIC_READ: traits_of(Effect.FAILED_EXCHANGE),
    WatchUse.ATOMIC_WRITE: traits_of(Effect.UPDATE),
}
CONFLICTS = {
    use: WatchUse(sum(other for other in WatchUse if conflicts(_TRAITS[use], _TRAITS[other], True)))
    for use in WatchUse
}


def use_of(site: Site) -> WatchUse | None:
    """None for a site that is never watched. Of a direct-to-LDS load, the write is."""
    if site.access is None or not site.touches_memory or site.role not in (Role.DATA, Role.FLAG):
        return None
    if site.access.to_lds:
        return WatchUse.WRITE
    if site.role is Role.FLAG:
        # A compare-exchange may fail, and then it only reads.
        return WatchUse.ATOMIC_READ if site.kind is Class.LOAD or site.compares else WatchUse.ATOMIC_WRITE
    return WatchUse.READ if site.kind is Class.LOAD else WatchUse.WRITE


def spaces_of(site: Site) -> tuple[Space, ...]:
    """Those in which it is watched."""
    if site.access is not None and site.access.to_lds:
        return (Space.LDS,)
    return (Space.LDS,) * site.may_touch_lds + (Space.GLOBAL,) * site.may_touch_global


def has_value(site: Site) -> bool:
    """Whether an equal value excuses it against another such site."""
    return site.kind is Class.STORE or bool(site.access and site.access.to_lds)

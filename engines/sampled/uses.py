"""What an access does to memory, as far as watchpoints tell accesses apart."""

from __future__ import annotations

from enum import IntFlag

from engines.sites import Class, Role, Site


class Use(IntFlag):
    READ = 1
    WRITE = 2
    ATOMIC_READ = 4
    ATOMIC_WRITE = 8


CONFLICTS = {
    Use.READ: Use.WRITE | Use.ATOMIC_WRITE,
    Use.WRITE: Use.READ | Use.WRITE | Use.ATOMIC_READ | Use.ATOMIC_WRITE,
    Use.ATOMIC_READ: Use.WRITE,
    Use.ATOMIC_WRITE: Use.READ | Use.WRITE,
}


def use_of(site: Site) -> Use | None:
    """None for a site that is never watched. Of a direct-to-LDS load, the write is."""
    if site.access is None or not site.touches_memory or site.role not in (Role.DATA, Role.FLAG):
        return None
    if site.access.to_lds:
        return Use.WRITE
    if site.role is Role.FLAG:
        # A compare-exchange may fail, and then it only reads.
        return Use.ATOMIC_READ if site.kind is Class.LOAD or site.compares else Use.ATOMIC_WRITE
    return Use.READ if site.kind is Class.LOAD else Use.WRITE


def has_value(site: Site) -> bool:
    """Whether an equal value excuses it against another such site."""
    return site.kind is Class.STORE or bool(site.access and site.access.to_lds)

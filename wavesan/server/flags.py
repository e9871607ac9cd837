"""Whether a kernel may synchronize through memory with the host or another kernel, behind HIP's back."""

from __future__ import annotations

from functools import lru_cache

from cdna.codeobject import CodeObject
from cdna.flow import FlowError
from cdna.isa.memory import Scope
from engines.analysis import shared_program, shared_sites
from engines.sites import Class, Site


def uses_flags(code: CodeObject, kernel: str) -> bool:
    """It has an atomic or an access with scope bits in global memory, or its code cannot be followed."""
    sites = _flag_sites(code, kernel)
    return sites is None or bool(sites)


def signals(code: CodeObject, kernel: str) -> bool:
    """It has an atomic, or a store that is visible at once outside its compute unit."""
    return any(
        site.kind is Class.ATOMIC or (site.kind is Class.STORE and _leaves_the_unit(site))
        for site in _flag_sites(code, kernel) or ()
    )


def listens(code: CodeObject, kernel: str) -> bool:
    """It has a load that could poll for another's store."""
    return any(site.kind is Class.LOAD and _leaves_the_unit(site) for site in _flag_sites(code, kernel) or ())


def _leaves_the_unit(site: Site) -> bool:
    return site.access is not None and Scope.SC1 in site.access.scope


@lru_cache(maxsize=1024)
def _flag_sites(code: CodeObject, kernel: str) -> tuple[Site, ...] | None:
    try:
        sites = shared_sites(shared_program(code), kernel)
    except FlowError:
        return None
    return tuple(
        site
        for site in sites
        if site.may_touch_global and site.access and (site.kind is Class.ATOMIC or site.access.scope)
    )

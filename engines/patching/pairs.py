"""Explains two accesses that probes found in conflict, in the same words as the ordering model's races."""

from cdna.events import Space
from cdna.isa.memory import Scope
from engines.findings import Finding
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import Actor, Conflict
from engines.patching.report_buffer import Hit
from engines.patching.report_session import split
from engines.races import Explainer
from engines.sites import Class, Site


def explain_pair(
    explainer: Explainer, other: Site, who: int, hit: Hit, fault: MissingEdge | None = None
) -> Finding:
    """`who` made the earlier access, at `other`. With no `fault`, nothing at all separates the two."""
    earlier, later = _actor(other, who, hit.in_lds), _actor(hit.site, hit.who, hit.in_lds)
    if fault is None and earlier.workgroup == later.workgroup:
        fault = MissingEdge.BARRIER
    elif (
        fault is None
        and earlier.traits & later.traits & AccessTrait.ATOMIC_IN_GROUP
        and _is_narrow(other, hit.site)
    ):
        fault = MissingEdge.SCOPE
    elif fault is None:
        fault = (
            MissingEdge.ATOMICITY
            if (earlier.traits | later.traits) & AccessTrait.UPDATES
            else MissingEdge.ORDERING
        )
    space, address = (Space.LDS, hit.address & 0xFFFFFFFF) if hit.in_lds else (Space.GLOBAL, hit.address)
    size = min(site.access.width for site in (other, hit.site) if site.access)
    return explainer.finding(Conflict(earlier, later, fault, space, address, size, None, hit.times))


def _is_narrow(*sites: Site) -> bool:
    return any(site.access and site.access.scope == Scope.SC0 for site in sites)


def _actor(site: Site, who: int, in_lds: bool) -> Actor:
    assert site.access is not None
    traits = AccessTrait(0)
    if site.kind is Class.ATOMIC:
        traits = AccessTrait.WRITES | AccessTrait.UPDATES
    elif site.kind is Class.STORE or (in_lds and site.access.to_lds):
        traits = AccessTrait.WRITES
    if site.kind is Class.ATOMIC or site.access.scope:
        traits |= AccessTrait.ATOMIC_IN_GROUP
    return Actor(site.address, *split(who), site.access.queue, traits)

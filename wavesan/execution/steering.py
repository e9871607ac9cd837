"""Chooses the schedules that may show a finding. Each steers at the finding's own instructions."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import islice

from cdna.codeobject import CodeObject
from cdna.device import KernelSite, Schedule
from cdna.isa import access_of
from cdna.isa.memory import MemoryOperation, Queue
from engines.findings import Finding, FindingKind, Missing
from engines.locations import address_of, instruction_at
from engines.sites import Class, Role, Site, Sites

_NEAR_SITES = 3
_KINDS = (FindingKind.RACE, FindingKind.MISSING_WAIT, FindingKind.UNINITIALIZED_READ)
# With these, the waves already run in the right order, and it is the data that may come late.
_OF_VISIBILITY = (Missing.WAIT, Missing.RELEASE, Missing.ACQUIRE, Missing.SCOPE)


def ways_to_steer(finding: Finding, code: CodeObject, known: Sites | None, base: Schedule) -> list[Schedule]:
    """The likeliest come first. Each is worth trying with several seeds, which also pick the garbage."""
    if finding.kind not in _KINDS:
        return []
    plain = replace(base, hostile=base.hostile or finding.missing is Missing.WAIT)
    if finding.kind is FindingKind.UNINITIALIZED_READ or finding.space == "register":
        return [plain]
    site = partial(KernelSite, finding.accesses[0].kernel)
    own = list(dict.fromkeys(site(address_of(code, each)) for each in finding.accesses))
    near = list(map(site, _synchronization(finding, code, known))) if known else []
    values = [way for each in own for way in _steering_values(finding, code, base, each)]
    delays = [replace(plain, delay=each) for each in dict.fromkeys([*own, *near])]
    both = [replace(way, delay=each) for each in dict.fromkeys([*near, *own]) for way in values]
    if finding.missing in _OF_VISIBILITY or _in_one_wave(finding):
        return [*values, *delays, *both]
    return [*delays, *values, *both]


def _synchronization(finding: Finding, code: CodeObject, sites: Sites) -> Iterator[int]:
    """Where a wave must pause for an access to be left in flight, or a fence to come too early or late."""
    place = address_of(code, finding.place) if finding.place else None
    if place not in sites.at or finding.missing not in _OF_VISIBILITY:
        return
    assert place is not None
    if finding.missing in (Missing.ACQUIRE, Missing.SCOPE):
        flags = (site for site in sites if site.role is Role.FLAG and site.observes and site.may_touch_global)
        yield from sorted((site.address for site in flags), key=lambda it: abs(it - place))[:_NEAR_SITES]
    else:
        following = (site for site in _following(sites, place) if site.kind in (Class.WAIT, Class.FENCE))
        yield from (site.address for site in islice(following, _NEAR_SITES))


def _following(sites: Sites, address: int) -> Iterator[Site]:
    """The sites that a wave can come to next, those of the nearest blocks first."""
    block, _ = sites.graph.locate(address)
    yield from (site for site in sites.in_block[block.index] if site.address > address)
    reached = list(block.successors)
    for index in reached:
        yield from sites.in_block[index]
        reached += [each for each in sites.graph.blocks[index].successors if each not in reached]


def _in_one_wave(finding: Finding) -> bool:
    return len({(each.workgroup, each.wave) for each in finding.accesses}) == 1


def _steering_values(
    finding: Finding, code: CodeObject, usual: Schedule, at: KernelSite
) -> Iterator[Schedule]:
    instruction = instruction_at(code, at.site)
    if not (access := access_of(instruction) if instruction else None):
        return
    if access.operation is MemoryOperation.STORE and _in_one_wave(finding):
        yield replace(usual, winner=at)
    elif access.queue is Queue.DS and not _in_one_wave(finding):
        yield replace(usual, late=at, hostile=False)
    elif access.operation is MemoryOperation.LOAD and finding.space == "global":
        yield replace(usual, stale=at)

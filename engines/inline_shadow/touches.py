"""Describes what a site does to each memory space, in the classes of access that the shadow tells apart."""

from __future__ import annotations

from collections.abc import Iterator
from enum import IntEnum
from functools import cache
from typing import NamedTuple

from cdna.events import Effect, Space
from cdna.isa import MemoryAccess
from cdna.isa.memory import Scope
from engines import memory_model
from engines.memory_model import ATOMICITY, WIDEST_ATOMIC, AccessTrait, traits_of
from engines.sites import Class, Role, Site, Sites

_EFFECTS = {Class.LOAD: Effect.LOAD, Class.STORE: Effect.STORE, Class.ATOMIC: Effect.UPDATE}
_ROLES = {Role.POLL: AccessTrait.POLL, Role.SEED: AccessTrait.SEED}


class Reach(IntEnum):
    """Towards whom an access is atomic."""

    NONE = 0
    WORKGROUP = 1
    ALL = 2


class ShadowUse(NamedTuple):
    """Accesses of one use are alike to the rules, and share a plane of the shadow."""

    kind: Class
    reach: Reach = Reach.NONE
    excuse: Role = Role.DATA  # or POLL or SEED
    lingers: bool = False  # it is in LDS, and may still be in flight at a barrier
    volatile: bool = False

    @property
    def writes(self) -> bool:
        return self.kind is not Class.LOAD

    @property
    def stores(self) -> bool:
        """Whether it has a value, which excuses it against an equal one."""
        return self.kind is Class.STORE

    @property
    def is_plain_store(self) -> bool:
        return self.stores and self.reach is Reach.NONE

    @property
    def traits(self) -> AccessTrait:
        traits = traits_of(_EFFECTS[self.kind]) & ~ATOMICITY | _ROLES.get(self.excuse, 0)
        traits |= AccessTrait.VOLATILE if self.volatile else 0
        return traits | (0, AccessTrait.ATOMIC_IN_GROUP, ATOMICITY)[self.reach]

    def conflicts(self, other: ShadowUse, other_workgroup: bool = True) -> bool:
        return _conflicts(self, other, other_workgroup)


@cache
def _conflicts(first: ShadowUse, second: ShadowUse, other_workgroup: bool) -> bool:
    return memory_model.conflicts(first.traits, second.traits, other_workgroup)


PLAIN_LOAD = ShadowUse(Class.LOAD)


class SpaceAccess(NamedTuple):
    """What a site does to one space."""

    space: Space
    use: ShadowUse
    width: int
    whole_at: int = 1  # the alignment without which scope bits do not make it atomic
    is_delivery: bool = False  # the write of a direct-to-LDS load
    if_equal: bool = False  # the write of a compare-exchange, in the lanes where it succeeds

    @property
    def torn(self) -> ShadowUse | None:
        """Its use in lanes that lack that alignment."""
        return self.use._replace(reach=Reach.NONE) if self.whole_at > 1 else None


def touches_of(site: Site, lingers: bool, volatile: bool) -> Iterator[SpaceAccess]:
    access = site.access
    if access is None or not site.touches_memory or site.role is Role.KERNARG:
        return
    if site.may_touch_global:
        excuse = Role.SEED if site.role is Role.SEED else Role.DATA
        yield from _in_space(Space.GLOBAL, ShadowUse(site.kind, excuse=excuse, volatile=volatile), access)
    if site.may_touch_lds:
        excuse = site.role if site.role in (Role.POLL, Role.SEED) else Role.DATA
        yield from _in_space(Space.LDS, ShadowUse(site.kind, Reach.NONE, excuse, lingers, volatile), access)
    if access.to_lds:
        yield SpaceAccess(
            Space.LDS, ShadowUse(Class.STORE, lingers=lingers), access.lds_width, is_delivery=True
        )


def _in_space(space: Space, use: ShadowUse, access: MemoryAccess) -> Iterator[SpaceAccess]:
    if use.kind is Class.ATOMIC:
        use, compares = use._replace(reach=Reach.ALL), access.compared is not None
        if compares:
            yield SpaceAccess(space, use._replace(kind=Class.LOAD), access.width)
        yield SpaceAccess(space, use, access.width, if_equal=compares)
    elif access.scope and access.width <= WIDEST_ATOMIC:
        reach = Reach.ALL if access.scope & Scope.SC1 or space is Space.LDS else Reach.WORKGROUP
        yield SpaceAccess(
            space, use._replace(reach=reach), access.width, 4 if access.width == 12 else access.width
        )
    else:
        yield SpaceAccess(space, use, access.width)


def hears(site: Site, sites: Sites) -> bool:
    """Whether it may read a flag."""
    is_flag = site.address in sites.synchronizing and site.kind is not Class.STORE
    return is_flag and (site.observes or site.compares)


def tells(site: Site, sites: Sites) -> bool:
    """Whether it may write a flag that some wave reads."""
    if site.access is not None and site.access.to_lds:
        return bool(sites.polls)
    return site.address in sites.synchronizing and site.kind is not Class.LOAD

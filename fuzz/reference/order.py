"""The happens-before relation, as explicit sets of the accesses that precede a point in a wave."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from cdna.events import Effect, Queue, Scope, Space
from fuzz.reference.stream import LaneAccesses, ReferenceStep

_ATOMIC_WIDTHS = (1, 2, 4, 8, 16)


class Cache(NamedTuple):
    """An invalidation helps only the waves that share the cache, by whatever way they hear of it."""

    level: str
    workgroup: int
    wave: int | None  # None if the workgroup shares it


def caches_of(step: ReferenceStep, tgsplit: bool) -> tuple[Cache, Cache, Cache]:
    """A wave's L2, L1 and scalar cache."""
    group, owner = step.workgroup, step.wave if tgsplit else None
    return Cache("L2", group, None), Cache("L1", group, owner), Cache("scalar", group, owner)


@dataclass(frozen=True, eq=False)
class ReferenceAccess:
    number: int  # its bit in a set of accesses
    step: ReferenceStep
    touch: LaneAccesses
    is_first: bool  # a store to bytes of LDS that nothing has touched

    @property
    def bit(self) -> int:
        return 1 << self.number

    @property
    def origin(self) -> object:
        """Of two accesses to a byte with one origin, the later stands for both. Stores differ by value."""
        step, effect = self.step, self.touch.effect
        return self.number if effect is Effect.STORE else (step.workgroup, step.wave, step.site, effect)

    @property
    def writes(self) -> bool:
        return self.touch.effect not in (Effect.LOAD, Effect.FAILED_EXCHANGE)

    @property
    def is_atomic_instruction(self) -> bool:
        return self.touch.effect not in (Effect.LOAD, Effect.STORE)

    @property
    def is_marked(self) -> bool:
        """Whether its encoding makes it a flag's access."""
        return self.is_atomic_instruction or bool(self.step.scope)

    @property
    def is_scalar(self) -> bool:
        return self.step.queue is Queue.SCALAR

    @property
    def bypasses_caches(self) -> bool:
        return self.is_atomic_instruction or Scope.SC1 in self.step.scope

    def beside(self, other: ReferenceAccess) -> bool:
        return self.step.workgroup == other.step.workgroup

    def same_wave(self, other: ReferenceAccess) -> bool:
        return self.beside(other) and self.step.wave == other.step.wave

    def atomic_towards(self, other: ReferenceAccess) -> bool:
        whole = self.touch.aligned and self.touch.width in _ATOMIC_WIDTHS
        covers = Scope.SC1 in self.step.scope or (Scope.SC0 in self.step.scope and self.beside(other))
        return self.is_atomic_instruction or (whole and covers)


@dataclass(frozen=True)
class HappensBefore:
    """Sets of accesses, as bits, of which each fact has held before some point in a wave."""

    issued: int = 0
    complete: int = 0
    published: int = 0  # it has left its workgroup's caches, or it was a load and is over
    fresh: Mapping[Cache, int] = field(default_factory=dict)  # then this cache was invalidated

    def __or__(self, other: HappensBefore) -> HappensBefore:
        fresh = {cache: self.fresh_in(cache) | other.fresh_in(cache) for cache in {*self.fresh, *other.fresh}}
        return HappensBefore(
            self.issued | other.issued,
            self.complete | other.complete,
            self.published | other.published,
            fresh,
        )

    def fresh_in(self, cache: Cache) -> int:
        return self.fresh.get(cache, 0)


def ordered(first: ReferenceAccess, second: ReferenceAccess, known: HappensBefore, tgsplit: bool) -> bool:
    """The table of edges. `known` is what the second's wave knew as it issued it."""
    fresh_l2, fresh_l1, fresh_scalar = map(known.fresh_in, caches_of(second.step, tgsplit))

    def among(accesses: int) -> bool:
        return bool(accesses >> first.number & 1)

    if first.touch.space is Space.LDS:
        return among(known.complete)
    if second.is_scalar and not second.writes and not first.is_scalar:
        if not (among(known.complete) and (second.bypasses_caches or among(fresh_scalar))):
            return False
        if first.beside(second):
            return True
    if not first.beside(second):
        if not among(known.published):
            return False
        if first.is_atomic_instruction and second.writes:
            return True
        past_l1 = among(fresh_l1) or second.is_scalar or second.is_marked
        return not first.writes or second.bypasses_caches or (among(fresh_l2) and past_l1)
    if tgsplit:
        return among(known.complete) and (not first.writes or second.is_marked or among(fresh_l1))
    # The shared L1 keeps the order of issue, but a scalar access does not pass through it.
    return among(known.complete if first.is_scalar else known.issued)

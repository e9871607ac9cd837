"""The conflict rule that every engine shares. docs/reference/memory-model.md states it in words.

The functions on traits do not branch, so they take the run-time values of native code as well as numbers.
"""

from enum import IntEnum, IntFlag

from cdna.events import Effect, Scope

WIDEST_ATOMIC = 16  # bytes of a load or store that scope bits can make atomic


class AccessTrait(IntFlag):
    """The properties of an access that the rules depend on."""

    WRITES = 1
    UPDATES = 2  # a read-modify-write
    ATOMIC_IN_GROUP = 4
    ATOMIC = 8  # towards every wave
    PAST_L1 = 16  # it has a scope bit
    COHERENT = 32  # sc1, glc or a read-modify-write: no cache of its own stands in the way
    POLL = 64
    SEED = 128
    HAS_VALUE = 256
    VOLATILE = 512  # its scope bits come from `volatile`, and it is not known to act as a flag
    FIRST = 1024  # the first store to a dword of LDS, which a poll must follow
    READS_BACK = 2048  # a load of global bytes that its own workgroup has stored, in a kernel with no flag


ATOMICITY = AccessTrait.ATOMIC | AccessTrait.ATOMIC_IN_GROUP


class MissingEdge(IntEnum):
    """Why two accesses are not ordered. Where one pair of sites shows several, the highest is kept."""

    NONE = 0
    ORDERING = 1
    ATOMICITY = 2
    BARRIER = 3
    RELEASE = 4
    ACQUIRE = 5
    SCOPE = 6
    WAIT = 7
    OWN_WAIT = 8  # a wave reads what its own access has yet to deliver
    LANES = 9  # lanes of one store disagree


def traits_of(effect: Effect, scope: Scope = Scope.NONE, in_lds: bool = False) -> AccessTrait:
    """The traits of an aligned access, apart from those that its role and its value give it."""
    traits = AccessTrait(0) if effect in (Effect.LOAD, Effect.FAILED_EXCHANGE) else AccessTrait.WRITES
    if effect >= Effect.UPDATE:
        traits |= AccessTrait.UPDATES if traits else 0
        scope = Scope.SC1
    if scope:
        traits |= AccessTrait.PAST_L1 | AccessTrait.ATOMIC_IN_GROUP
        if scope & Scope.SC1 or in_lds:
            traits |= AccessTrait.COHERENT | AccessTrait.ATOMIC
    return traits


def _may_precede(one: int, other: int) -> bool:
    """False if `one` is a read whose role lets it meet `other` in either order."""
    polls = (one & AccessTrait.POLL == 0) | (
        other & (AccessTrait.WRITES | AccessTrait.FIRST) != AccessTrait.WRITES
    )
    return polls & ((one & AccessTrait.SEED == 0) | (other & AccessTrait.UPDATES == 0))


def _overwrites(one: int, other: int) -> bool:
    """Whether `one` is a `volatile` store that can undo `other`, a read-modify-write."""
    volatile_store = AccessTrait.VOLATILE | AccessTrait.WRITES
    return (one & volatile_store == volatile_store) & (other & AccessTrait.UPDATES != 0)


def conflicts(first: int, second: int, other_workgroup: bool) -> bool:
    """Whether two waves' accesses to one byte, which have these traits, need an order."""
    both = first & second
    plain = (both & AccessTrait.ATOMIC == 0) & ((both & AccessTrait.ATOMIC_IN_GROUP == 0) | other_workgroup)
    plain |= (both & AccessTrait.VOLATILE != 0) | _overwrites(first, second) | _overwrites(second, first)
    writes = (first | second) & AccessTrait.WRITES != 0
    return writes & plain & _may_precede(first, second) & _may_precede(second, first)

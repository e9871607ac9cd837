"""Classifies one memory or synchronization instruction, which is called a site."""

from __future__ import annotations

from enum import StrEnum
from functools import cache
from typing import NamedTuple

from cdna.isa import File, Instruction, MemoryAccess, access_of, registers, wait_of
from cdna.isa.memory import AddressMode, MemoryOperation, Scope


class Class(StrEnum):
    LOAD = "load"
    STORE = "store"
    ATOMIC = "atomic"
    BARRIER = "barrier"
    FENCE = "fence"  # a cache write-back or invalidation
    WAIT = "wait"
    COUNTED = "counted"  # takes a place in a counter, and touches nothing that another wave can see
    UNCLASSIFIED = "unclassified"


class SiteSpace(StrEnum):
    NONE = "none"
    LDS = "lds"
    GLOBAL = "global"  # with direct-to-LDS loads: see `MemoryAccess.to_lds`
    FLAT = "flat"  # LDS, scratch or global, lane by lane


class Role(StrEnum):
    """Why an access is made."""

    DATA = "data"
    KERNARG = "kernarg"  # it reads the kernel's arguments or the dispatch packet
    FLAG = "flag"  # an atomic, or a load or store with scope bits
    POLL = "poll"  # it reads a flag in LDS, as a rule until a loop may end
    SEED = "seed"  # a plain read whose value is only the first guess of a compare-exchange loop


# Reading a member from its enum is slow, and a library has 100,000s of sites.
_ACCESSES = (Class.LOAD, Class.STORE, Class.ATOMIC)
_MAY_BE_LDS, _MAY_BE_GLOBAL = (SiteSpace.LDS, SiteSpace.FLAT), (SiteSpace.GLOBAL, SiteSpace.FLAT)


class Site(NamedTuple):
    address: int
    instruction: Instruction
    kind: Class
    space: SiteSpace
    role: Role
    access: MemoryAccess | None  # addressing, scope and operation; None for barriers and waits

    @property
    def touches_memory(self) -> bool:
        return self.kind in _ACCESSES

    @property
    def may_touch_lds(self) -> bool:
        """Whether its own address may be in LDS, as that of a direct-to-LDS load never is."""
        return self.space in _MAY_BE_LDS

    @property
    def may_touch_global(self) -> bool:
        return self.space in _MAY_BE_GLOBAL

    @property
    def compares(self) -> bool:
        """Whether it is a compare-exchange."""
        return self.access is not None and self.access.compared is not None

    @property
    def observes(self) -> bool:
        """Whether it hands the wave what was in shared memory."""
        return self.touches_memory and self.access is not None and (self.access.returns or self.access.to_lds)


_CLASSES = {
    MemoryOperation.LOAD: Class.LOAD,
    MemoryOperation.STORE: Class.STORE,
    MemoryOperation.ATOMIC: Class.ATOMIC,
    MemoryOperation.WRITE_BACK: Class.FENCE,
    MemoryOperation.INVALIDATE: Class.FENCE,
    MemoryOperation.SCALAR_WRITE_BACK: Class.FENCE,
    MemoryOperation.SCALAR_INVALIDATE: Class.FENCE,
    MemoryOperation.COUNTED: Class.COUNTED,
    MemoryOperation.UNMODELLED: Class.UNCLASSIFIED,
}
_SPACES = {
    AddressMode.DS: SiteSpace.LDS,
    AddressMode.DS_LANE: SiteSpace.LDS,
    AddressMode.DS_COUNTER: SiteSpace.LDS,
    AddressMode.FLAT: SiteSpace.FLAT,
    AddressMode.GLOBAL: SiteSpace.GLOBAL,
    AddressMode.BUFFER: SiteSpace.GLOBAL,
    AddressMode.SCALAR: SiteSpace.GLOBAL,
    AddressMode.SCALAR_BUFFER: SiteSpace.GLOBAL,
}


@cache
def classify(instruction: Instruction) -> tuple[Class, SiteSpace, Role, MemoryAccess | None] | None:
    """All that the instruction alone tells; None if it is no site."""
    if instruction.mnemonic == "s_barrier":
        return Class.BARRIER, SiteSpace.NONE, Role.DATA, None
    if wait_of(instruction) is not None:
        return Class.WAIT, SiteSpace.NONE, Role.DATA, None
    access = access_of(instruction)
    if access is None:
        return None
    kind, space = _CLASSES[access.operation], _SPACES.get(access.mode, SiteSpace.NONE)
    if not access.touches_memory:
        return kind, SiteSpace.NONE, Role.DATA, access
    if space is SiteSpace.NONE:
        # Scratch is private, but a direct load from it writes LDS with values that nothing can compare.
        return Class.UNCLASSIFIED if access.to_lds else Class.COUNTED, space, Role.DATA, access
    if access.formatted:
        # The bytes that it touches depend on a format, which may be in the descriptor.
        return Class.UNCLASSIFIED, space, Role.DATA, access
    if _has_odd_operand(instruction) or (access.mode is AddressMode.SCALAR_BUFFER and access.offset < 0):
        return Class.UNCLASSIFIED, space, Role.DATA, access
    is_flag = kind is Class.ATOMIC or access.scope != Scope.NONE
    return kind, space, Role.FLAG if is_flag else Role.DATA, access


def _has_odd_operand(instruction: Instruction) -> bool:
    """A read-only source such as SCC, or a tuple that reaches past the numbered SGPRs."""
    return any(
        operand.file is File.SPECIAL
        or (operand.file is File.SGPR and operand.dwords > 2 and operand.mask & ~registers.ALL_SGPRS)
        for operand in instruction.operands
    )

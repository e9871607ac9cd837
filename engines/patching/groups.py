"""Gathers neighbouring accesses into groups that one probe can serve, so that most sites cost nothing."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import NamedTuple, Protocol

from cdna.flow import Block, with_aliases
from cdna.isa import File, Instruction, registers
from engines.patching import addresses
from engines.patching.operands import Names
from engines.sites import Class, Site, Sites
from engines.sites.origins import address_operands

_SUMS = {"s_mov_b32": ("src0",), "s_add_u32": ("src0", "src1"), "s_add_i32": ("src0", "src1")}


class ScalarSum(NamedTuple):
    """The value of a scalar register plus a constant."""

    register: int
    constant: int = 0


_M0 = ScalarSum(registers.M0)


class Member(NamedTuple):
    """Each direct-to-LDS load sets M0 anew, so a probe that serves several must know what it was set to."""

    site: Site
    m0: ScalarSum = _M0

    def delivery_offset(self, names: Names) -> list[str]:
        """`addresses.delivery_offset`, at the group's place."""
        assert self.site.access is not None
        base = names.of(self.m0.register)
        if not self.m0.constant:
            return addresses.delivery_offset(self.site.access, base)
        add = f"s_add_u32 {{k[0]}}, {base}, {names.constant(self.m0.constant)}"
        return [add, *addresses.delivery_offset(self.site.access, "{k[0]}")]


class Group(NamedTuple):
    """At `place`, one of its sites, all their addresses and values are in their registers."""

    place: int
    members: list[Member]
    inputs: int  # those registers


class Grouping(Protocol):
    """An engine's rules."""

    def kind(self, member: Member) -> Hashable | None:
        """What the members of one group have in common; None for a site that needs no probe."""

    def most(self, site: Site) -> int:
        """How large its group may be."""

    def separates(self, first: Site, site: Site) -> bool:
        """Whether a site that is not of its kind ends the group that begins with `first`."""


class _OpenGroup:
    def __init__(self) -> None:
        self.members: list[Member] = []
        # The places that still serve, each with the registers that it would read wrong.
        self._places: dict[int, int] = {}
        self._needed, self._is_intact = 0, True  # what the members read, and whether all of that still holds

    def admits(self, member: Member, inputs: int, loading: int) -> bool:
        """Adds a member, if some place serves it too."""
        serving = {place: wrong for place, wrong in self._places.items() if not wrong & inputs}
        if self._is_intact and not self._needed & loading:
            serving[member.site.address] = loading
        if serving:
            self.members.append(member)
            self._places, self._needed = serving, self._needed | inputs
        return bool(serving)

    def overwrite(self, written: int) -> None:
        self._places = {place: wrong | written for place, wrong in self._places.items()}
        self._is_intact &= not written & self._needed

    def keep_only(self, live: int) -> None:
        """At another probe, which may take any register that the kernel has finished with."""
        self._is_intact &= not self._needed & ~live & ~registers.EXEC_MASK

    def closed(self) -> Group:
        return Group(min(self._places), self.members, self._needed)


def groups_of(sites: Sites, rules: Grouping) -> Iterator[Group]:
    has_modes = sites.program.modes(sites.graph).any  # which may skip an access, or write a register unseen
    for block in sites.graph.blocks:
        found = [each for each in map(Member, sites.in_block[block.index]) if rules.kind(each) is not None]
        if has_modes or all(rules.most(each.site) == 1 for each in found) or len(found) == 1:
            yield from (Group(each.site.address, [each], _inputs(each)) for each in found)
        else:
            yield from _in_block(sites, block, rules)


def _in_block(sites: Sites, block: Block, rules: Grouping) -> Iterator[Group]:
    descriptor = sites.graph.kernel.descriptor
    pending = sites.program.outstanding(sites.graph).before(block)
    live = sites.program.liveness(sites.graph).before(block)
    groups: dict[Hashable, _OpenGroup] = {}
    m0 = _M0
    for position, (address, instruction) in enumerate(block):
        if site := sites.at.get(address):
            member = Member(site, m0 if site.access and site.access.to_lds else _M0)
            kind = rules.kind(member)
            for other, group in list(groups.items()):
                if other != kind and rules.separates(group.members[0].site, site):
                    yield groups.pop(other).closed()
            if kind is not None:
                joining = member, with_aliases(_inputs(member), descriptor), pending[position].registers
                if kind in groups and not groups[kind].admits(*joining):
                    yield groups.pop(kind).closed()
                if kind not in groups:
                    groups[kind] = _OpenGroup()
                    groups[kind].admits(*joining)
                if len(groups[kind].members) == rules.most(site):
                    yield groups.pop(kind).closed()
            for other, group in groups.items():
                if address in sites.watched and (other != kind or len(group.members) == 1):
                    group.keep_only(with_aliases(live[position], descriptor))
            m0 = m0 if live[position] & live[position + 1] & registers.span(m0.register) else _M0
        for group in groups.values():
            group.overwrite(instruction.writes)
        m0 = _m0_after(instruction, m0)
    yield from (group.closed() for group in groups.values())


def _m0_after(instruction: Instruction, m0: ScalarSum) -> ScalarSum:
    if not instruction.writes & (registers.M0_MASK | registers.span(m0.register)):
        return m0
    if not instruction.writes & registers.M0_MASK or instruction.mnemonic not in _SUMS:
        return _M0
    sources = [instruction[role] for role in _SUMS[instruction.mnemonic]]
    constant = sum(each.value for each in sources if each.file in (File.CONSTANT, File.LITERAL))
    match [each for each in sources if each.file not in (File.CONSTANT, File.LITERAL)]:
        case [base] if base.mask == registers.M0_MASK and m0 != _M0:
            return ScalarSum(m0.register, m0.constant + constant)
        case [base] if base.file is File.SGPR and base.mask & registers.ALL_SGPRS:
            return ScalarSum(base.number, constant)
    return _M0


def _inputs(member: Member) -> int:
    site, access = member.site, member.site.access
    assert access is not None
    mask = registers.EXEC_MASK
    mask |= registers.span(member.m0.register) if site.instruction.reads & registers.M0_MASK else 0
    for operand in address_operands(access):
        mask |= operand.mask
    for piece in access.pieces if site.kind is Class.STORE else ():
        assert piece.data is not None
        mask |= registers.span(piece.data, -(-access.width // 4))
    return mask | (site.instruction.reads if site.compares else 0)

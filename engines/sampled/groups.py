"""Gathers accesses into groups that one probe can serve, so that most sites cost nothing at all."""

from collections.abc import Iterator
from typing import NamedTuple

from cdna.flow import Block, with_aliases
from cdna.isa import registers
from engines.sampled.uses import use_of
from engines.sites import Class, Site, Sites
from engines.sites.origins import address_operands

_LARGEST = 16


class Group(NamedTuple):
    """At `place`, one of its sites, all their addresses and values are in their registers."""

    place: int
    sites: list[Site]


def groups_of(sites: Sites) -> Iterator[Group]:
    """Nothing between a group's sites orders waves."""
    # Any wait may complete an acquire; and a mode may skip an access, or write a register unseen.
    alone = bool(sites.synchronizing) or sites.program.modes(sites.graph).any
    for block in sites.graph.blocks:
        found = [site for site in sites.in_block[block.index] if use_of(site)]
        if alone or len(found) < 2:
            yield from (Group(site.address, [site]) for site in found)
        else:
            yield from _in_block(sites, block)


def _in_block(sites: Sites, block: Block) -> Iterator[Group]:
    descriptor = sites.graph.kernel.descriptor
    pending = sites.program.outstanding(sites.graph).before(block)
    members: list[Site] = []
    places: dict[int, int] = {}  # that still serve, each with the registers that it would read wrong
    needed, is_intact = 0, True  # what the members read, and whether all of that still holds
    for position, (address, instruction) in enumerate(block):
        site = sites.at.get(address)
        if site is not None and use_of(site):
            inputs, loading = with_aliases(_inputs(site), descriptor), pending[position].registers
            serving = {place: wrong for place, wrong in places.items() if not wrong & inputs}
            if is_intact and not needed & loading:
                serving[address] = loading
            if members and (len(members) == _LARGEST or not serving):
                yield Group(min(places), members)
                members, serving, needed, is_intact = [], {address: loading}, 0, True
            members.append(site)
            places, needed = serving, needed | inputs
        written = registers.ALL_REGISTERS if site and site.kind is Class.BARRIER else instruction.writes
        places = {place: wrong | written for place, wrong in places.items()}
        is_intact &= not written & needed
    if members:
        yield Group(min(places), members)


def _inputs(site: Site) -> int:
    access = site.access
    assert access is not None
    mask = registers.EXEC_MASK | site.instruction.reads & registers.M0_MASK
    for operand in address_operands(access):
        mask |= operand.mask
    for piece in access.pieces if site.kind is Class.STORE else ():
        assert piece.data is not None
        mask |= registers.span(piece.data, -(-access.width // 4))
    return mask

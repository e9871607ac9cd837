"""Finds plain reads that only seed a compare-exchange loop: a stale value there costs one more iteration."""

from __future__ import annotations

from collections.abc import Mapping

from cdna.flow import Graph, Loop
from engines.sites.origins import address_mask, reads_memory, sources, uses
from engines.sites.site import Class, Role, Site
from engines.sites.sums import same_address


def find_seeds(graph: Graph, loops: tuple[Loop, ...], sites: Mapping[int, Site]) -> set[int]:
    exchanges = [site for site in sites.values() if site.compares]
    if not exchanges:
        return set()
    looping = {index for loop in loops for index in loop.blocks}
    guesses = {each.address: _expected(graph, each, masked=True) for each in exchanges}
    retried = {address for address in guesses if graph.locate(address)[0].index in looping}
    # Code that retries with what an exchange returned began with a guess at that same location.
    fed_back = {address for each in guesses.values() for address in each if address in guesses}
    seeded: dict[int, set[int]] = {}  # the exchanges that expect what each read returned
    for exchange in exchanges:
        at = exchange.address
        reads = guesses[at]
        if at not in retried and at not in fed_back:
            # A single try has a seed only if it is of part of a dword, and must guess the rest.
            reads = reads - _expected(graph, exchange, masked=False)
        for address in reads:
            read = sites.get(address)
            if read is None or read.kind is not Class.LOAD or read.role is not Role.DATA:
                continue
            if at in fed_back or same_address(graph, address, at):
                seeded.setdefault(address, set()).add(at)
    return {address for address, takers in seeded.items() if _goes_only_to(graph, address, takers)}


def _expected(graph: Graph, exchange: Site, *, masked: bool) -> set[int]:
    """The instructions that the value which an exchange compares with comes from."""
    access = exchange.access
    assert access is not None and access.compared is not None
    compared = range(access.compared, access.compared + access.width // 4)
    return {
        each for register in compared for each in sources(graph, exchange.address, register, masked=masked)
    }


def _goes_only_to(graph: Graph, read: int, exchanges: set[int]) -> bool:
    """Whether the value reaches memory only as what the exchanges compare and store.

    A value that an exchange has confirmed is as good as the exchange's own, so later uses do not count.
    """
    for address, instruction, held in uses(graph, read, until=exchanges):
        if address in exchanges:
            if address_mask(instruction) & held:
                return False
        elif reads_memory(instruction):
            return False
    return True

"""Finds plain reads that only seed a compare-exchange loop: a stale value there costs one more iteration."""

from __future__ import annotations

from collections.abc import Mapping

from cdna.flow import Graph, Loop
from engines.sites.origins import address_operands, reads_memory, sources, uses
from engines.sites.site import Class, Role, Site
from engines.sites.sums import same_address


def find_seeds(graph: Graph, loops: tuple[Loop, ...], sites: Mapping[int, Site]) -> set[int]:
    looping = {index for loop in loops for index in loop.blocks}
    seeded: dict[int, set[int]] = {}  # the exchanges that expect what each read returned
    for exchange in sites.values():
        access = exchange.access
        if access is None or access.compared is None or not access.returns:
            continue
        if graph.locate(exchange.address)[0].index not in looping:
            continue
        guesses = sources(graph, exchange.address, access.compared)
        for address in guesses:
            read = sites.get(address)
            if read is None or read.kind is not Class.LOAD or read.role is not Role.DATA:
                continue
            # A loop that retries with what the exchange returned began with a guess at that same location.
            if exchange.address in guesses or same_address(graph, address, exchange.address):
                seeded.setdefault(address, set()).add(exchange.address)
    return {
        address for address, exchanges in seeded.items() if _goes_only_to(graph, address, exchanges, sites)
    }


def _goes_only_to(graph: Graph, read: int, exchanges: set[int], sites: Mapping[int, Site]) -> bool:
    """Whether the value reaches memory only as what the exchanges compare and store.

    A value that an exchange has confirmed is as good as the exchange's own, so later uses do not count.
    """
    for address, instruction, held in uses(graph, read, until=exchanges):
        if address in exchanges:
            access = sites[address].access
            assert access is not None
            if any(operand.mask & held for operand in address_operands(access)):
                return False
        elif reads_memory(instruction):
            return False
    return True

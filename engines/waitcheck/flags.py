"""Finds the FLAT instructions that seem to write a flag in LDS. Unlike `ds_write`, they may pass the data."""

from __future__ import annotations

from cdna.flow import Body, Exit, Graph, Program
from cdna.isa import Encoding, File, Special, access_of
from engines.sites import Class, Site, SiteSpace, sites_in
from engines.sites.origins import instruction_at, sources
from engines.sites.sums import constant_part
from engines.sites.unfolding import Unfolded, unfold

# A loop that does not sleep is taken for a spin only if it is this short, in instructions.
_LONGEST_SPIN = 24


def flag_writes(program: Program, graph: Graph) -> set[int]:
    """Writes whose address has the constant part of a poll's, which is where that variable lies.

    Those that no barrier precedes only give the flag its first value.
    """
    if not _may_spin(program, graph):
        return set()
    sites = sites_in(program, graph)
    if not sites.polls:
        return set()
    view = unfold(graph) if graph.functions else None  # which knows the arguments of each call
    if view is None:
        view = Unfolded(graph, {address: address for address in sites.at}, set())
    shown = {at: sites.at[real] for at, real in view.originals.items() if real in sites.at}
    in_lds = {at: site for at, site in shown.items() if _is_in_lds(view.graph, at, site)}
    places = {constant_part(view.graph, at) for at, site in in_lds.items() if site.address in sites.polls}
    places.discard(None)
    started = _behind_barriers(view.graph, shown)
    return {
        site.address
        for at, site in in_lds.items()
        if site.kind is not Class.LOAD
        and site.space is SiteSpace.FLAT
        and site.address not in sites.polls
        and any(at in span for span in started)
        and constant_part(view.graph, at) in places
    }


def _is_in_lds(graph: Graph, address: int, site: Site) -> bool:
    """`volatile` makes a FLAT access of it, whose pointer is seen to come from the LDS aperture."""
    if site.space is not SiteSpace.FLAT:
        return site.space is SiteSpace.LDS
    makers = sources(graph, address, site.instruction["vaddr"].number + 1)
    operands = (operand for maker in makers for operand in instruction_at(graph, maker).operands)
    return any(each.file is File.SPECIAL and each.index == Special.SHARED_BASE.value for each in operands)


def _behind_barriers(graph: Graph, sites: dict[int, Site]) -> list[range]:
    barriers = [(at, graph.locate(at)[0]) for at, site in sites.items() if site.kind is Class.BARRIER]
    reached: set[int] = set()
    work = [index for _, block in barriers for index in block.successors]
    while work:
        if (index := work.pop()) not in reached:
            reached.add(index)
            work += graph.blocks[index].successors
    whole = [range(graph.blocks[index].address, graph.blocks[index].end) for index in reached]
    return whole + [range(at, block.end) for at, block in barriers]


def _may_spin(program: Program, graph: Graph) -> bool:
    """Inferring polls would double the time for a library, so most kernels are cleared by their shape."""
    known: dict[Body, tuple[bool, bool]] = program.cache("waitcheck.spins")
    for block in graph.blocks:
        for first in block.successors:
            if first > block.index or block.exit in (Exit.CALL, Exit.RETURN):
                continue
            span = graph.blocks[first : min(block.index + 1, first + _LONGEST_SPIN)]
            traits = [
                known.get(each.body) or known.setdefault(each.body, _traits(each.body)) for each in span
            ]
            short = sum(len(each.body.offsets) for each in span) <= _LONGEST_SPIN
            reads = any(reads for reads, _ in traits) or any(each.exit is Exit.CALL for each in span)
            if reads and (short or any(sleeps for _, sleeps in traits)):
                return True
    return False


def _traits(body: Body) -> tuple[bool, bool]:
    """Whether it may read a flag in LDS, and whether it sleeps."""
    stops = [body.instructions[position] for position in body.stops]
    marked = (each for each in stops if each.encoding is Encoding.FLAT and each.modifier("sc0"))
    accesses = filter(
        None, map(access_of, (*marked, *(each for each in stops if each.encoding is Encoding.DS)))
    )
    reads = any(access.returns and access.touches_memory for access in accesses)
    return reads, any(each.mnemonic == "s_sleep" for each in stops)

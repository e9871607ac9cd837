"""Infers polls, seeds and volatile data, on the code as it stands or on its unfolded view."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

from cdna.flow import Graph, Loop, Program, loops
from cdna.isa.memory import AddressMode
from engines.sites.flags import is_tested_as_flag, released_flag_reads, volatile_accesses
from engines.sites.polls import calls_that_reach, find_loop_reads
from engines.sites.seeds import find_seeds
from engines.sites.site import Class, Role, Site, SiteSpace
from engines.sites.unfolding import unfold
from engines.sites.updates import Updates

Inference = TypeVar("Inference")


def inferred_roles(program: Program, graph: Graph, sites: Mapping[int, Site]) -> dict[int, Role]:
    if not any(site.compares or (site.may_touch_lds and site.observes) for site in sites.values()):
        return {}
    tried_once = dict.fromkeys(released_flag_reads(program, graph, sites), Role.POLL)
    cycles = loops(graph)
    if not cycles and not any(site.compares for site in sites.values()):
        return tried_once
    hidden = _lives_on_the_stack(graph, sites) or _synchronizes_in_calls(graph, cycles, sites)
    return tried_once | _in_any_call(_roles, graph, cycles, sites, hidden)


def volatile_data(graph: Graph, sites: Mapping[int, Site]) -> set[int]:
    """The `volatile` stores, and the loads that neither poll nor test a flag which they leave alone."""
    volatile = volatile_accesses(graph, sites)
    if not any(sites[at].kind is Class.STORE for at in volatile):
        return set()

    def flag_reads(view: Graph, cycles: tuple[Loop, ...], shown: Mapping[int, Site]) -> dict[int, None]:
        loads = {at for at, site in shown.items() if site.role is Role.FLAG and site.kind is Class.LOAD}
        polls, bounds = find_loop_reads(view, cycles, shown, lambda site: site.address in loads)
        updates = Updates(view, shown)
        tested = {at for at in loads - bounds if is_tested_as_flag(view, at) and not updates.of(at)}
        return dict.fromkeys(polls | tested)

    hidden = _lives_on_the_stack(graph, sites) or bool(graph.functions)
    flags = _in_any_call(flag_reads, graph, loops(graph), sites, hidden)
    return {at for at in volatile if at not in flags and sites[at].role is Role.FLAG}


def _in_any_call(
    infer: Callable[[Graph, tuple[Loop, ...], Mapping[int, Site]], dict[int, Inference]],
    graph: Graph,
    cycles: tuple[Loop, ...],
    sites: Mapping[int, Site],
    hidden: bool,
) -> dict[int, Inference]:
    """If calls or the stack hide the flow of values, a site gets what is inferred for it in any call."""
    view = unfold(graph) if hidden else None
    if view is None:
        return infer(graph, cycles, sites)
    copies = {at: sites[real]._replace(address=at) for at, real in view.originals.items() if real in sites}
    found = {view.originals[at]: each for at, each in infer(view.graph, loops(view.graph), copies).items()}
    unseen = sites.keys() - view.covered
    plain = infer(graph, cycles, sites) if unseen else {}
    return {address: each for address, each in plain.items() if address in unseen} | found


def _roles(graph: Graph, cycles: tuple[Loop, ...], sites: Mapping[int, Site]) -> dict[int, Role]:
    polls = find_loop_reads(graph, cycles, sites, lambda site: site.may_touch_lds).polls if cycles else ()
    return dict.fromkeys(polls, Role.POLL) | dict.fromkeys(find_seeds(graph, cycles, sites), Role.SEED)


def _lives_on_the_stack(graph: Graph, sites: Mapping[int, Site]) -> bool:
    """Whether most accesses may be to the stack, as in unoptimized code but not where it merely spills."""
    if not graph.kernel.descriptor.enable_private_segment:
        return False
    modes = [site.access.mode for site in sites.values() if site.access and site.access.touches_memory]
    return 2 * (modes.count(AddressMode.FLAT) + modes.count(AddressMode.SCRATCH)) > len(modes)


def _synchronizes_in_calls(graph: Graph, cycles: tuple[Loop, ...], sites: Mapping[int, Site]) -> bool:
    """Whether a loop calls a function that has a compare-exchange, or that may read a flag in LDS."""
    if not graph.functions:
        return False
    suspects = {
        graph.locate(site.address)[0].index
        for site in sites.values()
        if site.compares
        or (site.observes and site.may_touch_lds and (site.space is SiteSpace.LDS or site.role is Role.FLAG))
    }
    calls = calls_that_reach(graph, suspects)
    return any(not calls.isdisjoint(loop.blocks) for loop in cycles)

"""Infers polls and seeds, on the code as it stands or, where that hides them, on its unfolded view."""

from __future__ import annotations

from collections.abc import Mapping

from cdna.flow import Graph, Loop, loops
from cdna.isa.memory import AddressMode
from engines.sites.polls import calls_that_reach, find_polls
from engines.sites.seeds import find_seeds
from engines.sites.site import Role, Site, SiteSpace
from engines.sites.unfolding import unfold


def inferred_roles(graph: Graph, sites: Mapping[int, Site]) -> dict[int, Role]:
    """A site of a function has a role if it has it in any call."""
    if not any(site.compares or (site.may_touch_lds and site.observes) for site in sites.values()):
        return {}
    cycles = loops(graph)
    if not cycles and not any(site.compares for site in sites.values()):
        return {}
    hidden = _lives_on_the_stack(graph, sites) or _synchronizes_in_calls(graph, cycles, sites)
    if view := unfold(graph) if hidden else None:
        copies = {
            at: sites[real]._replace(address=at) for at, real in view.originals.items() if real in sites
        }
        roles = {
            view.originals[at]: role for at, role in _roles(view.graph, loops(view.graph), copies).items()
        }
        unseen = sites.keys() - view.covered
        plain = _roles(graph, cycles, sites) if unseen else {}
        return {address: role for address, role in plain.items() if address in unseen} | roles
    return _roles(graph, cycles, sites)


def _roles(graph: Graph, cycles: tuple[Loop, ...], sites: Mapping[int, Site]) -> dict[int, Role]:
    polls = dict.fromkeys(find_polls(graph, cycles, sites) if cycles else (), Role.POLL)
    return polls | dict.fromkeys(find_seeds(graph, cycles, sites), Role.SEED)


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

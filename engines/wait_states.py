"""Finds instructions with too few wait states between them, in the code that a dispatch ran.

The distance between two instructions is a property of the code alone, so this is waitcheck's analysis.
It serves every engine that can tell which sites ran, on the emulator or on a GPU.
"""

from collections.abc import Iterator, Set
from functools import partial

from cdna.codeobject import CodeObject, Kernel
from cdna.isa import TARGETS, decode_range, hazards
from engines.findings import Finding
from engines.gaps import Gap, GapKind
from engines.locations import describe
from engines.sites import Sites
from engines.waitcheck.spacing import TooClose, too_close

# The hardware does not need these, as far as the ISA guide says, so only waitcheck warns of them.
_CAUTIOUS = frozenset(rule.name for rule in hazards.RULES if rule.cautious)


def hazardous_pairs(sites: Sites) -> list[TooClose]:
    """Those on every path through a kernel."""
    graph, known = sites.graph, sites.program.cache("wait states")
    if graph not in known:
        known[graph] = [pair for pair in too_close(sites.program, graph) if pair.rule not in _CAUTIOUS]
    pairs: list[TooClose] = known[graph]
    return pairs


def wait_state_finding(pair: TooClose, code: CodeObject, kernel: Kernel) -> Finding:
    from engines.waitcheck.wording import wait_states  # noqa: PLC0415 (it loads all of waitcheck)

    return wait_states(pair, partial(describe, code, kernel))


def wait_state_findings(sites: Sites, executed: Set[int]) -> Iterator[Finding]:
    """`executed` holds the addresses of the sites that ran. A pair that needs a skip is a checker's."""
    graph, pairs = sites.graph, hazardous_pairs(sites)
    ran = _blocks_that_ran(sites, executed) if pairs and executed else set()
    for pair in pairs:
        if (
            not pair.skips
            and {graph.locate(pair.producer)[0].index, graph.locate(pair.consumer)[0].index} <= ran
        ):
            yield wait_state_finding(pair, sites.program.code, graph.kernel)


def wait_state_gaps(code: CodeObject, kernel: Kernel) -> Iterator[Gap]:
    """For a kernel whose code cannot be followed, and so is read in the order of its addresses."""
    if function := code.function_at(kernel.entry):
        listing = decode_range(
            TARGETS[code.target], code.read(function.address, function.size), function.address
        )
        found = (each for each in hazards.scan(listing.instructions)[0] if each.rule not in _CAUTIOUS)
        if first := next(found, None):
            yield GapKind.UNPLACED_WAIT_STATES.gap(kernel, address=listing.addresses[first.consumer_index])


def _blocks_that_ran(sites: Sites, executed: Set[int]) -> set[int]:
    """A block with no watched site leaves no record, so it counts if one that ran leads to it."""
    graph = sites.graph
    watched = [{site.address for site in block} & sites.watched for block in sites.in_block]
    ran = {index for index, addresses in enumerate(watched) if not addresses.isdisjoint(executed)}
    work = [*graph.entries, *(successor for index in ran for successor in graph.blocks[index].successors)]
    while work:
        index = work.pop()
        if index not in ran and not watched[index]:
            ran.add(index)
            work += graph.blocks[index].successors
    return ran

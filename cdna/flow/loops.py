"""The loops of a graph, as nested strongly connected components, so irreducible ones are found too."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

from cdna.flow.graph import Block, Exit, Graph

_ACROSS_FRAMES = (Exit.CALL, Exit.RETURN)


@dataclass(frozen=True)
class Loop:
    """Blocks are named by their indices. Those of the functions that a loop calls are not part of it."""

    blocks: frozenset[int]  # with those of inner loops
    headers: tuple[int, ...]  # where control enters; more than one if the loop is irreducible
    exits: tuple[tuple[int, int], ...]  # the edges that leave it
    depth: int  # 1 for an outermost loop


def loops(graph: Graph) -> tuple[Loop, ...]:
    """Every loop, each before those nested in it."""
    edges = [
        _local_successors(graph, block) if block.exit in _ACROSS_FRAMES else block.successors
        for block in graph.blocks
    ]
    # Each block of a cycle lies between the ends of one of its backward edges.
    spans = [
        range(to, index + 1) for index, successors in enumerate(edges) for to in successors if to <= index
    ]
    if not spans:
        return ()
    marks = bytearray(len(edges))
    for span in spans:
        marks[span.start : span.stop] = b"\1" * len(span)
    spanned = set(compress(range(len(edges)), marks))
    sources: list[list[int]] = [[] for _ in edges]
    for index, successors in enumerate(edges):
        for successor in successors:
            sources[successor].append(index)
    entered = {*graph.entries, *(block.index for block in graph.blocks if block.address in graph.functions)}
    found = []
    regions = [({each: [to for to in edges[each] if to in spanned] for each in spanned}, 1)]
    while regions:
        region, depth = regions.pop()
        for members in _cycles(region):
            ordered = sorted(members)
            headers = [each for each in ordered if each in entered or not members.issuperset(sources[each])]
            exits = [(each, target) for each in ordered for target in edges[each] if target not in members]
            found.append(Loop(members, tuple(headers), tuple(exits), depth))
            inside = members.difference(headers or ordered[:1])
            regions.append(
                ({each: [to for to in region[each] if to in inside] for each in ordered}, depth + 1)
            )
    return tuple(sorted(found, key=lambda loop: (min(loop.blocks), loop.depth)))


def _local_successors(graph: Graph, block: Block) -> list[int]:
    """Steps over calls, since a function that is called twice would otherwise close a cycle."""
    if block.exit is Exit.RETURN:
        return []
    following = graph.blocks[block.index + 1 : block.index + 2]
    return [each.index for each in following if each.address == block.end]


def _cycles(edges: Mapping[int, Sequence[int]]) -> Iterator[frozenset[int]]:
    """Tarjan's algorithm, with its own stack: the components that hold a cycle."""
    order: dict[int, int] = {}
    lowest: dict[int, int] = {}  # of the nodes whose component is still open
    open_nodes: list[int] = []
    for root in edges:
        path = [] if root in order else [(root, iter(edges[root]))]
        while path:
            node, successors = path[-1]
            if node not in order:
                order[node] = lowest[node] = len(order)
                open_nodes.append(node)
            for successor in successors:
                if successor not in order:
                    path.append((successor, iter(edges[successor])))
                    break
                if successor in lowest:
                    lowest[node] = min(lowest[node], order[successor])
            else:
                path.pop()
                if lowest[node] < order[node]:
                    lowest[path[-1][0]] = min(lowest[path[-1][0]], lowest[node])
                    continue
                members = []
                while node in lowest:
                    members.append(open_nodes.pop())
                    del lowest[members[-1]]
                if len(members) > 1 or node in edges[node]:
                    yield frozenset(members)

"""Views of a graph that do not depend on where a compiler has placed its blocks."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from cdna.flow import Block, Graph, Loop


def in_order(graph: Graph) -> list[Block]:
    """Each block after all that lead to it, but for the way round a loop; otherwise by address."""
    finished: list[Block] = []
    seen: set[int] = set()
    path = [(-1, sorted(graph.entries))]
    while path:
        index, successors = path[-1]
        if not successors:
            path.pop()
            finished += [graph.blocks[index]] if path else []
        elif (following := successors.pop()) not in seen:
            seen.add(following)
            path.append((following, sorted(graph.blocks[following].successors)))
    return finished[::-1]


def once_through(graph: Graph, loops: Iterable[Loop]) -> Graph:
    """The graph without the edges that start these loops again."""
    cut = {(index, header) for loop in loops for index in loop.blocks for header in loop.headers}
    if not cut:
        return graph
    blocks = (
        replace(
            block,
            successors=tuple(each for each in block.successors if (block.index, each) not in cut),
            predecessors=tuple(each for each in block.predecessors if (each, block.index) not in cut),
        )
        for block in graph.blocks
    )
    return replace(graph, blocks=tuple(blocks))

"""Gives each call its own copy of the function that it calls. Recursion and calls by pointer are skipped."""

from __future__ import annotations

from dataclasses import replace

from cdna.flow import Block, Exit, Graph

# The calling blocks, outermost first, and then the block itself. In this order copies lie as if inlined.
_Copy = tuple[int, ...]

_MOST_INSTRUCTIONS = 200_000


def inlined(graph: Graph) -> tuple[list[Block], tuple[int, ...]] | None:
    """The blocks, each still at its original's address, and the entries. None if there would be too many."""
    successors: dict[_Copy, list[_Copy]] = {}
    work: list[_Copy] = [(entry,) for entry in graph.entries]
    budget = _MOST_INSTRUCTIONS
    while work:
        copy = work.pop()
        if copy not in successors:
            successors[copy] = _after(graph, copy)
            work += successors[copy]
            budget -= len(graph.blocks[copy[-1]].body.offsets)
            if budget < 0:
                return None
    index = {copy: position for position, copy in enumerate(sorted(successors))}
    predecessors: list[list[int]] = [[] for _ in index]
    for copy, position in index.items():
        for following in successors[copy]:
            predecessors[index[following]].append(position)
    blocks = []
    for copy, position in index.items():
        block = graph.blocks[copy[-1]]
        blocks.append(
            replace(
                block,
                index=position,
                exit=Exit.JUMP if block.exit in (Exit.CALL, Exit.RETURN) else block.exit,
                successors=tuple(index[following] for following in successors[copy]),
                predecessors=tuple(predecessors[position]),
            )
        )
    return blocks, tuple(index[(entry,)] for entry in graph.entries)


def _after(graph: Graph, copy: _Copy) -> list[_Copy]:
    calls, block = copy[:-1], graph.blocks[copy[-1]]
    if block.exit is Exit.RETURN:
        return _behind(graph, calls) if calls else []
    if block.exit is not Exit.CALL:
        return [(*calls, index) for index in block.successors]
    if len(block.successors) != 1 or any(graph.blocks[call].successors == block.successors for call in calls):
        return _behind(graph, copy)
    return [(*copy, *block.successors)]


def _behind(graph: Graph, call: _Copy) -> list[_Copy]:
    *calls, index = call
    following = graph.blocks[index + 1 : index + 2]
    return [(*calls, each.index) for each in following if each.address == graph.blocks[index].end]

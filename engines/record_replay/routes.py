"""Finds the instructions that a wave may, and must, have run between two consecutive sites of its log."""

from __future__ import annotations

from collections.abc import Container, Mapping
from typing import NamedTuple

from cdna.flow import Block, VectorMode
from cdna.isa import Instruction, Unit, registers
from engines.sites import Sites

# Given that they read EXEC and write it.
_ONLY_ADD_LANES = ("s_or_b64", "s_or_saveexec_b64")
_ONLY_REMOVE_LANES = ("s_and_b64", "s_and_saveexec_b64", "v_cmpx")


class Route(NamedTuple):
    """All the paths from one site to another that pass no third. The sets hold marked addresses."""

    may: frozenset[int] = frozenset()  # on some path
    must: frozenset[int] = frozenset()  # on every path, and neither skipped nor indexed
    narrowed: frozenset[int] = frozenset()  # a lane of the first site may be off there
    widened: frozenset[int] = frozenset()  # a lane of the second may be
    narrows: bool = False  # a lane of the first site may be off at the second

    def join(self, other: Route) -> Route:
        return Route(
            self.may | other.may,
            self.must & other.must,
            self.narrowed | other.narrowed,
            self.widened | other.widened,
            self.narrows or other.narrows,
        )

    def passing(self, address: int, mode: VectorMode) -> Route:
        return self._replace(
            may=self.may | {address},
            must=self.must if mode else self.must | {address},
            narrowed=self.narrowed | {address} if self.narrows else self.narrowed,
        )

    def changing_lanes(self, instruction: Instruction) -> Route:
        name = instruction.mnemonic if instruction.reads & registers.EXEC_MASK else ""
        return self._replace(
            widened=self.widened if name.startswith(_ONLY_REMOVE_LANES) else self.may,
            narrows=self.narrows or not name.startswith(_ONLY_ADD_LANES),
        )


class Routes:
    """`marked` are the instructions of interest."""

    def __init__(self, sites: Sites, marked: Container[int]) -> None:
        self._sites, self._marked = sites, marked
        self._modes = sites.program.modes(sites.graph)
        self._known: dict[int | None, Mapping[int | None, Route]] = {}

    def between(self, first: int | None, second: int | None) -> Route | None:
        """None stands for the wave's start, and for its end. The answer is None if no path leads there."""
        if first not in self._known:
            self._known[first] = self._from(first)
        return self._known[first].get(second)

    def _from(self, site: int | None) -> dict[int | None, Route]:
        graph = self._sites.graph
        if site is None:
            paths = [(graph.blocks[index], 0, Route()) for index in graph.entries]
        else:
            block, position = graph.locate(site)
            paths = [(block, position + 1, Route())]
        ends: dict[int | None, Route] = {}
        entered: dict[int | None, Route] = {}
        while paths:
            block, position, route = paths.pop()
            after = self._through(block, position, route, ends)
            if after is not None and not block.successors:
                _arrive(ends, None, after)
            elif after is not None:
                paths += [
                    (graph.blocks[index], 0, entered[index])
                    for index in block.successors
                    if _arrive(entered, index, after)
                ]
        return ends

    def _through(self, block: Block, start: int, route: Route, ends: dict[int | None, Route]) -> Route | None:
        """The route at the block's end, or None if it has met a site that is sure to be logged."""
        body, modes = block.body, self._modes.before(block)
        for position in range(start, len(body.instructions)):
            address, instruction = block.address + body.offsets[position], body.instructions[position]
            if address in self._sites.at:
                _arrive(ends, address, route)
                if VectorMode.VSKIP not in modes[position] or instruction.unit not in (Unit.LDS, Unit.VMEM):
                    return None
                continue
            if address in self._marked:
                route = route.passing(address, modes[position])
            if instruction.writes & registers.EXEC_MASK:
                route = route.changing_lanes(instruction)
        return route


def _arrive(places: dict[int | None, Route], place: int | None, route: Route) -> bool:
    """Adds a way to get somewhere, and says whether that is news."""
    known = places.get(place)
    places[place] = route if known is None else known.join(route)
    return places[place] != known

"""What the events of a dispatch alone show of races between lanes: stores of different values to one address.

They do not show what becomes of the value that is kept. So where the checker has run, it has the last word.
"""

from dataclasses import replace

from cdna.device import Launch
from cdna.events import Space
from cdna.flow import Graph
from cdna.isa import access_of
from cdna.isa.memory import Queue
from engines.checkers.lane_race.checker import LaneRace
from engines.checkers.lane_race.updates import is_shuffle
from engines.memory_model import MissingEdge
from engines.ordering import Conflict, RaceResult


def between_waves(races: RaceResult) -> RaceResult:
    return replace(
        races, conflicts=tuple(each for each in races.conflicts if each.fault != MissingEdge.LANES)
    )


def take_certain(races: RaceResult, graph: Graph, launch: Launch) -> tuple[RaceResult, list[LaneRace]]:
    """Takes out, as faults, the conflicts between lanes that the checker would be sure to report too."""
    certain = [each for each in races.conflicts if _is_certain(each, graph)]
    faults = [
        LaneRace(
            site=each.later.site,
            origin=each.later.site,
            workgroup=launch.workgroup_at(each.later.workgroup),
            wave=each.later.wave,
            count=each.count,
            in_lds=False,
            is_update=False,
            address=each.address,
            size=each.size,
        )
        for each in certain
    ]
    return replace(races, conflicts=tuple(each for each in races.conflicts if each not in certain)), faults


def _is_certain(conflict: Conflict, graph: Graph) -> bool:
    """The value stays in global memory unread, and no reduction can have rounded it."""
    if conflict.fault != MissingEdge.LANES or conflict.space != Space.GLOBAL:
        return False
    if any(is_shuffle(instruction) for _, instruction in graph):
        return False
    try:
        block, position = graph.locate(conflict.later.site)
    except KeyError:  # a damaged trace
        return False
    later, waiting, seen = list(block.body.instructions[position + 1 :]), list(block.successors), set()
    while waiting:
        if (index := waiting.pop()) not in seen:
            seen.add(index)
            later += graph.blocks[index].body.instructions
            waiting += graph.blocks[index].successors
    return not any(
        access.returns and access.queue is not Queue.DS for access in filter(None, map(access_of, later))
    )

"""Streams, events and graphs, and the work that they hold."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.streams import CallSite, Touch
from wavesan.server.memory import Buffer

Touches = dict[Buffer, list[Touch]]


@dataclass(frozen=True)
class Origin:
    """The call that asked for some work."""

    name: str
    frames: tuple[int, ...]
    locate: Callable[[], CallSite]


@dataclass(frozen=True)
class Work:
    """`run` does it and says what it touched. A host function, `on_host`, is only started by it."""

    name: str
    origin: Origin
    run: Callable[[StreamTask], Touches]
    on_host: bool = False
    signals: Callable[[], bool] = bool  # as an Operation's
    listens: Callable[[], bool] = bool


@dataclass(eq=False)
class HipStream:
    name: str
    device: int
    blocking: bool = True  # it and its device's null stream wait for each other
    null: bool = False
    flags: int = 0
    priority: int = 0
    last: StreamTask | None = None
    capture: Capture | None = None
    branches: list[HipStream] = field(default_factory=list)  # for the nodes of graphs launched into it


@dataclass(eq=False)
class StreamTask:
    """Some work in a stream, or with none a mere place in it."""

    token: int
    stream: HipStream
    work: Work | None
    after: list[StreamTask]
    done: bool = False


@dataclass(eq=False)
class HipEvent:
    flags: int
    task: StreamTask | None = None  # where it was last recorded
    time: float = 0.0
    capture: Capture | None = None


@dataclass(eq=False)
class GraphNode:
    work: Work | None = None
    after: list[GraphNode] = field(default_factory=list)
    records: HipEvent | None = None
    awaits: HipEvent | None = None


@dataclass(eq=False)
class HipGraph:
    nodes: list[GraphNode] = field(default_factory=list)

    def add(self, node: GraphNode) -> GraphNode:
        self.nodes.append(node)
        return node

    def instantiate(self) -> HipGraph:
        """A copy that later changes do not reach, in an order that it can run in."""
        try:
            order = list(TopologicalSorter({node: node.after for node in self.nodes}).static_order())
        except CycleError:
            raise HipError(Status.InvalidValue) from None
        copies: dict[GraphNode, GraphNode] = {}
        for node in order:
            copies[node] = GraphNode(
                node.work, [copies[each] for each in node.after], node.records, node.awaits
            )
        return HipGraph(list(copies.values()))


@dataclass(frozen=True)
class Capture:
    """Where a stream, or an event recorded in it, stands in the graph that is being captured."""

    graph: HipGraph
    origin: HipStream
    frontier: tuple[GraphNode, ...] = ()

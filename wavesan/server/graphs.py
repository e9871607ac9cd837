"""Graphs of work, built node by node or captured from streams, and their launch."""

from __future__ import annotations

from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter
from typing import TYPE_CHECKING

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server.timeline import HipStream, StreamTask, Timeline, Work

if TYPE_CHECKING:
    from wavesan.server.process import HipEvent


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

    def launch(self, timeline: Timeline, stream: HipStream) -> None:
        """Nodes with no path between them are unordered, so each chain gets a stream of its own."""
        start = timeline.submit(stream)
        tasks: dict[GraphNode, StreamTask] = {}
        used = 0
        for node in self.nodes:
            after = [tasks[each] for each in node.after]
            branch = next((task.stream for task in after if task.stream.last is task), None)
            if branch is None:
                if used == len(stream.branches):
                    name = f"branch {used + 1} of a graph on {stream.name}"
                    stream.branches.append(HipStream(name, stream.device, blocking=False))
                branch, used = stream.branches[used], used + 1
            if node.awaits and node.awaits.task:
                after.append(node.awaits.task)
            tasks[node] = timeline.submit(branch, node.work, [start, *after])
            if node.records:
                node.records.task = tasks[node]
        timeline.submit(stream, after=[branch.last for branch in stream.branches[:used] if branch.last])


@dataclass(frozen=True)
class Capture:
    """Where a stream, or an event recorded in it, stands in the graph that is being captured."""

    graph: HipGraph
    origin: HipStream
    frontier: tuple[GraphNode, ...] = ()

"""Streams, events and graphs, and the work that they hold."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, IntEnum, auto
from graphlib import CycleError, TopologicalSorter
from typing import Protocol

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.findings import Finding
from engines.streams import Touch
from engines.streams.observer import Stretch
from wavesan.server.callsites import Origin
from wavesan.server.memory import Buffer
from wavesan.server.page_guard import PageGuard
from wavesan.server.pinned import PinnedWatch

Touches = dict[Buffer, list[Touch]]


@dataclass(frozen=True)
class Wait:
    """Why work has paused."""

    is_over: Callable[[], bool] | None  # None if it has only used up its time slice
    describe: Callable[[], Finding]  # as the hang that it would be
    polled: tuple[range, ...] = ()  # addresses


@dataclass(frozen=True)
class Progress:
    """What some work has done since it started or last paused."""

    touches: Touches
    stretch: Stretch | None = None
    wait: Wait | None = None  # None at its end


class Resume(Enum):
    GO = auto()
    HANG = auto()  # its wait has been reported as one that nothing can end
    STOP = auto()


@dataclass(frozen=True)
class Work:
    """`run` does it and says what it touched. A host function, `on_host`, is only started by it."""

    name: str
    origin: Origin
    run: Callable[[StreamTask], Touches | Iterator[Progress]]  # the latter if it may have to wait
    kind: str  # the type of its node in a graph
    signals: Callable[[], bool] = bool  # these three are as an Operation's
    listens: Callable[[], bool] = bool
    is_flag: bool = False
    direction: int | None = None  # the hipMemcpyKind of a copy, which an update of its graph must keep
    by_cpu: bool = False  # ROCm does it on the thread that enqueues it, which therefore waits

    @property
    def on_host(self) -> bool:
        return self.kind == "host"

    def start(self, task: StreamTask) -> Iterator[Progress]:
        outcome = self.run(task)
        return iter([Progress(outcome)]) if isinstance(outcome, dict) else outcome


class StreamHost(Protocol):
    """The process that a stream belongs to."""

    pinned: PinnedWatch[StreamTask]
    guard: PageGuard[StreamTask]

    def assume_flags(self) -> None:
        """The CPU may have read any flag in registered memory unseen."""

    def watch(self, task: StreamTask, touches: Touches) -> None:
        """The CPU's use of what some work has touched is to be seen from now on."""

    def prepare_for_background(self) -> None:
        """Some work of its own will run while it is in no call."""


@dataclass(eq=False)
class HipStream:
    name: str
    device: int
    host: StreamHost
    blocking: bool = True  # it and its device's null stream wait for each other
    null: bool = False
    flags: int = 0
    priority: int = 0
    of_graph: bool = False
    last: StreamTask | None = None
    capture: Capture | None = None
    branches: list[HipStream] = field(default_factory=list)  # for the nodes of graphs launched into it
    # If its last work is a kernel: what that waited for, and the kernels launched in any order since.
    before_kernel: list[StreamTask] | None = None
    any_order: int = 0


@dataclass(eq=False)
class StreamTask:
    """Some work in a stream, or with none a mere place in it."""

    token: int
    stream: HipStream
    work: Work | None
    after: list[StreamTask]
    done: bool = False
    queued: bool = False  # it could not start at once
    progress: Iterator[Progress] | None = None  # from its start to its end
    wait: Wait | None = None
    resume: Resume = Resume.GO
    error: HipError | None = None  # for the thread that waits for it
    shares: bool = False  # it has used memory of another device or process

    @property
    def is_busy(self) -> bool:
        return self.wait is not None and self.wait.is_over is None

    @property
    def title(self) -> str:
        return f"{self.work.name if self.work else 'an event'} on {self.stream.name}"


@dataclass(eq=False)
class HipEvent:
    flags: int
    task: StreamTask | None = None  # where it was last recorded
    stream: HipStream | None = None
    time: float = 0.0
    capture: Capture | None = None


@dataclass(eq=False)
class GraphNode:
    work: Work | None = None
    after: list[GraphNode] = field(default_factory=list)
    records: HipEvent | None = None
    awaits: HipEvent | None = None
    graph: HipGraph | None = None

    @property
    def kind(self) -> str:
        return (
            self.work.kind if self.work else "record" if self.records else "wait" if self.awaits else "empty"
        )


@dataclass(eq=False)
class HipGraph:
    nodes: list[GraphNode] = field(default_factory=list)

    def add(self, node: GraphNode) -> GraphNode:
        self.nodes.append(node)
        node.graph = self
        return node

    def instantiate(self) -> HipGraph:
        """A copy that later changes do not reach, in an order that it can run in."""
        try:
            order = list(TopologicalSorter({node: node.after for node in self.nodes}).static_order())
        except CycleError:
            raise HipError(Status.InvalidValue) from None
        graph, copies = HipGraph(), dict[GraphNode, GraphNode]()
        for node in order:
            copies[node] = graph.add(replace(node, after=[copies[each] for each in node.after]))
        return graph


class CaptureMode(IntEnum):
    GLOBAL = 0
    THREAD_LOCAL = 1
    RELAXED = 2


@dataclass(eq=False)
class CaptureSession:
    mode: CaptureMode
    thread: int
    begun_by: Origin
    invalidated_by: Origin | None = None
    captured: list[GraphNode] = field(default_factory=list)
    streams: set[HipStream] = field(default_factory=set)


@dataclass(frozen=True)
class Capture:
    """Where a stream, or an event recorded in it, stands in the graph that is being captured."""

    graph: HipGraph
    origin: HipStream
    session: CaptureSession
    frontier: tuple[GraphNode, ...] = ()

"""Orders the work of streams by HIP's rules, and tells each ordering to a host observer.

Work runs as soon as what it waits for has, which is at once unless a host function holds its stream up.
Races are found from the edges, never from that order.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable
from itertools import count

from engines.streams import HostObserver, Operation, Touch, Use
from wavesan.server.pinned import PinnedWatch
from wavesan.server.streams import GraphNode, HipGraph, HipStream, Origin, StreamTask, Touches, Work

# Threads synchronize in ways that HIP never sees, so what one of them knows, all are taken to know.
HOST = "the host"


class Timeline:
    """The streams of one process. `block(predicate)` lets other threads make calls until it holds."""

    def __init__(
        self,
        observer: HostObserver,
        pinned: PinnedWatch[StreamTask],
        block: Callable[[Callable[[], bool]], None],
    ) -> None:
        self._observer, self._pinned, self._block = observer, pinned, block
        self._tokens, self._names = count(1), count(1)
        self._waiting: list[StreamTask] = []
        self._null: dict[int, HipStream] = {}
        self.streams: list[HipStream] = []

    def new_stream(
        self, device: int, *, blocking: bool = True, flags: int = 0, priority: int = 0
    ) -> HipStream:
        self.streams.append(
            HipStream(f"stream {next(self._names)}", device, blocking, False, flags, priority)
        )
        return self.streams[-1]

    def null_stream(self, device: int) -> HipStream:
        if device not in self._null:
            name = f"the null stream of device {device}" if device else "the null stream"
            self._null[device] = HipStream(name, device, null=True)
            self.streams.append(self._null[device])
        return self._null[device]

    def awaited_by(self, stream: HipStream) -> list[StreamTask]:
        """What the next work in a stream comes after: its own last, and by the null stream's rule more."""
        if stream.null:
            streams = [each for each in self.streams if each.blocking and each.device == stream.device]
        else:
            streams = [stream, self.null_stream(stream.device)] if stream.blocking else [stream]
        return [each.last for each in streams if each.last]

    def submit(
        self, stream: HipStream, work: Work | None = None, after: Iterable[StreamTask] = ()
    ) -> StreamTask:
        task = stream.last = StreamTask(next(self._tokens), stream, work, [*self.awaited_by(stream), *after])
        weakref.finalize(task, self._observer.discard, task.token).atexit = False
        if all(earlier.done for earlier in task.after):
            self._run(task, queued=False)
        else:
            if work:
                self._notice(self._pinned.stores(), work.origin)
            self._observer.signal(HOST, task.token)
            self._waiting.append(task)
        return task

    def launch_graph(self, graph: HipGraph, stream: HipStream) -> None:
        """Nodes with no path between them are unordered, so each chain gets a stream of its own."""
        start = self.submit(stream)
        tasks: dict[GraphNode, StreamTask] = {}
        used = 0
        for node in graph.nodes:
            after = [tasks[each] for each in node.after]
            branch = next((task.stream for task in after if task.stream.last is task), None)
            if branch is None:
                if used == len(stream.branches):
                    name = f"branch {used + 1} of a graph on {stream.name}"
                    stream.branches.append(HipStream(name, stream.device, blocking=False))
                branch, used = stream.branches[used], used + 1
            if node.awaits and node.awaits.task:
                after.append(node.awaits.task)
            tasks[node] = self.submit(branch, node.work, [start, *after])
            if node.records:
                node.records.task = tasks[node]
        self.submit(stream, after=[branch.last for branch in stream.branches[:used] if branch.last])

    def _run(self, task: StreamTask, queued: bool) -> None:
        observer, actor, work = self._observer, task.stream.name, task.work
        for earlier in task.after:
            observer.wait(actor, earlier.token)
        task.after = []
        touches: Touches = {}
        try:
            if work and work.on_host:
                # The function may tell any thread that the stream has got this far.
                self._notice(self._pinned.stores(), work.origin)
                observer.follow(HOST, actor)
            touches = work.run(task) if work else {}
        finally:
            if work:
                self._notice(self._pinned.stores(touches), work.origin)
            if queued:
                observer.wait(actor, task.token)
            else:
                observer.follow(actor, HOST)
            if work and touches:
                every = tuple(touch for each in touches.values() for touch in each)
                site = work.origin.frames, work.origin.locate
                observer.operate(Operation(actor, work.name, every, *site, work.signals, work.listens))
                self._pinned.watch(actor, task, touches)
                if _writes_to_host(touches) and work.signals():
                    observer.announce(actor)
            observer.signal(actor, task.token)
            task.done = not (work and work.on_host)

    def finish(self, task: StreamTask) -> None:
        """A host function has returned, so its stream goes on."""
        assert task.work is not None
        self._notice(self._pinned.stores(), task.work.origin)
        self._observer.follow(task.stream.name, HOST)
        self._observer.signal(task.stream.name, task.token)
        task.done = True
        for waiting in list(self._waiting):
            if all(earlier.done for earlier in waiting.after):
                self._waiting.remove(waiting)
                self._run(waiting, queued=True)

    def synchronize(self, tasks: list[StreamTask], origin: Origin) -> None:
        """The host waits."""
        self._block(lambda: all(task.done for task in tasks))
        self._notice(self._pinned.stores(), origin)
        for task in tasks:
            self._observer.wait(HOST, task.token)
        if not self._waiting:
            self._observer.settle(HOST)
        self._pinned.prune(self.is_known)

    def drain(self) -> None:
        """Lets all work run, without the host learning of it."""
        self._block(lambda: not self._waiting)

    def is_known(self, task: StreamTask) -> bool:
        """Whether the host has waited for a task, or for something after it."""
        return task.done and self._observer.covers(HOST, task.token)

    def on_host(self, name: str, touches: Iterable[Touch], origin: Origin) -> None:
        self._observer.operate(Operation(HOST, name, tuple(touches), origin.frames, origin.locate))

    def _notice(self, stores: list[Touch], origin: Origin) -> None:
        if stores:
            self.on_host(f"a CPU store (noticed at this {origin.name})", stores, origin)


def _writes_to_host(touches: Touches) -> bool:
    return any(
        touch.use is not Use.READ for buffer, each in touches.items() if buffer.on_host for touch in each
    )

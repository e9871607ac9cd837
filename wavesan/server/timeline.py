"""The streams of one process, and HIP's rules for what their work waits for."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count

from wavesan.server.scheduler import Scheduler
from wavesan.server.streams import GraphNode, HipGraph, HipStream, StreamHost, StreamTask, Work


class Timeline:
    def __init__(self, scheduler: Scheduler, host: StreamHost, suffix: Callable[[], str]) -> None:
        """`suffix` tells the names of these streams from those of other processes."""
        self._scheduler, self._host, self._suffix = scheduler, host, suffix
        self._names = count(1)
        self._null: dict[int, HipStream] = {}
        self.streams: list[HipStream] = []

    def new_stream(
        self, device: int, *, blocking: bool = True, flags: int = 0, priority: int = 0
    ) -> HipStream:
        name = f"stream {next(self._names)}{self._suffix()}"
        self.streams.append(HipStream(name, device, self._host, blocking, False, flags, priority))
        return self.streams[-1]

    def null_stream(self, device: int) -> HipStream:
        if device not in self._null:
            name = f"the null stream of device {device}" if device else "the null stream"
            self._null[device] = HipStream(name + self._suffix(), device, self._host, null=True)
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
        awaited = [*self.awaited_by(stream), *after]
        stream.before_kernel = list(awaited) if work and work.kind == "kernel" else None
        stream.any_order = 0
        return self._scheduler.submit(stream, work, awaited)

    def submit_in_any_order(self, stream: HipStream, kernel: Work) -> StreamTask:
        """Its packet has no barrier bit, so it need not wait for the kernels just before it."""
        if stream.before_kernel is None:
            return self.submit(stream, kernel)
        stream.any_order += 1
        name = f"{stream.name} (launch {stream.any_order} in any order)"
        others = [task for task in self.awaited_by(stream) if task is not stream.last]
        branch = HipStream(name, stream.device, self._host)
        task = self._scheduler.submit(branch, kernel, [*stream.before_kernel, *others])
        return self._scheduler.submit(stream, None, [*self.awaited_by(stream), task])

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
                    stream.branches.append(HipStream(name, stream.device, self._host, blocking=False))
                branch, used = stream.branches[used], used + 1
            if node.awaits and node.awaits.task:
                after.append(node.awaits.task)
            tasks[node] = self.submit(branch, node.work, [start, *after])
            if node.records:
                node.records.task = tasks[node]
        self.submit(stream, after=[branch.last for branch in stream.branches[:used] if branch.last])

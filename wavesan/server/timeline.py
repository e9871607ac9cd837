"""The streams of one process, and HIP's rules for what their work waits for."""

from __future__ import annotations

from collections import defaultdict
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
        # So that no call walks over idle streams: those whose last work the host has not waited for, and
        # of the blocking ones those whose last work their null stream has not waited for either.
        self._unawaited: dict[HipStream, None] = {}
        self._since_null: defaultdict[int, dict[HipStream, None]] = defaultdict(dict)

    def new_stream(
        self, device: int, *, blocking: bool = True, flags: int = 0, priority: int = 0
    ) -> HipStream:
        name = f"stream {next(self._names)}{self._suffix()}"
        return HipStream(name, device, self._host, blocking, False, flags, priority)

    def null_stream(self, device: int) -> HipStream:
        if device not in self._null:
            name = f"the null stream of device {device}" if device else "the null stream"
            self._null[device] = HipStream(name + self._suffix(), device, self._host, null=True)
        return self._null[device]

    def last_work(self, device: int | None = None) -> list[StreamTask]:
        """What the host has to wait for, to know all work on a device to be over; with None, on all."""
        return [each.last for each in self._unawaited if each.last and device in (None, each.device)]

    def note_awaited(self, tasks: Iterable[StreamTask]) -> None:
        """The host has waited for them, so all later work comes after them anyway."""
        for task in tasks:
            if task.stream.last is task:
                self._unawaited.pop(task.stream, None)
                self._since_null[task.stream.device].pop(task.stream, None)

    def awaited_by(self, stream: HipStream) -> list[StreamTask]:
        """What the next work in a stream comes after: its own last, and by the null stream's rule more."""
        if stream.null:
            streams = [stream, *self._since_null[stream.device]]
        else:
            streams = [stream, self.null_stream(stream.device)] if stream.blocking else [stream]
        return [each.last for each in streams if each.last]

    def submit(
        self, stream: HipStream, work: Work | None = None, after: Iterable[StreamTask] = ()
    ) -> StreamTask:
        awaited = [*self.awaited_by(stream), *after]
        stream.before_kernel = list(awaited) if work and work.kind == "kernel" else None
        stream.any_order = 0
        if stream.null:
            self._since_null[stream.device].clear()
        return self._append(stream, work, awaited)

    def submit_alone(self, stream: HipStream, work: Work) -> StreamTask:
        """For work that the null stream's rule does not hold back."""
        return self._append(stream, work, [stream.last] if stream.last else [])

    def _append(self, stream: HipStream, work: Work | None, after: list[StreamTask]) -> StreamTask:
        self._unawaited[stream] = None
        if stream.blocking and not stream.null:
            self._since_null[stream.device][stream] = None
        return self._scheduler.submit(stream, work, after)

    def submit_in_any_order(self, stream: HipStream, kernel: Work) -> StreamTask:
        """Its packet has no barrier bit, so it need not wait for the kernels just before it."""
        if stream.before_kernel is None:
            return self.submit(stream, kernel)
        stream.any_order += 1
        name = f"{stream.name} (launch {stream.any_order} in any order)"
        others = [task for task in self.awaited_by(stream) if task is not stream.last]
        branch = HipStream(name, stream.device, self._host)
        task = self._scheduler.submit(branch, kernel, [*stream.before_kernel, *others])
        return self._append(stream, None, [*self.awaited_by(stream), task])

    def launch_graph(self, graph: HipGraph, stream: HipStream) -> list[StreamTask]:
        """Nodes with no path between them are unordered, so each chain gets a stream of its own.

        Gives the work that the host must wait for.
        """
        start = self.submit(stream)
        tasks: dict[GraphNode, StreamTask] = {}
        used = 0
        for node in graph.nodes:
            after = [tasks[each] for each in node.after]
            branch = next((task.stream for task in after if task.stream.last is task), None)
            if branch is None:
                if used == len(stream.branches):
                    name = f"branch {used + 1} of a graph on {stream.name}"
                    stream.branches.append(
                        HipStream(name, stream.device, self._host, blocking=False, of_graph=True)
                    )
                branch, used = stream.branches[used], used + 1
            if node.awaits and node.awaits.task:
                after.append(node.awaits.task)
            tasks[node] = self.submit(branch, node.work, [start, *after])
            if node.records:
                node.records.task = tasks[node]
        self.submit(stream, after=[branch.last for branch in stream.branches[:used] if branch.last])
        return [task for task in tasks.values() if task.work and task.work.by_cpu]

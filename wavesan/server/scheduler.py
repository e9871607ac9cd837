"""Decides which work runs, among all streams, devices and processes, and tells each ordering to a checker.

Work runs as soon as all that it comes after has, and goes on until it ends or has to wait. The seed chooses
among the work that can then go on. Races are found from the edges, never from that order.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from random import Random

from cdna.hip.runtime import HipError
from engines.streams import Operation, StreamChecker, Touch, Use
from engines.streams.ranges import joined, overlaps
from wavesan.server.callsites import HOST, Origin
from wavesan.server.channel import Gone
from wavesan.server.memory import Buffer
from wavesan.server.streams import HipStream, Progress, Resume, StreamHost, StreamTask, Touches, Work

_TURNS = 16  # for each kernel, before the host gets one


class Scheduler:
    def __init__(self, checker: StreamChecker, seed: int) -> None:
        self.checker = checker
        self.pending: list[StreamTask] = []  # queued, paused, or running on the host
        self.steps = 0  # how often any work has run
        self._random, self._tokens = Random(seed), count(1)

    def submit(self, stream: HipStream, work: Work | None, after: list[StreamTask]) -> StreamTask:
        task = stream.last = StreamTask(next(self._tokens), stream, work, after)
        weakref.finalize(task, self.checker.discard, task.token).atexit = False
        self.pending.append(task)
        if self._can_run(task):
            self._step(task)
        else:
            if work:
                self.notice_stores(stream.host, work.origin)
            self.checker.signal(HOST, task.token)
            task.queued = True
        if not task.done:
            stream.host.prepare_for_background()
        return task

    def advance(self, *, busy: bool = False) -> bool:
        """Runs what can run; kernels that only ran out of their time slice if `busy`. True if more can."""
        turns: Counter[StreamTask] = Counter()

        def has_turn(task: StreamTask) -> bool:
            return turns[task] < (busy if task.is_busy else _TURNS)

        while ready := [task for task in self.pending if has_turn(task) and self._can_run(task)]:
            task = self._random.choice(ready)
            turns[task] += 1
            self.resume(task)
        return any(map(self._can_run, self.pending))

    def resume(self, task: StreamTask, how: Resume = Resume.GO) -> None:
        """Lets work go on outside the call that asked for it, which a failure can then no longer reach."""
        task.resume = how
        try:
            self._step(task)
        except HipError as error:
            task.error = error
        except Gone:
            pass

    def _can_run(self, task: StreamTask) -> bool:
        if task.wait:
            return task.wait.is_over is None or task.wait.is_over()
        return task.progress is None and all(earlier.done for earlier in task.after)

    def _step(self, task: StreamTask) -> None:
        checker, actor, work, host = self.checker, task.stream.name, task.work, task.stream.host
        first, progress = task.progress is None, Progress({})
        for earlier in task.after:
            checker.wait(actor, earlier.token)
        task.after = []
        try:
            if work:
                self.steps += 1
                host.guard.close()
                if work.on_host:  # the function may tell any thread that the stream has got this far
                    self.notice_stores(host, work.origin)
                    checker.follow(HOST, actor)
                task.progress = task.progress or work.start(task)
                progress = next(task.progress)
        except BaseException:
            task.progress = None
            raise
        finally:
            stores = host.pinned.stores(progress.touches) if work else []
            # A kernel notices stores before it delivers its own, so these may be the CPU's answer to it.
            answers = work is not None and work.kind == "kernel"
            if work and not answers:
                self._notice(host, stores, work.origin)
            if first and task.queued:
                checker.wait(actor, task.token)
            elif first:
                checker.follow(actor, HOST)
            if work and (progress.touches or progress.stretch):
                self._record(task, work, progress)
            if work and answers:
                self._notice(host, stores, work.origin)
            task.wait = progress.wait
            if not progress.wait:
                checker.signal(actor, task.token)
                if not (work and work.on_host and task.progress):
                    self._end(task)

    def _record(self, task: StreamTask, work: Work, progress: Progress) -> None:
        actor, touches, origin, host = task.stream.name, progress.touches, work.origin, task.stream.host
        every = tuple(touch for each in touches.values() for touch in each)
        is_flag = work.is_flag or (
            progress.stretch is None and len(self.pending) > 1 and self._sets_polled_flag(progress)
        )
        self.checker.operate(
            Operation(
                actor,
                work.name,
                every,
                origin.frames,
                origin.locate,
                work.signals,
                work.listens,
                progress.stretch,
                is_flag,
            )
        )
        host.watch(task, touches)
        task.shares |= any(
            each.is_shared or (each.device != task.stream.device and not each.on_host) for each in touches
        )
        writes_to_host = (
            touch.use is not Use.READ for each in touches if each.on_host for touch in touches[each]
        )
        if any(writes_to_host) and work.signals():
            self.checker.announce(actor)

    def _sets_polled_flag(self, progress: Progress) -> bool:
        """A copy or fill of one word that a kernel is polling is how the host signals to device memory."""
        written = [
            range(buffer.allocation.address + start, buffer.allocation.address + end)
            for buffer, touches in progress.touches.items()
            for touch in touches
            if touch.use is Use.WRITE and len(touch.ranges) == 1
            for start, end in touch.ranges
        ]
        return len(written) == 1 and len(written[0]) <= 8 and self.is_polled(written[0])

    def is_polled(self, addresses: range) -> bool:
        return any(span.start < addresses.stop and addresses.start < span.stop for span in self._polled())

    def _polled(self) -> Iterator[range]:
        return (span for task in self.pending if task.wait for span in task.wait.polled)

    def _end(self, task: StreamTask) -> None:
        task.done, task.progress, task.wait = True, None, None
        self.pending.remove(task)

    def finish_host_function(self, task: StreamTask) -> None:
        assert task.work is not None
        self.notice_stores(task.stream.host, task.work.origin)
        task.stream.host.guard.close()
        self.checker.follow(task.stream.name, HOST)
        self.checker.signal(task.stream.name, task.token)
        self._end(task)

    def drop(self, tasks: Iterable[StreamTask]) -> None:
        """Work that is never to run."""
        for task in tasks:
            self._end(task)

    def learn(self, tasks: Iterable[StreamTask]) -> None:
        """The host has waited for them."""
        for task in tasks:
            self.checker.wait(HOST, task.token)
        if not self.pending:
            self.checker.settle(HOST)

    def is_known(self, task: StreamTask) -> bool:
        """Whether the host has waited for a task, or for something after it."""
        return task.done and self.checker.covers(HOST, task.token)

    def on_host(self, name: str, touches: Iterable[Touch], origin: Origin, *, is_flag: bool = False) -> None:
        operation = Operation(
            HOST, name, tuple(touches), origin.frames, origin.locate, is_flag=is_flag, on_cpu=True
        )
        self.checker.operate(operation)

    def notice_stores(self, host: StreamHost, origin: Origin, around: Touches | None = None) -> None:
        self._notice(host, host.pinned.stores(around), origin)

    def _notice(self, host: StreamHost, stores: list[tuple[Buffer, Touch]], origin: Origin) -> None:
        """The order of these stores is not known, so those to polled flags are taken to come last."""
        if not stores:
            return
        host.assume_flags()
        flags = []
        for buffer, touch in stores:
            base = buffer.allocation.address
            polled = joined((span.start - base, span.stop - base) for span in self._polled())
            if ranges := tuple(overlaps(touch.ranges, polled)):
                flags.append(replace(touch, ranges=ranges))
        for touches in filter(None, ([touch for _, touch in stores], flags)):
            self.on_host(f"a CPU store (noticed at this {origin.name})", touches, origin, is_flag=True)

"""Lets the host's threads wait for work, and finds the waits that nothing can end."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import inf

from msgspec.structs import replace

from engines.findings import Finding, FindingKind, Severity
from wavesan.server.callsites import HOST, Origin
from wavesan.server.host_threads import Activity, ThreadId, program_threads, state_of
from wavesan.server.scheduler import Scheduler
from wavesan.server.streams import Resume, StreamTask

TICK_SECONDS = 0.05
_STILL_SECONDS = 0.3  # for which no thread may move, so that a call on its way to us is not missed
_NOTICE_SECONDS = 5.0  # after which the user is told of a wait that some thread may yet end
_HEAD_START_NANOSECONDS = 250_000_000  # of CPU time
_HEAD_START_CALLS = 1000


@dataclass(frozen=True)
class Waiter:
    origin: Origin
    tasks: list[StreamTask]

    @property
    def is_over(self) -> bool:
        return all(task.done for task in self.tasks)


class Waits:
    def __init__(self, scheduler: Scheduler, report: Callable[[Finding], None]) -> None:
        self._scheduler, self._report = scheduler, report
        self._callers: set[ThreadId] = set()  # every thread that has made a call
        self.arriving: set[ThreadId] = set()  # their calls wait for the lock, outside which they are added
        self._checked_at = 0.0
        self.assistants: set[ThreadId] = set()  # they act only when we ask
        self._waiters: dict[ThreadId, Waiter] = {}
        self._pollers: dict[ThreadId, Waiter] = {}  # their last call only asked whether work was done
        self._calls = self._all_calls = 0  # without, and with, those of pollers
        self._ticked_at = 0
        self._still: tuple[object, float] = None, 0.0  # what the threads last looked like, and since when
        self._idle: tuple[object, float] = None, 0.0

    @contextmanager
    def serving(self, thread: ThreadId) -> Iterator[None]:
        self._callers.add(thread)
        self._pollers.pop(thread, None)
        self._all_calls += 1
        try:
            yield
        finally:
            self._calls += thread not in self._pollers

    def poll(self, thread: ThreadId, waiter: Waiter) -> None:
        """A thread has found that it cannot go on yet, and will ask again."""
        self._pollers[thread] = waiter
        self._scheduler.advance(busy=True)

    def wait(self, thread: ThreadId, waiter: Waiter, block: Callable[[float], None]) -> None:
        """`block` lets other threads make calls for up to so many seconds."""
        self._waiters[thread] = waiter
        try:
            self._scheduler.advance(busy=True)  # or a host that polls by copying would starve a long kernel
            while not waiter.is_over:
                more = self._scheduler.advance(busy=True)
                if not waiter.is_over and (more or not self._check()):
                    block(1e-4 if more else TICK_SECONDS)
            if any(task.shares and not self._scheduler.is_known(task) for task in waiter.tasks):
                self._give_others_a_head_start(block)
        finally:
            del self._waiters[thread]

    def _give_others_a_head_start(self, block: Callable[[float], None]) -> None:
        """What this thread learns counts for all. So the others first enqueue what does not wait for it."""
        start = {thread: state for thread in self._callers if (state := state_of(thread))}
        self._callers, first_call = set(start), self._all_calls
        last: object = None
        while start.keys() - self._waiters.keys() and self._all_calls - first_call < _HEAD_START_CALLS:
            states = {
                thread: state for thread in start.keys() - self._waiters.keys() if (state := state_of(thread))
            }
            working = bool(self.arriving) or any(
                state.activity is Activity.RUNNING
                and state.nanoseconds - start[thread].nanoseconds < _HEAD_START_NANOSECONDS
                for thread, state in states.items()
            )
            if not working and last == self._all_calls:
                return
            last = None if working else self._all_calls
            block(0.005)

    def tick(self) -> None:
        """Work goes on while the host makes no calls."""
        quiet, self._ticked_at = self._ticked_at == self._calls, self._calls
        if quiet and self._scheduler.pending and not self._waiters and not self._scheduler.advance(busy=True):
            self._check()

    def _check(self) -> bool:
        """No work can go on. Reports a hang, and gives True, if no thread is going to change that."""
        stuck = [task for task in self._scheduler.pending if task.wait]
        now, can_return = time.monotonic(), any(waiter.is_over for waiter in self._waiters.values())
        if can_return or self.arriving - self._pollers.keys():
            self._still = self._idle = None, now
            return False
        if not stuck or not (self._waiters or self._pollers) or now - self._checked_at < TICK_SECONDS:
            return False
        self._checked_at, every = now, program_threads({each.process for each in self._callers})
        threads = {thread: state for thread, state in every.items() if thread not in self.assistants}
        progress = self._scheduler.steps, self._calls
        if self._still[0] != (progress, threads):
            self._still = (progress, threads), now
        if self._idle[0] != progress:
            self._idle = progress, now
        if not self._pollers and all(state.activity is Activity.BLOCKED for state in threads.values()):
            return now - self._still[1] >= _STILL_SECONDS and self._end_waits(stuck)
        if now - self._idle[1] >= _NOTICE_SECONDS:
            self._idle = progress, inf
            print(
                f"wavesan: no work can go on until the host acts. {self._hang(stuck).message}",
                file=sys.stderr,
            )
        return False

    def _end_waits(self, stuck: list[StreamTask]) -> bool:
        """Each first gets a second look, since the CPU may have stored while its hang was being proved."""
        scheduler = self._scheduler
        for task in stuck:
            scheduler.resume(task)
        if any(task.done or task.is_busy for task in stuck) or scheduler.advance():
            return True
        if not any(task.done for task in stuck):
            self._report(self._hang(stuck))
            for task in stuck:
                scheduler.resume(task, Resume.HANG)
        return True

    def give_up(self, stuck: list[StreamTask]) -> None:
        """Their process has ended, or was stopped, while some thread might still have ended their waits."""
        finding = self._hang(stuck)
        message = f"{finding.message} The run ended before that was sure."
        self._report(replace(finding, severity=Severity.WARNING, message=message))
        for task in stuck:
            self._scheduler.resume(task, Resume.STOP)

    def _hang(self, stuck: list[StreamTask]) -> Finding:
        parts = [task.wait.describe() for task in stuck if task.wait]
        sentences, accesses = (
            [part.message for part in parts],
            [each for part in parts for each in part.accesses],
        )
        for task in self._scheduler.pending:
            blockers = _blockers(task)
            if task.work and blockers and not task.wait and len(sentences) < len(parts) + 4:
                sentences.append(f"{task.title} cannot start until {blockers[0].title} ends.")
                accesses.append(task.work.origin.access("queued", task.stream.name, task.work.name))
        for waiter in [*self._waiters.values(), *self._pollers.values()]:
            names = dict.fromkeys(each.title for task in waiter.tasks for each in _blockers(task))
            sentences.append(
                f"The host waits in {waiter.origin.name} for {' and '.join(names) or 'memory to change'}."
            )
            accesses.append(waiter.origin.access("waits", HOST))
        certain = all(part.severity is Severity.ERROR for part in parts)
        return replace(
            parts[0],
            kind=FindingKind.HANG,
            severity=Severity.ERROR if certain else Severity.WARNING,
            accesses=tuple(dict.fromkeys(accesses)),
            message=" ".join(dict.fromkeys(sentences)),
        )


def _blockers(task: StreamTask) -> list[StreamTask]:
    """The paused work that holds a task up, which may be the task itself."""
    found, seen = [task], {task}
    for each in found:
        found += [earlier for earlier in each.after if not earlier.done and earlier not in seen]
        seen.update(each.after)
    return [each for each in found if each.wait]

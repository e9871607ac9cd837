"""Runs a dispatch in rounds of native code, and between them serves waves, observers and limits."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from threading import Event
from typing import Any

from cdna import native, status
from cdna.device import DeviceError, Dim3, Fault, Launch, StopDispatch
from cdna.emulator import hot
from cdna.emulator.core.layout import Step, WaveStatus
from cdna.emulator.faults import BudgetSpent, Limit
from cdna.emulator.installed import observers
from cdna.emulator.memory import DeviceMemory
from cdna.emulator.program import PreparedKernel
from cdna.emulator.worker import EmulatorWorker

FUEL = 1 << 16  # instructions between returns to Python
_SLICE, _POLLING_SLICE = 1 << 24, 1 << 20  # instructions with no wave ending, before others may run
_ROUND_SECONDS = 0.1  # for which several threads run on their own
_ALONE = 1 << 18  # instructions that the first thread runs alone if workgroups may communicate
_PROGRESS_SECONDS = 0.1


@dataclass(frozen=True, kw_only=True)
class Supervision:
    seconds: float | None
    instructions: int  # that may run with no wave starting or ending
    hot_after: int | None
    progress: Callable[[int, int], None] | None
    interrupts: tuple[Callable[[], object], ...]
    # Lets others run, at a hang or else after a time slice. False if the hang is final.
    pause: Callable[[Fault | None], bool] | None = None


class DispatchRun:
    """An observer.RunningDispatch."""

    def __init__(
        self,
        workers: Sequence[EmulatorWorker],
        dispatch: Any,
        launch: Launch,
        program: PreparedKernel,
        memory: DeviceMemory,
    ) -> None:
        self.launch, self.program, self.memory, self.dispatch = launch, program.code, memory, dispatch
        self._prepared, self._workers, self._reserve = program, list(workers), list[EmulatorWorker]()
        if program.communicates or dispatch.shares_sink:  # so that a short dispatch can be repeated
            self._workers, self._reserve = self._workers[:1], self._workers[1:]
            for worker in self._reserve:
                worker.state.leader = workers[0].state.leader
        self.threads = [worker.state for worker in workers]
        self._stopping = Event()
        self._changes = -1
        self._stalled_since = self._paused_at = self._counted = 0
        self._lost_seconds = 0.0  # to compiling, which no time limit counts
        self._status_due = status.FIRST_REPORT_SECONDS
        self._monitors = self._new_monitors()

    @property
    def executed(self) -> int:
        return sum(worker.state.executed for worker in self._workers)

    @property
    def threads_used(self) -> int:
        return len(self._workers)

    @property
    def finished(self) -> int:
        return sum(worker.state.finished for worker in self._workers)

    def to_the_end(self, supervision: Supervision) -> Fault | None:
        """Gives the fault with which an observer or a limit stopped it, if one did."""
        try:
            stop = self._rounds(supervision)
        except StopDispatch:
            return self.spent("interrupt")
        finally:
            for worker in self._workers:
                worker.flush()
            hot.count(self._prepared, self.executed - self._counted)
        if supervision.progress:
            with suppress(StopDispatch):
                supervision.progress(self.finished, self.dispatch.workgroups)
        return stop

    def _rounds(self, supervision: Supervision) -> Fault | None:
        reported = started = time.monotonic()
        with ExitStack() as stack:
            advance = self._advancer(stack, supervision.seconds)
            while active := [worker for worker in self._workers if worker.status is not WaveStatus.DONE]:
                if (fuel := self._warm_up(active[0], supervision.hot_after)) > 0:
                    advance(active, fuel)
                if not all(self._attend(worker, supervision) for worker in active):
                    return None
                now = time.monotonic()
                if supervision.progress and now - reported >= _PROGRESS_SECONDS:
                    supervision.progress(self.finished, self.dispatch.workgroups)
                    reported = now
                if now - started >= self._status_due:
                    self._tell_status(now - started)
                if self.finished == self.dispatch.workgroups:
                    break
                if self.executed >= _ALONE and self.dispatch.started < self.dispatch.workgroups:
                    self._workers, self._reserve = self._workers + self._reserve, []
                fault = self._check_stall(supervision.instructions)
                if supervision.pause and (fault or self._has_used_its_slice()):
                    fault = self._pause(supervision.pause, fault)
                if fault:
                    return fault
                if (
                    supervision.seconds is not None
                    and now - started - self._lost_seconds > supervision.seconds
                ):
                    return self.spent("seconds")
        return None

    def _warm_up(self, first: EmulatorWorker, hot_after: int | None) -> int:
        """Starts a round, and pauses the first where the kernel gets hot. Gives the fuel that is left."""
        self._speed_up(hot_after)
        if self._counted or not hot_after or hot.is_hot(self._prepared):
            return FUEL
        first.run(min(hot_after, FUEL))
        if first.status is not WaveStatus.OUT_OF_FUEL:
            return 0
        self._speed_up(hot_after)
        return FUEL - self._counted

    def _speed_up(self, hot_after: int | None) -> None:
        hot.count(self._prepared, self.executed - self._counted)
        self._counted, started = self.executed, time.monotonic()
        if hot_after is not None:
            hot.speed_up_if_due(self._prepared, hot_after)
        self._lost_seconds += time.monotonic() - started

    def _has_used_its_slice(self) -> bool:
        """Some waits cannot be proved, such as one with a time limit. Others must get their turn anyway."""
        stalled = self.executed - max(self._stalled_since, self._paused_at)
        if stalled < _POLLING_SLICE or not self._prepared.communicates:
            return False
        return stalled >= _SLICE or any(slot.passed < slot.idle_until for _, slot in self.waves())

    def _pause(self, pause: Callable[[Fault | None], bool], hang: Fault | None) -> Fault | None:
        for worker in self._workers:
            worker.flush()
        if not pause(hang):
            return hang
        self._paused_at = self.executed
        for monitor in self._monitors:  # memory may have changed, so what they have traced proves nothing
            monitor(0)
        if hang:
            self._stalled_since = self.executed
            self._monitors = self._new_monitors()
        return None

    def _new_monitors(self) -> list[Callable[[int], Fault | None]]:
        return [monitor for each in observers() if (monitor := each.monitor(self))]

    def _tell_status(self, seconds: float) -> None:
        self._status_due = 2 * seconds
        if listener := status.LISTENER.get():
            stalled, place = 2 * self._stalled_since < self.executed, self.spent("seconds")
            listener(
                status.DispatchStatus(self.program.code, self.launch, seconds, self.finished, stalled, place)
            )

    def _advancer(
        self, stack: ExitStack, seconds: float | None
    ) -> Callable[[list[EmulatorWorker], int], None]:
        if len(self.threads) == 1:
            return lambda active, fuel: active[0].run(fuel)
        from concurrent.futures import ThreadPoolExecutor  # noqa: PLC0415 (one thread starts faster)

        pool = stack.enter_context(ThreadPoolExecutor(len(self.threads), "wavesan-emulator"))
        stack.callback(self._stopping.set)  # before the pool waits for its threads, also on Ctrl-C

        def advance(active: list[EmulatorWorker], fuel: int) -> None:
            if len(self._workers) == 1:
                active[0].run(fuel)
                return
            self._stopping.clear()
            until = time.monotonic() + min(_ROUND_SECONDS, seconds or _ROUND_SECONDS)
            for future in [pool.submit(self._run_until, worker, until) for worker in active]:
                future.result()

        return advance

    def _run_until(self, worker: EmulatorWorker, until: float) -> None:
        worker.run(FUEL)
        while (
            worker.status is WaveStatus.OUT_OF_FUEL
            and time.monotonic() < until
            and not self._stopping.is_set()
        ):
            worker.run(FUEL)
        if worker.status not in (WaveStatus.OUT_OF_FUEL, WaveStatus.DONE):  # it waits to be attended to
            self._stopping.set()

    def _attend(self, worker: EmulatorWorker, supervision: Supervision) -> bool:
        """Does what a thread has stopped for; false if the dispatch cannot go on."""
        match worker.status:
            case WaveStatus.UNPREPARED:
                slot = worker.current
                slot.step = self._prepared.step_at(slot.wanted, _site(slot))
            case WaveStatus.INTERRUPT:
                for serve in supervision.interrupts:
                    serve()
            case WaveStatus.OUT_OF_MEMORY:
                raise DeviceError("The host has too little memory for the kernel's resident workgroups.")
        return worker.status is not WaveStatus.FAULTED

    def _check_stall(self, budget: int) -> Fault | None:
        changes = sum(worker.state.changes for worker in self._workers)
        if changes != self._changes:
            self._changes, self._stalled_since = changes, self.executed
        stalled = self.executed - self._stalled_since
        for monitor in self._monitors:
            if fault := monitor(stalled):
                return fault
        return self.spent("instructions") if stalled > budget else None

    def waves(self) -> list[tuple[Dim3, Any]]:
        waves = [wave for worker in self._workers for wave in worker.live_waves()]
        waves.sort(key=lambda wave: (wave[0], wave[1].index))
        return [(self.launch.workgroup_at(group), slot) for group, slot in waves]

    def widen(self) -> bool:
        return any([worker.widen() for worker in self._workers])  # noqa: C419 (each of them must widen)

    def spent(self, limit: Limit) -> Fault:
        for group, slot in sorted(self.waves(), key=lambda wave: wave[1].status == WaveStatus.AT_BARRIER):
            return BudgetSpent(site=_site(slot), workgroup=group, wave=slot.index, limit=limit)
        return BudgetSpent(site=self.launch.kernel.entry, workgroup=(0, 0, 0), wave=0, limit=limit)


def _site(slot: Any) -> int:
    return int(native.ctype(Step).from_address(slot.step).site)

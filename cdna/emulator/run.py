"""Drives a dispatch from Python: gives the threads their fuel, and between rounds sees to all the rest."""

import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from math import prod
from threading import Event
from typing import Any, Literal

from cdna import native
from cdna.device import DeviceError, Fault, Launch
from cdna.emulator.core.layout import TRACE_CAPACITY, Step, WaveStatus
from cdna.emulator.faults import BudgetSpent, Hang, StuckWave
from cdna.emulator.hang import prove
from cdna.emulator.memory import DeviceMemory
from cdna.emulator.program import PreparedKernel
from cdna.emulator.worker import EmulatorWorker, trace_of

_FUEL = 1 << 16  # instructions between returns to Python
_ROUND_SECONDS = 0.25  # for which several threads run on their own
_PROGRESS_SECONDS = 0.1
_FIRST_TRACE = 192  # instructions of each wave
_ALL_TRACES = 1 << 21


@dataclass(frozen=True, kw_only=True)
class Supervision:
    seconds: float | None
    instructions: int  # that may run with no wave starting or ending
    progress: Callable[[int, int], None] | None
    interrupts: tuple[Callable[[], None], ...]


class DispatchRun:
    def __init__(
        self,
        workers: Sequence[EmulatorWorker],
        dispatch: Any,
        launch: Launch,
        program: PreparedKernel,
        memory: DeviceMemory,
    ) -> None:
        self._workers, self._dispatch = workers, dispatch
        self._launch, self._program, self._memory = launch, program, memory
        self._stopping = Event()
        self._changes = -1
        self._stalled_since = 0
        self._patience = _FUEL  # stalled instructions before the next attempt to prove a hang
        self._trace_length = _FIRST_TRACE
        self._watching = False

    @property
    def executed(self) -> int:
        return sum(worker.state.executed for worker in self._workers)

    @property
    def finished(self) -> int:
        return sum(worker.state.finished for worker in self._workers)

    def to_the_end(self, supervision: Supervision) -> Fault | None:
        """Gives the hang or spent budget that stopped it, if one did."""
        try:
            stop = self._rounds(supervision)
        finally:
            for worker in self._workers:
                worker.flush()
        if supervision.progress:
            supervision.progress(self.finished, self._dispatch.workgroups)
        return stop

    def _rounds(self, supervision: Supervision) -> Fault | None:
        reported = started = time.monotonic()
        with ExitStack() as stack:
            advance = self._advancer(stack, supervision.seconds)
            while active := [worker for worker in self._workers if worker.status is not WaveStatus.DONE]:
                advance(active)
                if not all(self._attend(worker, supervision) for worker in active):
                    return None
                now = time.monotonic()
                if supervision.progress and now - reported >= _PROGRESS_SECONDS:
                    supervision.progress(self.finished, self._dispatch.workgroups)
                    reported = now
                if self.finished == self._dispatch.workgroups:
                    break
                if fault := self._check_stall(supervision.instructions):
                    return fault
                if supervision.seconds is not None and now - started > supervision.seconds:
                    return self._spent("seconds")
        return None

    def _advancer(self, stack: ExitStack, seconds: float | None) -> Callable[[list[EmulatorWorker]], None]:
        if len(self._workers) == 1:
            return lambda active: active[0].run(_FUEL)
        from concurrent.futures import ThreadPoolExecutor

        pool = stack.enter_context(ThreadPoolExecutor(len(self._workers), "wavesan-emulator"))
        stack.callback(self._stopping.set)  # before the pool waits for its threads, also on Ctrl-C

        def advance(active: list[EmulatorWorker]) -> None:
            until = time.monotonic() + min(_ROUND_SECONDS, seconds or _ROUND_SECONDS)
            for future in [pool.submit(self._run_until, worker, until) for worker in active]:
                future.result()

        return advance

    def _run_until(self, worker: EmulatorWorker, until: float) -> None:
        worker.run(_FUEL)
        while (
            worker.status is WaveStatus.OUT_OF_FUEL
            and time.monotonic() < until
            and not self._stopping.is_set()
        ):
            worker.run(_FUEL)

    def _attend(self, worker: EmulatorWorker, supervision: Supervision) -> bool:
        """Does what a thread has stopped for; false if the dispatch cannot go on."""
        match worker.status:
            case WaveStatus.UNPREPARED:
                slot = worker.current
                slot.step = self._program.step_at(slot.wanted, _site(slot))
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
            self._watch(0)
        stalled = self.executed - self._stalled_since
        if self._watching and all(worker.is_traced() for worker in self._workers):
            fault = self._look_for_hang()
            self._watch(0)
            return fault
        if stalled >= self._patience:
            self._patience = 2 * stalled
            waves = sum(worker.state.resident for worker in self._workers) * self._launch.waves_per_workgroup
            self._watch(max(_FIRST_TRACE, min(self._trace_length, _ALL_TRACES // max(waves, 1))))
        return self._spent("instructions") if stalled > budget else None

    def _watch(self, length: int) -> None:
        if length or self._watching:
            self._watching = bool(length)
            for worker in self._workers:
                worker.watch(length)

    def _waves(self) -> list[tuple[int, Any]]:
        waves = [wave for worker in self._workers for wave in worker.live_waves()]
        return sorted(waves, key=lambda wave: (wave[0], wave[1].index))

    def _look_for_hang(self) -> Fault | None:
        waves = self._waves()
        traces = [partial(trace_of, slot) for _, slot in waves if slot.traced]
        proof = prove(traces, self._program, self._memory) if traces else None
        if proof is None:
            self._trace_length = min(2 * self._trace_length, TRACE_CAPACITY)
            return None
        if proof.polls_global:  # a workgroup that has not started may be what they wait for
            if any([worker.widen() for worker in self._workers]):  # noqa: C419 (each of them must widen)
                self._patience = _FUEL
                return None
            left_out = self._dispatch.workgroups < prod(self._launch.workgroups)
            if left_out and self._dispatch.started >= self._dispatch.workgroups:
                return self._spent("workgroups")
        spins = iter(proof.sites)
        stuck = [
            StuckWave(
                next(spins) if slot.traced else slot.barrier_site,
                self._launch.workgroup_at(group),
                slot.index,
                not slot.traced,
            )
            for group, slot in waves
        ]
        first = next(wave for wave in stuck if not wave.at_barrier)
        unstarted = max(self._dispatch.workgroups - self._dispatch.started, 0) if proof.polls_global else 0
        place: dict[str, Any] = {"site": first.site, "workgroup": first.workgroup, "wave": first.wave}
        return Hang(**place, count=len(stuck), waves=tuple(stuck), unstarted=unstarted)

    def _spent(self, limit: Literal["seconds", "instructions", "workgroups"]) -> Fault:
        for group, slot in self._waves():
            return BudgetSpent(
                site=_site(slot), workgroup=self._launch.workgroup_at(group), wave=slot.index, limit=limit
            )
        return BudgetSpent(site=self._launch.kernel.entry, workgroup=(0, 0, 0), wave=0, limit=limit)


def _site(slot: Any) -> int:
    return int(native.ctype(Step).from_address(slot.step).site)

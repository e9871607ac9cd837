"""Traces all waves when none has ended for a while, and stops the dispatch if that proves a hang."""

from collections.abc import Callable, Container
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from typing import Any, Self

from cdna import native
from cdna.device import Allocation, Dim3, Fault, Stop
from cdna.emulator.core.layout import ResidentWave, ResidentWorkgroup, Span, Step
from cdna.emulator.faults import StoppingFault
from cdna.emulator.observer import Observer, RunningDispatch
from cdna.emulator.run import FUEL
from cdna.emulator.state import Row
from cdna.native import Ptr, inline, u32, u64
from engines.checkers.hang import trace
from engines.checkers.hang.proof import prove
from engines.faults import Blame, CheckerFault, FaultExplainer
from engines.findings import Finding, FindingKind

_FIRST_TRACE = 192  # instructions of each wave
_ALL_TRACES = 1 << 21
_STUCK_WAVES_SHOWN = 64
_OWN_LOCK = (
    " Several lanes of a wave spin on one lock. A lane that takes it cannot go on to release it until the "
    "others leave the loop too, so let one lane take the lock for its whole wave."
)


@dataclass(frozen=True)
class StuckWave:
    site: int  # its barrier, the load that it polls with, or else the branch that closes its loop
    workgroup: Dim3
    wave: int
    at_barrier: bool


@dataclass(frozen=True, kw_only=True)
class Hang(CheckerFault, StoppingFault):
    """Proved: no wave can ever end. The fault's own place is that of the first wave that spins."""

    waves: tuple[StuckWave, ...]
    unstarted: int  # workgroups for which the GPU has no room until others end
    lanes_contend: bool = False
    polled: tuple[range, ...] = ()  # the global memory that the waves spin on, in order

    def stop(self) -> tuple[Stop, str]:
        if self.unstarted:
            why = f"its waves wait for ever, with {self.unstarted:,} workgroups kept out"
        else:
            why = "every wave that is left spins for ever, or waits for one that does"
        return Stop.HANG, f"The kernel hangs: {why}."

    def finding(self, explainer: FaultExplainer) -> Finding:
        # One wave for each place comes first, so that a long list never hides a place.
        firsts = {wave.site: wave for wave in reversed(self.waves)}
        ranked = sorted(self.waves, key=lambda wave: (firsts[wave.site] is not wave, wave.at_barrier))
        waiting = sum(wave.at_barrier for wave in self.waves)
        message = f"No wave can ever end. Spinning: {len(self.waves) - waiting:,}; at a barrier: {waiting:,}"
        if self.unstarted:
            message += f"; workgroups with no room to start until others end: {self.unstarted:,}"
        advice = _OWN_LOCK if self.lanes_contend else ""
        accesses = tuple(
            explainer.access(wave.site, "waits" if wave.at_barrier else "spins", wave.workgroup, wave.wave)
            for wave in ranked[: max(_STUCK_WAVES_SHOWN, len(firsts))]
        )
        return explainer.finding(self, FindingKind.HANG, f"{message}.{advice}", accesses=accesses)

    def moved(self, original: Callable[[int], int]) -> Self:
        waves = tuple(replace(wave, site=original(wave.site)) for wave in self.waves)
        return replace(self, site=original(self.site), waves=waves)

    def blame(self, probes: Container[int], tool_buffer: Allocation | None) -> Blame:
        return Blame.KERNEL


class _Monitor:
    def __init__(self, run: RunningDispatch) -> None:
        self._run = run
        self._patience = FUEL  # stalled instructions before the next attempt at a proof
        self._length, self._shortens = _FIRST_TRACE, True
        self._waves: list[tuple[Dim3, Any]] = []  # those that are being traced

    def __call__(self, stalled: int) -> Fault | None:
        if not stalled:
            self._stop_tracing()
        if self._waves and all(_is_traced(slot) for _, slot in self._waves):
            fault = self._look_for_hang()
            self._stop_tracing()
            return fault
        if stalled >= self._patience:
            self._patience, self._waves = 2 * stalled, self._run.waves()
            length = max(_FIRST_TRACE, min(self._length, _ALL_TRACES // max(len(self._waves), 1)))
            # Every second attempt shortens pauses. It costs a small share of the time so far.
            self._shortens = not self._shortens
            spare = self._shortens * stalled // (4 * max(len(self._waves), 1))
            for _, slot in self._waves:
                trace.start(slot, length, spare)
        return None

    def _stop_tracing(self) -> None:
        while self._waves:
            trace.start(self._waves.pop()[1], 0)

    def _look_for_hang(self) -> Fault | None:
        run, dispatch = self._run, self._run.dispatch
        traces = [partial(trace.entries, slot) for _, slot in self._waves if _has_run(slot)]
        proof = prove(traces, run.program, run.memory) if traces else None
        if proof is None:
            self._length = min(2 * self._length, trace.CAPACITY)
            return None
        if proof.polled:  # a workgroup that has not started may be what they wait for
            if run.widen():
                self._patience = FUEL
                return None
            if dispatch.started >= dispatch.workgroups < prod(run.launch.workgroups):
                return run.spent("workgroups")
        spins = iter(proof.sites)
        stuck = tuple(
            StuckWave(
                next(spins) if _has_run(slot) else slot.barrier_site, group, slot.index, not _has_run(slot)
            )
            for group, slot in self._waves
        )
        first = next(wave for wave in stuck if not wave.at_barrier)
        unstarted = max(dispatch.workgroups - dispatch.started, 0) if proof.polled else 0
        place: dict[str, Any] = {"site": first.site, "workgroup": first.workgroup, "wave": first.wave}
        return Hang(
            **place,
            count=len(stuck),
            waves=stuck,
            unstarted=unstarted,
            lanes_contend=proof.lanes_contend,
            polled=proof.polled,
        )


def _has_run(slot: Any) -> bool:
    return bool(trace.HANDLE.wave_view(slot).count)


def _is_traced(slot: Any) -> bool:
    """Whether a wave has filled its trace, or has been at a barrier all along."""
    runnable = native.ctype(ResidentWorkgroup).from_address(slot.group).runnable >> slot.index & 1
    return not trace.HANDLE.follows(slot) or not (_has_run(slot) or runnable)


class _Hangs(Observer):
    def monitor(self, run: RunningDispatch) -> _Monitor:
        return _Monitor(run)

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        trace.begin_entry(slot, step)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if native.unlikely(self.handle.follows(slot)):
            trace.add_access(slot, span, lanes, effect, rows)

    @inline
    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        if not step.probe:  # the next step overwrites its entry
            trace.end_entry(slot, step)


CHECKER = _Hangs(trace.HANDLE)

"""The hooks that poison values from unwritten LDS, and the finding for one that is used."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from cdna import native
from cdna.device import Fault
from cdna.emulator.core import sets
from cdna.emulator.core.layout import (
    DATA_ROWS,
    SCRATCH,
    EmulatorThread,
    ResidentWave,
    ResidentWorkgroup,
    Span,
    Step,
)
from cdna.emulator.handler import OperandUse
from cdna.emulator.observer import Observer, Reported, RunningDispatch
from cdna.emulator.state import LANES, Row, Wave
from cdna.events import Effect, Space
from cdna.native import Ptr, inline, u32, u64
from engines.checkers.uninitialized import memory, registers
from engines.checkers.uninitialized.state import HANDLE, Transfer, Use
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Finding, FindingKind

_USES = {Use.ADDRESS: "an address", Use.BRANCH: "a branch", Use.STORE: "arithmetic that is stored"}


@dataclass(frozen=True, kw_only=True)
class UninitializedUse(ValueFault):
    """`origin` is the load."""

    use: Use

    def finding(self, explainer: FaultExplainer) -> Finding:
        message = f"No wave has written the LDS that is read, and its value reaches {_USES[self.use]}."
        accesses = explainer.accesses(self, "read", "use")
        return explainer.finding(
            self, FindingKind.UNINITIALIZED_READ, message, space="lds", accesses=accesses
        )


class _Uninitialized(Observer):
    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        return (each.to(UninitializedUse, origin=each.other, use=Use(each.kind)) for each in reported)

    @inline
    def start_workgroup(self, thread: EmulatorThread, group: ResidentWorkgroup) -> None:
        HANDLE.group(group).has_shadow = 0

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        poison = HANDLE.wave(slot)
        if sets.overlap(poison.poisoned, poison.poisoned):
            sets.clear(poison.poisoned)
            native.fill(poison.bits, 0, native.offsetof(Wave, "rows"))
        if poison.in_scratch:
            poison.in_scratch = 0
            native.fill(HANDLE.scratch_plane(slot), 0, 2 * LANES * slot.thread.dispatch.scratch_size)

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if sets.overlap(step.touches, HANDLE.wave(slot).poisoned):
            registers.before_step(slot, step)

    @inline
    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        if step.pure and sets.overlap(step.touches, HANDLE.wave(slot).poisoned):
            registers.after_step(slot, step, lanes)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        state = HANDLE.thread(slot.thread)
        if effect == Effect.LOAD:
            if span.space == Space.LDS:
                if native.unlikely(memory.needs_shadow_lds(slot, span, slot.thread.loaded + span.row)):
                    memory.load_lds(slot, span)
            elif native.unlikely(span.space == SCRATCH and HANDLE.wave(slot).in_scratch):
                memory.load_scratch(slot, span)
        elif effect == Effect.STORE:
            poison = state.loaded if step.to_lds else state.stored
            if span.space == Space.LDS:
                is_deferred = step.to_lds and slot.thread.dispatch.hostile
                if not is_deferred and (poison.present or memory.needs_shadow_lds(slot, span, rows)):
                    memory.store_lds(slot, span, rows, poison)
            elif native.unlikely(span.space == SCRATCH and poison.present | HANDLE.wave(slot).in_scratch):
                memory.store_scratch(slot, span)

    @inline
    def land(self, slot: ResidentWave, step: Step, span: Span, rows: Ptr[Row]) -> None:
        if memory.needs_shadow_lds(slot, span, rows):
            memory.store_lds(slot, span, rows, native.at(Transfer, 0))

    @inline
    def before_atomic(self, slot: ResidentWave, step: Step, span: Span, update: Any) -> None:
        if span.space == Space.LDS:
            state, data = HANDLE.thread(slot.thread), native.local(Row, 2 * DATA_ROWS)
            memory.make_shadow_lds(slot)
            for row in range(span.row, DATA_ROWS):
                bits = state.stored.bits[row] if state.stored.present else u32(0)
                data[row - span.row] = slot.thread.data[row] ^ bits
            update(slot.thread, HANDLE.lds_plane(slot), span, data, state.returned)

    @inline
    def after_atomic(self, slot: ResidentWave, step: Step, span: Span) -> None:
        if span.space == Space.LDS:
            state = HANDLE.thread(slot.thread)
            memory.compare_loaded(slot, span, state.returned)
            if step.use == OperandUse.COMPUTE and state.loaded.present:
                memory.report_atomic(slot, step, span)

    @inline
    def reshape(self, slot: ResidentWave, rearrange: Callable[[Ptr[Row]], None]) -> None:
        if HANDLE.thread(slot.thread).loaded.present:
            rearrange(HANDLE.thread(slot.thread).loaded.bits)

    @inline
    def after_memory(self, slot: ResidentWave, step: Step) -> None:
        state = HANDLE.thread(slot.thread)
        if native.unlikely(state.loaded.present | state.stored.present):
            if state.loaded.present and step.results and not step.to_lds:
                registers.poison_results(slot, step, state.loaded)
            state.loaded.present, state.stored.present = 0, 0


CHECKER = _Uninitialized(HANDLE)

"""The hooks with which poison follows a dispatch."""

from collections.abc import Callable
from typing import Any

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.layout import EmulatorThread, ResidentWave, ResidentWorkgroup, Span, Step
from cdna.emulator.observer import Observer
from cdna.emulator.state import LANES, Row, Wave
from cdna.events import Effect, Space
from cdna.native import Ptr, inline, u32, u64
from engines.checkers.poison import memory, registers
from engines.checkers.poison.state import HANDLE


class PoisonTracker(Observer):
    """One serves all sources. It is the checker for unwritten memory, whose source is the memory itself."""

    def __init__(self) -> None:
        super().__init__(HANDLE)

    @inline
    def start_workgroup(self, thread: EmulatorThread, group: ResidentWorkgroup) -> None:
        HANDLE.group(group).has_bits, HANDLE.group(group).has_origins = 0, 0

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        poison = HANDLE.wave(slot)
        if sets.overlap(poison.poisoned, poison.poisoned):
            sets.clear(poison.poisoned)
            native.fill(poison.bits, 0, native.offsetof(Wave, "rows"))
        poison.has_scratch_origins = 0
        native.fill(HANDLE.scratch_plane(slot), 0xFF, LANES * slot.thread.dispatch.scratch_size)

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if sets.overlap(step.touches, HANDLE.wave(slot).poisoned):
            registers.before_step(slot, step)

    @inline
    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        if HANDLE.thread(slot.thread).has_run:
            registers.after_step(slot, step)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        state = HANDLE.thread(slot.thread)
        if effect == Effect.LOAD:
            if memory.is_known_clean(slot, span):
                return
            is_tracked = native.unlikely(memory.is_tracked(slot, span, slot.thread.loaded + span.row))
            if is_tracked and not memory.load(slot, step, span):
                memory.note_clean(slot, span)
        elif effect == Effect.STORE:
            poison = state.loaded if step.to_lds else state.stored
            if not poison.present and memory.is_known_clean(slot, span):
                return
            # In a hostile schedule the LDS keeps its garbage until the load lands, yet counts as written.
            is_late = step.to_lds and span.space == Space.LDS and slot.thread.dispatch.hostile
            if native.unlikely(poison.present or is_late or memory.is_tracked(slot, span, rows)):
                memory.store(slot, step, span, poison)
                memory.note_clean(slot, span)

    @inline
    def before_atomic(self, slot: ResidentWave, step: Step, span: Span, update: Any) -> None:
        memory.before_atomic(slot, step, span, update)

    @inline
    def after_atomic(self, slot: ResidentWave, step: Step, span: Span) -> None:
        if native.unlikely(HANDLE.thread(slot.thread).has_atomic):
            memory.after_atomic(slot, step, span)

    @inline
    def reshape(self, slot: ResidentWave, step: Step, rearrange: Callable[[Ptr[Row]], None]) -> None:
        loaded = HANDLE.thread(slot.thread).loaded
        if loaded.present:
            rearrange(loaded.bits)
            if step.width >= 4:  # a transposition mixes lanes and rows
                origins = native.maximum(loaded.origins[0], loaded.origins[1], loaded.origins[2])
                for row in range(step.results):
                    loaded.origins[row] = native.reduce("max", origins)

    @inline
    def after_memory(self, slot: ResidentWave, step: Step) -> None:
        state = HANDLE.thread(slot.thread)
        if native.unlikely(state.loaded.present | state.stored.present):
            if state.loaded.present and not step.to_lds:
                registers.deliver(slot, step, state.loaded)
            state.loaded.present, state.stored.present = 0, 0

"""The observer through which steering reaches the emulator. It follows no wave unless a dispatch is steered.

It calls through pointers, so the steering code is compiled and loaded only when it is first needed.
"""

from cdna import native
from cdna.emulator.core.layout import ResidentWave, Span, Step
from cdna.emulator.observer import Observer
from cdna.emulator.state import Row
from cdna.native import Ptr, Struct, inline, u32, u64


class Hooks(Struct):
    """The addresses of native functions. `Dispatch.steering` points to this."""

    start_wave: u64
    before_step: u64
    after_step: u64
    access: u64


def _hooks(slot: ResidentWave) -> Hooks:
    return native.at(Hooks, slot.thread.dispatch.steering)


class _Steering(Observer):
    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        if native.unlikely(slot.thread.dispatch.steering):
            self.handle.follow(slot, True)
            native.call(_hooks(slot).start_wave, None, slot)

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        native.call(_hooks(slot).before_step, None, slot, step)

    @inline
    def after_step(self, slot: ResidentWave, step: Step, lanes: u64) -> None:
        native.call(_hooks(slot).after_step, None, slot, step)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if native.unlikely(self.handle.follows(slot)):
            native.call(_hooks(slot).access, None, slot, step, span, u64(lanes), u32(effect))


OBSERVER = _Steering()

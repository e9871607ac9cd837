"""Handlers of scalar loads, stores and atomics. To an observer they are lane 0 alone."""

from typing import Any

from cdna import native
from cdna.emulator.core.addressing import buffer_base, buffer_stride
from cdna.emulator.core.atomics import make_atomic
from cdna.emulator.core.layout import ResidentWave, Step
from cdna.emulator.core.regions import announce, find_region, miss, notice_poll
from cdna.emulator.core.transfers import store_span
from cdna.emulator.state import read_pair, scalar32
from cdna.events import Effect, Space
from cdna.isa.memory import AddressMode, Atomic
from cdna.native import boolean, function, i64, inline, u32, u64


@inline
def _locate(slot: ResidentWave, step: Step, mode: AddressMode, writes: bool) -> boolean:
    """Makes the thread's span the dwords that are in range; false if there are none."""
    wave, span = slot.wave, slot.thread.span
    scale = 64 if mode is AddressMode.SCALAR_SCRATCH else 1
    offset = u64(scalar32(wave, step.op, 0)) * scale + u64(i64(step.offset))
    width = u64(step.width)
    if mode is AddressMode.SCALAR_BUFFER:
        size = u64(wave.scalars[step.saddr + 2]) * max(buffer_stride(wave, step), 1)
        width = min(width, size - min(offset & ~3, size) + 3 & ~3)
        if width == 0 or (step.atomic and width != step.width):
            return False
        address = buffer_base(wave, step) + offset & ~3
    else:
        address = read_pair(wave, step.saddr) + offset & ~3
    region = find_region(slot.thread.dispatch, step, address)
    # Compilers widen a scalar load as far as its alignment shows that it stays in the page.
    widened = not writes and address & u64(step.width) - 1 == 0
    if not region or (address + width > region.end and not widened) or (writes and not region.writable):
        miss(slot, step, 1, address, width)
        return False
    span.offsets, span.base, span.lanes = 0, address, 1
    span.region, span.space, span.row = region, Space.GLOBAL, 0
    span.width = min(width, region.end - address)
    return True


@inline
def _collect_data(slot: ResidentWave, step: Step) -> None:
    for row in range(step.stored):
        slot.thread.data[row] = slot.wave.scalars[step.data[row]]


def scalar_load_handler(mode: AddressMode) -> Any:
    @function
    def load(slot: ResidentWave, step: Step) -> None:
        span, results = slot.thread.span, slot.wave.scalars + step.op.sdst
        found = _locate(slot, step, mode, False)
        native.fill(results, 0, step.width)
        if found:
            native.copy(results, span.base, span.width)
            announce(slot, step, span, span.lanes, Effect.LOAD)
            notice_poll(slot, step, span, results[0])

    return load


def scalar_store_handler(mode: AddressMode) -> Any:
    @function
    def store(slot: ResidentWave, step: Step) -> None:
        _collect_data(slot, step)
        if _locate(slot, step, mode, True):
            store_span(slot, step, slot.thread.span)

    return store


def scalar_atomic_handler(mode: AddressMode, atomic: Atomic, element: str) -> Any:
    operate = make_atomic(atomic, element)

    @function
    def update(slot: ResidentWave, step: Step) -> None:
        thread = slot.thread
        _collect_data(slot, step)
        found = _locate(slot, step, mode, True)
        if found:
            operate(slot, step, thread.span)
        for row in range(step.results):
            slot.wave.scalars[step.op.sdst + row] = (
                native.pointer(u32, thread.loaded + row)[0] if found else 0
            )

    return update

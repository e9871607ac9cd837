"""Handlers of vector loads, stores and atomics: one for each way to address and each operation."""

from functools import cache, partial
from typing import Any

from cdna import native
from cdna.emulator.core import addressing, counters, formats
from cdna.emulator.core.atomics import make_atomic
from cdna.emulator.core.lanes import read_lanes, write_lanes
from cdna.emulator.core.layout import DATA_ROWS, EmulatorThread, ResidentWave, Span, Step
from cdna.emulator.core.lds import clip_to_lds, direct_load_offsets
from cdna.emulator.core.permutes import transpose
from cdna.emulator.core.regions import announce, notice_poll
from cdna.emulator.core.reporting import close_event, open_event
from cdna.emulator.installed import observers
from cdna.emulator.state import Row, active_lanes, write_row
from cdna.events import Effect
from cdna.isa.memory import AddressMode, Atomic
from cdna.native import Ptr, boolean, function, i32, inline, u32

_VISITORS = {
    AddressMode.DS: addressing.visit_ds,
    AddressMode.DS_COUNTER: addressing.visit_ds_counter,
    AddressMode.GLOBAL: addressing.visit_global,
    AddressMode.FLAT: addressing.visit_flat,
    AddressMode.SCRATCH: addressing.visit_scratch,
    AddressMode.BUFFER: addressing.visit_buffer,
}


@function
def _load_span(slot: ResidentWave, step: Step, span: Span) -> None:
    rows = slot.thread.loaded + span.row
    read_lanes(span.base, span, rows)
    announce(slot, step, span, span.lanes, Effect.LOAD)
    notice_poll(slot, step, span, native.pointer(u32, rows)[native.trailing_zeros(span.lanes)])


@function
def store_span(slot: ResidentWave, step: Step, span: Span) -> None:
    rows = slot.thread.data + span.row
    announce(slot, step, span, span.lanes, Effect.STORE, rows)
    write_lanes(span.base, span, rows)
    for observer in observers():
        observer.after_store(slot, step, span, rows)


@inline
def _begin(thread: EmulatorThread, step: Step) -> None:
    """Lanes that fail a check read 0."""
    thread.span.width, thread.span.row = step.width, 0
    for row in range(step.results):
        thread.loaded[row] = 0


@inline
def collect_data(slot: ResidentWave, step: Step) -> None:
    thread = slot.thread
    for row in native.unrolled(DATA_ROWS):
        if row < step.stored:
            thread.data[row] = slot.wave.rows[step.data[row]]
    if step.width < 4:  # a sink compares whole dwords
        shift = u32(16) if step.high_half else u32(0)
        thread.data[0] = thread.data[0] >> shift & (u32(1) << 8 * step.width) - 1


@function
def widen(step: Step, rows: Ptr[Row]) -> None:
    """With SRAM ECC, which these GPUs have, a d16 load clears the other half of its register."""
    value = rows[0]
    if step.signed:
        spare = 32 - 8 * u32(step.width)
        value = u32(i32(value << spare) >> spare)
    if step.high_half:
        value <<= 16
    elif step.low_half:
        value &= 0xFFFF
    rows[0] = value


@inline
def deliver(slot: ResidentWave, step: Step) -> None:
    lanes, first = active_lanes(slot.wave), step.op.vdst
    for row in native.unrolled(DATA_ROWS):
        if row < step.results:
            write_row(slot.wave, first + row, slot.thread.loaded[row], lanes)


@inline
def begin_step(slot: ResidentWave, step: Step, opens_event: boolean = True) -> None:
    """What comes before the accesses of any memory instruction."""
    counters.wait_if_full(slot, step)
    if opens_event and slot.thread.consume:
        open_event(slot, step.event, step.site, 0, step.named_queue, step.scope)


@inline
def end_step(slot: ResidentWave, step: Step, closes_event: boolean = True) -> None:
    if closes_event and slot.thread.consume:
        close_event(slot.thread)
    for observer in observers():
        observer.after_memory(slot, step)
    counters.issue(slot, step)


@cache
def reshaper(transposed_bits: int) -> Any:
    @function
    def reshape(step: Step, rows: Ptr[Row]) -> None:
        if transposed_bits:
            transpose(rows, transposed_bits)
        else:
            widen(step, rows)

    return reshape


@inline
def reshape_loaded(slot: ResidentWave, step: Step, reshape: Any) -> None:
    reshape(step, slot.thread.loaded)
    for observer in observers():
        observer.reshape(slot, step, partial(reshape, step))


def load_handler(mode: AddressMode, transposed_bits: int) -> Any:
    @function
    def load(slot: ResidentWave, step: Step) -> None:
        thread = slot.thread
        _begin(thread, step)
        _VISITORS[mode](slot, step, False, _load_span)
        if transposed_bits or step.width < 4:
            reshape_loaded(slot, step, reshaper(transposed_bits))
        deliver(slot, step)

    return load


def direct_load_handler(mode: AddressMode) -> Any:
    @function
    def load_to_lds(slot: ResidentWave, step: Step) -> None:
        thread, span = slot.thread, slot.thread.span
        _begin(thread, step)
        _VISITORS[mode](slot, step, False, _load_span)
        if step.width < 4:
            widen(step, thread.loaded)
        span.width, span.row = 4 * step.results, 0
        offsets = direct_load_offsets(step, counters.direct_load_base(slot, step))
        clip_to_lds(slot, step, span, offsets, active_lanes(slot.wave))
        thread.lds_lanes = span.lanes
        if span.lanes:
            announce(slot, step, span, span.lanes, Effect.STORE, thread.loaded)
            if not thread.dispatch.hostile:
                write_lanes(span.base, span, thread.loaded)

    return load_to_lds


def store_handler(mode: AddressMode) -> Any:
    @function
    def store(slot: ResidentWave, step: Step) -> None:
        _begin(slot.thread, step)
        collect_data(slot, step)
        _VISITORS[mode](slot, step, True, store_span)

    return store


def atomic_handler(mode: AddressMode, atomic: Atomic, element: str) -> Any:
    operate = make_atomic(atomic, element)

    @function
    def update(slot: ResidentWave, step: Step) -> None:
        _begin(slot.thread, step)
        collect_data(slot, step)
        _VISITORS[mode](slot, step, True, operate)
        deliver(slot, step)

    return update


def formatted_handler(stores: bool) -> Any:
    @function
    def transfer(slot: ResidentWave, step: Step) -> None:
        thread, layout = slot.thread, formats.format_of(slot.wave, step)
        thread.span.width, thread.span.row = formats.element_bytes(layout), 0
        for row in range(DATA_ROWS):
            thread.loaded[row] = 0
        if stores:
            formats.pack(slot.wave, step, layout, thread.data)
        if thread.span.width:
            addressing.visit_buffer(slot, step, stores, store_span if stores else _load_span)
        if not stores:
            formats.unpack(slot.wave, step, layout, thread.loaded)
            deliver(slot, step)

    return transfer

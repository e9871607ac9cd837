"""Writes events to a thread's sink, and counts faults."""

from cdna import native
from cdna.emulator.core import locking
from cdna.emulator.core.layout import FAULT_CAPACITY, EmulatorThread, Pattern, ResidentWave, Span
from cdna.emulator.state import LANES, Row
from cdna.events import AddressForm, Event, EventKind, Part, Queue, Space
from cdna.native import Ptr, function, i32, i64, inline, u32, u64

CHUNK_BYTES = 8 << 10  # small enough that the sink finds it in the first-level cache
MAX_PARTS = 255
ROW_BYTES = 4 * LANES
BUFFER_BYTES = CHUNK_BYTES + (MAX_PARTS + 1) * (native.sizeof(Part) + 5 * ROW_BYTES)


def mix(value: u64) -> u64:
    """The finalizer of SplitMix64."""
    value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9
    value = (value ^ value >> 27) * 0x94D049BB133111EB
    return value ^ value >> 31


@function
def report(slot: ResidentWave, kind: u32, site: u64, other: u64, detail: u64, size: u64) -> u32:
    """Counts a fault, once for each execution of the instruction, and gives its index in `thread.faults`."""
    thread = slot.thread
    stamp = mix(u64(slot.group.index) << 4 | slot.index) + slot.executed
    place = mix(mix(site << 16 | kind) + other)
    while thread.fault_index[place % (2 * FAULT_CAPACITY)]:
        known = thread.faults[thread.fault_index[place % (2 * FAULT_CAPACITY)] - 1]
        if known.site == site and known.other == other and known.kind == kind:
            known.count += u64(known.stamp != stamp)
            known.stamp = stamp
            return thread.fault_index[place % (2 * FAULT_CAPACITY)] - 1
        place += 1
    if thread.fault_count == FAULT_CAPACITY:
        return 0
    new = thread.faults[thread.fault_count]
    thread.fault_count += 1
    thread.fault_index[place % (2 * FAULT_CAPACITY)] = thread.fault_count
    new.site, new.other, new.kind = site, other, kind
    new.detail, new.size = detail, size
    new.workgroup, new.wave = slot.group.index, slot.index
    new.count, new.stamp = 1, stamp
    return thread.fault_count - 1


@function
def flush(thread: EmulatorThread) -> None:
    if thread.cursor != thread.chunk:
        if thread.dispatch.shares_sink:
            locking.acquire(thread)
        native.call(thread.consume, None, thread.context, thread.chunk, thread.cursor - thread.chunk)
        if thread.dispatch.shares_sink:
            locking.release(thread)
        thread.cursor = thread.chunk


@inline
def open_event(
    slot: ResidentWave, kind: u32, site: u64, operand: u32, queue: u32 = 0, scope: u32 = 0
) -> None:
    thread = slot.thread
    event = native.at(Event, thread.cursor)
    event.kind, event.queue, event.scope, event.parts = kind, queue, scope, 0
    event.workgroup, event.wave = slot.group.index, slot.index
    event.operand, event.site, event.sequence = operand, site, 0
    thread.event = event
    thread.cursor += native.sizeof(Event)


@inline
def close_event(thread: EmulatorThread) -> None:
    thread.event.size = thread.cursor - native.address(thread.event)
    if thread.cursor - thread.chunk >= CHUNK_BYTES:
        flush(thread)


@inline
def _emit_header(slot: ResidentWave, head: u64, site: u64, operand: u32, sequence: u64) -> None:
    """`head` is the bytes from `kind` to `parts`."""
    thread, who = slot.thread, u64(slot.index) << 32 | slot.group.index
    start, end = thread.cursor, thread.cursor + native.sizeof(Event)
    for index, word in enumerate(
        (head << 32 | native.sizeof(Event), who | u64(operand) << 48, site, sequence)
    ):
        native.pointer(u64, start)[index] = word
    thread.cursor = end
    if native.unlikely(end - thread.chunk >= CHUNK_BYTES):
        flush(thread)


@inline
def emit(slot: ResidentWave, kind: u32, site: u64, operand: u32) -> None:
    """An event with no parts."""
    if slot.thread.consume:
        _emit_header(slot, u64(kind), site, operand, 0)


def emit_lds_read(slot: ResidentWave, site: u64, pattern: Pattern, bases: list[u64]) -> None:
    """The sink must know the pattern."""
    head = EventKind.LDS_READ | Queue.DS << 8 | len(bases) << 24
    _emit_header(slot, u64(head), site, pattern.number, bases[0] | bases[-1] << 32)


@function
def add_part(thread: EmulatorThread, span: Span, lanes: u64, effect: u32, values: Ptr[Row]) -> None:
    """Adds lanes of a span to the open event. `values` may be null."""
    if thread.event.parts == MAX_PARTS:
        return
    thread.event.parts += 1
    part = native.at(Part, thread.cursor)
    end = thread.cursor + native.sizeof(Part)
    base = u64(0) if span.space == Space.LDS else span.base
    offsets = native.pointer(u32, native.field_pointer(span, "offsets"))
    first = u32(native.trailing_zeros(lanes))
    stride = offsets[first + 1 & 63] - offsets[first] if lanes >> first & 2 else u32(0)
    predicted = (native.iota(u32, LANES) - first) * stride + offsets[first]
    # Offsets are under 2**31, so with a small stride equality in 32 bits is equality.
    if native.pack(span.offsets != predicted) & lanes == 0 and stride + (1 << 24) < 1 << 25:
        part.form, part.stride = AddressForm.STRIDED, i32(stride)
        part.base = base + offsets[first] - u64(i64(i32(stride * first)))
    else:
        part.form, part.stride, part.base = AddressForm.OFFSETS, 0, base
        native.store(end, span.offsets)
        end += ROW_BYTES
    part.is_disjoint, part.pattern = 0, 0
    _finish_part(thread, span, lanes, effect, values, end)


@inline
def add_patterned_part(thread: EmulatorThread, span: Span, lanes: u64, effect: u32, values: Ptr[Row]) -> None:
    """`add_part`, for all the lanes of a span that has a pattern."""
    if native.unlikely(not thread.takes_patterns):
        add_part(thread, span, lanes, effect, values)
        return
    thread.event.parts += 1
    part, pattern, end = native.at(Part, thread.cursor), span.pattern, thread.cursor + native.sizeof(Part)
    part.base = (u64(0) if span.space == Space.LDS else span.base) + span.lowest
    part.form, part.stride = AddressForm.REPEATED, 0
    part.is_disjoint, part.pattern = pattern.is_disjoint, pattern.number
    if native.unlikely(not pattern.is_defined):
        part.form, pattern.is_defined = AddressForm.DEFINED, True
        native.store(end, pattern.offsets)
        end += ROW_BYTES
    _finish_part(thread, span, lanes, effect, values, end)


@inline
def _finish_part(
    thread: EmulatorThread, span: Span, lanes: u64, effect: u32, values: Ptr[Row], end: u64
) -> None:
    part = native.at(Part, thread.cursor)
    part.lanes, part.width, part.space, part.effect = lanes, span.width, span.space, effect
    part.has_values = 0
    if values:
        part.has_values = 1
        for row in range(span.width + 3 >> 2):
            native.store(end, values[row])
            end += ROW_BYTES
    part.size = end - thread.cursor
    thread.cursor = end

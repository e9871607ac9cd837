"""Turns the operands of a vector memory instruction into spans, and hands each to an operation.

Each `visit_...` takes the wave, the step, whether it writes, and `operate(slot, step, span)`.
"""

from collections.abc import Callable

from cdna import native
from cdna.emulator.core.layout import PRIVATE_APERTURE, SHARED_APERTURE, ResidentWave, Span, Step
from cdna.emulator.core.lds import clip_to_lds
from cdna.emulator.core.regions import clip_to_scratch, next_span
from cdna.emulator.installed import observers
from cdna.emulator.state import LANES, Wave, active_lanes, read_pair, scalar32
from cdna.isa.registers import M0
from cdna.native import Vector, boolean, function, i64, inline, u32, u64

Operate = Callable[[ResidentWave, Step, Span], None]

# Fields of a buffer descriptor: in its second dword, and in its fourth.
_SWIZZLE = 1 << 31
_ADD_LANE = 1 << 23


def _pair(wave: Wave, row: u32) -> Vector:
    return u64(wave.rows[row + 1]) << 32 | u64(wave.rows[row])


@inline
def visit_regions(slot: ResidentWave, step: Step, lanes: u64, writes: bool, operate: Operate) -> None:
    """For the addresses in the thread's span."""
    span = slot.thread.span
    span.remaining = lanes
    while span.remaining and next_span(slot, step, span, writes):
        operate(slot, step, span)


@inline
def _visit_lds(slot: ResidentWave, step: Step, offsets: Vector, lanes: u64, operate: Operate) -> None:
    """The range check is made dword by dword, since two adjacent accesses may have become one."""
    span, size = slot.thread.span, slot.thread.dispatch.lds_size
    width, first_row, count = span.width, span.row, u32(1)
    if native.unlikely(native.pack(offsets > size - width) & lanes) and width > 4 and not step.atomic:
        span.width, count = 4, width >> 2
    for row in range(count):
        span.row = first_row + row
        clip_to_lds(slot, step, span, offsets + 4 * row, lanes)
        if span.lanes:
            operate(slot, step, span)
    span.width, span.row = width, first_row


@inline
def _visit_private(slot: ResidentWave, step: Step, offsets: Vector, lanes: u64, operate: Operate) -> None:
    span = slot.thread.span
    clip_to_scratch(slot, step, span, offsets, lanes)
    if span.lanes:
        operate(slot, step, span)


@inline
def visit_ds(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    wave, span = slot.wave, slot.thread.span
    for piece in range(step.pieces):
        span.row = piece * (step.width >> 2)
        offset = u32(step.offset) + step.piece_offsets[piece]
        if step.has_vaddr:
            offsets = wave.rows[step.vaddr] + offset
        else:
            offsets = native.iota(u32, LANES) * 4 + ((wave.scalars[M0] & 0xFFFF) + offset)
        _visit_lds(slot, step, offsets, active_lanes(wave), operate)


@inline
def visit_ds_counter(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    """One lane counts for all of them, and all get its result."""
    thread, lanes = slot.thread, active_lanes(slot.wave)
    if lanes:
        thread.data[0] = u32(native.popcount(lanes))
        offsets = native.splat((slot.wave.scalars[M0] & 0xFFFF) + u32(step.offset), LANES)
        _visit_lds(slot, step, offsets, lanes & -lanes, operate)
        thread.loaded[0] = native.pointer(u32, thread.loaded)[native.trailing_zeros(lanes)]


@inline
def visit_global(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    wave, span = slot.wave, slot.thread.span
    if step.has_saddr:
        span.addresses = u64(wave.rows[step.vaddr]) + (read_pair(wave, step.saddr) + u64(i64(step.offset)))
    else:
        span.addresses = _pair(wave, step.vaddr) + u64(i64(step.offset))
    visit_regions(slot, step, active_lanes(wave), writes, operate)


@inline
def visit_scratch(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    wave = slot.wave
    offsets = native.splat(wave.scalars[step.saddr] + u32(step.offset), LANES)
    if step.has_vaddr:
        offsets += wave.rows[step.vaddr]
    _visit_private(slot, step, offsets, active_lanes(wave), operate)


@inline
def visit_flat(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    wave, lanes = slot.wave, active_lanes(slot.wave)
    shared = native.pack(wave.rows[step.vaddr + 1] == SHARED_APERTURE) & lanes
    private = native.pack(wave.rows[step.vaddr + 1] == PRIVATE_APERTURE) & lanes
    slot.thread.lds_lanes = shared
    if shared:
        _visit_lds(slot, step, wave.rows[step.vaddr] + u32(step.offset), shared, operate)
    if private:
        _visit_private(slot, step, wave.rows[step.vaddr] + u32(step.offset), private, operate)
    slot.thread.span.addresses = _pair(wave, step.vaddr) + u64(i64(step.offset))
    visit_regions(slot, step, lanes & ~(shared | private), writes, operate)


def buffer_base(wave: Wave, step: Step) -> u64:
    return read_pair(wave, step.saddr) & (1 << 48) - 1


def buffer_stride(wave: Wave, step: Step) -> u32:
    return wave.scalars[step.saddr + 1] >> 16 & 0x3FFF


def is_raw_buffer(wave: Wave, step: Step) -> boolean:
    """Whether an address is just the base plus the offsets."""
    flags = wave.scalars[step.saddr + 3] & _ADD_LANE | wave.scalars[step.saddr + 1] & _SWIZZLE
    return flags | step.idxen == 0


@inline
def visit_buffer(slot: ResidentWave, step: Step, writes: bool, operate: Operate) -> None:
    """The range check is made dword by dword, but is all or nothing for atomics and formats."""
    wave, span, lanes = slot.wave, slot.thread.span, active_lanes(slot.wave)
    width, swizzled = span.width, wave.scalars[step.saddr + 1] & _SWIZZLE != 0
    if width <= 4 or step.formatted or step.atomic:
        count = u32(1)
    elif swizzled:
        count = width >> 2
    else:
        inside = _locate_in_buffer(slot, step, 0) & lanes
        span.width = 4
        if inside == lanes or _locate_in_buffer(slot, step, 0) & lanes == inside:
            span.width = width
            visit_regions(slot, step, inside, writes, operate)
            return
        count = width >> 2
    if count > 1:
        span.width = 4
    for row in range(count):
        span.row = row
        visit_regions(slot, step, _locate_in_buffer(slot, step, 4 * row) & lanes, writes, operate)


@function
def _locate_in_buffer(slot: ResidentWave, step: Step, extra: u32) -> u64:
    """Sets the span's addresses, `extra` bytes into each lane's data; gives the lanes in range."""
    wave, span = slot.wave, slot.thread.span
    records, flags = wave.scalars[step.saddr + 2], wave.scalars[step.saddr + 3]
    stride, soffset = buffer_stride(wave, step), u64(scalar32(wave, step.op, 0))
    offsets = native.splat(u32(step.offset), LANES)
    if step.offen:
        offsets += wave.rows[step.vaddr + step.idxen]
    # The scalar offset counts towards the range, and the access must end within it.
    last = i64(records) - i64(soffset + extra + span.width)
    inside = native.pack(offsets <= u32(last)) if last >= 0 else u64(0)
    start = buffer_base(wave, step) + soffset
    swizzled = wave.scalars[step.saddr + 1] & _SWIZZLE
    if native.likely(is_raw_buffer(wave, step)):
        span.addresses = u64(offsets) + (start + extra)
        if failed := active_lanes(wave) & ~inside:
            for observer in observers():
                observer.failed_range_check(slot, step, failed, offsets, soffset, records)
        return inside
    indices = wave.rows[step.vaddr] if step.idxen else native.splat(u32(0), LANES)
    if flags & _ADD_LANE:
        indices += native.iota(u32, LANES)
        inside = ~u64(0)
        if not step.formatted:
            stride |= (flags >> 15 & 15) << 14  # the data format extends the stride
    elif step.idxen and stride:
        inside = native.pack(indices < records)
    offsets += extra
    if swizzled:
        shift = 3 + (flags >> 21 & 3)
        within = (indices & (u32(1) << shift) - 1) * 4 + (offsets & 3)
        span.addresses = u64(((indices >> shift) * stride + (offsets & ~3) << shift) + within) + start
    else:
        span.addresses = u64(indices) * u64(stride) + u64(offsets) + start
    return inside

"""Follows poison through LDS, scratch and global memory. Bits that have no origin there were never written.

A workgroup's planes are set up only when an access meets what may be LDS garbage, or moves bytes that are not
whole dwords. Global memory has bits and no origins: only copies of unwritten memory may go there.
"""

from typing import Any

from cdna import native
from cdna.emulator.core import shadow_memory
from cdna.emulator.core.lanes import offsets_of, read_lanes, write_lanes
from cdna.emulator.core.layout import DATA_ROWS, SCRATCH, ResidentWave, Span, Step
from cdna.emulator.core.lds import distance_from_garbage, garbage_row
from cdna.emulator.core.reporting import ROW_BYTES, mix
from cdna.emulator.handler import OperandUse, OperationFamily
from cdna.emulator.state import ALL_LANES, LANES, Row, fold
from cdna.events import Space
from cdna.native import Ptr, Vector, boolean, function, inline, u16, u32, u64
from engines.checkers.poison.state import (
    CAUSE,
    CLEAN_ENTRIES,
    COMPUTED,
    ELEMENT,
    FROM_LDS,
    HANDLE,
    SCALAR_ROWS,
    Cause,
    Source,
    Transfer,
    Use,
    as_nan,
    greatest,
    open_transfer,
    report_use,
)

# By space: the tracker's own sources.
UNWRITTEN = [Source(HANDLE, space * len(Use), Cause.UNWRITTEN) for space in (*Space, SCRATCH)]
_LONGEST_PADDING = 15  # bytes


def _rows(span: Span) -> u32:
    return span.width + 3 >> 2


def _within(span: Span) -> u32:
    """The bits of each row that a span moves."""
    return u32(0xFFFFFFFF) >> 32 - 8 * u32(native.minimum(span.width, 4))


@inline
def is_tracked(slot: ResidentWave, span: Span, rows: Ptr[Row]) -> Any:
    """Whether a span's memory may hold poison, or the rows that it moves look like garbage."""
    if span.space == Space.GLOBAL:
        return span.region.shadow.base != 0
    if span.space == SCRATCH or HANDLE.group(slot.group).has_bits or span.width < 4:
        return True
    if span.pattern and span.lanes == ALL_LANES:
        nearest = native.splat(u32(1), 16)
        for row in native.unrolled(DATA_ROWS):
            if 4 * row < span.width:
                nearest = min(nearest, fold(min, distance_from_garbage(slot.group, rows[row])))
        return ~span.pattern.is_aligned | (span.lowest & 3 != 0) | native.any_of(nearest == 0)
    found = native.pack(span.offsets & 3 != 0)
    for row in range(span.width >> 2):
        found |= native.pack(distance_from_garbage(slot.group, rows[row]) == 0)
    return found & span.lanes != 0


def _clean_entry(slot: ResidentWave, span: Span) -> tuple[Ptr[u64], u64]:
    """The place in the workgroup's table for a span that has a pattern, and what stands for it there."""
    key = u64(span.pattern.number + 1) << 32 | span.lowest
    return HANDLE.group(slot.group).clean + (key * 0x9E3779B97F4A7C15 >> 65 - CLEAN_ENTRIES.bit_length()), key


@inline
def is_known_clean(slot: ResidentWave, span: Span) -> boolean:
    """Until poison is stored in a workgroup's LDS, bytes that are clean stay so."""
    group = HANDLE.group(slot.group)
    if span.space != Space.LDS or not span.pattern or not group.has_bits or group.has_origins:
        return False
    entry, key = _clean_entry(slot, span)
    return entry[0] == key


@inline
def note_clean(slot: ResidentWave, span: Span) -> None:
    if span.space == Space.LDS and span.pattern:
        entry, key = _clean_entry(slot, span)
        entry[0] = key


@function
def _bits_plane(slot: ResidentWave, span: Span) -> u64:
    """What stands for `span.base` in the plane of bits; 0 for global memory that has none."""
    if span.space == Space.GLOBAL:
        return shadow_memory.place_of(span.region.shadow, span.base)
    if span.space == SCRATCH:
        return HANDLE.scratch_plane(slot)
    group = slot.group
    if not HANDLE.group(group).has_bits:
        HANDLE.group(group).has_bits = 1
        native.fill(HANDLE.group(group).clean, 0, 8 * CLEAN_ENTRIES)
        for row in range(slot.thread.dispatch.lds_allocated // ROW_BYTES):
            unwritten = native.pointer(Row, group.lds)[row] == garbage_row(group, row)
            native.pointer(Row, HANDLE.lds_plane(slot))[row] = native.select(unwritten, u32(0xFFFFFFFF), 0)
    return HANDLE.lds_plane(slot)


@inline
def _origins_plane(slot: ResidentWave, span: Span, create: bool) -> u64:
    """0 if there is none."""
    dispatch = slot.thread.dispatch
    if span.space == Space.GLOBAL:
        return u64(0)
    if span.space == SCRATCH:
        flag, plane = (
            native.field_pointer(HANDLE.wave(slot), "has_scratch_origins"),
            HANDLE.scratch_plane(slot, 1),
        )
    else:
        flag, plane = native.field_pointer(HANDLE.group(slot.group), "has_origins"), HANDLE.lds_plane(slot, 1)
    if create and not flag[0]:
        flag[0] = 1
        native.fill(
            plane, 0, dispatch.scratch_size * LANES if span.space == SCRATCH else dispatch.lds_allocated
        )
    return plane if flag[0] else u64(0)


@inline
def _add(transfer: Transfer, step: Step, row: u32, lanes: u64, bits: Any, origins: Any) -> None:
    open_transfer(transfer, step)
    chosen = native.unpack(lanes, LANES) & (native.splat(bits, LANES) != 0)
    transfer.bits[row] |= native.select(chosen, bits, 0)
    transfer.origins[row] = native.maximum(transfer.origins[row], native.select(chosen, origins, 0))


@inline
def mark_rows(slot: ResidentWave, step: Step, row: u32, lanes: u64, bits: Any, origins: Any) -> None:
    """From a hook of a load: poisons some lanes of one row of what it gives."""
    _add(HANDLE.thread(slot.thread).loaded, step, row, lanes, bits, origins)


@inline
def mark_loaded(slot: ResidentWave, step: Step, source: Source, lanes: u64, detail: u64 = 0) -> None:
    """From a hook of a load: poisons the zeros that some lanes get in the rows of the thread's span."""
    span = slot.thread.span
    origin = source.origin(slot, step.site, detail, span.width)
    for row in range(min(_rows(span), step.results - span.row)):
        # Each value gets unlike poison, so that it does not cancel in the difference of two.
        unlike = (
            native.iota(u32, LANES) + u32(mix(slot.executed << 8 | slot.index << 4 | span.row + row))
        ) * 0x9E3779B1 >> 26
        mark_rows(slot, step, span.row + row, lanes, _within(span) & ~(unlike << 1), origin)


@function
def load(slot: ResidentWave, step: Step, span: Span) -> boolean:
    """Adds the poison of a span's memory to what the instruction loads. False if there is none."""
    masks, values = native.local(Row, SCALAR_ROWS), native.local(Row, SCALAR_ROWS)
    masks[_rows(span) - 1] = 0  # a scalar load may end within a dword
    read_lanes(_bits_plane(slot, span), span, masks)
    inverted = span.region.shadow.inverted & _within(span) if span.space == Space.GLOBAL else u32(0)
    has_values = False
    for row in range(max(span.width >> 2, 1)):
        mask = masks[row] ^ inverted
        if lanes := native.pack(mask != 0) & span.lanes:
            if not has_values:
                read_lanes(span.base, span, values)
                has_values = True
            origins = native.splat(u32(0), LANES)
            if plane := _origins_plane(slot, span, False):
                origins = native.gather(
                    u32, span.offsets + 4 * row & ~3, native.unpack(lanes, LANES), base=plane
                )
            # Neighbours get unlike poison, so that it does not cancel in their difference.
            flipped = mask & as_nan(values[row]) & ~(u32(span.base) + span.offsets + 4 * row >> 1 & 0x3E)
            bits = native.select((origins == 0) & (flipped != 0), flipped, mask)
            if unwritten := native.pack(origins == 0) & lanes:
                origin = _unwritten_origin(slot, step, span, unwritten, 4 * row)
                origins = native.select(origins == 0, origin, origins)
            origins |= u32((mask == _within(span)) & (span.width < 4)) * ELEMENT
            mark_rows(slot, step, span.row + row, lanes, bits, origins)
    return has_values


@function
def _unwritten_origin(slot: ResidentWave, step: Step, span: Span, lanes: u64, skipped: u32) -> u32:
    lane = native.trailing_zeros(lanes)
    offset, size = u64(offsets_of(span)[lane] + skipped), min(span.width, 4)
    if span.space == Space.GLOBAL:
        return UNWRITTEN[Space.GLOBAL].origin(slot, step.site, span.base + offset, size, span.region.start)
    if span.space == SCRATCH:
        offset -= lane * slot.thread.dispatch.scratch_size
        return UNWRITTEN[SCRATCH].origin(slot, step.site, offset, size)
    return UNWRITTEN[Space.LDS].origin(slot, step.site, offset, size) | FROM_LDS


@function
def store(slot: ResidentWave, step: Step, span: Span, poison: Transfer) -> None:
    """Gives a span's memory the poison of what is stored there, or reports it if that memory is a result."""
    masks, inverted = native.local(Row, DATA_ROWS), u32(0)
    for row in range(_rows(span)):
        masks[row] = poison.bits[span.row + row] if poison.present else u32(0)
    if span.space == Space.GLOBAL:
        if poison.present and not span.region.tool and _check_result(slot, step, span, poison, masks):
            shadow_memory.create(span.region.shadow)
        inverted = span.region.shadow.inverted
    elif poison.present:
        _store_origins(slot, span, poison.bits + span.row, poison.origins + span.row)
    if plane := _bits_plane(slot, span):
        for row in range(_rows(span)):
            masks[row] ^= inverted
        write_lanes(plane, span, masks)


@function
def _store_origins(slot: ResidentWave, span: Span, bits: Ptr[Row], origins: Ptr[Row]) -> None:
    plane = _origins_plane(slot, span, True)
    for row in range(_rows(span)):
        lanes = native.unpack(span.lanes, LANES) & (bits[row] != 0)
        native.scatter(span.offsets + 4 * row & ~3, origins[row] & ~ELEMENT, lanes, base=plane)


@inline
def mark_stored(slot: ResidentWave, span: Span, lanes: u64, bits: Ptr[Row], origin: u32) -> None:
    """From an `after_store` hook: poisons the LDS that some lanes of a span have stored to."""
    origins, every_lane = native.local(Row, DATA_ROWS), span.lanes
    for row in range(DATA_ROWS):
        origins[row] = origin
    span.lanes = lanes
    write_lanes(_bits_plane(slot, span), span, bits)
    _store_origins(slot, span, bits, origins)
    span.lanes = every_lane


@inline
def _check_result(slot: ResidentWave, step: Step, span: Span, poison: Transfer, masks: Ptr[Row]) -> boolean:
    """Reports the poison that global memory must not get, and takes it from `masks`. True if some is left."""
    left, whole = u64(0), span.lanes
    for row in range(_rows(span)):
        origins = native.select(masks[row] != 0, poison.origins[span.row + row], 0)
        is_copy = origins & (CAUSE | COMPUTED) == Cause.UNWRITTEN
        if origin := greatest(native.select(is_copy, 0, origins), span.lanes):
            report_use(slot, step, origin, Use.STORE)
        masks[row] = native.select(is_copy, masks[row], 0)
        left |= native.pack(masks[row] != 0) & span.lanes
        top = u32(0xFF) << 8 * min(span.width, 4) - 8
        whole &= native.pack((origins & FROM_LDS != 0) & (masks[row] & 0xFF != 0) & (masks[row] & top != 0))
    if whole:
        report_use(slot, step, greatest(poison.origins[span.row], whole), Use.COPY)
    # Padding is short. A longer run of unwritten LDS is data that was meant to be there.
    for _ in range(_LONGEST_PADDING // span.width):
        whole &= whole >> 1
    if whole:
        report_use(slot, step, greatest(poison.origins[span.row], whole), Use.STORE)
        return False
    return left != 0


@inline
def before_atomic(slot: ResidentWave, step: Step, span: Span, update: Any) -> None:
    """An atomic that only moves bits first runs on memory and data whose poisoned bits are flipped."""
    state, old, flipped = HANDLE.thread(slot.thread), native.local(Row, DATA_ROWS), native.local(Row, 8)
    read_lanes(span.base, span, old)
    if is_tracked(slot, span, old):
        load(slot, step, span)
    state.has_atomic = state.loaded.present | state.stored.present
    if not state.has_atomic:
        return
    open_transfer(state.loaded, step)
    open_transfer(state.stored, step)
    if step.use != OperandUse.COMPUTE:
        for row in range(_rows(span)):
            flipped[row] = old[row] ^ state.loaded.bits[span.row + row]
        write_lanes(span.base, span, flipped)
        for row in range(span.row, DATA_ROWS):
            flipped[row - span.row] = slot.thread.data[row] ^ state.stored.bits[row]
        update(slot.thread, span.base, span, flipped, state.returned)
        read_lanes(span.base, span, state.left)
        write_lanes(span.base, span, old)


@function
def after_atomic(slot: ResidentWave, step: Step, span: Span) -> None:
    thread, state, new = slot.thread, HANDLE.thread(slot.thread), native.local(Row, DATA_ROWS)
    loaded, stored, active = state.loaded, state.stored, native.unpack(span.lanes, LANES)
    read_lanes(span.base, span, new)
    for index in range(_rows(span)):
        row = span.row + index
        origins = native.maximum(loaded.origins[row], stored.origins[row])
        if step.use == OperandUse.COMPUTE:
            returned = left = _check_arithmetic(slot, step, span, row)
        else:
            returned, left = state.returned[index] ^ thread.loaded[row], state.left[index] ^ new[index]
            origins = native.select(origins != 0, origins, greatest(origins, span.lanes))
        loaded.bits[row] = native.select(active, returned, loaded.bits[row])
        stored.bits[row] = native.select(active, left, stored.bits[row])
        loaded.origins[row] = native.select(active, origins, loaded.origins[row])
        stored.origins[row] = native.select(active, origins, stored.origins[row])
    store(slot, step, span, stored)


@inline
def _check_arithmetic(slot: ResidentWave, step: Step, span: Span, row: u32) -> Vector:
    """Such an atomic stores a result at once. Gives the poison of the memory that it leaves alone."""
    state, is_sum = HANDLE.thread(slot.thread), step.family == OperationFamily.SUM
    # Half of a dword is updated by adding zero to the other half.
    adds_zero = (native.bitcast(slot.thread.data[row], u16) & 0x7FFF == 0) & is_sum
    spared = state.loaded.bits[row] & native.bitcast(native.select(adds_zero, u16(0xFFFF), 0), u32)
    data = state.stored.origins[row]
    is_identity = (data & (CAUSE | COMPUTED) == Cause.ZERO) & is_sum
    in_memory = native.select(state.loaded.bits[row] != spared, state.loaded.origins[row], 0)
    if origin := greatest(native.maximum(in_memory, native.select(is_identity, 0, data)), span.lanes):
        report_use(slot, step, origin, Use.STORE)
    return native.select(in_memory != 0, 0, spared)

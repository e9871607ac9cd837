"""Handlers for the loads and stores of hot code, each compiled for one shape of instruction.

Such a handler does a whole step, with the same calls to observers as `transfers.py` makes. It takes only
accesses that have a pattern and lie within one block of memory. For any other it does nothing and gives
False, and the interpreter then takes the general path.
"""

from typing import Any, NamedTuple

from cdna import native
from cdna.emulator.core import counters, patterns, transfers
from cdna.emulator.core.addressing import buffer_base, is_raw_buffer
from cdna.emulator.core.lanes import read_lanes, write_lanes
from cdna.emulator.core.layout import HINTS, MappedRegion, Pattern, ResidentWave, Span, Step
from cdna.emulator.core.lds import direct_load_offsets
from cdna.emulator.core.regions import announce, find_region
from cdna.emulator.core.reporting import add_patterned_part, emit_lds_read
from cdna.emulator.installed import observers
from cdna.emulator.state import ALL_LANES, LANES, Row, active_lanes, read_pair, scalar32
from cdna.events import Effect, EventKind, Queue, Space
from cdna.isa.memory import AddressMode
from cdna.native import Ptr, Vector, boolean, function, i32, i64, inline, u32, u64

MODES = (AddressMode.DS, AddressMode.GLOBAL, AddressMode.FLAT, AddressMode.BUFFER)


class TransferShape(NamedTuple):
    """The fields of a Step that a handler is compiled for."""

    width: int
    pieces: int
    results: int
    stored: int
    to_lds: int
    queue: int


class _Place(NamedTuple):
    """Where an access lies. Its pattern is null if the handler cannot take it."""

    pattern: Pattern
    start: u64  # the lowest address in its space
    offsets: Vector  # of each lane from there
    region: MappedRegion


def _nowhere() -> _Place:
    return _Place(native.at(Pattern, 0), u64(0), native.splat(u32(0), LANES), native.at(MappedRegion, 0))


@inline
def _in_lds(
    slot: ResidentWave, step: Step, addresses: Vector, shifts: Any, width: int, second: bool
) -> _Place:
    pattern, lowest = patterns.pattern_of(slot, step, addresses, active_lanes(slot.wave), width, second)
    if not pattern:
        return _nowhere()
    for shift in shifts:
        if u64(lowest + shift) + pattern.extent > slot.thread.dispatch.lds_size:
            return _nowhere()
    return _Place(pattern, u64(lowest), addresses - lowest, native.at(MappedRegion, 0))


@inline
def _in_region(slot: ResidentWave, step: Step, mode: AddressMode, shape: TransferShape) -> _Place:
    wave, lanes, limit = slot.wave, active_lanes(slot.wave), i64(1 << 32)
    addresses, base = wave.rows[step.vaddr], u64(i64(step.offset))
    if mode is AddressMode.BUFFER:
        if not step.offen or not is_raw_buffer(wave, step):
            return _nowhere()
        addresses, skipped = addresses + u32(step.offset), u64(scalar32(wave, step.op, 0))
        base, limit = buffer_base(wave, step) + skipped, i64(wave.scalars[step.saddr + 2]) - i64(skipped)
    elif step.has_saddr:
        base += read_pair(wave, step.saddr)
    else:
        upper = native.pointer(u32, wave.rows + (step.vaddr + 1))[native.trailing_zeros(lanes) % LANES]
        if native.pack(wave.rows[step.vaddr + 1] != upper) & lanes:
            return _nowhere()
        base += u64(upper) << 32
    pattern, lowest = patterns.pattern_of(slot, step, addresses, lanes, shape.width)
    if not pattern or i64(lowest) + i64(pattern.extent) > limit:
        return _nowhere()
    start = base + lowest
    region = find_region(slot.thread.dispatch, step, start)  # the apertures of FLAT are in none
    if not region or start + pattern.extent > region.end or (shape.stored and not region.writable):
        return _nowhere()
    if not shape.stored:
        _prefetch(slot, step, pattern, start, shape.width)
    return _Place(pattern, start, addresses - lowest, region)


@inline
def _prefetch(slot: ResidentWave, step: Step, pattern: Pattern, start: u64, width: int) -> None:
    """A load in a loop mostly moves on by as much as it last did, further than the host would foresee."""
    previous = slot.loaded_from + (step.site >> 2) % HINTS
    ahead, previous[0] = start + u64(i64(i32(u32(start) - previous[0]))), u32(start)
    if pattern.run > 1:
        patterns.prefetch(ahead, pattern, width)


def _span(slot: ResidentWave, place: _Place, space: Space, width: int, row: int) -> Span:
    span, pattern = slot.thread.span, place.pattern
    if space is Space.LDS:
        base, skew = slot.group.lds, u32(place.start)
        readable = u64(2 * slot.thread.dispatch.lds_size)
    else:
        base, skew = place.start & ~3, u32(place.start & 3)
        span.region, readable = place.region, place.region.end - base
    fields = {"base": base, "lanes": pattern.lanes, "space": space, "width": width, "row": row}
    for name, value in (fields | {"offsets": place.offsets + skew, "readable": readable}).items():
        setattr(span, name, value)
    return native.assume(span, **fields, pattern=pattern, lowest=skew)


@inline
def _load(
    slot: ResidentWave, step: Step, place: _Place, space: Space, width: int, row: int, has_parts: boolean
) -> None:
    span, rows = _span(slot, place, space, width, row), slot.thread.loaded + row
    if patterns.can_move(width) and native.likely(span.lanes == ALL_LANES):
        has_room = span.lowest + place.pattern.extent + patterns.WINDOW_BYTES <= span.readable
        patterns.read(span.base + span.lowest, place.pattern, rows, width, has_room)
    else:
        for each in native.unrolled(max(width // 4, 1)):
            rows[each] = 0
        read_lanes(span.base, span, rows)
    announce(slot, step, span, span.lanes, Effect.LOAD, describe=add_patterned_part, has_part=has_parts)


@inline
def _write(span: Span, rows: Ptr[Row], width: int) -> None:
    # Where lanes overlap in part, the general path decides which bytes stay.
    if patterns.can_move(width) and native.likely((span.lanes == ALL_LANES) & span.pattern.is_disjoint):
        patterns.write(span.base + span.lowest, span.pattern, rows, width)
    else:
        write_lanes(span.base, span, rows)


@inline
def _store(slot: ResidentWave, step: Step, place: _Place, space: Space, width: int, row: int) -> None:
    span, rows = _span(slot, place, space, width, row), slot.thread.data + row
    announce(slot, step, span, span.lanes, Effect.STORE, rows, add_patterned_part)
    _write(span, rows, width)
    for observer in observers():
        observer.after_store(slot, step, span, rows)


@inline
def _send_to_lds(slot: ResidentWave, step: Step, place: _Place, shape: TransferShape) -> None:
    thread = slot.thread
    if shape.width < 4:
        transfers.widen(step, thread.loaded)
    span = _span(slot, place, Space.LDS, 4 * shape.results, 0)
    thread.lds_lanes = span.lanes
    announce(slot, step, span, span.lanes, Effect.STORE, thread.loaded, add_patterned_part)
    if not thread.dispatch.hostile:
        _write(span, thread.loaded, 4 * shape.results)


def transfer_handler(mode: AddressMode, transposed_bits: int, *fields: int) -> Any:
    shape, space = TransferShape(*fields), Space.LDS if mode is AddressMode.DS else Space.GLOBAL
    absent = dict.fromkeys(("scalar", "atomic", "polls", "formatted", "interrupts"), 0)
    reshape, is_lds_read = transfers.reshaper(transposed_bits), space is Space.LDS and not shape.stored

    @function
    def transfer(slot: ResidentWave, step: Step) -> boolean:
        slot = native.assume(slot, thread=slot.thread, group=slot.group)
        step = native.assume(step, **shape._asdict(), **absent, event=EventKind.ACCESS)
        if space is Space.LDS:
            shifts = [u32(step.offset) + step.piece_offsets[piece] for piece in native.unrolled(shape.pieces)]
            place = _in_lds(slot, step, slot.wave.rows[step.vaddr], shifts, shape.width, False)
            pieces = [place._replace(start=u64(u32(place.start) + shift)) for shift in shifts]
        else:
            place = _in_region(slot, step, mode, shape)
            pieces = [place]
        if not place.pattern:
            return False
        if shape.to_lds:
            offsets = direct_load_offsets(step, counters.direct_load_base(slot, step))
            target = _in_lds(slot, step, offsets, [0], 4 * shape.results, True)
            if not target.pattern:
                return False
        has_parts = not is_lds_read or native.unlikely(not place.pattern.is_defined)
        transfers.begin_step(slot, step, has_parts)
        if shape.queue == Queue.FLAT or mode is AddressMode.FLAT:
            slot.thread.lds_lanes = 0
        if shape.stored:
            transfers.collect_data(slot, step)
        for index, piece in enumerate(pieces):
            if shape.stored:
                _store(slot, step, piece, space, shape.width, index * (shape.width >> 2))
            else:
                _load(slot, step, piece, space, shape.width, index * (shape.width >> 2), has_parts)
        if shape.to_lds:
            _send_to_lds(slot, step, target, shape)
        elif shape.results:
            if transposed_bits or shape.width < 4:
                transfers.reshape_loaded(slot, step, reshape)
            transfers.deliver(slot, step)
        if not has_parts:
            emit_lds_read(slot, step.site, place.pattern, [each.start for each in pieces])
        transfers.end_step(slot, step, has_parts)
        return True

    return transfer

"""Native code that turns a wave's records into the events of `cdna.events`, doing the address arithmetic
that the probes leave out. Whatever bytes it is given, it reads none outside them and makes sound events.
"""

from typing import Annotated

from cdna import native
from cdna.events import AddressForm, Effect, Event, EventKind, Part, Space
from cdna.native import Array, Ptr, Struct, Vector, boolean, function, i32, i64, inline, u8, u16, u32, u64
from engines.record_replay.layout import BLANK, ROW_BYTES
from engines.record_replay.script import ABSENT, Addressing, Passage, ScriptLine
from engines.record_replay.segments import STEPS_MAX
from engines.record_replay.sequencer import Sequencer, accept

LANES = 64
Row = Annotated[Vector, u32, LANES]

_EVENT = native.sizeof(Event)
_PART = native.sizeof(Part)
EVENT_BYTES_MAX = _EVENT + 8 * (_PART + 6 * ROW_BYTES)
_BATCH = 1 << 16
OUTPUT_BYTES = _BATCH + STEPS_MAX * EVENT_BYTES_MAX

# What `expand` is told about the records.
STARTS, ENDS, UNPUBLISHED = 1, 2, 4


class Expander(Struct):
    # The address of each lane is `origin` + `low`, + `high` << 32 where `is_wide`.
    low: Row
    high: Row
    values: Annotated[Array[Row], 4]  # what a direct-to-LDS load stands for
    origin: u64
    is_wide: boolean
    passages: Ptr[Passage]
    mask: u32
    lines: Ptr[ScriptLine]
    sequencer: Ptr[Sequencer]
    output: Ptr[u8]
    used: u64
    event: Ptr[Event]
    workgroup: u32
    wave: u16
    waves: u16
    lds_bytes: u32
    shared_aperture: u32  # the high half of a FLAT address that is in LDS
    private_aperture: u32


def _lane() -> Vector:
    return native.iota(u32, LANES)


def _scalar(record: Ptr[u8], place: u32) -> u32:
    value: u32 = native.load(u32, record + place)
    return value


def _pair(record: Ptr[u8], place: u32) -> u64:
    value: u64 = native.load(u64, record + place)
    return value


@inline
def _row(record: Ptr[u8], place: u32) -> Vector:
    return native.load(Row, record + place) if place != ABSENT else native.splat(u32(0), LANES)


@inline
def _data(line: ScriptLine, record: Ptr[u8], place: u32) -> Vector:
    if line.is_scalar:
        return native.splat(_scalar(record, place), LANES)
    return native.load(Row, record + place)


@function
def _begin(state: Expander, kind: u8, site: u64) -> Event:
    event = native.at(Event, state.output + state.used)
    native.fill(event, 0, _EVENT)
    event.size, event.kind, event.site = _EVENT, kind, site
    event.workgroup, event.wave = state.workgroup, state.wave
    state.event = event  # type: ignore[assignment]
    state.used += _EVENT
    return event


@function
def _grow(state: Expander, part: Part, size: u32) -> Ptr[u8]:
    """Space for more of the last part."""
    place = state.output + state.used
    part.size += size
    state.event[0].size += size
    state.used += size
    return place


@function
def _add_part(state: Expander, lanes: u64, space: u8, effect: u8, width: u32) -> Part:
    """A part with the addresses that `state` holds, in the shortest form."""
    part = native.at(Part, state.output + state.used)
    native.fill(part, 0, _PART)
    _grow(state, part, _PART)
    state.event[0].parts += 1
    part.lanes, part.space, part.effect, part.width = lanes, space, effect, width
    low, origin = state.low, state.origin
    lows, highs = native.pointer(u32, state), native.pointer(u32, state) + LANES
    first, last = u32(native.trailing_zeros(lanes)), u32(63 - native.leading_zeros(lanes))
    if state.is_wide:
        if native.pack(state.high != highs[first]) & lanes:
            part.form = AddressForm.ABSOLUTE
            addresses = native.pointer(u64, _grow(state, part, 8 * LANES))
            for lane in range(LANES):
                addresses[lane] = origin + (u64(highs[lane]) << 32 | lows[lane])
            return part
        origin += u64(highs[first]) << 32
    span = i64(lows[last]) - i64(lows[first])
    stride = i32(span // max(i64(last - first), 1))
    expected = (_lane() - first) * u32(stride) + lows[first]
    if i64(stride) * i64(last - first) == span and not native.pack(low != expected) & lanes:
        part.form, part.stride = AddressForm.STRIDED, stride
        part.base = origin + lows[first] - u64(i64(stride) * i64(first))
    else:
        part.form, part.base = AddressForm.OFFSETS, origin
        native.store(_grow(state, part, ROW_BYTES), low)
    return part


@inline
def _unequal(line: ScriptLine, record: Ptr[u8]) -> u64:
    """The lanes in which a compare-exchange did not find what it expected."""
    expected, seen = u64(_data(line, record, line.data[0])), u64(_data(line, record, line.seen[0]))
    unequal = native.pack(native.bitcast(u32(expected), native.f32) != native.bitcast(u32(seen), native.f32))
    if line.seen[1] != ABSENT:
        expected |= u64(_data(line, record, line.data[1])) << 32
        seen |= u64(_data(line, record, line.seen[1])) << 32
        unequal = native.pack(native.bitcast(expected, native.f64) != native.bitcast(seen, native.f64))
    return u64(unequal if line.compares_floats else native.pack(expected != seen))


@function
def _touch(
    state: Expander, line: ScriptLine, record: Ptr[u8], lanes: u64, space: u8, width: u32, dword: u32
) -> None:
    """Adds what some lanes do to `width` bytes, which begin with dword `dword` of the instruction's data."""
    if line.seen[0] != ABSENT:
        failed = _unequal(line, record) & lanes
        if failed:
            _add_part(state, failed, space, Effect.FAILED_EXCHANGE, width)
        lanes &= ~failed
    if not lanes:
        return
    part = _add_part(state, lanes, space, line.effect, width)
    if line.effect == Effect.STORE:
        part.has_values = 1
        kept = u32(0xFFFFFFFF) >> 32 - 8 * min(width, 4)
        for index in range((width + 3) // 4):
            value = _data(line, record, line.data[dword + index]) >> u32(line.shift) & kept
            native.store(_grow(state, part, ROW_BYTES), value)
    elif line.lds_stride:
        _stand_for_sources(state, lanes, width, dword)


@function
def _stand_for_sources(state: Expander, lanes: u64, width: u32, dword: u32) -> None:
    """Direct loads from one address deliver one value, so a hash of the address can be compared instead."""
    start = state.low + u32(state.origin)
    high = u32(start < state.low) + u32(state.origin >> 32)
    if state.is_wide:
        high += state.high
    for index in range((width + 3) // 4):
        value = ((start + 4 * index) ^ (high * 0x85EBCA6B + min(width, 4))) * 0x9E3779B1
        state.values[dword + index] = native.select(
            native.unpack(lanes, LANES), value, state.values[dword + index]
        )


@function
def _within_lds(state: Expander, lanes: u64, width: u32) -> u64:
    """Says that `state.low` holds LDS addresses, and gives the lanes that are in range."""
    state.origin, state.is_wide = 0, False
    if state.lds_bytes < width:
        return 0
    inside: u64 = native.pack(state.low <= state.lds_bytes - width) & lanes
    return inside


@function
def _lds(state: Expander, line: ScriptLine, record: Ptr[u8], lanes: u64) -> None:
    start = _row(record, line.low) + u32(line.offset)
    if line.m0 != ABSENT:
        start += _scalar(record, line.m0) & 0xFFFF
        if line.addressing == Addressing.LDS_LANE:
            start += _lane() * 4
        else:
            lanes &= -lanes  # ds_append and ds_consume make one access for the whole wave
    for piece in range(u32(line.pieces)):
        state.low = start + line.piece_offsets[piece]
        inside = _within_lds(state, lanes, line.width)
        _touch(state, line, record, inside, Space.LDS, line.width, piece * (line.width // 4))


@function
def _global(state: Expander, line: ScriptLine, record: Ptr[u8], lanes: u64) -> None:
    if line.addressing == Addressing.FLAT:
        high = _row(record, line.high)
        shared = native.pack(high == state.shared_aperture) & lanes
        lanes &= ~(shared | native.pack(high == state.private_aperture))
        state.low = _row(record, line.low) + u32(line.offset)
        _touch(state, line, record, _within_lds(state, shared, line.width), Space.LDS, line.width, 0)
    state.low, state.is_wide = _row(record, line.low), line.base == ABSENT
    state.origin = u64(i64(line.offset))
    if state.is_wide:
        state.high = _row(record, line.high)
    else:
        state.origin += _pair(record, line.base)
    _touch(state, line, record, lanes, Space.GLOBAL, line.width, 0)


@inline
def _soffset(line: ScriptLine, record: Ptr[u8]) -> u32:
    return _scalar(record, line.soffset) if line.soffset != ABSENT else line.constant


@function
def _buffer(state: Expander, line: ScriptLine, record: Ptr[u8], lanes: u64) -> None:
    second, records, fourth = (_scalar(record, line.base + 4 * word) for word in (1, 2, 3))
    stride, swizzled, adds_lane = second >> 16 & 0x3FFF, second >> 31 != 0, fourth >> 23 & 1 != 0
    offset, index = _row(record, line.low) + u32(line.offset), _row(record, line.high)
    is_raw = not adds_lane and not (line.high != ABSENT and stride != 0)
    if line.high != ABSENT and stride != 0:
        lanes &= native.pack(index < records)
    if adds_lane:
        stride |= (fourth >> 15 & 15) << 14
        index += _lane()
    state.origin, state.is_wide = (_pair(record, line.base) & (1 << 48) - 1) + _soffset(line, record), False
    records -= min(records, _soffset(line, record))  # in a raw buffer, soffset counts against the range
    width = u32(line.width)
    # Plain loads and stores are range-checked dword by dword; atomics as a whole.
    unit = min(width, 4) if line.effect == Effect.LOAD or line.effect == Effect.STORE else width
    whole = _in_range(offset, width, records, lanes) if is_raw else lanes
    some = _in_range(offset, unit, records, lanes) if is_raw else lanes
    if whole == some and not swizzled:
        state.low = offset + index * stride
        _touch(state, line, record, whole, Space.GLOBAL, width, 0)
        return
    for dword in range(width // unit):
        at = offset + 4 * dword
        if swizzled:
            shift = 3 + (fourth >> 21 & 3)
            element = ((index >> shift) * stride + (at & 0xFFFFFFFC)) << shift
            state.low = element + (index & (u32(1) << shift) - 1) * 4 + (at & 3)
        else:
            state.low = at + index * stride
        inside = _in_range(offset, 4 * dword + unit, records, lanes) if is_raw else lanes
        _touch(state, line, record, inside, Space.GLOBAL, unit, dword)


@inline
def _in_range(offset: Vector, end: u32, records: u32, lanes: u64) -> u64:
    """The lanes whose first `end` bytes lie in a raw buffer."""
    return native.pack(offset <= records - end) & lanes if end <= records else u64(0)


@function
def _scalar_access(state: Expander, line: ScriptLine, record: Ptr[u8]) -> None:
    offset, base = i64(line.offset) + i64(_soffset(line, record)), _pair(record, line.base)
    width = i64(line.width)
    if line.addressing == Addressing.SCALAR_BUFFER:
        size = i64(_scalar(record, line.base + 8)) * max(i64(base >> 48 & 0x3FFF), 1)
        width = min(width, size - (offset & ~3) & ~3)
        base &= (1 << 48) - 1
    if width > 0:
        state.low, state.is_wide = native.splat(u32(0), LANES), False
        state.origin = base + u64(offset) & ~u64(3)
        _touch(state, line, record, 1, Space.GLOBAL, u32(width), 0)


@function
def _deliver(state: Expander, line: ScriptLine, record: Ptr[u8], lanes: u64) -> None:
    """The LDS write of a direct load. Dwords that failed the range check write 0."""
    state.low = _lane() * u32(line.lds_stride) + ((_scalar(record, line.m0) & 0x3FFFF) + u32(line.offset))
    inside = _within_lds(state, lanes, line.lds_width)
    if inside:
        part = _add_part(state, inside, Space.LDS, Effect.STORE, line.lds_width)
        part.has_values = 1
        native.copy(_grow(state, part, line.lds_width * LANES), state.values, line.lds_width * LANES)


@function
def _access(state: Expander, line: ScriptLine, record: Ptr[u8]) -> None:
    if line.is_scalar:
        _scalar_access(state, line, record)
        return
    lanes = _pair(record, line.lanes)
    if not lanes:
        return
    if line.lds_stride:
        native.fill(state.values, 0, 4 * ROW_BYTES)
    if line.addressing <= Addressing.LDS_COUNTER:
        _lds(state, line, record, lanes)
    elif line.addressing == Addressing.BUFFER:
        _buffer(state, line, record, lanes)
    else:
        _global(state, line, record, lanes)
    if line.lds_stride:
        _deliver(state, line, record, lanes)


@function
def _recite(state: Expander, passage: Passage, record: Ptr[u8]) -> None:
    skipped = passage.skipped != ABSENT and _scalar(record, passage.skipped) != 0
    for index in range(passage.first, passage.first + passage.count):
        line = state.lines[index]
        if skipped and line.can_be_skipped:
            continue
        event = _begin(state, line.kind, line.site)
        event.queue, event.scope, event.operand = line.queue, line.scope, line.operand
        if line.turn != ABSENT:
            stamp = 2 * _scalar(record, line.turn + 4) + u32(line.may_write_global)
            event.sequence = u64(stamp) << 32 | u64(_scalar(record, line.turn) + 1)
        if line.addressing != Addressing.NONE:
            _access(state, line, record)


@inline
def _blank_lanes(record: Ptr[u8], place: u32) -> u64:
    return u64(native.pack(_row(record, place) == BLANK))


@function
def _has_landed(state: Expander, passage: Passage, record: Ptr[u8]) -> boolean:
    """Whether each store of a record has arrived. Until a wave publishes them, they come in any order."""
    for scalar in range(u32(passage.scalar_bytes) // 4):
        if _scalar(record, 4 * scalar) == BLANK:
            return False
    for index in range(passage.first, passage.first + passage.count):
        line = state.lines[index]
        if line.lanes != ABSENT:
            blank = _blank_lanes(record, line.low) | _blank_lanes(record, line.high)
            for dword in range(4):
                blank |= _blank_lanes(record, line.data[dword]) | _blank_lanes(record, line.seen[dword // 2])
            if blank & _pair(record, line.lanes):
                return False
    return True


@function
def _hand_over(state: Expander) -> None:
    accept(state.sequencer[0], state.output, state.used)
    state.used = 0


@function
def expand(state: Expander, records: Ptr[u8], size: u64, ends: u32) -> u64:
    """Gives the sequencer the events of one wave's next records, and says how many bytes were records."""
    if ends & STARTS:
        _begin(state, EventKind.START, 0).operand = state.waves
    done = u64(0)
    while done + 4 <= size:
        site = _scalar(records + done, 0)
        place = site >> 2 & state.mask
        while state.passages[place].site != site and state.passages[place].site != 0:
            place = place + 1 & state.mask
        passage = state.passages[place]
        if passage.site == 0 or done + passage.size > size:
            break
        if ends & UNPUBLISHED and not _has_landed(state, passage, records + done):
            break
        _recite(state, passage, records + done)
        done += passage.size
        if state.used >= _BATCH:
            _hand_over(state)
    if done == size and ends & ENDS:
        _begin(state, EventKind.END, 0)
    _hand_over(state)
    return done

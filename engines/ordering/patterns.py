"""Keeps the address patterns that events define, and turns accesses that have one into plain parts."""

from cdna import native
from cdna.events import MOST_PATTERNS, AddressForm, Part
from cdna.native import Ptr, boolean, function, inline, u8, u32, u64
from engines.ordering import shadow
from engines.ordering.state import (
    AccessRecord,
    AddressPattern,
    LdsEntry,
    LoggedRead,
    Loss,
    ModelState,
    PatternTables,
    Row,
)

WIDEST = 16
_PART, _ROW = native.sizeof(Part), native.sizeof(Row)
EXPANDED_BYTES = _PART + (1 + WIDEST // 4) * _ROW


def rows_of(width: u32) -> u32:
    return u32(width) + 3 >> 2


def values_of(part: Part) -> Ptr[Row]:
    values: Ptr[Row] = native.pointer(Row, native.address(part) + part.size - rows_of(part.width) * _ROW)
    return values


def pattern_at(state: ModelState, number: u32) -> AddressPattern:
    return state.patterned[0].patterns[number]


@function
def _define(state: ModelState, part: Part) -> boolean:
    if not state.patterned:
        state.patterned = native.external("calloc", Ptr[PatternTables], 1, native.sizeof(PatternTables))
        if not state.patterned:
            state.losses |= Loss.MEMORY
            return False
    pattern = pattern_at(state, part.pattern)
    offsets = native.select(native.unpack(part.lanes, 64), native.load(Row, native.address(part) + _PART), 0)
    highest = native.reduce("max", offsets)
    if pattern.lanes or part.width > WIDEST or highest >> 31:
        return False
    pattern.offsets, pattern.lanes, pattern.width = offsets, part.lanes, part.width
    pattern.extent = highest + part.width
    return True


@inline
def is_known(state: ModelState, part: Part) -> boolean:
    """Takes in a part's definition, if it has one. False if the part does not fit its pattern."""
    if part.pattern >= MOST_PATTERNS:
        return False
    if native.unlikely(part.form == AddressForm.DEFINED):
        return _define(state, part)
    if not state.patterned:
        return False
    pattern = pattern_at(state, part.pattern)
    return (pattern.lanes == part.lanes) & (pattern.width == part.width)


@function
def expand(state: ModelState, part: Part, number: u32, base: u64, values: Ptr[Row]) -> None:
    """Gives a part of EXPANDED_BYTES the addresses of a pattern, and the values unless they are null."""
    pattern, payload = pattern_at(state, number), native.pointer(Row, native.address(part) + _PART)
    part.lanes, part.base, part.width, part.form = pattern.lanes, base, pattern.width, AddressForm.OFFSETS
    rows = rows_of(pattern.width) if values else u32(0)
    payload[0], part.has_values, part.size = pattern.offsets, u32(rows != 0), _PART + (1 + rows) * _ROW
    for row in range(rows):
        payload[1 + row] = values[row]


def describe(entry: LdsEntry | LoggedRead, now: AccessRecord, base: u64, pattern: u32, traits: u32) -> None:
    entry.base, entry.pattern, entry.traits = base, pattern, traits
    entry.op, entry.site, entry.wave_and_queue = now.op, now.site, now.wave_and_queue


@inline
def visit_deferred(
    state: ModelState, entry: LdsEntry | LoggedRead, workgroup: u32, values: Ptr[Row], in_lds: bool
) -> None:
    """Enters an access, which is known to conflict with nothing before it, in the shadow memory."""
    now, saved = state.now, native.local(AccessRecord)
    part = native.at(Part, native.local(u8, EXPANDED_BYTES))
    expand(state, part, entry.pattern, entry.base, values)
    saved[0], counted = now, (state.same_values, state.last_same_value)
    now.op, now.workgroup, now.site, now.release = entry.op, workgroup, entry.site, 0
    now.traits, now.wave_and_queue = entry.traits, entry.wave_and_queue
    state.in_lds, state.reads_flag = in_lds, False
    shadow.visit_part(state, part, part.lanes)
    state.now, (state.same_values, state.last_same_value) = saved[0], counted

"""Follows poison through LDS, and through scratch, where unoptimized code has all its variables.

A workgroup gets a shadow of its LDS, in which exactly the unwritten bytes differ, only when an access meets
what may be garbage or moves bytes that are not whole dwords.
"""

from typing import Any

from cdna import native
from cdna.emulator.core.lanes import offsets_of, read_lanes, write_lanes
from cdna.emulator.core.layout import DATA_ROWS, ResidentWave, Span, Step
from cdna.emulator.core.lds import garbage_row, may_be_garbage
from cdna.emulator.core.reporting import ROW_BYTES
from cdna.emulator.state import LANES, Row
from cdna.native import Ptr, function, inline, u32, u64
from engines.checkers.uninitialized.state import HANDLE, Transfer, Use, open_transfer

# The shadow's garbage is large and negative, so neither a sum nor a minimum nor a maximum hides it.
_SHADOW_FLIP = 0x83FF83FF


@function
def make_shadow_lds(slot: ResidentWave) -> None:
    group = slot.group
    if not HANDLE.group(group).has_shadow:
        HANDLE.group(group).has_shadow = 1
        for row in range(slot.thread.dispatch.lds_allocated // ROW_BYTES):
            words = native.pointer(Row, group.lds)[row]
            shadow = native.select(words == garbage_row(group, row), words ^ _SHADOW_FLIP, words)
            native.pointer(Row, HANDLE.lds_plane(slot))[row] = shadow


@inline
def needs_shadow_lds(slot: ResidentWave, span: Span, rows: Ptr[Row]) -> Any:
    if HANDLE.group(slot.group).has_shadow or span.width < 4:
        return True
    found = native.pack(span.offsets & 3 != 0)
    for row in range(span.width >> 2):
        found |= native.pack(may_be_garbage(slot.group, rows[row]))
    return found & span.lanes != 0


@function
def load_lds(slot: ResidentWave, span: Span) -> None:
    make_shadow_lds(slot)
    shadow = native.local(Row, DATA_ROWS)
    read_lanes(HANDLE.lds_plane(slot), span, shadow)
    compare_loaded(slot, span, shadow)


@inline
def compare_loaded(slot: ResidentWave, span: Span, shadow: Ptr[Row]) -> None:
    for row in range(span.width + 3 >> 2):
        _add_loaded(slot, span, row, shadow[row] ^ slot.thread.loaded[span.row + row])


@inline
def _add_loaded(slot: ResidentWave, span: Span, row: u32, bits: Any) -> u64:
    """Gives the lanes that have poison."""
    loaded = HANDLE.thread(slot.thread).loaded
    lanes: u64 = native.pack(bits != 0) & span.lanes
    if lanes:
        open_transfer(loaded)
        loaded.bits[span.row + row] |= native.select(native.unpack(lanes, LANES), bits, 0)
    return lanes


@function
def store_lds(slot: ResidentWave, span: Span, rows: Ptr[Row], poison: Transfer) -> None:
    """`poison` may be null."""
    make_shadow_lds(slot)
    shadow = native.local(Row, DATA_ROWS)
    for row in range(span.width + 3 >> 2):
        shadow[row] = rows[row] ^ poison.bits[span.row + row] if poison and poison.present else rows[row]
    write_lanes(HANDLE.lds_plane(slot), span, shadow)


@function
def report_atomic(slot: ResidentWave, step: Step, span: Span) -> None:
    """The atomic is itself arithmetic that is stored. One report is enough, so the shadow forgets."""
    HANDLE.report(slot, Use.STORE, step.site, step.site)
    HANDLE.thread(slot.thread).loaded.present = 0
    lanes = span.lanes
    while lanes:
        offset = offsets_of(span)[native.trailing_zeros(lanes)]
        lanes &= lanes - 1
        native.copy(HANDLE.lds_plane(slot) + offset, slot.group.lds + offset, span.width)


def _origins(slot: ResidentWave, span: Span, lane: u64) -> Ptr[u32]:
    origins: Ptr[u32] = native.pointer(u32, HANDLE.scratch_plane(slot, 1) + (offsets_of(span)[lane] & ~3))
    return origins


@function
def store_scratch(slot: ResidentWave, span: Span) -> None:
    """A store with no poison clears what it overwrites."""
    stored, lanes = HANDLE.thread(slot.thread).stored, span.lanes
    HANDLE.wave(slot).in_scratch = 1
    open_transfer(stored)
    write_lanes(HANDLE.scratch_plane(slot), span, stored.bits + span.row)
    while lanes:
        lane = native.trailing_zeros(lanes)
        lanes &= lanes - 1
        for row in range(span.width + 3 >> 2):
            if origin := native.pointer(u32, stored.origins + span.row + row)[lane]:
                _origins(slot, span, lane)[row] = origin


@function
def load_scratch(slot: ResidentWave, span: Span) -> None:
    loaded, bits = HANDLE.thread(slot.thread).loaded, native.local(Row, DATA_ROWS)
    read_lanes(HANDLE.scratch_plane(slot), span, bits)
    for row in range(span.width + 3 >> 2):
        lanes = _add_loaded(slot, span, row, bits[row])
        while lanes:
            lane = native.trailing_zeros(lanes)
            lanes &= lanes - 1
            native.pointer(u32, loaded.origins + span.row + row)[lane] = _origins(slot, span, lane)[row]

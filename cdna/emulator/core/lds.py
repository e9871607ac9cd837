"""A workgroup's LDS: its range check, its garbage, and which of its bytes nobody has written.

Garbage dwords share most of their bits, so one comparison shows that a load met none and a store made
none. Only when that fails, or bytes move that are not whole dwords, does the workgroup get a twin of its
LDS, in which exactly the unwritten bytes differ.
"""

from typing import Any

from cdna import native
from cdna.emulator.core.lanes import offsets_of, read_lanes, write_lanes
from cdna.emulator.core.layout import (
    DATA_ROWS,
    EmulatorThread,
    FaultKind,
    ResidentWave,
    ResidentWorkgroup,
    Span,
    Step,
)
from cdna.emulator.core.reporting import ROW_BYTES, report
from cdna.emulator.state import LANES, Row
from cdna.events import Space
from cdna.native import Ptr, Vector, function, inline, u32, u64

# Garbage is large and positive, as an integer and as any float of 16 bits or more, and its twin is large
# and negative. So neither a sum nor a minimum nor a maximum hides it.
_EXPONENTS = 0x70007000
_SEEDED = 0x03E003E0
_BY_ADDRESS = 0x001F001F
_TWIN_FLIP = 0x83FF83FF


def garbage_pattern(seed: u64) -> u32:
    return u32(seed) & _SEEDED | _EXPONENTS


def _garbage(group: ResidentWorkgroup, row: u32) -> Vector:
    scrambled = (native.iota(u32, LANES) + row * LANES) * 0x9E3779B1
    return scrambled >> 11 & _BY_ADDRESS | group.garbage


@inline
def fill_with_garbage(group: ResidentWorkgroup, size: u32) -> None:
    for row in range(size // ROW_BYTES):
        native.pointer(Row, group.lds)[row] = _garbage(group, row)


@function
def make_twin(slot: ResidentWave) -> None:
    group = slot.group
    if not group.twinned:
        group.twinned = 1
        for row in range(slot.thread.dispatch.lds_allocated // ROW_BYTES):
            words = native.pointer(Row, group.lds)[row]
            twin = native.select(words == _garbage(group, row), words ^ _TWIN_FLIP, words)
            native.pointer(Row, group.twin_lds)[row] = twin


@inline
def _needs_twin(group: ResidentWorkgroup, span: Span, rows: Ptr[Row]) -> Any:
    if group.twinned or span.width < 4:
        return True
    found = native.pack(span.offsets & 3 != 0)
    for row in range(span.width >> 2):
        found |= native.pack(rows[row] & ~_BY_ADDRESS == group.garbage)
    return found & span.lanes != 0


@inline
def clip_to_lds(slot: ResidentWave, step: Step, span: Span, offsets: Vector, lanes: u64) -> None:
    """Makes a span of the lanes that are in range, and reports the others."""
    size = slot.thread.dispatch.lds_size
    span.offsets, span.base, span.space = offsets, slot.group.lds, Space.LDS
    span.readable = 2 * size  # the twin follows the LDS, and the waves follow the twin
    outside = lanes if size < span.width else native.pack(offsets > size - span.width) & lanes
    span.lanes = lanes & ~outside
    if native.unlikely(outside):
        first = offsets_of(span)[native.trailing_zeros(outside)]
        report(slot, FaultKind.LDS_BOUNDS, step.site, 0, first, span.width)


@inline
def begin_doubting(thread: EmulatorThread) -> None:
    if not thread.doubtful:
        thread.doubtful = 1
        for row in range(DATA_ROWS):
            thread.doubts[row], thread.pedigrees[row] = 0, 0


@inline
def check_written(slot: ResidentWave, span: Span) -> None:
    """After a load: sets the thread's doubts where it read unwritten bytes."""
    if native.unlikely(_needs_twin(slot.group, span, slot.thread.loaded + span.row)):
        _read_twin(slot, span)


@function
def _read_twin(slot: ResidentWave, span: Span) -> None:
    make_twin(slot)
    twin = native.local(Row, DATA_ROWS)
    read_lanes(slot.group.twin_lds, span, twin)
    record_doubts(slot.thread, span, twin)


@inline
def record_doubts(thread: EmulatorThread, span: Span, twin: Ptr[Row]) -> None:
    for row in range(span.width + 3 >> 2):
        difference = twin[row] ^ thread.loaded[span.row + row]
        differing = native.pack(difference != 0) & span.lanes
        if differing:
            begin_doubting(thread)
            thread.doubts[span.row + row] |= native.select(native.unpack(differing, LANES), difference, 0)


@function
def write_lds(slot: ResidentWave, span: Span, rows: Ptr[Row]) -> None:
    thread, group = slot.thread, slot.group
    if native.unlikely(thread.doubtful or _needs_twin(group, span, rows)):
        make_twin(slot)
        twin = native.local(Row, DATA_ROWS)
        for row in range(span.width + 3 >> 2):
            twin[row] = rows[row] ^ thread.doubts[span.row + row] if thread.doubtful else rows[row]
        write_lanes(group.twin_lds, span, twin)
    write_lanes(group.lds, span, rows)


def direct_load_offsets(step: Step, base: u32) -> Vector:
    """A direct-to-LDS load gives each lane a dword, or 16 bytes if it moves more."""
    return native.iota(u32, LANES) * native.select(step.width > 4, u32(16), u32(4)) + u32(base)

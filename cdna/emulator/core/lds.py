"""A workgroup's LDS: its range check, and the garbage that it starts with."""

from cdna import native
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import (
    ResidentWave,
    ResidentWorkgroup,
    Span,
    Step,
)
from cdna.emulator.core.reporting import ROW_BYTES
from cdna.emulator.installed import observers
from cdna.emulator.state import LANES, Row
from cdna.events import Space
from cdna.native import Vector, inline, u32, u64

# Garbage is large and positive, as an integer and as any float of 16 bits or more. Its dwords share most
# of their bits, so that one comparison shows that a row has none of it.
_EXPONENTS = 0x70007000
_SEEDED = 0x03E003E0
_BY_ADDRESS = 0x001F001F


def garbage_pattern(seed: u64) -> u32:
    return u32(seed) & _SEEDED | _EXPONENTS


def garbage_row(group: ResidentWorkgroup, row: u32) -> Vector:
    scrambled = (native.iota(u32, LANES) + row * LANES) * 0x9E3779B1
    return scrambled >> 11 & _BY_ADDRESS | group.garbage


@inline
def fill_with_garbage(group: ResidentWorkgroup, size: u32) -> None:
    for row in range(size // ROW_BYTES):
        native.pointer(Row, group.lds)[row] = garbage_row(group, row)


def distance_from_garbage(group: ResidentWorkgroup, row: Vector) -> Vector:
    """0 for a lane that may be garbage."""
    return row & ~_BY_ADDRESS ^ group.garbage


@inline
def clip_to_lds(slot: ResidentWave, step: Step, span: Span, offsets: Vector, lanes: u64) -> None:
    """Makes a span of the lanes that are in range."""
    size = slot.thread.dispatch.lds_size
    span.offsets, span.base, span.space = offsets, slot.group.lds, Space.LDS
    span.readable = 2 * size  # the waves follow it
    outside = lanes if size < span.width else native.pack(offsets > size - span.width) & lanes
    span.lanes = lanes & ~outside
    if native.unlikely(outside):
        first = offsets_of(span)[native.trailing_zeros(outside)]
        for observer in observers():
            observer.bad_address(slot, step, Space.LDS, outside, first, span.width)


def direct_load_offsets(step: Step, base: u32) -> Vector:
    """A direct-to-LDS load gives each lane a dword, or 16 bytes if it moves more."""
    return native.iota(u32, LANES) * native.select(step.width > 4, u32(16), u32(4)) + u32(base)

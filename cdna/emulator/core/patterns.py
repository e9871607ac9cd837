"""Recognizes the address patterns of hot memory instructions, and moves data by what is known of them.

A pattern is where each lane lies relative to the lowest. Most instructions have one or a few, however their
base changes. Whatever follows from a pattern alone is worked out once, when a thread first meets it.
"""

import operator
from typing import Any

from cdna import native
from cdna.emulator.core.layout import HINTS, PATTERN_SLOTS, PATTERNS, Pattern, ResidentWave, Step
from cdna.emulator.state import ALL_LANES, LANES, Row, fold
from cdna.events import MOST_PATTERNS
from cdna.native import Ptr, Vector, boolean, function, i32, inline, u8, u16, u32, u64, vector

_BLOCK = 16  # lanes that are moved at once
WINDOW_BYTES = 4 * _BLOCK
_LARGEST_EXTENT = 1 << 29
_PER_INSTRUCTION = 32  # patterns; one that has more is taken to depend on its data


@inline
def pattern_of(
    slot: ResidentWave, step: Step, addresses: Vector, lanes: u64, width: int, second: bool = False
) -> tuple[Pattern, u32]:
    """The pattern of some 32-bit addresses, or null, and the lowest of them, which may have wrapped.

    `second` is for the other access of an instruction that has two.
    """
    hint = ((step.site >> 2) + second) % HINTS
    pattern, spilled = slot.thread.patterns[slot.hints[hint]], native.local(Row)
    spilled[0] = addresses
    lowest = native.pointer(u32, spilled)[pattern.lowest_lane]
    if native.unlikely(not _matches(pattern, addresses - lowest, lanes, width)):
        pattern = _look_up(slot, hint, spilled, lanes, width)
        lowest = native.pointer(u32, spilled)[pattern.lowest_lane] if pattern else u32(0)
    return pattern, lowest


@inline
def _matches(pattern: Pattern, offsets: Vector, lanes: u64, width: u32) -> boolean:
    if pattern.lanes != lanes or pattern.width != width:
        return False
    differing = offsets ^ pattern.offsets
    if native.unlikely(lanes != ALL_LANES):
        return boolean(native.pack(differing != 0) & lanes == 0)
    return boolean(native.all_of(fold(operator.or_, differing) == 0))


@function
def _look_up(slot: ResidentWave, hint: u64, addresses: Ptr[Row], lanes: u64, width: u32) -> Pattern:
    thread, active = slot.thread, native.unpack(lanes, LANES)
    lowest = native.reduce("min", native.select(active, addresses[0], 0xFFFFFFFF))
    offsets = native.select(active, addresses[0] - lowest, 0)
    mixed = (offsets + native.iota(u32, LANES)) * 0x9E3779B1
    digest = native.reduce("add", mixed ^ mixed >> 15) + width + u32(lanes ^ lanes >> 32)
    place = (digest * 0x85EBCA6B >> 16) % PATTERN_SLOTS
    while index := thread.pattern_slots[place]:
        if _matches(thread.patterns[index], offsets, lanes, width):
            slot.hints[hint] = index
            return thread.patterns[index]
        place = (place + 1) % PATTERN_SLOTS
    highest = native.reduce("max", offsets)
    is_full = thread.pattern_count == PATTERNS - 1 or thread.patterns_made[hint] == _PER_INSTRUCTION
    if is_full or not lanes or highest >= _LARGEST_EXTENT:
        return native.at(Pattern, 0)
    number = native.atomic("add", native.field_pointer(thread.dispatch, "patterns"), 1)
    if number >= MOST_PATTERNS:
        return native.at(Pattern, 0)
    thread.patterns_made[hint] += 1
    thread.pattern_count += 1
    slot.hints[hint] = thread.pattern_slots[place] = thread.pattern_count
    pattern = thread.patterns[thread.pattern_count]
    pattern.offsets, pattern.lanes, pattern.width, pattern.number = offsets, lanes, width, number
    pattern.lowest_lane = native.trailing_zeros(native.pack(offsets == 0) & lanes)
    pattern.extent, pattern.is_defined = highest + width, False
    _analyze(pattern)
    return pattern


def _offsets(pattern: Pattern) -> Ptr[u32]:
    offsets: Ptr[u32] = native.pointer(u32, native.field_pointer(pattern, "offsets"))
    return offsets


def _firsts(offsets: Vector, run: int) -> Vector:
    """For each lane, the offset of the first in its aligned run of lanes."""
    return native.shuffle(offsets, [lane & -run for lane in range(LANES)])


@inline
def _analyze(pattern: Pattern) -> None:
    offsets, width, others = pattern.offsets, u32(pattern.width), pattern.lanes
    pattern.is_disjoint = True
    while others:
        lane = native.trailing_zeros(others)
        others &= others - 1
        if native.pack(abs(i32(offsets - _offsets(pattern)[lane])) < i32(width)) & others:
            pattern.is_disjoint = False
    pattern.run, pattern.is_aligned = 1, native.all_of(offsets & 3 == 0)
    for run in (4, _BLOCK):
        if native.all_of(offsets - _firsts(offsets, run) == native.iota(u32, LANES) % run * width):
            pattern.run = run
    places = offsets - _firsts(offsets, _BLOCK)
    pattern.places, pattern.has_windows = places >> 2, native.all_of(places & ~(WINDOW_BYTES - 4) == 0)


def can_move(width: int) -> bool:
    """Whether `read` and `write` serve that width."""
    return width & width - 1 == 0


def _lane_type(width: int, lanes: int) -> Any:
    return vector({1: u8, 2: u16}.get(width, u32), lanes * max(width // 4, 1))


def _runs(width: int) -> tuple[int, ...]:
    """The lengths of run that have code of their own, longest first."""
    return (4, 1) if width == 16 else (_BLOCK, 4, 1)


def _transpose_quads(parts: list[Vector]) -> list[Vector]:
    """Transposes the 4 by 4 dwords that lie at each 16 bytes of four vectors, which every host does fast."""

    def unpack(first: Vector, second: Vector, half: int, size: int) -> Vector:
        within = [2 * half + each // 2 + each % 2 * _BLOCK for each in range(4)]
        if size == 2:
            within = [2 * half + each % 2 + each // 2 * _BLOCK for each in range(4)]
        return native.shuffle2(
            first, second, [quad + each for quad in range(0, _BLOCK, 4) for each in within]
        )

    pairs = [[unpack(parts[at], parts[at + 1], half, 1) for at in (0, 2)] for half in (0, 1)]
    return [unpack(pairs[half][0], pairs[half][1], quarter, 2) for half in (0, 1) for quarter in (0, 1)]


def _read_block(start: u64, offsets: Ptr[u32], width: int, run: int) -> list[Vector]:
    def fetch(lanes: range) -> Vector:
        return native.concat(*(native.load(_lane_type(width, run), start + offsets[lane]) for lane in lanes))

    if width == 16 and run == 1:
        return _transpose_quads([fetch(range(lane, _BLOCK, 4)) for lane in range(4)])
    block, count = fetch(range(0, _BLOCK, run)), max(width // 4, 1)
    return [u32(block[row::count]) for row in range(count)]


def _write_block(start: u64, offsets: Ptr[u32], width: int, run: int, rows: list[Vector]) -> None:
    count = len(rows)
    if width == 16 and run == 1:
        quads = _transpose_quads(rows)
        pieces = [quads[lane % 4][lane & -4 : (lane & -4) + 4] for lane in range(_BLOCK)]
    else:
        order = [row * _BLOCK + lane for lane in range(_BLOCK) for row in range(count)]
        block = native.convert(native.shuffle(native.concat(*rows), order), _lane_type(width, _BLOCK))
        pieces = [block[lane * count : (lane + run) * count] for lane in range(0, _BLOCK, run)]
    for index, piece in enumerate(pieces):
        native.store(start + offsets[index * run], piece)


def _part(rows: Ptr[Row], first: u32) -> Ptr[u32]:
    part: Ptr[u32] = native.pointer(u32, rows) + first
    return part


@inline
def prefetch(start: u64, pattern: Pattern, width: int) -> None:
    """Asks for the start of each run of lanes to be brought into the host's second-level cache."""
    for lane in native.unrolled(0, LANES, 4):
        if width > 4 or lane % _BLOCK == 0 or pattern.run < _BLOCK:
            place = native.pointer(u8, start + _offsets(pattern)[lane])
            native.intrinsic("llvm.prefetch.p0", None, place, i32(0), i32(2), i32(1))


@inline
def read(start: u64, pattern: Pattern, rows: Ptr[Row], width: int, has_room: boolean) -> None:
    """Reads all lanes, the lowest at `start`. `has_room` says that the host may read a window further."""
    offsets = _offsets(pattern)
    if native.vector_bits() == 32 * _BLOCK and width in (4, 8) and pattern.has_windows and has_room:
        for first in native.unrolled(0, LANES, _BLOCK):
            place, places = start + offsets[first], pattern.places[first : first + _BLOCK]
            for row in native.unrolled(width // 4):
                window = native.load(vector(u32, _BLOCK), place + 4 * row)
                chosen = native.intrinsic(
                    "llvm.x86.avx512.permvar.si.512", vector(u32, _BLOCK), window, places
                )
                native.store(_part(rows + row, first), chosen)
        return
    for run in _runs(width):
        if run == 1 or pattern.run >= run:
            for first in range(0, LANES, _BLOCK):
                for row, part in enumerate(_read_block(start, offsets + first, width, run)):
                    native.store(_part(rows + row, first), part)
            return


@inline
def write(start: u64, pattern: Pattern, rows: Ptr[Row], width: int) -> None:
    """Writes all lanes, from the lowest up."""
    for run in _runs(width):
        if run == 1 or pattern.run >= run:
            for first in range(0, LANES, _BLOCK):
                parts = [
                    native.load(vector(u32, _BLOCK), _part(rows + row, first))
                    for row in native.unrolled(max(width // 4, 1))
                ]
                _write_block(start, _offsets(pattern) + first, width, run, parts)
            return

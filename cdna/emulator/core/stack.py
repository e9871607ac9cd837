"""Keeps the doubts of values that pass through scratch, where unoptimized code has all its variables.

Two planes lie behind a wave's scratch, byte for byte. One has the bits that are in doubt. The other has each
dword's pedigree: the site that read the unwritten LDS, plus COMPUTED once arithmetic has been done.
"""

from cdna import native
from cdna.emulator.core.lanes import offsets_of, read_lanes, write_lanes
from cdna.emulator.core.layout import DATA_ROWS, PRIVATE_APERTURE, SCRATCH_PLANES, ResidentWave, Span, Step
from cdna.emulator.core.lds import begin_doubting
from cdna.emulator.state import ALL_LANES, LANES, Row
from cdna.events import Queue
from cdna.native import Ptr, function, inline, u32, u64

COMPUTED = 1  # sites are multiples of 4


def _plane(slot: ResidentWave, number: int) -> u64:
    return slot.scratch + u64(slot.thread.dispatch.scratch_size) * LANES * number


def _pedigrees(slot: ResidentWave, span: Span, lane: u64) -> Ptr[u32]:
    pedigrees: Ptr[u32] = native.pointer(u32, _plane(slot, 2) + (offsets_of(span)[lane] & ~3))
    return pedigrees


@inline
def private_lanes(slot: ResidentWave, step: Step) -> u64:
    """The lanes of a vector access that go to scratch."""
    if step.named_queue == Queue.FLAT:
        return u64(native.pack(slot.wave.rows[step.vaddr + 1] == PRIVATE_APERTURE))
    return u64(ALL_LANES) if step.spills else u64(0)


@function
def store_doubts(slot: ResidentWave, span: Span) -> None:
    """With a store to scratch. One that has no doubts clears those that it overwrites."""
    thread, lanes = slot.thread, span.lanes
    slot.scratch_doubted = 1
    begin_doubting(thread)
    write_lanes(_plane(slot, 1), span, thread.doubts + span.row)
    while lanes:
        lane = native.trailing_zeros(lanes)
        lanes &= lanes - 1
        for row in range(span.width + 3 >> 2):
            if pedigree := native.pointer(u32, thread.pedigrees + span.row + row)[lane]:
                _pedigrees(slot, span, lane)[row] = pedigree


@function
def load_doubts(slot: ResidentWave, span: Span) -> None:
    """After a load from scratch: sets the thread's doubts to those that were stored."""
    thread, stored = slot.thread, native.local(Row, DATA_ROWS)
    read_lanes(_plane(slot, 1), span, stored)
    for row in range(span.width + 3 >> 2):
        lanes = native.pack(stored[row] != 0) & span.lanes
        if lanes:
            begin_doubting(thread)
            thread.doubts[span.row + row] |= native.select(native.unpack(lanes, LANES), stored[row], 0)
        while lanes:
            lane = native.trailing_zeros(lanes)
            lanes &= lanes - 1
            native.pointer(u32, thread.pedigrees + span.row + row)[lane] = _pedigrees(slot, span, lane)[row]


@inline
def forget_doubts(slot: ResidentWave) -> None:
    if slot.scratch_doubted:
        slot.scratch_doubted = 0
        native.fill(_plane(slot, 1), 0, _plane(slot, SCRATCH_PLANES) - _plane(slot, 1))

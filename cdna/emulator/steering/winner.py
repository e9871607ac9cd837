"""Lets another lane win where the lanes of one store share an address. The hardware promises no winner."""

from cdna import native
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import ResidentWave, Span
from cdna.emulator.state import LANES, Row
from cdna.emulator.steering.state import steering
from cdna.native import Ptr, i32, inline, u8, u32, u64


@inline
def before_store(slot: ResidentWave, span: Span) -> None:
    """Gives every lane the winner's bytes, so that it does not matter which lane is written last."""
    rows = slot.thread.data + span.row
    for turn in range(LANES):
        winner = (steering(slot).first_lane + turn) % LANES
        start = offsets_of(span)[winner]
        near = native.pack(abs(i32(span.offsets - start)) < i32(span.width))
        others = near & span.lanes & ~(u64(1) << winner) if span.lanes >> winner & 1 else u64(0)
        while others:
            lane = native.trailing_zeros(others)
            others &= others - 1
            for byte in range(span.width):
                own = start + u32(byte) - offsets_of(span)[lane]
                if own < span.width:
                    native.store(lane_byte(rows, lane, own), native.load(u8, lane_byte(rows, winner, byte)))


def lane_byte(rows: Ptr[Row], lane: u64, byte: u32) -> u64:
    """The address of a byte of one lane's data."""
    return u64(native.address(rows)) + 4 * LANES * (byte >> 2) + 4 * lane + (byte & 3)

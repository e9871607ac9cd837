"""Data-parallel primitives: the lane that each lane reads its first source from."""

from cdna import native
from cdna.emulator.alu.form import OperandForm
from cdna.emulator.state import ALL_LANES, LANES
from cdna.native import Vector, inline, u8, u64


def source_lane(control: int, lane: int) -> int | None:
    """None where the source lies outside the row or the wave."""
    row, place, count = lane & ~15, lane & 15, control & 15
    if control <= 0xFF:  # quad_perm
        return lane & ~3 | control >> 2 * (lane & 3) & 3
    match control & ~15:
        case 0x100:  # row_shl
            return lane + count if place + count < 16 else None
        case 0x110:  # row_shr
            return lane - count if place >= count else None
        case 0x120:  # row_ror
            return row | (place - count) % 16
        case 0x150:  # row_newbcast
            return row | count
    return {
        0x130: lane + 1 if lane < LANES - 1 else None,  # wave_shl
        0x134: (lane + 1) % LANES,  # wave_rol
        0x138: lane - 1 if lane else None,  # wave_shr
        0x13C: (lane - 1) % LANES,  # wave_ror
        0x140: lane ^ 15,  # row_mirror
        0x141: lane ^ 7,  # row_half_mirror
        0x142: row - 1 if row else lane,  # row_bcast:15
        0x143: 31 if lane > 31 else lane,  # row_bcast:31
    }.get(control, lane)


def _move(form: OperandForm, row: Vector) -> Vector:
    sources = [source_lane(form.modifier("dpp_ctrl"), lane) for lane in range(LANES)]
    return native.shuffle(row, [lane if source is None else source for lane, source in enumerate(sources)])


@inline
def lanes_with_source(form: OperandForm, active: u64) -> u64:
    """The lanes whose source lane exists and is active."""
    control = form.modifier("dpp_ctrl")
    found = u64(sum((source_lane(control, lane) is not None) << lane for lane in range(LANES)))
    if native.unlikely(active != ALL_LANES):
        found &= native.pack(_move(form, u8(native.unpack(active, LANES))) != 0)
    return found


def read(form: OperandForm, row: Vector, with_source: u64) -> Vector:
    """Under bound_ctrl a lane with no source reads 0. Otherwise it is not written."""
    moved = _move(form, row)
    return (
        native.select(native.unpack(with_source, LANES), moved, 0) if form.modifier("bound_ctrl") else moved
    )


def written_lanes(form: OperandForm, active: u64, with_source: u64) -> u64:
    enabled = sum(
        (form.bit("row_mask", lane // 16) & form.bit("bank_mask", lane // 4 % 4)) << lane
        for lane in range(LANES)
    )
    return active & enabled if form.modifier("bound_ctrl") else active & enabled & with_source

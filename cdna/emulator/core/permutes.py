"""LDS instructions that move data between lanes: permutes, the swizzle, and transposed reads."""

from typing import Any

from cdna import native
from cdna.emulator.core.layout import Step
from cdna.emulator.state import LANES, Row, Wave, active_lanes, write_row
from cdna.native import Ptr, Vector, function, inline, u8, u16, u32, u64

_GROUP = 16  # lanes that a transposed read mixes


def permute_handler(mnemonic: str) -> Any:
    return {"ds_bpermute_b32": _pull, "ds_permute_b32": _push, "ds_swizzle_b32": _swizzle}[mnemonic]


def swizzle_source(pattern: int, lane: int) -> int:
    """The lane that ds_swizzle_b32 reads for `lane`."""
    half, inner = lane & 32, lane & 31
    mask = pattern & 31
    if pattern >= 0xE000:  # the decomposition of an FFT
        reversed_bits = int(f"{inner:05b}"[::-1], 2)
        return half | reversed_bits >> mask.bit_count() | inner & mask
    if pattern >= 0xC000:
        amount = -(pattern >> 5 & 31) if pattern & 0x400 else pattern >> 5 & 31
        return half | inner & mask | inner + amount & 31 & ~mask
    if pattern >= 0x8000:
        return lane & ~3 | pattern >> 2 * (lane & 3) & 3
    return half | (inner & mask | pattern >> 5 & 31) ^ pattern >> 10 & 31


def swizzle_constants(pattern: int) -> tuple[int, ...]:
    """For each bit of a lane's number, the lanes whose source has that bit set: `Op.constants`."""
    sources = [swizzle_source(pattern, lane) for lane in range(LANES)]
    return tuple(sum((source >> bit & 1) << lane for lane, source in enumerate(sources)) for bit in range(5))


@inline
def _fetch(wave: Wave, step: Step, row: u32, sources: Vector) -> None:
    """A lane that is off gives 0."""
    lanes = active_lanes(wave)
    offered = native.select(native.unpack(lanes, LANES), wave.rows[row], 0)
    write_row(wave, step.op.vdst, native.permute(offered, sources), lanes)


def named_lanes(wave: Wave, step: Step) -> Vector:
    return wave.rows[step.vaddr] + u32(step.offset) >> 2 & LANES - 1


@function
def _pull(wave: Wave, step: Step) -> None:
    _fetch(wave, step, step.data[0], named_lanes(wave, step))


@function
def _push(wave: Wave, step: Step) -> None:
    lanes, received = active_lanes(wave), native.local(Row)
    received[0] = 0
    native.scatter(
        named_lanes(wave, step) * 4, wave.rows[step.data[0]], native.unpack(lanes, LANES), base=received
    )
    write_row(wave, step.op.vdst, received[0], lanes)


@function
def _swizzle(wave: Wave, step: Step) -> None:
    sources = native.iota(u32, LANES) & 32
    for bit in native.unrolled(5):
        sources |= u32(native.unpack(step.op.constants[bit], LANES)) << bit
    _fetch(wave, step, step.data[0], sources)


@inline
def transpose(rows: Ptr[Row], bits: int) -> None:
    """Sixteen lanes have read a matrix of 16 columns, row after row; lane i gets column i."""
    if bits < 8:
        _transpose_fields(rows, bits)
        return
    in_dword = 32 // bits
    in_lane = 2 * in_dword
    elements = native.bitcast(native.concat(rows[0], rows[1]), u16 if bits == 16 else u8)

    def source(lane: int, element: int) -> int:
        owner, place = divmod(element * _GROUP + lane % _GROUP, in_lane)
        return (place // in_dword * LANES + lane - lane % _GROUP + owner) * in_dword + place % in_dword

    for row in native.unrolled(2):
        order = [source(lane, row * in_dword + part) for lane in range(LANES) for part in range(in_dword)]
        rows[row] = native.bitcast(native.shuffle(elements, order), u32)


@inline
def _transpose_fields(rows: Ptr[Row], bits: int) -> None:
    """Each lane holds a whole row of 16 fields, which may straddle dwords."""
    dwords, lane = bits // 2, native.iota(u32, LANES)
    source, result = native.local(Row, dwords + 1), native.local(Row, dwords + 1)
    for row in native.unrolled(dwords + 1):
        source[row], result[row] = rows[row] if row < dwords else 0, 0
    start = lane % _GROUP * bits
    for element in range(u32(_GROUP)):
        place = ((start >> 5) * LANES + (lane & ~(_GROUP - 1)) + element) * 4
        low, high = (u64(native.gather(u32, place, base=source + row)) for row in (0, 1))
        field = ((high << 32 | low) >> u64(start & 31) & (1 << bits) - 1) << u64(element * bits & 31)
        result[element * bits >> 5] |= u32(field)
        result[(element * bits >> 5) + 1] |= u32(field >> 32)
    for row in native.unrolled(dwords):
        rows[row] = result[row]

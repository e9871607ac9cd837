"""Handlers of the scalar instructions that need more than a wave's registers: its place, time and modes."""

from enum import IntEnum
from typing import Any

from cdna.emulator.core.layout import PRIVATE_APERTURE, SHARED_APERTURE, ResidentWave, SlowPath, Step
from cdna.emulator.state import SCC, active_lanes, read_pair, scalar32, write_pair
from cdna.isa.registers import M0, VCC
from cdna.native import function, inline, u32, u64

_INDEXING = 1 << 27  # in MODE
_SKIPPING = 1 << 28
_DIES = 8
_CYCLES_PER_SWITCH_POINT = 64


class _Register(IntEnum):
    MODE = 1
    STATUS = 2
    HW_ID = 4
    SH_MEM_BASES = 15
    XCC_ID = 20


def control_handler(name: str) -> Any:
    return _HANDLERS[name]


def _set_mode(slot: ResidentWave, mode: u32) -> None:
    slot.wave.mode = mode
    bits = u32(mode & _INDEXING != 0) * SlowPath.INDEXING | u32(mode & _SKIPPING != 0) * SlowPath.SKIPPING
    slot.slow_path = slot.slow_path & ~(SlowPath.INDEXING | SlowPath.SKIPPING) | bits


def _field(step: Step) -> tuple[u32, u32, u32]:
    """The register, lowest bit and mask that s_getreg and s_setreg name."""
    bits = step.op.simm16
    return bits & 63, bits >> 6 & 31, u32(0xFFFFFFFF) >> 31 - (bits >> 11 & 31)


@inline
def _hardware_register(slot: ResidentWave, number: u32) -> u32:
    wave, place = slot.wave, slot.group.place
    if number == _Register.MODE:
        return wave.mode
    if number == _Register.STATUS:
        return wave.scalars[SCC] | u32(active_lanes(wave) == 0) << 9 | u32(read_pair(wave, VCC) == 0) << 10
    if number == _Register.HW_ID:  # the wave's slot, its SIMD and its compute unit
        return slot.index >> 2 | (place >> 8 & 3) << 2 | (slot.index & 3) << 4 | (place & 0xFF) << 8
    if number == _Register.SH_MEM_BASES:
        return u32(SHARED_APERTURE | PRIVATE_APERTURE >> 16)
    return slot.group.index % _DIES if number == _Register.XCC_ID else u32(0)


@function
def _get_register(slot: ResidentWave, step: Step) -> None:
    number, shift, mask = _field(step)
    slot.wave.scalars[step.op.sdst] = _hardware_register(slot, number) >> shift & mask


@function
def _set_register(slot: ResidentWave, step: Step) -> None:
    number, shift, mask = _field(step)
    if number == _Register.MODE:
        _set_mode(slot, slot.wave.mode & ~(mask << shift) | (scalar32(slot.wave, step.op, 0) & mask) << shift)


@function
def _set_skipping(slot: ResidentWave, step: Step) -> None:
    bit = scalar32(slot.wave, step.op, 0) >> scalar32(slot.wave, step.op, 1) & 1
    _set_mode(slot, slot.wave.mode & ~_SKIPPING | bit * _SKIPPING)


def _replace_in_m0(slot: ResidentWave, mask: int, bits: u32) -> None:
    slot.wave.scalars[M0] = slot.wave.scalars[M0] & ~mask | bits & mask


@function
def _indexing_on(slot: ResidentWave, step: Step) -> None:
    _replace_in_m0(slot, 0xF0FF, scalar32(slot.wave, step.op, 0) & 0xFF | step.op.fields[0] << 12)
    _set_mode(slot, slot.wave.mode | _INDEXING)


@function
def _indexing_off(slot: ResidentWave, step: Step) -> None:
    _set_mode(slot, slot.wave.mode & ~_INDEXING)


@function
def _set_index(slot: ResidentWave, step: Step) -> None:
    _replace_in_m0(slot, 0xFF, scalar32(slot.wave, step.op, 0))


@function
def _set_indexed_operands(slot: ResidentWave, step: Step) -> None:
    _replace_in_m0(slot, 0xF000, step.op.simm16 << 12)


@function
def _save_address(slot: ResidentWave, step: Step) -> None:
    """Each instruction that saves the address of the next is one dword long."""
    write_pair(slot.wave, step.op.sdst, slot.thread.dispatch.image + step.site + 4)


@function
def _read_clock(slot: ResidentWave, step: Step) -> None:
    """Time is counted in switch points, so a kernel reads the same clock with probes as without."""
    thread = slot.thread
    now = thread.passed + slot.passed - thread.turn_start
    write_pair(slot.wave, step.op.sdst, u64(now * _CYCLES_PER_SWITCH_POINT))


@function
def _nothing(slot: ResidentWave, step: Step) -> None:
    return


_HANDLERS = {
    "s_getreg_b32": _get_register,
    "s_setreg_b32": _set_register,
    "s_setvskip": _set_skipping,
    "s_set_gpr_idx_on": _indexing_on,
    "s_set_gpr_idx_off": _indexing_off,
    "s_set_gpr_idx_idx": _set_index,
    "s_set_gpr_idx_mode": _set_indexed_operands,
    "s_getpc_b64": _save_address,
    "s_memtime": _read_clock,
    "s_nop": _nothing,
}
CONTROL_MNEMONICS = frozenset(_HANDLERS)

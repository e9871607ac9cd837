"""Instructions that move values between lanes, or between a lane and a scalar register."""

from functools import partial

from cdna import native
from cdna.emulator import state
from cdna.emulator.alu.form import OperandForm, Procedure
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import LANES, Op, Wave
from cdna.native import u32


def _read(wave: Wave, op: Op, form: OperandForm, lane: u32) -> None:
    if form.is_vector(0):
        wave.scalars[op.sdst] = native.pointer(u32, wave.rows + op.sources[0])[lane % LANES]
    else:
        wave.scalars[op.sdst] = state.scalar32(wave, op, 0)


def _read_lane(wave: Wave, op: Op, form: OperandForm) -> None:
    _read(wave, op, form, state.scalar32(wave, op, 1))


def _read_first_lane(wave: Wave, op: Op, form: OperandForm) -> None:
    """Lane 0 if none is active."""
    _read(wave, op, form, native.trailing_zeros(state.active_lanes(wave)))


def _write_lane(wave: Wave, op: Op, form: OperandForm) -> None:
    """It ignores EXEC."""
    native.pointer(u32, wave.rows + op.vdst)[state.scalar32(wave, op, 1) % LANES] = state.scalar32(
        wave, op, 0
    )


def _swap(wave: Wave, op: Op, form: OperandForm) -> None:
    first, second, active = wave.rows[op.vdst], wave.rows[op.sources[0]], state.active_lanes(wave)
    state.write_row(wave, op.vdst, second, active)
    state.write_row(wave, op.sources[0], first, active)


def _swap_groups(size: int, wave: Wave, op: Op, form: OperandForm) -> None:
    """Exchanges the odd groups of `size` lanes of the destination with the even groups of the source."""
    partners = [lane ^ size for lane in range(LANES)]
    odd = sum(1 << lane for lane in range(LANES) if lane & size)
    first, second, active = wave.rows[op.vdst], wave.rows[op.sources[0]], state.active_lanes(wave)
    for row, other, lanes in ((op.vdst, second, odd), (op.sources[0], first, odd >> size)):
        native.store(wave.rows + row, native.shuffle(other, partners), native.unpack(active & lanes, LANES))


_NOTHING = Procedure(lambda wave, op, form: None)

SEMANTICS: dict[str, Procedure] = {
    "v_readlane_b32": Procedure(_read_lane, OperandUse.MOVE),
    "v_readfirstlane_b32": Procedure(_read_first_lane, OperandUse.MOVE),
    "v_writelane_b32": Procedure(_write_lane, OperandUse.MOVE),
    "v_swap_b32": Procedure(_swap, OperandUse.MOVE),
    "v_permlane16_swap_b32": Procedure(partial(_swap_groups, 16), OperandUse.MOVE),
    "v_permlane32_swap_b32": Procedure(partial(_swap_groups, 32), OperandUse.MOVE),
    "v_nop": _NOTHING,
    "v_clrexcp": _NOTHING,  # exception flags are not kept
}

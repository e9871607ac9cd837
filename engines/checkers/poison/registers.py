"""Follows poison through registers.

An instruction that touches poison runs again on a shadow wave, in which the poisoned bits are flipped. A bit
of its result is poisoned if the two differ in it, so a value that is selected or masked away leaves none.
"""

from typing import Any

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.layout import FIRST_SCALAR, REGISTERS, Action, ResidentWave, Step
from cdna.emulator.handler import OperandUse, OperationFamily
from cdna.emulator.state import ALL_LANES, LANES, SCC, Row, Wave, active_lanes, read_pair, write_pair
from cdna.isa.registers import EXEC
from cdna.native import Ptr, Vector, function, inline, u16, u32, u64, vector
from engines.checkers.poison.state import (
    CAUSE,
    COMPUTED,
    ELEMENT,
    FILLS,
    HANDLE,
    Cause,
    Transfer,
    Use,
    greatest,
    open_transfer,
    report_use,
)

_SCALARS = 128


@inline
def _read(slot: ResidentWave, register: u32) -> tuple[Vector, Vector]:
    """A register's poison and its origins. That of a scalar register is in every lane."""
    poison, bits, origins = HANDLE.wave(slot), native.splat(u32(0), LANES), native.splat(u32(0), LANES)
    if register >= FIRST_SCALAR:
        bits += poison.bits.scalars[register - FIRST_SCALAR]
        origins += poison.origins.scalars[register - FIRST_SCALAR]
    elif sets.holds(poison.poisoned, register):
        bits, origins = poison.bits.rows[register], poison.origins.rows[register]
    return bits, native.select(bits != 0, origins, 0)


@inline
def _write(slot: ResidentWave, register: u32, lanes: u64, bits: Vector, origins: Vector) -> None:
    """Sets the poison of some lanes of a register. A scalar register takes that of lane 0."""
    rows = native.local(Row, 2)
    rows[0], rows[1] = bits, origins
    _write_rows(slot, register, lanes, rows)


@function
def _write_rows(slot: ResidentWave, register: u32, lanes: u64, rows: Ptr[Row]) -> None:
    poison = HANDLE.wave(slot)
    if register >= FIRST_SCALAR:
        poison.bits.scalars[register - FIRST_SCALAR] = rows[0][0]
        poison.origins.scalars[register - FIRST_SCALAR] = rows[1][0]
        sets.put(poison.poisoned, register, rows[0][0] != 0)
    else:
        chosen, (bits, origins) = native.unpack(lanes, LANES), _read(slot, register)
        poison.bits.rows[register] = native.select(chosen, rows[0], bits)
        poison.origins.rows[register] = native.select(chosen, rows[1], origins)
        sets.put(poison.poisoned, register, native.any_of(poison.bits.rows[register] != 0))
    HANDLE.follow(slot, u64(sets.overlap(poison.poisoned, poison.poisoned)))


@inline
def mark_result(slot: ResidentWave, step: Step, register: u32, lanes: u64, bits: Any, origin: u32) -> None:
    """From an `after_step` hook: poisons some lanes of a register, numbered as in a RegisterSet."""
    after_step(slot, step)
    _write(slot, register, lanes, native.splat(bits, LANES), native.splat(origin, LANES))


@function
def deliver(slot: ResidentWave, step: Step, loaded: Transfer) -> None:
    """Gives a load's registers the poison that it found."""
    first = u32(FIRST_SCALAR) + step.op.sdst if step.scalar else u32(step.op.vdst)
    for row in range(step.results):
        if step.scalar or first + row < FIRST_SCALAR:
            _write(slot, first + row, active_lanes(slot.wave), loaded.bits[row], loaded.origins[row])


@function
def before_step(slot: ResidentWave, step: Step) -> None:
    state, lanes = HANDLE.thread(slot.thread), active_lanes(slot.wave)
    if step.pure:
        if step.family == OperationFamily.EXTREME and not step.scalar:
            for index in range(len(FILLS)):
                _run_shadow(slot, step, native.table(u32, FILLS) + index)
                for row in range(step.extents[3]):
                    state.filled[index][row] = state.shadow_wave.rows[step.op.vdst + row]
        _run_shadow(slot, step, native.pointer(u32, 0))
        state.has_run, state.lanes = 1, lanes
        return
    if step.action != Action.ALU:
        _check_operands(slot, step, u64(ALL_LANES) if step.scalar else lanes)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if sets.holds(HANDLE.wave(slot).poisoned, register):
            _write(slot, register, lanes, native.splat(u32(0), LANES), native.splat(u32(0), LANES))
        register = sets.next_member(step.writes, register + 1)


@inline
def _check_operands(slot: ResidentWave, step: Step, lanes: u64) -> None:
    """What a memory instruction or a branch reads is data to store, or else it decides where to go."""
    stored = HANDLE.thread(slot.thread).stored
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        bits, origins = _read(slot, register)
        origin = greatest(origins, lanes)
        for row in range(step.stored):
            if register == step.data[row] + (FIRST_SCALAR if step.scalar else 0) and greatest(origins, lanes):
                open_transfer(stored, step)
                if step.width < 4:
                    bits = bits >> (u32(16) if step.high_half else u32(0)) & (u32(1) << 8 * step.width) - 1
                stored.bits[row], stored.origins[row], origin = bits, origins, u32(0)
        if origin and register & ~1 != FIRST_SCALAR + EXEC:
            report_use(slot, step, origin, Use.ADDRESS if step.action == Action.MEMORY else Use.BRANCH)
        elif origin and step.stored and not step.spills:
            report_use(slot, step, origin, Use.BRANCH)
        register = sets.next_member(step.reads, register + 1)


def _counts(step: Step, origins: Vector) -> Vector:
    """Which origins have poison that the step's result may depend on."""
    added = (origins & (CAUSE | COMPUTED) == Cause.ZERO) & (step.family == OperationFamily.SUM)
    tested = (origins & CAUSE == Cause.WINNER) & (step.family == OperationFamily.EQUALITY)
    return ~(added | tested)


def _is_arbitrary(origins: Vector) -> Vector:
    return (origins & CAUSE == Cause.UNWRITTEN) | (origins & CAUSE == Cause.INVALID)


def _scalars(wave: Wave) -> Vector:
    return native.load(vector(u32, _SCALARS), wave.scalars)


@function
def _run_shadow(slot: ResidentWave, step: Step, fill: Ptr[u32]) -> None:
    """A minimum or maximum ignores NaN, so there `fill`, unless it is null, takes the place of each."""
    poison, shadow = HANDLE.wave(slot), HANDLE.thread(slot.thread).shadow_wave
    native.copy(shadow, slot.wave, native.offsetof(Wave, "rows"))
    flipped = native.select(_counts(step, _scalars(poison.origins)), _scalars(poison.bits), 0)
    native.store(shadow.scalars, _scalars(slot.wave) ^ flipped)
    off = native.unpack(~active_lanes(slot.wave), LANES)
    row = sets.next_member(step.touches, 0)
    while row < FIRST_SCALAR:
        shadow.rows[row] = slot.wave.rows[row]
        if sets.holds(poison.poisoned, row):
            bits, origins = poison.bits.rows[row], poison.origins.rows[row]
            shadow.rows[row] ^= native.select(_counts(step, origins) | off, bits, 0)
            if fill:
                halves = native.bitcast(shadow.rows[row], u16)
                arbitrary = native.bitcast(native.select(_is_arbitrary(origins), bits, 0), u16) != 0
                filler = native.bitcast(native.splat(fill[0], LANES), u16)
                filled = native.select(arbitrary & (halves & 0x7C00 == 0x7C00), filler, halves)
                shadow.rows[row] = native.bitcast(filled, u32)
        row = sets.next_member(step.touches, row + 1)
    native.call(step.handler, None, shadow, step)


@function
def after_step(slot: ResidentWave, step: Step) -> None:
    """Compares the wave with its shadow, if that has run."""
    state = HANDLE.thread(slot.thread)
    if not state.has_run:
        return
    state.has_run, shadow, lanes = 0, state.shadow_wave, state.lanes
    origins, origin, unknown = _inputs(slot, step, lanes)
    if step.use == OperandUse.COMPARE and unknown:
        _disagree(slot.wave, shadow, step, unknown)
    # A lane that takes a branch for a missing value may still have no part in the result. So the shadow keeps
    # its own EXEC then, and what is stored under it decides.
    if read_pair(shadow, EXEC) != active_lanes(slot.wave) and origin and origin & CAUSE != Cause.ZERO:
        report_use(slot, step, origin, Use.BRANCH)
        write_pair(shadow, EXEC, active_lanes(slot.wave))
    written = u64(ALL_LANES) if step.crosses_lanes else lanes | read_pair(shadow, EXEC)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            bits = shadow.scalars[register - FIRST_SCALAR] ^ slot.wave.scalars[register - FIRST_SCALAR]
            _write(
                slot,
                register,
                1,
                native.splat(bits if origin else u32(0), LANES),
                native.splat(origin, LANES),
            )
        else:
            result = slot.wave.rows[register]
            differing = shadow.rows[register] ^ result
            if step.family == OperationFamily.EXTREME:
                for index in range(len(FILLS)):
                    other = state.filled[index][register - step.op.vdst & 1] ^ result
                    differing = native.select(differing != 0, differing, other)
                differing = native.select(
                    (origins & CAUSE == Cause.ZERO) & _lost(origins, result), 0, differing
                )
                origins |= u32(origins != 0) * COMPUTED
            kept = _read(slot, register)[1]
            chosen = native.select(origins != 0, origins, native.select(kept != 0, kept, origin))
            _write(slot, register, written, native.select(chosen != 0, differing, 0), chosen)
        register = sets.next_member(step.writes, register + 1)


def _lost(origins: Vector, result: Vector) -> Vector:
    """Where a zero that went into a minimum or maximum is not its result."""
    return (origins & COMPUTED == 0) & (result != 0)


def _wholly(bits: Vector) -> Vector:
    return (bits & 0xFF != 0) & (bits & 0xFF00 != 0) & (bits & 0xFF0000 != 0) & (bits >> 24 != 0)


@inline
def _inputs(slot: ResidentWave, step: Step, lanes: u64) -> tuple[Vector, u32, u64]:
    """The origins of a step's result in each lane, the greatest, and the lanes with an arbitrary input."""
    merged, unknown = native.splat(u32(0), LANES), u64(0)
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        if sets.holds(HANDLE.wave(slot).poisoned, register):
            bits, origins = _read(slot, register)
            merged = native.maximum(merged, native.select(_counts(step, origins), origins, 0))
            unknown |= native.pack(_is_arbitrary(origins) & (_wholly(bits) | (origins & ELEMENT != 0)))
        register = sets.next_member(step.reads, register + 1)
    # A product with a zero is still that zero, and `after_step` sees to a minimum or maximum.
    plain = (step.family == OperationFamily.PRODUCT) & (merged & CAUSE == Cause.ZERO)
    plain |= (step.use == OperandUse.MOVE) | (step.family == OperationFamily.EXTREME) & (step.scalar == 0)
    merged = merged & ~ELEMENT | u32(~plain & (merged != 0)) * COMPUTED
    reach = u64(ALL_LANES) if step.scalar or step.crosses_lanes else lanes
    origin = greatest(merged, reach)
    if step.crosses_lanes:
        merged = native.splat(origin, LANES)
    return merged, origin, unknown & reach


@inline
def _disagree(wave: Wave, shadow: Wave, step: Step, lanes: u64) -> None:
    """Gives the shadow the opposite outcome of a comparison, since arbitrary values often compare alike."""
    if step.scalar:
        shadow.scalars[SCC] = wave.scalars[SCC] ^ 1
        return
    outcome = read_pair(shadow, step.op.sdst) & ~lanes | ~read_pair(wave, step.op.sdst) & lanes
    write_pair(shadow, step.op.sdst, outcome)
    if sets.holds(step.writes, u32(FIRST_SCALAR + EXEC)):
        write_pair(shadow, EXEC, outcome)

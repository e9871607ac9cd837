"""Follows poison through registers, until it is used or gone.

An instruction that touches poison runs again on a shadow wave that read other garbage. A bit is poisoned
while the two differ in it, so a value that is selected or masked away leaves no poison behind.
"""

from typing import Any

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.layout import FIRST_SCALAR, PRIVATE_APERTURE, REGISTERS, Action, ResidentWave, Step
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import ALL_LANES, LANES, SCC, Wave, active_lanes, read_pair, write_pair
from cdna.events import Queue
from cdna.isa.registers import EXEC
from cdna.native import Vector, function, inline, u32, u64, vector
from engines.checkers.uninitialized.state import COMPUTED, HANDLE, Transfer, Use, open_transfer

_SCALARS = 128


def _scalars(wave: Wave) -> Vector:
    return native.load(vector(u32, _SCALARS), wave.scalars)


@function
def _poisoned_lanes(slot: ResidentWave, register: u32) -> u64:
    poison = HANDLE.wave(slot)
    if not sets.holds(poison.poisoned, register):
        return 0
    if register >= FIRST_SCALAR:
        return u64(ALL_LANES)
    lanes: u64 = native.pack(poison.bits.rows[register] != 0)
    return lanes


@function
def _settle(slot: ResidentWave, register: u32, written: u64, computed: u64, origin: u64) -> None:
    """Brings the records of a register into line with its new poison, in the lanes that were written."""
    poison = HANDLE.wave(slot)
    before = poison.computed[register] if sets.holds(poison.poisoned, register) else u64(0)
    if register >= FIRST_SCALAR:
        lanes = u64(ALL_LANES) if poison.bits.scalars[register - FIRST_SCALAR] else u64(0)
        written, computed = u64(ALL_LANES), u64(ALL_LANES) if computed else u64(0)
    else:
        lanes = native.pack(poison.bits.rows[register] != 0)
    poison.computed[register] = (computed & written | before & ~written) & lanes
    if lanes & written:
        poison.origins[register] = origin
    sets.put(poison.poisoned, register, lanes != 0)
    HANDLE.follow(slot, u64(sets.overlap(poison.poisoned, poison.poisoned)))


@function
def poison_results(slot: ResidentWave, step: Step, loaded: Transfer) -> None:
    """A load has brought values from unwritten LDS, straight or by way of scratch."""
    poison = HANDLE.wave(slot)
    lanes = active_lanes(slot.wave)
    for row in range(step.results):
        register = step.op.vdst + row
        if register < FIRST_SCALAR:
            kept = poison.bits.rows[register] if sets.holds(poison.poisoned, register) else u32(0)
            poison.bits.rows[register] = native.select(native.unpack(lanes, LANES), loaded.bits[row], kept)
            origins = loaded.origins[row]
            origin = native.reduce("max", origins) & ~COMPUTED
            computed = native.pack(origins & COMPUTED != 0)
            _settle(slot, register, lanes, computed, u64(origin) if origin else step.site)


@function
def before_step(slot: ResidentWave, step: Step) -> None:
    poison = HANDLE.wave(slot)
    if step.pure:
        _run_shadow(slot, step)
        return
    if step.action == Action.MEMORY:
        _check_operands(slot, step)
    elif step.action != Action.ALU:
        _report_any(slot, step, Use.BRANCH)
    lanes = active_lanes(slot.wave)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            poison.bits.scalars[register - FIRST_SCALAR] = 0
        else:
            poison.bits.rows[register] = native.select(
                native.unpack(lanes, LANES), 0, poison.bits.rows[register]
            )
        if sets.holds(poison.poisoned, register):
            _settle(slot, register, lanes, 0, 0)
        register = sets.next_member(step.writes, register + 1)


@inline
def _report_any(slot: ResidentWave, step: Step, use: Use) -> None:
    poison = HANDLE.wave(slot)
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        if sets.holds(poison.poisoned, register):
            HANDLE.report(slot, use, step.site, poison.origins[register])
        register = sets.next_member(step.reads, register + 1)


@inline
def _check_operands(slot: ResidentWave, step: Step) -> None:
    """Whatever a memory instruction reads is stored, or else is part of its address."""
    lanes = u64(ALL_LANES) if step.scalar else active_lanes(slot.wave)
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        poisoned, is_data = _poisoned_lanes(slot, register) & lanes, False
        for row in range(step.stored):
            if poisoned and register == step.data[row] + (FIRST_SCALAR if step.scalar else 0):
                is_data = True
                _check_stored(slot, step, register, row, poisoned)
        if poisoned and not is_data:
            HANDLE.report(slot, Use.ADDRESS, step.site, HANDLE.wave(slot).origins[register])
        register = sets.next_member(step.reads, register + 1)


@inline
def _check_stored(slot: ResidentWave, step: Step, register: u32, row: u32, lanes: u64) -> None:
    poison = HANDLE.wave(slot)
    stored = HANDLE.thread(slot.thread).stored
    if not step.scalar:
        open_transfer(stored)
        bits = poison.bits.rows[register] >> (u32(16) if step.high_half else u32(0))
        stored.bits[row] = bits
        computed = u32(native.unpack(poison.computed[register], LANES)) * COMPUTED
        stored.origins[row] = native.select(bits != 0, computed | u32(poison.origins[register]), 0)
        if step.width < 4:
            lanes &= native.pack(bits << 32 - 8 * step.width != 0)
        lanes &= ~_private_lanes(slot, step)  # a variable on the stack is no result yet
    if step.use != OperandUse.COMPUTE:
        lanes &= poison.computed[register]
    if lanes:
        HANDLE.report(slot, Use.STORE, step.site, poison.origins[register])


@inline
def _private_lanes(slot: ResidentWave, step: Step) -> u64:
    """The lanes of a vector access that go to scratch."""
    if step.named_queue == Queue.FLAT:
        return u64(native.pack(slot.wave.rows[step.vaddr + 1] == PRIVATE_APERTURE))
    return u64(ALL_LANES) if step.spills else u64(0)


@inline
def _run_shadow(slot: ResidentWave, step: Step) -> None:
    poison = HANDLE.wave(slot)
    shadow = HANDLE.thread(slot.thread).shadow_wave
    native.copy(shadow, slot.wave, native.offsetof(Wave, "rows"))
    native.store(shadow.scalars, _scalars(slot.wave) ^ _scalars(poison.bits))
    row = sets.next_member(step.touches, 0)
    while row < FIRST_SCALAR:
        shadow.rows[row] = slot.wave.rows[row]
        if sets.holds(poison.poisoned, row):
            shadow.rows[row] ^= poison.bits.rows[row]
        row = sets.next_member(step.touches, row + 1)
    native.call(step.handler, None, shadow, step)


def _wholly(bits: Any) -> Any:
    return (bits & 0xFF != 0) & (bits & 0xFF00 != 0) & (bits & 0xFF0000 != 0) & (bits >> 24 != 0)


@function
def after_step(slot: ResidentWave, step: Step, lanes: u64) -> None:
    """Compares the wave with its shadow. `lanes` is EXEC as it was before the step."""
    poison = HANDLE.wave(slot)
    shadow = HANDLE.thread(slot.thread).shadow_wave
    origin, computed, unknown = _inputs(slot, step, lanes)
    if step.use == OperandUse.COMPARE and unknown:
        _disagree(slot.wave, shadow, step, unknown)
    if read_pair(shadow, EXEC) != active_lanes(slot.wave):
        HANDLE.report(slot, Use.BRANCH, step.site, origin)
        write_pair(shadow, EXEC, active_lanes(slot.wave))
    written = u64(ALL_LANES) if step.crosses_lanes else lanes
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            index = register - FIRST_SCALAR
            poison.bits.scalars[index] = shadow.scalars[index] ^ slot.wave.scalars[index]
        else:
            poison.bits.rows[register] = shadow.rows[register] ^ slot.wave.rows[register]
        _settle(slot, register, written, computed, origin)
        register = sets.next_member(step.writes, register + 1)


@inline
def _inputs(slot: ResidentWave, step: Step, lanes: u64) -> tuple[u64, u64, u64]:
    """Where a step's poison came from, the lanes whose result is computed, and those with pure garbage."""
    poison = HANDLE.wave(slot)
    origin, unknown = u64(0), u64(0)
    computed = u64(0) if step.use == OperandUse.MOVE else u64(ALL_LANES)
    register = sets.next_member(step.touches, 0)
    while register < REGISTERS:
        if sets.holds(poison.poisoned, register):
            is_read = sets.holds(step.reads, register)
            if not origin or (is_read and _poisoned_lanes(slot, register) & lanes):
                origin = poison.origins[register]
            if is_read:
                computed |= poison.computed[register]
                if register < FIRST_SCALAR:
                    unknown |= native.pack(_wholly(poison.bits.rows[register]))
                elif _wholly(poison.bits.scalars[register - FIRST_SCALAR]):
                    unknown = u64(ALL_LANES)
        register = sets.next_member(step.touches, register + 1)
    if step.crosses_lanes and computed:
        computed = u64(ALL_LANES)
    return origin, computed, unknown if step.scalar else unknown & lanes


@inline
def _disagree(wave: Wave, shadow: Wave, step: Step, lanes: u64) -> None:
    """Gives the shadow the opposite outcome of a comparison."""
    if step.scalar:
        shadow.scalars[SCC] = wave.scalars[SCC] ^ 1
        return
    outcome = read_pair(shadow, step.op.sdst) & ~lanes | ~read_pair(wave, step.op.sdst) & lanes
    write_pair(shadow, step.op.sdst, outcome)
    if sets.holds(step.writes, u32(FIRST_SCALAR + EXEC)):
        write_pair(shadow, EXEC, outcome)

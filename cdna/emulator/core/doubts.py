"""Follows values from unwritten LDS through registers, until they matter or are gone.

An instruction that touches one runs again on a twin of the wave that read other garbage. A bit is in
doubt while the two differ in it, so a value that is selected or masked away leaves no doubt behind.
"""

from typing import Any

from cdna import native
from cdna.emulator.core import sets, stack
from cdna.emulator.core.layout import FIRST_SCALAR, REGISTERS, Action, FaultKind, ResidentWave, SlowPath, Step
from cdna.emulator.core.lds import begin_doubting
from cdna.emulator.core.reporting import report
from cdna.emulator.handler import OperandUse
from cdna.emulator.state import ALL_LANES, LANES, SCC, Row, Wave, active_lanes, read_pair, write_pair
from cdna.isa.registers import EXEC
from cdna.native import Ptr, Vector, function, inline, u32, u64, vector

_SCALARS = 128


def _scalars(wave: Wave) -> Vector:
    return native.load(vector(u32, _SCALARS), wave.scalars)


@function
def _doubted_lanes(slot: ResidentWave, register: u32) -> u64:
    if not sets.holds(slot.doubted, register):
        return 0
    if register >= FIRST_SCALAR:
        return u64(ALL_LANES)
    lanes: u64 = native.pack(slot.doubts.rows[register] != 0)
    return lanes


@function
def _settle(slot: ResidentWave, register: u32, written: u64, computed: u64, origin: u64) -> None:
    """Brings the records of a register into line with its new doubts, in the lanes that were written."""
    before = slot.computed[register] if sets.holds(slot.doubted, register) else u64(0)
    if register >= FIRST_SCALAR:
        lanes = u64(ALL_LANES) if slot.doubts.scalars[register - FIRST_SCALAR] else u64(0)
        written, computed = u64(ALL_LANES), u64(ALL_LANES) if computed else u64(0)
    else:
        lanes = native.pack(slot.doubts.rows[register] != 0)
    slot.computed[register] = (computed & written | before & ~written) & lanes
    if lanes & written:
        slot.origins[register] = origin
    sets.put(slot.doubted, register, lanes != 0)
    slot.care = (
        slot.care & ~SlowPath.DOUBTING | u32(sets.overlap(slot.doubted, slot.doubted)) * SlowPath.DOUBTING
    )


@function
def doubt_results(slot: ResidentWave, step: Step, doubts: Ptr[Row]) -> None:
    """A load has brought values from unwritten LDS, straight or by way of scratch."""
    lanes = active_lanes(slot.wave)
    for row in range(step.results):
        register = step.op.vdst + row
        if register < FIRST_SCALAR:
            kept = slot.doubts.rows[register] if sets.holds(slot.doubted, register) else u32(0)
            slot.doubts.rows[register] = native.select(native.unpack(lanes, LANES), doubts[row], kept)
            pedigrees = slot.thread.pedigrees[row]
            origin = native.reduce("max", pedigrees) & ~stack.COMPUTED
            computed = native.pack(pedigrees & stack.COMPUTED != 0)
            _settle(slot, register, lanes, computed, u64(origin) if origin else step.site)


@function
def before_step(slot: ResidentWave, step: Step) -> None:
    if step.twins:
        _run_twin(slot, step)
        return
    if step.action == Action.MEMORY:
        _check_operands(slot, step)
    elif step.action != Action.ALU:
        _report_any(slot, step, FaultKind.UNWRITTEN_BRANCH)
    lanes = active_lanes(slot.wave)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            slot.doubts.scalars[register - FIRST_SCALAR] = 0
        else:
            slot.doubts.rows[register] = native.select(
                native.unpack(lanes, LANES), 0, slot.doubts.rows[register]
            )
        if sets.holds(slot.doubted, register):
            _settle(slot, register, lanes, 0, 0)
        register = sets.next_member(step.writes, register + 1)


@inline
def _report_any(slot: ResidentWave, step: Step, problem: FaultKind) -> None:
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        if sets.holds(slot.doubted, register):
            report(slot, problem, step.site, slot.origins[register], 0, 0)
        register = sets.next_member(step.reads, register + 1)


@inline
def _check_operands(slot: ResidentWave, step: Step) -> None:
    """Whatever a memory instruction reads is stored, or else is part of its address."""
    lanes = u64(ALL_LANES) if step.scalar else active_lanes(slot.wave)
    register = sets.next_member(step.reads, 0)
    while register < REGISTERS:
        doubted, is_data = _doubted_lanes(slot, register) & lanes, False
        for row in range(step.stored):
            if doubted and register == step.data[row] + (FIRST_SCALAR if step.scalar else 0):
                is_data = True
                _check_stored(slot, step, register, row, doubted)
        if doubted and not is_data:
            report(slot, FaultKind.UNWRITTEN_ADDRESS, step.site, slot.origins[register], 0, 0)
        register = sets.next_member(step.reads, register + 1)


@inline
def _check_stored(slot: ResidentWave, step: Step, register: u32, row: u32, lanes: u64) -> None:
    thread = slot.thread
    if not step.scalar:
        begin_doubting(thread)
        doubts = slot.doubts.rows[register] >> (u32(16) if step.high_half else u32(0))
        thread.doubts[row] = doubts
        computed = u32(native.unpack(slot.computed[register], LANES)) * stack.COMPUTED
        thread.pedigrees[row] = native.select(doubts != 0, computed | u32(slot.origins[register]), 0)
        if step.width < 4:
            lanes &= native.pack(doubts << 32 - 8 * step.width != 0)
        lanes &= ~stack.private_lanes(slot, step)  # a variable on the stack is no result yet
    if step.use != OperandUse.COMPUTE:
        lanes &= slot.computed[register]
    if lanes:
        report(slot, FaultKind.UNWRITTEN_STORE, step.site, slot.origins[register], 0, 0)


@inline
def _run_twin(slot: ResidentWave, step: Step) -> None:
    twin = slot.thread.twin
    native.copy(twin, slot.wave, native.offsetof(Wave, "rows"))
    native.store(twin.scalars, _scalars(slot.wave) ^ _scalars(slot.doubts))
    row = sets.next_member(step.touches, 0)
    while row < FIRST_SCALAR:
        twin.rows[row] = slot.wave.rows[row]
        if sets.holds(slot.doubted, row):
            twin.rows[row] ^= slot.doubts.rows[row]
        row = sets.next_member(step.touches, row + 1)
    native.call(step.handler, None, twin, step)


def _wholly(doubts: Any) -> Any:
    return (doubts & 0xFF != 0) & (doubts & 0xFF00 != 0) & (doubts & 0xFF0000 != 0) & (doubts >> 24 != 0)


@function
def after_step(slot: ResidentWave, step: Step, lanes: u64) -> None:
    """Compares the wave with its twin. `lanes` is EXEC as it was before the step."""
    twin = slot.thread.twin
    origin, computed, unknown = _inputs(slot, step, lanes)
    if step.use == OperandUse.COMPARE and unknown:
        _disagree(slot.wave, twin, step, unknown)
    if read_pair(twin, EXEC) != active_lanes(slot.wave):
        report(slot, FaultKind.UNWRITTEN_BRANCH, step.site, origin, 0, 0)
        write_pair(twin, EXEC, active_lanes(slot.wave))
    written = u64(ALL_LANES) if step.crosses_lanes else lanes
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            index = register - FIRST_SCALAR
            slot.doubts.scalars[index] = twin.scalars[index] ^ slot.wave.scalars[index]
        else:
            slot.doubts.rows[register] = twin.rows[register] ^ slot.wave.rows[register]
        _settle(slot, register, written, computed, origin)
        register = sets.next_member(step.writes, register + 1)


@inline
def _inputs(slot: ResidentWave, step: Step, lanes: u64) -> tuple[u64, u64, u64]:
    """Where a step's doubts came from, the lanes whose result is computed, and those with pure garbage."""
    origin, unknown = u64(0), u64(0)
    computed = u64(0) if step.use == OperandUse.MOVE else u64(ALL_LANES)
    register = sets.next_member(step.touches, 0)
    while register < REGISTERS:
        if sets.holds(slot.doubted, register):
            is_read = sets.holds(step.reads, register)
            if not origin or (is_read and _doubted_lanes(slot, register) & lanes):
                origin = slot.origins[register]
            if is_read:
                computed |= slot.computed[register]
                if register < FIRST_SCALAR:
                    unknown |= native.pack(_wholly(slot.doubts.rows[register]))
                elif _wholly(slot.doubts.scalars[register - FIRST_SCALAR]):
                    unknown = u64(ALL_LANES)
        register = sets.next_member(step.touches, register + 1)
    if step.crosses_lanes and computed:
        computed = u64(ALL_LANES)
    return origin, computed, unknown if step.scalar else unknown & lanes


@inline
def _disagree(wave: Wave, twin: Wave, step: Step, lanes: u64) -> None:
    """Gives the twin the opposite outcome of a comparison."""
    if step.scalar:
        twin.scalars[SCC] = wave.scalars[SCC] ^ 1
        return
    outcome = read_pair(twin, step.op.sdst) & ~lanes | ~read_pair(wave, step.op.sdst) & lanes
    write_pair(twin, step.op.sdst, outcome)
    if sets.holds(step.writes, u32(FIRST_SCALAR + EXEC)):
        write_pair(twin, EXEC, outcome)

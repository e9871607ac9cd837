"""Runs one wave until its turn is over."""

from cdna import native
from cdna.emulator.core import counters, doubts, sets
from cdna.emulator.core.layout import (
    FIRST_SCALAR,
    REGISTERS,
    Action,
    FaultKind,
    ResidentWave,
    SlowPath,
    Step,
    Traced,
    WaveStatus,
)
from cdna.emulator.core.reporting import close_event, emit, mix, open_event, report
from cdna.emulator.state import ALL_LANES, EXECZ, LANES, VCCZ, active_lanes, read_pair, scalar64, write_pair
from cdna.events import EventKind
from cdna.isa.registers import COUNT, M0, VCC, VGPR0
from cdna.native import function, inline, u32, u64

# A wave that takes this many branches with no switch point between them loses its turn.
_PREEMPTION_LAPS = 1 << 16


@function
def run_wave(slot: ResidentWave, deadline: u64) -> u32:
    """Gives a Status. `deadline` is the wave's instruction count at which its fuel is spent."""
    step = slot.step
    slot.status = WaveStatus.RUNNING
    while True:
        if step.switches:
            if slot.quantum == 0:
                slot.step = step
                return WaveStatus.YIELDED
            slot.quantum -= 1
            slot.passed += 1
            slot.laps = 0
        slot.executed += 1
        if native.unlikely(slot.care & step.care):
            step = _careful_step(slot, step, deadline)
        else:
            if native.unlikely(sets.overlap(step.touches, slot.pending)):
                counters.check_early_use(slot, step)
            if step.action == Action.ALU:
                native.call(step.handler, None, slot, step)
                step = step.next
                continue
            step = _perform(slot, step, deadline)
        if slot.status != WaveStatus.RUNNING:
            slot.step = step
            return slot.status


@function
def _perform(slot: ResidentWave, step: Step, deadline: u64) -> Step:
    """Executes a step and gives the next."""
    if step.action == Action.MEMORY:
        _access(slot, step)
    elif step.action == Action.WAIT:
        emit(slot, EventKind.WAIT, step.site, step.operand)
        counters.wait(slot, step.operand & 0xFF, step.operand >> 8)
    elif step.action == Action.BRANCH:
        if step.handler:
            native.call(step.handler, None, slot, step)
        # Every condition is a pair of registers under a mask; SCC shares its pair with EXEC_LO.
        if (read_pair(slot.wave, step.saddr) & step.op.constants[0] != 0) == (step.operand != 0):
            _count_lap(slot, deadline)
            return step.target
    elif step.action == Action.BARRIER:
        emit(slot, EventKind.BARRIER, step.site, 0)
        slot.status, slot.barrier_site = WaveStatus.AT_BARRIER, step.site
    elif step.action == Action.ALU:
        native.call(step.handler, None, slot, step)
    elif step.action == Action.JUMP_TO_REGISTER:
        return _jump(slot, step, deadline)
    elif step.action == Action.SLEEP:
        slot.status = WaveStatus.SLEPT
    elif step.action == Action.END:
        _drain(slot)
        emit(slot, EventKind.END, step.site, 0)
        slot.status = WaveStatus.ENDED
    else:
        report(slot, step.operand, step.site, 0, 0, 0)
        slot.status = WaveStatus.FAULTED
    return step.next


@function
def _drain(slot: ResidentWave) -> None:
    counters.wait(slot, u32(0), u32(0))


@inline
def _access(slot: ResidentWave, step: Step) -> None:
    thread = slot.thread
    counters.make_room(slot, step)
    if thread.consume:
        open_event(slot, step.event, step.site, 0, step.named_queue, step.scope)
    if step.handler:
        native.call(step.handler, None, slot, step)
    if thread.consume:
        close_event(thread)
    if native.unlikely(thread.doubtful):
        thread.doubtful = 0
        if step.results and not step.to_lds:
            doubts.doubt_results(slot, step, thread.doubts)
    counters.issue(slot, step)
    if step.interrupts:
        slot.status = WaveStatus.INTERRUPT


@inline
def _count_lap(slot: ResidentWave, deadline: u64) -> None:
    slot.laps += 1
    if native.unlikely(slot.laps >= _PREEMPTION_LAPS):
        slot.status, slot.laps = WaveStatus.YIELDED, 0
        slot.thread.slice = 0
    elif native.unlikely(slot.executed >= deadline):
        slot.status = WaveStatus.OUT_OF_FUEL


@inline
def _jump(slot: ResidentWave, step: Step, deadline: u64) -> Step:
    dispatch = slot.thread.dispatch
    wanted = (scalar64(slot.wave, step.op, 0) & ~3) - dispatch.image
    if step.handler:
        native.call(step.handler, None, slot, step)
    if wanted < dispatch.image_size and dispatch.steps[wanted >> 2]:
        _count_lap(slot, deadline)
        return dispatch.steps[wanted >> 2]
    slot.status, slot.wanted = WaveStatus.UNPREPARED, wanted
    return step


@function
def _careful_step(slot: ResidentWave, step: Step, deadline: u64) -> Step:
    thread, care = slot.thread, slot.care & step.care
    if care & SlowPath.SKIPPING:
        return step.next
    if step.beyond:
        report(slot, FaultKind.REGISTER_BOUNDS, step.site, 0, step.beyond - 1, 0)
    lanes = active_lanes(slot.wave)
    if step.names_conditions:
        write_pair(slot.wave, VCCZ, u64(read_pair(slot.wave, VCC) == 0))
        write_pair(slot.wave, EXECZ, u64(lanes == 0))
    if care & SlowPath.INDEXING:
        step = _indexed(slot, step)
    if sets.overlap(step.touches, slot.pending):
        counters.check_early_use(slot, step)
    if care & SlowPath.HOSTILE:
        counters.make_room(slot, step)
        counters.copy_results(slot, step, thread.saved)
    doubtful = care & SlowPath.DOUBTING != 0 and sets.overlap(step.touches, slot.doubted)
    if doubtful:
        doubts.before_step(slot, step)
    if care & SlowPath.WATCHED:
        _begin_trace(slot, step, lanes)
    following = _perform(slot, step, deadline)
    if care & SlowPath.WATCHED:
        _end_trace(slot, step)
    if doubtful and step.twins:
        doubts.after_step(slot, step, lanes)
    if care & SlowPath.HOSTILE:
        counters.put_results(slot, step, thread.saved, ALL_LANES)
    return following


@function
def _indexed(slot: ResidentWave, step: Step) -> Step:
    """The step with M0[7:0] added to the vector operands that M0[15:12] selects."""
    shifted, m0 = slot.thread.shifted, slot.wave.scalars[M0]
    native.copy(shifted, step, native.sizeof(Step))
    shifted.reads.rows, shifted.writes.rows = 0, 0
    for operand in range(4):
        first = native.field_pointer(shifted.op, "vdst") if operand == 3 else shifted.op.sources + operand
        extent = u32(step.extents[operand])
        if extent == 0:
            continue
        is_read, is_written = sets.holds(step.reads, u32(first[0])), sets.holds(step.writes, u32(first[0]))
        if m0 >> 12 + u32(operand) & 1:
            row = first[0] + (m0 & 0xFF)
            if row + extent <= slot.thread.dispatch.rows:
                first[0] = row
            else:
                report(slot, FaultKind.REGISTER_BOUNDS, step.site, 0, min(VGPR0 + row, COUNT - 1), 0)
        for row in range(first[0], min(first[0] + extent, FIRST_SCALAR)):
            if is_read:
                sets.put(shifted.reads, row, True)
            if is_written and operand == 3:
                sets.put(shifted.writes, row, True)
    shifted.touches.rows = shifted.reads.rows | shifted.writes.rows
    return shifted


@inline
def _begin_trace(slot: ResidentWave, step: Step, lanes: u64) -> None:
    traced = slot.trace[slot.traced]
    traced.site, traced.lanes, traced.changed = step.site, lanes, 0
    traced.low, traced.high = ALL_LANES, 0
    traced.opaque = slot.care & (SlowPath.SKIPPING | SlowPath.INDEXING)
    slot.thread.traced = traced


@function
def _end_trace(slot: ResidentWave, step: Step) -> None:
    traced, digest = slot.thread.traced, u64(0)
    active = native.unpack(u64(ALL_LANES) if step.crosses_lanes else traced.lanes, LANES)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            value = u64(slot.wave.scalars[register - FIRST_SCALAR])
        else:
            lanes = u64(native.select(active, slot.wave.rows[register], 0))
            value = native.reduce("add", mix(lanes << 6 | native.iota(u64, LANES)))
        digest = mix(digest) + value
        register = sets.next_member(step.writes, register + 1)
    traced.digest = digest
    slot.thread.traced = native.at(Traced, 0)
    slot.traced += 1
    if slot.traced == slot.thread.trace_length:
        slot.care &= ~SlowPath.WATCHED

"""Runs one wave until its turn is over."""

from cdna import native
from cdna.emulator.core import counters, locking, runs, sets
from cdna.emulator.core.layout import (
    FIRST_SCALAR,
    Action,
    EmulatorThread,
    ResidentWave,
    SlowPath,
    Step,
    WaveStatus,
)
from cdna.emulator.core.reporting import emit, flush, report
from cdna.emulator.core.transfers import begin_step, end_step
from cdna.emulator.installed import observers
from cdna.emulator.state import ALL_LANES, EXECZ, VCCZ, active_lanes, read_pair, scalar64, write_pair
from cdna.events import EventKind, Queue
from cdna.isa.registers import COUNT, M0, VCC, VGPR0
from cdna.native import boolean, function, inline, u32, u64

# A wave that takes this many branches with no switch point between them loses its turn.
_PREEMPTION_LAPS = 1 << 16


@function
def run_wave(slot: ResidentWave, deadline: u64) -> u32:
    """Gives a WaveStatus. `deadline` is the wave's instruction count at which its fuel is spent."""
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
        elif runs.may_run(slot, step):
            step = runs.run(slot, step)
            continue
        slot.executed += 1
        if native.unlikely(slot.slow_path & step.slow_path):
            step = _slow_step(slot, step, deadline)
        else:
            if native.unlikely(sets.overlap(step.touches, slot.pending)):
                _early_use(slot, step)
            if step.action == Action.ALU:
                native.call(step.handler, None, slot, step)
                step = step.next
                continue
            if _has_run_hot(slot, step):
                step = step.next
                continue
            if step.action == Action.WAIT:
                _wait(slot, step)
                step = step.next
                continue
            step = _perform(slot, step, deadline)
        if slot.status != WaveStatus.RUNNING:
            slot.step = step
            return slot.status


@inline
def _has_run_hot(slot: ResidentWave, step: Step) -> boolean:
    return step.hot_handler != 0 and native.call(step.hot_handler, boolean, slot, step)


@function
def _early_use(slot: ResidentWave, step: Step) -> None:
    for observer in observers():
        observer.early_use(slot, step)


@function
def _bad_register(slot: ResidentWave, step: Step, register: u32) -> None:
    for observer in observers():
        observer.bad_register(slot, step, register)


@function
def _perform(slot: ResidentWave, step: Step, deadline: u64) -> Step:
    """Executes a step and gives the next."""
    if step.action == Action.MEMORY:
        _access(slot, step)
    elif step.action == Action.WAIT:
        _wait(slot, step)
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


@inline
def _wait(slot: ResidentWave, step: Step) -> None:
    emit(slot, EventKind.WAIT, step.site, step.operand)
    counters.wait(slot, step.operand & 0xFF, step.operand >> 8)


@function
def _drain(slot: ResidentWave) -> None:
    counters.wait(slot, u32(0), u32(0))


@inline
def _needs_lock(thread: EmulatorThread, step: Step) -> boolean:
    """With no shared sink, an atomic takes the lock itself, and for less time."""
    if step.queue == Queue.DS or step.event != EventKind.ACCESS:
        return False
    return thread.dispatch.shares_sink != 0 if step.atomic else step.scope != 0


@inline
def _access(slot: ResidentWave, step: Step) -> None:
    thread = slot.thread
    is_locked = native.unlikely(thread.dispatch.threads > 1) and _needs_lock(thread, step)
    if is_locked:
        locking.acquire(thread)
    begin_step(slot, step)
    if step.handler:
        native.call(step.handler, None, slot, step)
    end_step(slot, step)
    if is_locked:
        if thread.dispatch.shares_sink:
            flush(thread)
        locking.release(thread)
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
def _slow_step(slot: ResidentWave, step: Step, deadline: u64) -> Step:
    thread, reasons = slot.thread, slot.slow_path & step.slow_path
    if reasons & SlowPath.SKIPPING:
        return step.next
    if step.beyond:
        _bad_register(slot, step, step.beyond - 1)
    lanes = active_lanes(slot.wave)
    if step.names_conditions:
        write_pair(slot.wave, VCCZ, u64(read_pair(slot.wave, VCC) == 0))
        write_pair(slot.wave, EXECZ, u64(lanes == 0))
    if reasons & SlowPath.INDEXING:
        step = _indexed(slot, step)
    if sets.overlap(step.touches, slot.pending):
        _early_use(slot, step)
    if reasons & SlowPath.HOSTILE:
        counters.wait_if_full(slot, step)
        counters.copy_results(slot, step, thread.saved)
    for observer in observers():
        if reasons & (observer.handle.follow_bit | observer.handle.tag_bit):
            observer.before_step(slot, step)
    is_done = not thread.dispatch.steering and _has_run_hot(slot, step)  # steering may change a span
    following = step.next if is_done else _perform(slot, step, deadline)
    for observer in observers():
        if reasons & (observer.handle.follow_bit | observer.handle.tag_bit):
            observer.after_step(slot, step, lanes)
    if reasons & SlowPath.HOSTILE:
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
                _bad_register(slot, step, min(VGPR0 + row, COUNT - 1))
        for row in range(first[0], min(first[0] + extent, FIRST_SCALAR)):
            if is_read:
                sets.put(shifted.reads, row, True)
            if is_written and operand == 3:
                sets.put(shifted.writes, row, True)
    shifted.touches.rows = shifted.reads.rows | shifted.writes.rows
    return shifted

"""Performs an LDS instruction only at the wait that covers it, which may come after a barrier.

LDS performs a wave's instructions in order, so those behind it are deferred too. Each is issued with no lane
on, which still takes its place in the counter, and its handler later runs on the operands that it had then.
"""

from cdna import native
from cdna.emulator.core.layout import DATA_ROWS, Action, ResidentWave, Step
from cdna.emulator.core.reporting import mix
from cdna.emulator.state import LANES, Row, active_lanes, write_pair, write_row
from cdna.emulator.steering.state import DEFERRED, READS_KEPT, DeferredAccess, steering, wave_state
from cdna.events import Queue
from cdna.isa.registers import EXEC, M0
from cdna.native import boolean, function, inline, u32, u64

_SOURCES = 1 + DATA_ROWS
_LONGEST_FLIGHT = 1 << 14  # in LDS reads of the whole dispatch


def _source(step: Step, index: int) -> u32:
    return u32(step.data[index - 1] if index else step.vaddr)


@function
def _perform(slot: ResidentWave, access: DeferredAccess) -> None:
    wave, step = slot.wave, access.step
    saved, results = native.local(Row, _SOURCES), native.local(Row, DATA_ROWS)
    lanes, m0 = active_lanes(wave), wave.scalars[M0]
    for index in native.unrolled(_SOURCES):
        saved[index] = wave.rows[_source(step, index)]
    for index in native.unrolled(_SOURCES):
        wave.rows[_source(step, index)] = access.sources[index]
    write_pair(wave, EXEC, access.lanes)
    wave.scalars[M0] = access.m0
    native.call(step.handler, None, slot, step)
    for row in range(step.results):
        results[row] = wave.rows[step.op.vdst + row]
    for index in native.unrolled(_SOURCES):
        wave.rows[_source(step, index)] = saved[index]
    for row in range(step.results):
        write_row(wave, step.op.vdst + row, results[row], access.lanes)
    write_pair(wave, EXEC, lanes)
    wave.scalars[M0] = m0


@function
def _catch_up(slot: ResidentWave, position: u64) -> None:
    """Performs all that come before a position of the ring, and those that only queued behind them."""
    own = wave_state(slot)
    while own.first_deferred != own.end_deferred:
        access = own.deferred[own.first_deferred % DEFERRED]
        if access.position >= position and access.step.site == steering(slot).late:
            return
        own.first_deferred += 1
        _perform(slot, access)


@inline
def _spins(slot: ResidentWave, step: Step) -> boolean:
    """Whether a wave repeats a read with no barrier in between. An access cannot stay in flight for ever."""
    own, state = wave_state(slot), steering(slot)
    lane = native.trailing_zeros(active_lanes(slot.wave)) % LANES
    address = native.pointer(u32, slot.wave.rows + step.vaddr)[lane]
    key = mix(mix(step.site << 32 | address) + own.barriers)
    is_repeat = own.reads[key % READS_KEPT] == key
    own.reads[key % READS_KEPT] = key
    state.lds_reads += 1
    return is_repeat or state.lds_reads % _LONGEST_FLIGHT == 0


@inline
def start_wave(slot: ResidentWave) -> None:
    wave_state(slot).barriers += 1


@inline
def before_step(slot: ResidentWave, step: Step) -> None:
    own = wave_state(slot)
    own.barriers += u64(step.action == Action.BARRIER)
    if step.action != Action.MEMORY or not step.handler:
        return
    is_flat = step.named_queue == Queue.FLAT
    if (step.queue == Queue.DS or is_flat) and step.results and _spins(slot, step):
        for index in range(slot.group.waves):
            if index != slot.index:
                _catch_up(slot.group.slots[index], ~u64(0))
    if is_flat or step.to_lds:
        _catch_up(slot, ~u64(0))
    elif step.queue == Queue.DS and (
        step.site == steering(slot).late or own.first_deferred != own.end_deferred
    ):
        access = own.deferred[own.end_deferred % DEFERRED]
        for source in native.unrolled(_SOURCES):
            access.sources[source] = slot.wave.rows[_source(step, source)]
        access.step, access.lanes, access.m0 = step, active_lanes(slot.wave), slot.wave.scalars[M0]
        access.position = slot.rings[Queue.DS].tail
        own.is_deferring = 1
        write_pair(slot.wave, EXEC, 0)


@inline
def after_step(slot: ResidentWave) -> None:
    own = wave_state(slot)
    if own.is_deferring:
        write_pair(slot.wave, EXEC, own.deferred[own.end_deferred % DEFERRED].lanes)
        own.is_deferring = 0
        own.end_deferred += 1
    _catch_up(slot, slot.rings[Queue.DS].head)

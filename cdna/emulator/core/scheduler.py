"""Decides which wave runs, and when another workgroup becomes resident.

Resident workgroups take slices in turn, and within a slice their waves take turns. The lengths of both are
seeded and counted in switch points, never in instructions, so probes do not change them. Few workgroups
are resident at first, which keeps their state in the host's cache; more are admitted, up to what the GPU
would hold, whenever those few only wait.

An extreme order has no seed: a wave runs until it ends or waits, or in lockstep for one switch point,
and the next in line follows it.
"""

from cdna import native
from cdna.emulator.core.delay import begin_delayed_turn
from cdna.emulator.core.interpreter import run_wave
from cdna.emulator.core.layout import (
    Dispatch,
    EmulatorThread,
    ResidentWave,
    ResidentWorkgroup,
    WaveOrder,
    WaveStatus,
)
from cdna.emulator.core.regions import list_ranges
from cdna.emulator.core.reporting import flush, mix
from cdna.emulator.core.runs import link_runs
from cdna.emulator.core.workgroups import give_back, release_groups, start_group, take_group
from cdna.native import boolean, function, inline, u32, u64

_LONG_SLICE = 4096
_FIRST_ORDERED_TURN, _HALVINGS = 1 << 14, 8
_POLLS_IN_VAIN, _SLICES_AHEAD = 8, 16  # in a reversed grid, before workgroups that were held back start
_IDLE_ROUNDS = 4  # enough for a waiting wave to get from one poll to the next, and find a lock free
_PATIENCE = 1 << 21  # switch points for each resident workgroup, with no wave ending, before more come in


@function
def run(thread: EmulatorThread, fuel: u64) -> u32:
    """Runs about `fuel` instructions and gives a WaveStatus. A pause does not change the order of waves."""
    deadline = thread.executed + fuel
    while thread.executed < deadline:
        if not thread.current:
            if not _admit(thread):
                return WaveStatus.OUT_OF_MEMORY
            if thread.resident == 0:
                return WaveStatus.DONE
            _begin_turn(thread)
        slot = thread.current
        before = slot.executed
        status = run_wave(slot, before + deadline - thread.executed)
        thread.executed += slot.executed - before
        if status >= WaveStatus.OUT_OF_FUEL:
            return status
        _end_turn(thread, slot, status)
    return WaveStatus.OUT_OF_FUEL


@inline
def _admit(thread: EmulatorThread) -> boolean:
    dispatch = thread.dispatch
    while thread.resident < thread.window and dispatch.started < dispatch.workgroups:
        if _count_resident(dispatch, 1) >= dispatch.capacity:  # other threads have the rest
            _count_resident(dispatch, -1)
            break
        index = native.atomic("add", native.field_pointer(dispatch, "started"), 1)
        if index >= dispatch.workgroups:
            _count_resident(dispatch, -1)
        else:
            group = take_group(thread)
            if not group:
                return False
            start_group(thread, group, _in_order(dispatch, index))
            thread.groups[thread.resident] = group
            thread.resident += 1
            _note_change(thread)
    return True


def _count_resident(dispatch: Dispatch, change: int) -> u32:
    before: u32 = native.atomic("add", native.field_pointer(dispatch, "resident"), change)
    return before


@inline
def _in_order(dispatch: Dispatch, count: u64) -> u64:
    """The workgroup that starts after `count` others."""
    if dispatch.reversed_run == 0:
        return count
    within = count % dispatch.reversed_run
    return min(count - within + dispatch.reversed_run, dispatch.workgroups) - 1 - within


def _note_change(thread: EmulatorThread) -> None:
    thread.changes += 1
    thread.passed_at_change = thread.passed


@function
def widen(thread: EmulatorThread) -> boolean:
    """Lets twice as many workgroups be resident; false if no more can come."""
    dispatch = thread.dispatch
    thread.window = min(max(2 * thread.resident, thread.window), dispatch.capacity)
    thread.idle_slices, thread.passed_at_change = 0, thread.passed
    has_room = thread.resident < thread.window and dispatch.resident < dispatch.capacity
    return has_room and dispatch.started < dispatch.workgroups


def _skewed(random: u64, bits: int) -> u64:
    """From 1 to 2**bits, with each order of magnitude as likely as the next."""
    return (random >> 8 & (u64(1) << (random & 0xFF) % (bits + 1)) - 1) + 1


@inline
def _begin_turn(thread: EmulatorThread) -> None:
    if thread.position >= thread.resident:
        thread.position = 0
    group = thread.groups[thread.position]
    if native.unlikely(thread.dispatch.wave_order != WaveOrder.SEEDED):
        if thread.dispatch.wave_order == WaveOrder.DELAYED:
            begin_delayed_turn(thread)
        else:
            _begin_ordered_turn(thread, group)
        return
    group.turns += 1
    random = mix(mix(~thread.dispatch.seed + group.index) + group.turns)
    if thread.slice == 0:
        thread.slice = u64(_LONG_SLICE) if random >> 63 else _skewed(random >> 40, 7)
    runnable = group.runnable
    for _ in range(u32(random >> 20 & 0xFFFF) * native.popcount(runnable) >> 16):
        runnable &= runnable - 1
    slot = group.slots[native.trailing_zeros(runnable)]
    slot.quantum = min(_skewed(random, 8), thread.slice)
    thread.current, thread.turn_start = slot, slot.passed


@function
def _begin_ordered_turn(thread: EmulatorThread, group: ResidentWorkgroup) -> None:
    lockstep = thread.dispatch.wave_order == WaveOrder.LOCKSTEP
    if thread.slice == 0:
        thread.slice = u64(native.popcount(group.runnable)) if lockstep else u64(_LONG_SLICE)
    if group.runnable & ~group.served == 0:
        group.served = 0
    waiting = group.runnable & ~group.served
    while thread.dispatch.wave_order == WaveOrder.DESCENDING and waiting & waiting - 1:
        waiting &= waiting - 1
    slot = group.slots[native.trailing_zeros(waiting)]
    group.served |= u32(1) << slot.index
    # A wave that spins on LDS is not known to be idle, so turns get shorter as they are used up.
    slot.quantum = u64(1) if lockstep else u64(_FIRST_ORDERED_TURN) >> min(group.preempted, _HALVINGS)
    thread.current, thread.turn_start = slot, slot.passed


@inline
def _end_turn(thread: EmulatorThread, slot: ResidentWave, status: u32) -> None:
    group, passed = slot.group, slot.passed - thread.turn_start
    thread.current = native.at(ResidentWave, 0)
    thread.passed += passed
    thread.slice -= min(passed, thread.slice)
    if status >= WaveStatus.AT_BARRIER:
        group.runnable &= ~(u32(1) << slot.index)
    if status == WaveStatus.ENDED:
        group.live &= ~(u32(1) << slot.index)
        _note_change(thread)
    if group.runnable == 0:  # all that have not ended are at a barrier
        group.runnable, group.served = group.live, 0
    idle = slot.passed < slot.idle_until
    group.preempted += u32(status == WaveStatus.YIELDED and not idle)
    group.idle = group.idle & ~(u32(1) << slot.index) | u32(idle) << slot.index
    thread.busy |= u32(not idle)
    if status == WaveStatus.SLEPT and mix(thread.dispatch.seed + thread.passed) & 1:
        thread.slice = 0  # a sleep is long enough for other workgroups to get ahead
    if thread.dispatch.reversed_run != 0 and idle:
        group.turns += 1
        if group.turns % _POLLS_IN_VAIN == 0:  # its other waves may only go round a barrier with this one
            thread.slice, thread.busy = 0, 0
    if group.live == 0:
        _retire(thread, group)
    elif thread.slice == 0 or group.runnable & ~group.idle == 0:
        _end_slice(thread)


@function
def _end_slice(thread: EmulatorThread) -> None:
    thread.idle_slices = u32(0) if thread.busy else thread.idle_slices + 1
    thread.slice, thread.busy = 0, 0
    thread.position += 1
    patience = u64(_PATIENCE) * thread.resident
    if thread.resident < thread.dispatch.reversed_run:
        # On a GPU the rest of the run would be there already, so a wait for them must not look endless.
        patience = u64(_LONG_SLICE) * (thread.resident + _SLICES_AHEAD)
    stalled = thread.passed - thread.passed_at_change > patience
    if stalled or thread.idle_slices >= _IDLE_ROUNDS * thread.resident:
        widen(thread)


@inline
def _retire(thread: EmulatorThread, group: ResidentWorkgroup) -> None:
    thread.resident -= 1
    _count_resident(thread.dispatch, -1)
    place = thread.groups + thread.position
    native.copy(place, place + 1, 8 * (thread.resident - thread.position))
    give_back(thread, group)
    if thread.dispatch.reversed_run != 0 and thread.position > 0:
        thread.position -= 1  # the one that started before it may have waited for it
    thread.finished += 1
    thread.slice, thread.idle_slices = 0, 0
    thread.window = max(thread.window - 1, thread.dispatch.first_window)


EXPORTS = {
    "run": run,
    "widen": widen,
    "flush": flush,
    "link_runs": link_runs,
    "release_groups": release_groups,
    "list_ranges": list_ranges,
}

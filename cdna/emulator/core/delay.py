"""The schedule that holds waves back at one instruction for as long as any other wave can run.

A wave may be delayed anywhere for any time, so a GPU allows every order that this gives. Each turn lasts one
switch point, which is slow, but lets the scheduler see where every wave stands.
"""

from cdna import native
from cdna.emulator.core.layout import EmulatorThread, ResidentWorkgroup
from cdna.emulator.core.reporting import mix
from cdna.native import function, inline, u32, u64

_PATIENCE = 1 << 14  # turns of other waves, which may be spinning on a held one, before that one goes on


@inline
def _held(thread: EmulatorThread, group: ResidentWorkgroup) -> u32:
    held = u32(0)
    for index in range(group.waves):
        if group.runnable >> index & 1 and group.slots[index].step.site == thread.dispatch.delayed:
            held |= u32(1) << index
    return held


@inline
def _give_turn(thread: EmulatorThread, position: u32, waves: u32, random: u64) -> None:
    for _ in range(u32(random >> 20 & 0xFFFF) * native.popcount(waves) >> 16):
        waves &= waves - 1
    slot = thread.groups[position].slots[native.trailing_zeros(waves)]
    slot.quantum = slot.step.switches
    thread.position, thread.slice = position, 1
    thread.current, thread.turn_start = slot, slot.passed


@function
def begin_delayed_turn(thread: EmulatorThread) -> None:
    thread.delayed_turns += 1
    random = mix(mix(~thread.dispatch.seed) + thread.delayed_turns)
    first = u32(random >> 40) % thread.resident
    for offset in range(thread.resident if thread.delayed_turns % _PATIENCE else u32(0)):
        position = (first + offset) % thread.resident
        group = thread.groups[position]
        free = group.runnable & ~group.idle & ~_held(thread, group)
        if free:
            _give_turn(thread, position, free, random)
            return
    group = thread.groups[first]
    held = _held(thread, group)
    may_open = thread.dispatch.delay_spans_barrier != 0 and group.past_barrier == 0
    if may_open and held == group.runnable and held != group.live and random & 1:
        # The held access stays in flight across the barrier, so its wave has as good as arrived there.
        group.past_barrier, group.runnable = held, group.live
        _give_turn(thread, first, group.live & ~held, random)
    else:
        _give_turn(thread, first, group.runnable, random)

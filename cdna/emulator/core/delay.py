"""The schedule that holds waves back at one instruction for as long as any other wave can run.

A wave may be delayed anywhere for any time, so a GPU allows every order that this gives. Each turn lasts one
switch point, which is slow, but lets the scheduler see where every wave stands.
"""

from cdna import native
from cdna.emulator.core.layout import EmulatorThread, Release, ResidentWorkgroup
from cdna.emulator.core.reporting import mix
from cdna.native import boolean, function, inline, u32, u64

_PATIENCE = 1 << 14  # turns of other waves, which may be spinning on a held one, before that one goes on
_RANKED_RELEASES = 256  # for one random one, since the highest wave may be spinning through the delay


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


@inline
def _rank(thread: EmulatorThread, group: ResidentWorkgroup, wave: u32) -> u64:
    dispatch, place = thread.dispatch, u64(group.index) << 8 | wave
    if dispatch.release == Release.RANKED:
        return mix(dispatch.seed + group.index) << 32 | mix(dispatch.seed ^ place) >> 32
    return place if dispatch.release == Release.LAST else ~place


@inline
def _release_by_rank(thread: EmulatorThread) -> boolean:
    """False if every wave only repeats a poll."""
    best, position, chosen = u64(0), u32(0), u32(0)
    for each in range(thread.resident):
        group = thread.groups[each]
        for wave in range(group.waves):
            if (group.runnable & ~group.idle) >> wave & 1 and _rank(thread, group, u32(wave)) >= best:
                best, position, chosen = _rank(thread, group, u32(wave)), u32(each), u32(1) << wave
    if chosen:
        _give_turn(thread, position, chosen, u64(0))
    return chosen != 0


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
    is_fair = thread.dispatch.release == Release.RANDOM or random % _RANKED_RELEASES == 0
    if is_fair or thread.delayed_turns % _PATIENCE == 0 or not _release_by_rank(thread):
        _give_turn(thread, first, thread.groups[first].runnable, random)

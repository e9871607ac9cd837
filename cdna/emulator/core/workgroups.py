"""Gives a workgroup its memory and its waves their first state."""

import mmap

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.layout import (
    Dispatch,
    EmulatorThread,
    ResidentWave,
    ResidentWorkgroup,
    SlowPath,
)
from cdna.emulator.core.lds import fill_with_garbage, garbage_pattern
from cdna.emulator.core.reporting import emit, mix
from cdna.emulator.host_memory import NO_RESERVE
from cdna.emulator.installed import installed, observers, stepped_tags
from cdna.emulator.state import LANES, SCC, Row, write_pair
from cdna.events import EventKind, Queue
from cdna.isa.registers import EXEC, FLAT_SCRATCH, TTMP0
from cdna.native import Vector, f32, function, i32, inline, u32, u64

_MAP_FAILED = 2**64 - 1


def _waves_for(items: u32) -> u32:
    return (items + LANES - 1) // LANES


def _wave_bytes() -> int:
    """An odd number of cache lines, so that the same register of each wave falls into another set."""
    return installed().extent.wave | 64


def _slot_bytes(dispatch: Dispatch) -> u64:
    return u64(dispatch.scratch_size) * LANES * installed().extent.scratch_planes + _wave_bytes()


def _head_bytes(dispatch: Dispatch) -> u64:
    return u64(dispatch.lds_allocated) * installed().extent.lds_planes + installed().extent.group


def _most_waves(dispatch: Dispatch) -> u32:
    return _waves_for(dispatch.block[0] * dispatch.block[1] * dispatch.block[2])


def _group_bytes(dispatch: Dispatch) -> u64:
    return _slot_bytes(dispatch) * _most_waves(dispatch) + _head_bytes(dispatch)


@function
def take_group(thread: EmulatorThread) -> ResidentWorkgroup:
    """The memory of a workgroup that has ended, or new memory; null if the host has none."""
    if thread.free:
        used = thread.free
        thread.free = used.next_free
        return used
    dispatch = thread.dispatch
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON | NO_RESERVE
    start = native.external("mmap", u64, 0, _group_bytes(dispatch), i32(protection), i32(flags), i32(-1), 0)
    if start == _MAP_FAILED:
        return native.at(ResidentWorkgroup, 0)
    group = native.at(ResidentWorkgroup, start)
    group.lds = start + installed().extent.group
    group.place = thread.made
    thread.made += 1
    for index in range(_most_waves(dispatch)):
        slot = native.at(ResidentWave, start + _head_bytes(dispatch) + index * _slot_bytes(dispatch))
        slot.thread, slot.group, slot.index = thread, group, index
        slot.scratch = native.address(slot) + _wave_bytes()
        group.slots[index] = slot
    return group


def give_back(thread: EmulatorThread, group: ResidentWorkgroup) -> None:
    group.next_free = thread.free
    thread.free = group


@function
def release_groups(thread: EmulatorThread) -> None:
    for position in range(thread.resident):
        give_back(thread, thread.groups[position])
    thread.resident = 0
    while thread.free:
        group = thread.free
        thread.free = group.next_free
        native.external("munmap", i32, native.address(group), _group_bytes(thread.dispatch))


@function
def start_group(thread: EmulatorThread, group: ResidentWorkgroup, index: u32) -> None:
    dispatch = thread.dispatch
    ids, sizes, rest = native.local(u32, 3), native.local(u32, 3), index
    for axis in range(3):
        block = dispatch.block[axis]
        count = (dispatch.grid[axis] - 1) // block + 1
        ids[axis] = rest % count
        sizes[axis] = min(block, dispatch.grid[axis] - ids[axis] * block)
        rest //= count
    items = sizes[0] * sizes[1] * sizes[2]
    seed = mix(dispatch.seed + index)
    group.index, group.waves, group.garbage = index, _waves_for(items), garbage_pattern(seed)
    group.live = group.runnable = (u32(1) << group.waves) - 1
    group.turns, group.idle, group.served, group.preempted = 0, 0, 0, 0
    fill_with_garbage(group, dispatch.lds_allocated)
    for observer in observers():
        observer.start_workgroup(thread, group)
    for number in range(group.waves):
        slot = group.slots[number]
        _reset(slot, dispatch)
        _scramble(slot, dispatch, mix(seed + number))
        wave = slot.wave
        native.copy(wave.scalars, dispatch.user_sgprs, 4 * dispatch.user_sgpr_count)
        for axis in range(3):
            wave.scalars[dispatch.id_registers[axis]] = wave.scalars[TTMP0 + 8 + axis] = ids[axis]
        wave.scalars[dispatch.id_registers[3]] = u32(number == 0) << 31 | group.waves
        wave.scalars[TTMP0 + 11] = number
        write_pair(wave, FLAT_SCRATCH, slot.scratch)
        flat = native.iota(u32, LANES) + number * LANES
        write_pair(wave, EXEC, native.pack(flat < items))
        line = _quotient(flat, sizes[0])
        plane = _quotient(line, sizes[1])
        packed = flat - line * sizes[0] | line - plane * sizes[1] << 10 | plane << 20
        wave.rows[0] = packed & dispatch.id_mask
        for observer in observers():
            observer.start_wave(slot)
        emit(slot, EventKind.START, dispatch.entry.site, group.waves)


def _quotient(dividend: Vector, divisor: u32) -> Vector:
    """Exact for numbers of this size, and the host has no integer vector division."""
    return u32(i32((f32(i32(dividend)) + 0.5) / f32(divisor)))


@inline
def _reset(slot: ResidentWave, dispatch: Dispatch) -> None:
    slot.slow_path = u64(dispatch.hostile) * SlowPath.HOSTILE | SlowPath.ALWAYS | stepped_tags()
    slot.step, slot.wave.mode = dispatch.entry, dispatch.mode
    slot.executed, slot.passed, slot.laps, slot.overlapped = 0, 0, 0, 0
    slot.polls[0], slot.polls[1], slot.polled_at, slot.idle_until = 0, 0, 0, 0
    slot.flat_vector_tail, slot.flat_scalar_tail = 0, 0
    sets.clear(slot.pending)
    for queue in Queue:
        slot.rings[queue].head, slot.rings[queue].tail = 0, 0


@inline
def _scramble(slot: ResidentWave, dispatch: Dispatch, seed: u64) -> None:
    """Registers and scratch start as garbage."""
    first = u32(mix(native.iota(u64, LANES) + seed))
    stride = u32(mix(native.iota(u64, LANES) + ~seed)) | 1
    scalars = native.pointer(Row, slot.wave.scalars)
    mask = dispatch.garbage_mask
    scalars[0], scalars[1] = (first ^ stride) & mask, first - stride & mask
    slot.wave.scalars[SCC] &= 1
    garbage = first
    for row in range(dispatch.rows):
        garbage += stride
        slot.wave.rows[row] = garbage & mask
    for row in range(dispatch.scratch_size // 4):
        garbage += stride
        native.pointer(Row, slot.scratch)[row] = garbage & mask

"""A copying garbage collector for access histories and clocks, so that memory follows the bytes touched."""

from typing import Any

from cdna import native
from cdna.native import Ptr, boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait
from engines.ordering import history
from engines.ordering.rule import has, same_wave, wave_of
from engines.ordering.state import (
    ENDED_SILENT,
    PAGE_CELLS,
    SEEN_ENTRIES,
    AccessRecord,
    ClockNode,
    ModelState,
    PageFlags,
    RecordPool,
    WorkgroupState,
)
from engines.ordering.usage import usage_of
from engines.ordering.vector_clock import NODES_PER_PROGRESS, new_node, node, waves_of

_MOVED = 0xFFFFFFFF  # in Node.bit; the prefix is then the new index
_MIXER = 0x9E3779B97F4A7C15
_SLOT_SHIFT = 64 - (SEEN_ENTRIES - 1).bit_length()


@function
def _move_tree(state: ModelState, tree: u32) -> u32:
    if not tree:
        return 0
    old = native.pointer(ClockNode, state.nodes.spare)[tree]
    if old.bit != _MOVED:
        if old.bit:
            left, right = _move_tree(state, old.left), _move_tree(state, old.right)
            old.prefix = new_node(state, old.prefix, old.bit, left, right)
        else:
            old.prefix = new_node(state, old.prefix, old.bit, old.left, old.right)
            size = old.left * NODES_PER_PROGRESS * native.sizeof(ClockNode)
            native.copy(waves_of(node(state, old.prefix)), waves_of(old), size)
        old.bit = _MOVED
    return u32(old.prefix)


@inline
def actor_of(state: ModelState, entry: Any) -> u64:
    """Nothing is ordered after a workgroup that ended without writing a flag, so its waves count as one.

    For a read they do only if they ran the same stores, since those decide whether it was used.
    """
    if state.groups[entry.workgroup] != ENDED_SILENT:
        return u64(entry.workgroup) << 8 | wave_of(entry)
    return ~u64(0) if has(entry, AccessTrait.WRITES) else usage_of(state, entry).stores * _MIXER | 1 << 63


@inline
def _repeats(state: ModelState, old: Ptr[AccessRecord], index: u32) -> boolean:
    """Whether a newer record of this history stands for this one. A full table may fail to tell."""
    entry = old[index]
    likeness, actor = history.likeness(entry, entry.bytes_and_stale), actor_of(state, entry)
    mixed = (likeness ^ actor * 0xD6E8FEB86659FD93) * _MIXER
    seen = state.seen[mixed >> _SLOT_SHIFT]
    if seen.stamp == state.stamp:
        newer = old[seen.record]
        if history.likeness(newer, newer.bytes_and_stale) == likeness and actor_of(state, newer) == actor:
            return True
    seen.stamp, seen.record = state.stamp, index
    return False


@inline
def _shared_copy(state: ModelState, entry: AccessRecord, release: u32, below: u32) -> u32:
    """Histories that parted and have become equal again are one again, so that their cells move together."""
    likeness = history.likeness(entry, entry.bytes_and_stale)
    content = (likeness ^ u64(entry.workgroup) << 40 ^ u64(entry.wave_and_queue) << 24) * _MIXER
    slot = state.copies + ((content + (u64(entry.op) << 32 | below)) * _MIXER >> _SLOT_SHIFT)
    if 0 < slot[0] < state.records.used:
        known = history.record(state, slot[0])
        same_place = known.next == below and known.release == release and known.op == entry.op
        if (
            same_place
            and same_wave(known, entry)
            and history.likeness(known, known.bytes_and_stale) == likeness
        ):
            return slot[0]
    slot[0] = history.push(state, entry, entry.bytes_and_stale, release, below)
    return slot[0]


@function
def _move_history(state: ModelState, top: u32) -> u32:
    if not state.forward[top]:
        old = native.pointer(AccessRecord, state.records.spare)
        state.stamp += 1
        kept, index, below = u32(0), top, u32(0)
        while index:
            if not _repeats(state, old, index):
                state.kept[kept].record = index
                kept += 1
            index = old[index].next
        for position in range(kept, 0, -1):
            entry = old[state.kept[position - 1].record]
            if state.groups[entry.workgroup] == ENDED_SILENT:
                entry.op = 0  # no order depends on it any more, and without it more histories are equal
            below = _shared_copy(state, entry, _move_tree(state, entry.release), below)
        state.forward[top] = below
    return state.forward[top]


@function
def _move_cells(state: ModelState, cells: Ptr[u32], count: u32) -> None:
    """`count` is a multiple of 16."""
    for start in range(0, count, 16):
        row = native.load(native.vector(u32, 16), cells + start)
        if native.any_of(row != row[0]):
            for index in range(start, start + 16):
                if cells[index]:
                    cells[index] = _move_history(state, cells[index])
        elif row[0]:
            native.store(cells + start, native.splat(_move_history(state, row[0]), 16))


@inline
def _move_waves(state: ModelState, group: Ptr[WorkgroupState]) -> None:
    for index in range(group[0].size):
        wave = group[0].waves[index]
        wave.last_joined = 0
        for field in (
            "observed",
            "acquired",
            "acquired_for_l1",
            "acquired_for_scalars",
            "scalar_incoming",
            "grid_clock",
        ):
            setattr(wave, field, _move_tree(state, getattr(wave, field)))
        wave.flat.incoming = _move_tree(state, wave.flat.incoming)
        for counter in (wave.ds, wave.vector, wave.acquires, wave.scalar_acquires):
            for position in range(counter.issued - counter.retired):
                pending = counter.ring[(counter.retired + position) % 64]
                pending.incoming = _move_tree(state, pending.incoming)


def _flip(pool: RecordPool) -> None:
    pool.base, pool.spare, pool.used = pool.spare, pool.base, 1


@function
def collect(state: ModelState) -> None:
    native.fill(state.forward, 0, u64(state.records.used) * 4)
    _flip(state.records)
    _flip(state.nodes)
    scanned = u64(state.pages_used)
    for index in range(state.pages_used + 1):
        if state.page_info[index].flags & PageFlags.VISITED:
            _move_cells(state, state.pages[index].cells, PAGE_CELLS)
            scanned += PAGE_CELLS
    state.incoming = _move_tree(state, state.incoming)  # the log of reads may be entered within an event
    state.grid.clock = _move_tree(state, state.grid.clock)
    group = state.live
    while group:
        _move_cells(state, group[0].cells, state.lds_cells * u32(group[0].has_cells))
        _move_waves(state, group)
        scanned += state.lds_cells + group[0].size * 64
        group = group[0].following
    # The next collection waits until its cost is small beside the work done since this one.
    for pool in (state.records, state.nodes):
        pool.collected = pool.used
        pool.collect_at = min(
            u64(pool.used) * 2 + scanned // 16 + state.slack, (pool.used + pool.capacity) // 2
        )


@inline
def collect_if_due(state: ModelState) -> None:
    if state.records.used > state.records.collect_at or state.nodes.used > state.nodes.collect_at:
        collect(state)

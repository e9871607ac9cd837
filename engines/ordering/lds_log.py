"""Keeps LDS accesses that can conflict with nothing out of the shadow memory.

A workgroup logs its accesses until a barrier has settled them. Hot code makes the same few *distinct*
accesses again and again, in every workgroup, and it is worked out once which two of those *clash*: they share
a byte, one of them writes, and they differ in wave or queue. An access that clashes with none in the log
needs no check, and most are settled before anything asks for them. Any other access is checked as usual,
after the logged ones that it may meet have been entered in the shadow memory.

Compilers let several waves store one value to one place. Such *twins*, which differ only in their wave, do
not clash as long as their values are equal.
"""

from cdna import native
from cdna.events import Effect, Part, Queue
from cdna.native import Ptr, boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait
from engines.ordering import pairs, patterns
from engines.ordering.state import (
    BLOCK_BITS,
    DISTINCT_ACCESSES,
    LOG_ENTRIES,
    LOG_ROWS,
    AccessRecord,
    DistinctAccess,
    LdsEntry,
    LdsLog,
    ModelState,
    Row,
    WorkgroupState,
)

_NONE = DISTINCT_ACCESSES
_SLOTS = 2 * DISTINCT_ACCESSES
_INDEX_BITS = (DISTINCT_ACCESSES - 1).bit_length()
BASE_BITS = 24  # of an access that may be logged


def _writes(entry: LdsEntry) -> boolean:
    return entry.traits & AccessTrait.WRITES != 0


@inline
def _share_a_byte(state: ModelState, one: DistinctAccess, other: DistinctAccess) -> boolean:
    first, second = patterns.pattern_at(state, one.pattern), patterns.pattern_at(state, other.pattern)
    ends, lanes = first.offsets + (one.low + first.width - 1), second.lanes
    while lanes:
        start = other.low + native.pointer(u32, second)[native.trailing_zeros(lanes)]
        lanes &= lanes - 1
        if native.pack(ends - start < first.width + second.width - 1) & first.lanes:
            return True
    return False


def _set_clash(state: ModelState, one: u32, other: u32) -> None:
    block = state.patterned[0].clashes[other // BLOCK_BITS] + one
    native.pointer(u64, block)[other % BLOCK_BITS // 64] |= u64(1) << other % 64


@function
def _add_distinct(state: ModelState, entry: LdsEntry, key: u64, slot: u32) -> u32:
    tables = state.patterned[0]
    index = tables.distinct_count
    if index == DISTINCT_ACCESSES:
        return _NONE
    tables.distinct_count += 1
    tables.keys[slot] = key << _INDEX_BITS | index
    new = tables.distinct[index]
    new.low, new.high, new.pattern = entry.base, _end(state, entry), entry.pattern
    new.wave_and_queue, new.writes, new.first_twin = entry.wave_and_queue, _writes(entry), index
    for other in range(index):
        old = tables.distinct[other]
        if (old.low < new.high) & (new.low < old.high) & (old.writes | new.writes):
            differing = old.wave_and_queue ^ new.wave_and_queue
            is_alike = (old.low == new.low) & (old.pattern == new.pattern) & old.writes & new.writes
            if is_alike & (differing & 3 == 0):
                new.first_twin = old.first_twin
            elif differing and _share_a_byte(state, old, new):
                _set_clash(state, index, other)
                _set_clash(state, other, index)
    return index


def _end(state: ModelState, entry: LdsEntry) -> u32:
    return entry.base + patterns.pattern_at(state, entry.pattern).extent


@inline
def _distinct(state: ModelState, entry: LdsEntry) -> u32:
    """The index of an access among the distinct ones, if there is space for it."""
    tables = state.patterned[0]
    key = u64(entry.base) << 24 | u64(entry.pattern) << 8 | u64(entry.wave_and_queue) << 2
    key |= u64(_writes(entry)) << 1 | 1
    slot = u32((key ^ key >> 29) * 0x9E3779B97F4A7C15 >> 65 - _SLOTS.bit_length())
    while native.unlikely(tables.keys[slot] >> _INDEX_BITS != key):
        if not tables.keys[slot]:
            return _add_distinct(state, entry, key, slot)
        slot = (slot + 1) % _SLOTS
    return u32(tables.keys[slot] % DISTINCT_ACCESSES)


def _blocks(state: ModelState) -> u32:
    return (state.patterned[0].distinct_count + BLOCK_BITS - 1) // BLOCK_BITS


def _include(log: LdsLog, index: u32) -> None:
    is_word = native.iota(u64, BLOCK_BITS // 64) == u64(index % BLOCK_BITS // 64)
    log.present[index // BLOCK_BITS] |= native.select(is_word, u64(1) << index % 64, 0)


@inline
def _clear(state: ModelState, log: LdsLog) -> None:
    for block in range(_blocks(state) if log.indexed else u32(0)):
        log.present[block] = 0
    log.count, log.indexed, log.rows_used, log.has_stores, log.has_direct_loads = 0, 0, 0, False, False
    log.epoch += 1


@function
def _open(state: ModelState, group: WorkgroupState) -> boolean:
    tables = state.patterned[0]
    if tables.free_log:
        group.log, tables.free_log = tables.free_log, tables.free_log[0].next_free
    else:
        group.log = native.external("calloc", Ptr[LdsLog], 1, native.sizeof(LdsLog))
    if group.log:
        _clear(state, group.log[0])
    return boolean(group.log)


@inline
def give_back(state: ModelState, group: WorkgroupState) -> None:
    if group.log:
        group.log[0].next_free, state.patterned[0].free_log = state.patterned[0].free_log, group.log


@function
def _enter_overlapping(state: ModelState, log: LdsLog, low: u32, high: u32) -> None:
    """Enters the accesses that may share a dword with these bytes, and the earlier ones that those may."""
    chosen, count, current = native.local(u32, LOG_ENTRIES), u32(0), state.wave
    for position in range(log.count, 0, -1):
        entry = log.entries[position - 1]
        if entry.is_pending and entry.base & ~3 < high and low & ~3 < _end(state, entry):
            low, high = min(low, entry.base), max(high, _end(state, entry))
            chosen[count] = position - 1
            count += 1
    for position in range(count, 0, -1):
        entry = log.entries[chosen[position - 1]]
        entry.is_pending, state.wave = False, state.group[0].waves + (entry.wave_and_queue >> 2)
        values = log.values + entry.first_row if _rows(state, entry) else native.pointer(Row, 0)
        patterns.visit_deferred(state, entry, state.group[0].index, values, in_lds=True)
    state.wave = current


@inline
def _rows(state: ModelState, entry: LdsEntry) -> u32:
    has_values = entry.traits & AccessTrait.HAS_VALUE
    return patterns.rows_of(patterns.pattern_at(state, entry.pattern).width) if has_values else u32(0)


@inline
def before_unlogged(state: ModelState) -> None:
    """Until a barrier has settled the access that is about to be checked, all others are checked too."""
    group = state.group[0]
    if group.log and not group.has_unlogged:
        _enter_overlapping(state, group.log[0], 0, 0xFFFFFFFF)
    group.has_unlogged = True
    state.wave[0].unlogged[state.now.wave_and_queue & 3] = state.now.op


@inline
def takes_reads(group: WorkgroupState) -> boolean:
    """Whether the log has only reads, so that another need only be added to it."""
    return boolean(group.log) and not group.has_unlogged and not group.log[0].has_stores


def describe(entry: LdsEntry, now: AccessRecord, base: u32, pattern: u32, traits: u32) -> None:
    patterns.describe(entry, now, base, pattern, traits)
    entry.is_pending = True


@inline
def _index_all(state: ModelState, log: LdsLog) -> u32:
    """Brings `present` up to date, and gives the index of the newest entry."""
    index = u32(_NONE)
    while log.indexed < log.count:
        index = _distinct(state, log.entries[log.indexed])
        if index == _NONE:
            break
        _include(log, index)
        log.indexed += 1
    return index


@inline
def _join_twins(state: ModelState, log: LdsLog, part: Part, index: u32, is_pending: boolean) -> boolean:
    """Takes a store that would otherwise be pending or not. Gives whether it is, in view of its twins."""
    twins, wave = log.twins[state.patterned[0].distinct[index].first_twin], state.now.wave_and_queue >> 2
    position, has_values = log.count - 1, part.has_values != 0
    if twins.epoch != log.epoch:
        twins.epoch, twins.waves, twins.are_equal = log.epoch, 0, has_values
    else:
        latest = log.entries[twins.latest]
        twins.are_equal &= latest.is_pending & is_pending & has_values
        for row in range(patterns.rows_of(part.width) if twins.are_equal else u32(0)):
            differing = log.values[latest.first_row + row] != patterns.values_of(part)[row]
            twins.are_equal &= native.pack(differing) & part.lanes == 0
        if twins.waves & ~(u32(1) << wave):
            is_pending = twins.are_equal and not state.global_flags  # a flag might order the two
            if is_pending:
                pairs.count_same_value(state)
    twins.latest, twins.waves = position, twins.waves | u32(1) << wave
    return is_pending


@function
def defer(state: ModelState, part: Part, traits: u32) -> boolean:
    """Takes an access that has a pattern. False if it must be checked."""
    group, queue = state.group[0], state.now.wave_and_queue & 3
    is_plain = (part.effect <= Effect.STORE) & ((queue == Queue.DS) | (queue == Queue.VECTOR))
    if not is_plain or part.base >> BASE_BITS or (not group.log and not _open(state, group)):
        before_unlogged(state)
        return False
    log = group.log[0]
    if native.unlikely((log.count == LOG_ENTRIES) | (log.rows_used > LOG_ROWS - patterns.WIDEST // 4)):
        before_unlogged(state)
        return False
    entry, stores = log.entries[log.count], part.effect == Effect.STORE
    describe(entry, state.now, part.base, part.pattern, traits)
    log.count += 1
    log.has_stores |= stores
    log.has_direct_loads |= queue == Queue.VECTOR
    if takes_reads(group):
        return True
    index = _index_all(state, log)
    if native.unlikely(index == _NONE):
        log.count -= 1
        before_unlogged(state)
        return False
    is_pending = not group.has_unlogged and (not stores or part.is_disjoint != 0)
    for block in range(_blocks(state)):
        is_pending &= native.all_of(log.present[block] & state.patterned[0].clashes[block][index] == 0)
    if stores:
        is_pending = _join_twins(state, log, part, index, is_pending)
    entry.is_pending, entry.first_row = is_pending, log.rows_used
    if is_pending:
        for row in range(_rows(state, entry)):
            log.values[entry.first_row + row] = patterns.values_of(part)[row]
            log.rows_used += 1
    elif not group.has_unlogged:
        _enter_overlapping(state, log, entry.base, _end(state, entry))
    return is_pending


@inline
def settle(state: ModelState, group: WorkgroupState) -> None:
    """After a barrier, forgets the accesses that it has ordered before all that is still to come."""
    if group.has_unlogged:
        group.has_unlogged = False
        for wave in range(group.size):
            for queue in Queue:
                group.has_unlogged |= group.waves[wave].unlogged[queue] > group.settled[wave].done[queue]
    if not group.log:
        return
    log, in_flight = group.log[0], False
    for wave in range(group.size):
        ds, vector = group.waves[wave].ds, group.waves[wave].vector
        in_flight |= (ds.issued != ds.retired) | log.has_direct_loads & (vector.issued != vector.retired)
    count = log.count
    _clear(state, log)
    for position in range(count if in_flight else u32(0)):
        entry = log.entries[position]
        if entry.op > group.settled[entry.wave_and_queue >> 2].done[entry.wave_and_queue & 3]:
            _keep(state, log, entry)


@inline
def _keep(state: ModelState, log: LdsLog, entry: LdsEntry) -> None:
    """Moves an entry that is still in flight to the end of the log, which has been cleared."""
    rows = _rows(state, entry) if entry.is_pending else u32(0)
    for row in range(rows):
        log.values[log.rows_used + row] = log.values[entry.first_row + row]
    entry.first_row = log.rows_used
    log.has_direct_loads |= entry.wave_and_queue & 3 == Queue.VECTOR
    if _writes(entry):  # so it has its index
        twins = log.twins[state.patterned[0].distinct[_distinct(state, entry)].first_twin]
        twins.epoch, twins.latest, twins.waves, twins.are_equal = log.epoch, log.count, 0xFFFF, False
        log.has_stores = True
    log.entries[log.count] = entry
    log.count, log.rows_used = log.count + 1, log.rows_used + rows

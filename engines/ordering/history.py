"""Checks an access against one history and gives the history that follows.

Cells that were touched alike share one history, so this runs once or twice for a wave instruction, not
once for each lane.
"""

from cdna import native
from cdna.native import Ptr, boolean, function, inline, u32, u64
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering import pairs, rule
from engines.ordering.rule import has
from engines.ordering.state import AccessRecord, Loss, ModelState, SiteFlags
from engines.ordering.vector_clock import join, union

# Of unordered accesses that are alike and already known to conflict with a store, this many are kept.
_CONFLICTING_KEPT = 32
_CLASSES = 32


def record(state: ModelState, index: u32) -> AccessRecord:
    pool: Ptr[AccessRecord] = native.pointer(AccessRecord, state.records.base)
    return pool[index]


def bytes_of(entry: AccessRecord) -> u32:
    return entry.bytes_and_stale & 15


def likeness(entry: AccessRecord, bytes_and_stale: u32) -> u64:
    """Equal for records that conflict with the same accesses, whoever made them."""
    return u64(entry.site) << 32 | u64(entry.traits) << 8 | bytes_and_stale


def _is_atomic(entry: AccessRecord) -> boolean:
    return entry.traits & (AccessTrait.ATOMIC | AccessTrait.VOLATILE) == AccessTrait.ATOMIC


@inline
def first_writer(state: ModelState, history: u32) -> u32:
    return history if has(record(state, history), AccessTrait.WRITES) else record(state, history).writer


@inline
def _first_plain(state: ModelState, history: u32) -> u32:
    return record(state, history).plain if _is_atomic(record(state, history)) else history


@inline
def push(state: ModelState, entry: AccessRecord, bytes_and_stale: u32, release: u32, below: u32) -> u32:
    """A history of a copy of `entry` on top of `below`; 0 if there is no space."""
    index = state.records.used
    if index == state.records.capacity:
        state.losses |= Loss.MEMORY
        return 0
    state.records.used = index + 1
    made = record(state, index)
    for field in (
        "op",
        "workgroup",
        "site",
        "traits",
        "wave_and_queue",
    ):  # as they were stored, so no load stalls
        setattr(made, field, getattr(entry, field))
    made.bytes_and_stale, made.release, made.next = bytes_and_stale, release, below
    made.writer, made.plain = first_writer(state, below), _first_plain(state, below)
    return index


@inline
def _settled(state: ModelState, entry: AccessRecord) -> boolean:
    """Whether a barrier has ordered an LDS access before all that is still to come."""
    if not state.in_lds or not state.shortcuts:
        return False
    return rule.complete(entry, state.group[0].settled[rule.wave_of(entry)], True)


@inline
def _read_from(state: ModelState, history: u32, wanted: u32) -> u32:
    """What the writes that these bytes come from have published."""
    clock, index = u32(0), first_writer(state, history)
    while index and wanted:
        entry = record(state, index)
        if bytes_of(entry) & wanted:
            clock = join(state, clock, entry.release)
            wanted &= ~bytes_of(entry)
            if state.reads_flag and not has(state.now, AccessTrait.VOLATILE):
                state.sites[entry.site >> 2] |= SiteFlags.SIGNALS
        index = entry.writer
    return clock


@inline
def _reads_back(state: ModelState, history: u32, wanted: u32) -> boolean:
    """Whether this workgroup has written all of these bytes with plain stores."""
    index = first_writer(state, history)
    while index and wanted:
        entry = record(state, index)
        is_plain_store = entry.traits & (AccessTrait.HAS_VALUE | AccessTrait.ATOMIC) == AccessTrait.HAS_VALUE
        if is_plain_store and entry.workgroup == state.now.workgroup:
            wanted &= ~bytes_of(entry)
        index = entry.writer
    return wanted == 0


@function
def _missing_edge(state: ModelState, earlier: AccessRecord, place: Ptr[u32]) -> u32:
    fault, place[0] = rule.missing_edge(state, earlier)
    return fault


@inline
def _check(state: ModelState, history: u32, touched: u32, dword: u64) -> None:
    """Checks a load or an atomic, visiting only the kinds of record that it can conflict with."""
    atomic, place = _is_atomic(state.now), native.local(u32)
    index = _first_plain(state, history) if atomic else first_writer(state, history)
    while index:
        entry = record(state, index)
        if bytes_of(entry) & touched and rule.conflicts(entry, state.now):
            fault = _missing_edge(state, entry, place)
            if fault:
                pairs.report(state, entry, fault, place[0], dword, bytes_of(entry) & touched)
        index = entry.plain if atomic else entry.writer


@inline
def _check_store(
    state: ModelState, entry: AccessRecord, shared: u32, stale: u32, dword: u64
) -> tuple[boolean, boolean]:
    """Whether a record is ordered before the store, and whether it is not and conflicts with it."""
    place = native.local(u32)
    fault = _missing_edge(state, entry, place)
    if not fault or not rule.conflicts(entry, state.now):
        return fault == MissingEdge.NONE, False
    if entry.traits & state.now.traits & AccessTrait.HAS_VALUE:
        state.values_matter = True
        if not stale & shared:
            pairs.count_same_value(state)
            return False, True
    pairs.report(state, entry, fault, place[0], dword, shared)
    return False, True


@function
def _store(state: ModelState, history: u32, touched: u32, changed: u32, dword: u64) -> u32:
    """Checks a store against every record, and gives those that must still be remembered.

    Of alike records that are ordered before the store only the newest is kept: whatever races with an
    older one races with that one or with the store itself.
    """
    classes, members = native.local(u64, _CLASSES), native.local(u32, _CLASSES)
    classes[0], members[0] = likeness(state.now, touched) | 1 << 30, 1
    used, kept, index = u32(1), u32(0), history
    while index:
        entry = record(state, index)
        current, index = index, entry.next
        if _settled(state, entry):
            continue
        shared, stale = bytes_of(entry) & touched, entry.bytes_and_stale >> 4
        if has(entry, AccessTrait.HAS_VALUE):
            stale |= changed & bytes_of(entry)
            state.values_matter |= shared & ~(entry.bytes_and_stale >> 4) != 0
        elif has(entry, AccessTrait.WRITES):
            changed |= bytes_of(entry)
        ordered, conflicting = _check_store(state, entry, shared, stale, dword) if shared else (False, False)
        covered, mine = shared == bytes_of(entry), rule.same_wave(entry, state.now)
        if state.shortcuts and (mine or (covered and (ordered or conflicting))):
            key = likeness(entry, stale << 4 | bytes_of(entry)) | u64(conflicting) << 31 | u64(covered) << 30
            known = u32(0)
            while known < used and classes[known] != key:
                known += 1
            if known < used:
                members[known] += 1
                if not conflicting or members[known] > _CONFLICTING_KEPT:
                    continue
            elif used < _CLASSES:
                classes[used], members[used] = key, 1
                used += 1
        state.kept[kept].record, state.kept[kept].stale = current, stale
        kept += 1
    below = u32(0)
    for position in range(kept, 0, -1):
        survivor = state.kept[position - 1]
        older = record(state, survivor.record)
        below = push(state, older, survivor.stale << 4 | bytes_of(older), older.release, below)
    return below


@function
def step(state: ModelState, history: u32, touched: u32, changed: u32, dword: u64) -> u32:
    """Adds the access `state.now` to the bytes `touched`, of which a store alters those in `changed`."""
    now = state.now
    state.values_matter, state.repeat = False, False
    now.traits &= ~u32(AccessTrait.READS_BACK)
    if not history and state.in_lds and now.release and not has(now, AccessTrait.UPDATES):
        history = push(state, now, touched, now.release, u32(0))
        record(state, history).traits |= AccessTrait.FIRST if history else 0
        return history
    while history and _settled(state, record(state, history)):
        history = record(state, history).next
    release = now.release
    if state.reads_flag or (release and has(now, AccessTrait.UPDATES)):
        seen = _read_from(state, history, touched)
        if state.reads_flag:
            state.incoming = union(state, state.incoming, seen)
        if has(now, AccessTrait.UPDATES):
            release = state.updated = join(state, seen, release)
    if history:
        if now.traits & (AccessTrait.WRITES | AccessTrait.UPDATES) == AccessTrait.WRITES:
            history = _store(state, history, touched, changed, dword)
        else:
            may_read_back = not (state.in_lds or state.global_flags or has(now, AccessTrait.WRITES))
            if may_read_back and _reads_back(state, history, touched):
                now.traits |= AccessTrait.READS_BACK
            _check(state, history, touched, dword)
        top = record(state, history)
        if history and rule.same_wave(top, now):
            if (
                top.op == now.op
                and top.traits & ~u32(AccessTrait.FIRST) == now.traits
                and top.release == release
            ):
                touched, history = touched | bytes_of(top), top.next  # another lane of this instruction
            elif likeness(top, top.bytes_and_stale) == likeness(now, touched):
                history = top.next
    if history or release != now.release:
        return push(state, now, touched, release, history)
    if not state.alone[touched]:
        state.alone[touched] = push(state, now, touched, release, u32(0))
    return state.alone[touched]

"""Tests whether one access happens before another, and names the missing edge if it does not.

`earlier` is a record from a cell's history; the later access is always `state.now`.
"""

from cdna.events import Queue
from cdna.native import Ptr, boolean, inline, u32, u64
from engines import memory_model
from engines.memory_model import AccessTrait, MissingEdge
from engines.ordering.state import AccessRecord, Loss, ModelState, Progress, SiteFlags
from engines.ordering.vector_clock import leaf_of, node, waves_of


def wave_of(record: AccessRecord) -> u32:
    return record.wave_and_queue >> 2


def queue_of(record: AccessRecord) -> u32:
    return record.wave_and_queue & 3


def has(record: AccessRecord, traits: AccessTrait) -> boolean:
    return record.traits & traits != 0


def same_wave(first: AccessRecord, second: AccessRecord) -> boolean:
    return (first.workgroup == second.workgroup) & (wave_of(first) == wave_of(second))


def conflicts(first: AccessRecord, second: AccessRecord) -> boolean:
    return memory_model.conflicts(first.traits, second.traits, first.workgroup != second.workgroup)


@inline
def complete(earlier: AccessRecord, progress: Progress, in_lds: boolean) -> boolean:
    queue = queue_of(earlier)
    if earlier.op <= progress.done[queue]:
        return True
    if in_lds:
        if queue == Queue.FLAT and earlier.op <= progress.done[Queue.SCALAR]:
            return True  # the LDS lanes of a FLAT access need only lgkmcnt(0)
    elif queue != Queue.SCALAR and earlier.op <= progress.flushed:
        return True  # what has been written back is over, whoever waited for that
    distance = progress.signal - earlier.op
    return distance < 32 and progress.signals >> distance & 1 != 0


@inline
def _missing_wait(state: ModelState, earlier: AccessRecord, progress: Progress) -> u32:
    """A flag's write that was seen is complete, but `Progress.signals` reaches back only so far."""
    is_flag = earlier.release != 0 and state.sites[earlier.site >> 2] & SiteFlags.SIGNALS != 0
    if is_flag and progress.signal >= u64(earlier.op) + 32 and conflicts(earlier, state.now):
        state.losses |= Loss.SIGNALS
        return u32(MissingEdge.NONE)
    return u32(MissingEdge.WAIT)


@inline
def unconnected(first: AccessRecord, second: AccessRecord) -> u32:
    """What to call a conflict between workgroups that no flag connects."""
    either = first.traits | second.traits
    if first.traits & second.traits & AccessTrait.ATOMIC_IN_GROUP and not either & AccessTrait.VOLATILE:
        return u32(MissingEdge.SCOPE)
    return u32(
        MissingEdge.ATOMICITY
        if (first.traits | second.traits) & AccessTrait.UPDATES
        else MissingEdge.ORDERING
    )


@inline
def missing_edge(state: ModelState, earlier: AccessRecord) -> tuple[u32, u32]:
    """The MissingEdge between `earlier` and now, and the site where it belongs."""
    if earlier.workgroup != state.now.workgroup:
        fault, place = _between_groups(state, earlier)
    elif wave_of(earlier) == wave_of(state.now):
        fault, place = _within_wave(state, earlier), state.now.site
    else:
        fault, place = _within_group(state, earlier)
    return u32(fault), u32(place)


def _refreshed(earlier: AccessRecord, invalidated: Ptr[u32]) -> boolean:
    """Whether a vector store was complete when a cache was last invalidated."""
    return earlier.op <= invalidated[queue_of(earlier) & 1]


@inline
def _within_wave(state: ModelState, earlier: AccessRecord) -> u32:
    """A wave's accesses are in order, but for reads that take another path than its write did."""
    now, progress = state.now, state.wave[0].clock[wave_of(earlier)]
    reads = not has(now, AccessTrait.WRITES) or (state.in_lds and has(now, AccessTrait.UPDATES))
    if not reads or not has(earlier, AccessTrait.WRITES):
        return MissingEdge.NONE
    if state.in_lds:
        pending = queue_of(earlier) == Queue.VECTOR and not complete(earlier, progress, True)
        return MissingEdge.OWN_WAIT if pending else MissingEdge.NONE
    if queue_of(now) != Queue.SCALAR or queue_of(earlier) == Queue.SCALAR:
        return MissingEdge.NONE
    if not complete(earlier, progress, False):
        return MissingEdge.OWN_WAIT
    fresh = has(now, AccessTrait.COHERENT) or _refreshed(earlier, progress.in_scalar_cache)
    return MissingEdge.NONE if fresh else MissingEdge.ACQUIRE


@inline
def _within_group(state: ModelState, earlier: AccessRecord) -> tuple[u32, u32]:
    now, progress = state.now, state.wave[0].clock[wave_of(earlier)]
    if earlier.op > progress.issued:
        return MissingEdge.BARRIER, now.site
    was_scalar, is_scalar = queue_of(earlier) == Queue.SCALAR, queue_of(now) == Queue.SCALAR
    if not (state.in_lds or state.tgsplit or was_scalar or is_scalar):
        return MissingEdge.NONE, 0  # one L1 serves both, in the order of issue
    if not complete(earlier, progress, state.in_lds):
        return _missing_wait(state, earlier, progress), progress.site
    if state.in_lds or not has(earlier, AccessTrait.WRITES):
        return MissingEdge.NONE, 0
    if was_scalar:
        visible = is_scalar or has(earlier, AccessTrait.COHERENT) or earlier.op <= progress.scalar_flushed
        return MissingEdge.NONE if visible else MissingEdge.RELEASE, progress.site
    if is_scalar:
        fresh = has(now, AccessTrait.COHERENT | AccessTrait.WRITES) or _refreshed(
            earlier, progress.in_scalar_cache
        )
    else:
        fresh = has(now, AccessTrait.PAST_L1) or _refreshed(earlier, progress.in_l1)
    return MissingEdge.NONE if fresh else MissingEdge.ACQUIRE, now.site


@inline
def published(state: ModelState, earlier: AccessRecord, clock: u32) -> boolean:
    """Whether that clock says that the access is over, and its data out of its workgroup's caches."""
    leaf = leaf_of(state, clock, earlier.workgroup)
    if not leaf:
        return False
    progress = waves_of(node(state, leaf))[wave_of(earlier)]
    if earlier.op <= (progress.scalar_flushed if queue_of(earlier) == Queue.SCALAR else progress.flushed):
        return True
    return not _needs_write_back(earlier) and complete(earlier, progress, False)


def _needs_write_back(record: AccessRecord) -> boolean:
    return record.traits & (AccessTrait.WRITES | AccessTrait.COHERENT) == AccessTrait.WRITES


@inline
def _between_groups(state: ModelState, earlier: AccessRecord) -> tuple[u32, u32]:
    now, wave = state.now, state.wave[0]
    if not published(state, earlier, wave.observed):
        return _why_unpublished(state, earlier)
    if not has(earlier, AccessTrait.WRITES) or has(now, AccessTrait.COHERENT):
        return MissingEdge.NONE, 0  # no stale line can come into it
    if has(earlier, AccessTrait.UPDATES) and has(now, AccessTrait.WRITES):
        return MissingEdge.NONE, 0  # the update is in no cache, and a store reads nothing
    if not published(state, earlier, wave.acquired):
        narrow = has(now, AccessTrait.PAST_L1) or published(state, earlier, wave.acquired_for_l1)
        return MissingEdge.SCOPE if narrow else MissingEdge.ACQUIRE, now.site
    # L2 is fresh. The cache in front of it is too, unless that is the scalar one or another unit's.
    if queue_of(now) == Queue.SCALAR:
        fresh = published(state, earlier, wave.acquired_for_scalars)
    else:
        fresh = (
            not state.tgsplit
            or has(now, AccessTrait.PAST_L1)
            or published(state, earlier, wave.acquired_for_l1)
        )
    return MissingEdge.NONE if fresh else MissingEdge.ACQUIRE, now.site


@inline
def _why_unpublished(state: ModelState, earlier: AccessRecord) -> tuple[u32, u32]:
    leaf = leaf_of(state, state.wave[0].observed, earlier.workgroup)
    if not leaf:
        return unconnected(earlier, state.now), 0
    flag, progress = node(state, leaf).right, waves_of(node(state, leaf))[wave_of(earlier)]
    if earlier.op > progress.issued:
        # Either its own wave wrote the flag too early, or another wave wrote it without waiting for this one.
        return (unconnected(earlier, state.now), 0) if progress.signal else (MissingEdge.BARRIER, flag)
    if not _needs_write_back(earlier):
        return _missing_wait(state, earlier, progress), progress.site
    if earlier.op <= progress.flush_issued:
        return MissingEdge.WAIT, flag
    narrow = has(earlier, AccessTrait.PAST_L1) or earlier.op <= progress.flushed_narrowly
    return MissingEdge.SCOPE if narrow else MissingEdge.RELEASE, flag

"""The records of a steered dispatch, which runs on one thread."""

from enum import IntEnum
from typing import Annotated

from cdna import native
from cdna.emulator.core.layout import DATA_ROWS, RING, Ref, ResidentWave, Step
from cdna.emulator.state import Row
from cdna.emulator.steering.hooks import Hooks
from cdna.events import Queue
from cdna.isa.waitcnt import LGKMCNT_MAX
from cdna.native import Array, Ptr, Struct, u8, u32, u64

NO_SITE = NEVER = 2**64 - 1
DEFERRED = LGKMCNT_MAX + 1
READS_KEPT = 256
BUCKETS, ENTRIES = 1 << 20, 1 << 23


class DeferredAccess(Struct):
    """An LDS instruction that has been issued but not performed, with the operands that it was given."""

    sources: Annotated[Array[Row], 1 + DATA_ROWS]
    step: Ref[Step]
    lanes: u64
    position: u64  # in its wave's ring
    m0: u32


class EntryKind(IntEnum):
    CACHED = 0  # a store that needs a write-back
    COHERENT = 1  # a store or an atomic that needs only to complete
    SEEN = 2  # no store: a workgroup has read the bytes, and can never read older ones


class Entry(Struct):
    """One access to one dword of global memory. Entries are numbered from 1, in the order of time."""

    address: u64
    time: u64
    visible: u64  # the time at which it reached memory, where other workgroups can find it
    old: u32
    workgroup: u32
    in_bucket: u32  # the entry before it
    in_workgroup: u32
    mask: u32  # of the bits that it touched
    kind: u8


class Caches(Struct):
    """Those of one workgroup. A cache may hold whatever memory has held since it was last invalidated."""

    invalidated: u64
    scalar_invalidated: u64
    latest: u32  # its last entry
    writing_back: u32  # the last that a write-back was issued for
    written_back: u32  # and that a complete one covers
    is_empty: u32  # it has filled at most a few lines since it was invalidated


class Incomplete(Struct):
    """What follows when a memory instruction completes."""

    time: u64
    after: u32  # the workgroup's entries after this one
    last: u32  # and up to this one become visible
    is_write_back: u32


class WaveState(Struct):
    deferred: Annotated[Array[DeferredAccess], DEFERRED]
    first_deferred: u64
    end_deferred: u64
    barriers: u64
    reads: Annotated[Array[u64], READS_KEPT]  # hashes of its LDS reads
    is_deferring: u32
    at_barrier: u32
    reached: u64  # it has waited for something that happened at this time
    found: u64  # a hash of what it has found at the sites whose order matters
    found_before: u64  # and the same without its latest poll
    polled_site: u64
    completed: Annotated[Array[u64], len(Queue)]  # how far each ring has been attended to
    incomplete: Annotated[Array[Incomplete], len(Queue) * RING]


class SteeringState(Struct):
    hooks: Hooks
    late: u64  # these three are sites
    stale: u64
    winner: u64
    first_lane: u64  # of the lanes that share an address, the first from this one on wins
    waves: Ptr[WaveState]
    waves_per_workgroup: u64
    lds_reads: u64
    is_sync: Ptr[u8]  # by a quarter of the site
    sync_order: u64

    time: u64
    caches: Ptr[Caches]  # by the workgroup's index
    empty_caches: u64
    all_empty: u64  # the last time at which no cache held anything
    buckets: Ptr[u32]
    entries: Ptr[Entry]
    entry_count: u32
    before_step: u32  # the workgroup's last entry before this instruction


def steering(slot: ResidentWave) -> SteeringState:
    return native.at(SteeringState, slot.thread.dispatch.steering)


def wave_state(slot: ResidentWave) -> WaveState:
    state = steering(slot)
    return state.waves[state.waves_per_workgroup * slot.group.place + slot.index]

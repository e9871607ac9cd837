"""The data structures of the ordering model."""

from __future__ import annotations

from enum import IntFlag
from typing import Annotated

from cdna.events import MOST_PATTERNS
from cdna.native import Array, Ptr, Struct, Vector, boolean, u8, u16, u32, u64

MAX_WAVES = 16
PAGE_BITS = 16
PAGE_CELLS = 1 << PAGE_BITS - 2
TABLE_ENTRIES = 1 << 16  # two levels of these cover 48-bit addresses
MEMO_ENTRIES = 256
SEEN_ENTRIES = 1 << 16
PAIR_SLOTS = 1 << 20
LINES_KEPT = 8
DISTINCT_ACCESSES, BLOCK_BITS = 1 << 12, 512  # a set of them is some blocks of bits
LOG_ENTRIES, LOG_ROWS = 1 << 11, 1 << 10

Row = Annotated[Vector, u32, 64]
Block = Annotated[Vector, u64, BLOCK_BITS // 64]

# What the table of groups holds for a workgroup that has ended.
ENDED_SILENT = 1  # it wrote no flag, so nothing in this dispatch can be ordered after it
ENDED_PUBLISHED = 2


class SiteFlags(IntFlag):
    """The bits of a site's entry in `ModelState.sites`."""

    POLL = 1
    SEED = 2
    EXECUTED = 4
    RECORDED = 8  # with at least one lane
    VOLATILE = 16
    SIGNALS = 32  # a flag's read has seen what it wrote


class PageFlags(IntFlag):
    VISITED = 1  # it has cells that are not 0
    WRITTEN = 2
    LOGGED = 4  # the log of reads may have some of it


class Loss(IntFlag):
    """Reasons why some accesses were not checked."""

    MEMORY = 1
    DAMAGED = 2
    PAIRS = 4
    TOO_LONG = 8
    SIGNALS = 16


class Progress(Struct):
    """How far one wave is known to have got. Its instructions are numbered from 1, in `AccessRecord.op`.

    Each number covers the instructions up to and including it. The whole is one vector of 16 u32.
    """

    issued: u32
    site: u32  # the barrier or flag write at which `issued` was made known
    done: Annotated[Array[u32], 4]  # complete, by Queue
    flushed: u32  # written back for the agent
    flush_issued: u32  # the same, but nobody waited for the write-back
    flushed_narrowly: u32  # under a write-back without sc1
    scalar_flushed: u32
    signal: u32  # exactly this instruction is a flag's write that was seen: the latest such
    signals: u32  # bit N: so is the Nth instruction before that one
    # The rest is about the observer's own caches: `done` for VECTOR and FLAT when they were last invalidated.
    in_scalar_cache: Annotated[Array[u32], 2]
    in_l1: Annotated[Array[u32], 2]


class ClockNode(Struct):
    """A node of a Patricia tree from workgroups to their waves' Progress. See vector_clock.py."""

    prefix: u32  # of a leaf: the workgroup
    bit: u32  # of a leaf: 0
    left: u32  # of a leaf: how many Progress follow it
    right: u32  # of a leaf: the site of a flag write that published it


class AccessRecord(Struct):
    """One access to a dword. A cell's history is an immutable list of them, newest first."""

    op: u32
    workgroup: u32
    site: u32
    next: u32
    writer: u32  # the nearest record below that writes
    plain: u32  # the nearest record below that is not ATOMIC, or is VOLATILE
    release: u32  # the clock that a flag read of this write acquires
    traits: u16
    wave_and_queue: u8  # wave << 2 | queue
    bytes_and_stale: u8  # which bytes of the dword; above them, those since overwritten with other values


class Pending(Struct):
    op: u32
    incoming: u32  # the clock that the wave gains when it completes


class InstructionQueue(Struct):
    """A wave's latest instructions of one kind, such as those outstanding on an in-order counter."""

    issued: u32
    retired: u32
    ring: Annotated[Array[Pending], 64]


class Arrival(Struct):
    """An instruction of some wave. An `op` of 0 means none."""

    workgroup: u32
    wave: u32
    op: u32


class Lines(Struct):
    """A small set of cache lines."""

    count: u32
    numbers: Annotated[Array[u64], LINES_KEPT]


class GridBarrier(Struct):
    """See grid.py."""

    arrived: u32  # workgroups, at the next barrier
    round: u32  # how many have opened
    clock: u32  # all that was released before the latest
    last: Annotated[Array[Arrival], 2]  # its last arrival, and one of another workgroup
    lines: Lines  # those that were read between the invalidations and the opening
    next_lines: Lines
    # By round, modulo 64: some access needed it as its acquire, and some workgroup did not wait for it.
    relied_on: u64
    skipped: u64


class AddressPattern(Struct):
    offsets: Row
    lanes: u64  # 0 until it is defined
    extent: u32
    width: u32


class LoggedRead(Struct):
    """A read of global memory that has a pattern. See read_log.py."""

    base: u64
    op: u32
    workgroup: u32
    site: u32
    pattern: u16
    traits: u16
    wave_and_queue: u8


class LdsEntry(Struct):
    """An LDS access that has a pattern. See lds_log.py."""

    base: u32
    op: u32
    site: u32
    pattern: u16
    traits: u16
    first_row: u16  # of a pending store's values
    wave_and_queue: u8
    is_pending: boolean  # the shadow memory lacks it


class DistinctAccess(Struct):
    low: u32
    high: u32
    pattern: u16
    first_twin: u16  # or itself
    wave_and_queue: u8
    writes: boolean


class Twins(Struct):
    """The stores in a log that have one first twin."""

    epoch: u64  # there are none unless this is the log's
    latest: u16  # its position
    waves: u16  # a bit for each
    are_equal: boolean  # and they are all pending


class LdsLog(Struct):
    """A workgroup's accesses with a pattern that no barrier has settled, oldest first."""

    present: Annotated[Array[Block], DISTINCT_ACCESSES // BLOCK_BITS]  # those of the first `indexed` entries
    count: u32
    indexed: u32
    rows_used: u32
    has_stores: boolean
    has_direct_loads: boolean
    epoch: u64
    next_free: Ptr[LdsLog]
    entries: Annotated[Array[LdsEntry], LOG_ENTRIES]
    twins: Annotated[Array[Twins], DISTINCT_ACCESSES]
    values: Annotated[Array[Row], LOG_ROWS]


class ReadLog(Struct):
    entries: Ptr[LoggedRead]
    count: u32
    capacity: u32
    pages: u32  # that are LOGGED


class PatternTables(Struct):
    """What only a dispatch with patterns needs."""

    free_log: Ptr[LdsLog]
    distinct_count: u32
    distinct: Annotated[Array[DistinctAccess], DISTINCT_ACCESSES]
    keys: Annotated[Array[u64], 2 * DISTINCT_ACCESSES]  # a hash table of those, each above its index
    clashes: Annotated[Array[Block], DISTINCT_ACCESSES // BLOCK_BITS, DISTINCT_ACCESSES]  # a set for each
    patterns: Annotated[Array[AddressPattern], MOST_PATTERNS]


class WaveState(Struct):
    clock: Annotated[Array[Progress], MAX_WAVES]  # the workgroup clock; its own entry is its own progress
    # The agent clock: what flags have told it, and that as it stood at its last invalidation of each kind.
    observed: u32
    acquired: u32
    acquired_for_l1: u32
    acquired_for_scalars: u32
    last_joined: u32
    scalar_incoming: u32
    flat: Pending
    vector_drained: u32  # its last instruction before a vmcnt(0)
    ended: boolean
    unlogged: Annotated[Array[u32], 4]  # by Queue, its latest LDS access that the log lacks
    ds: InstructionQueue
    vector: InstructionQueue
    # Its latest acquires, with what each covered, for the waves that hear of them through a flag.
    acquires: InstructionQueue
    scalar_acquires: InstructionQueue
    # For grid barriers: its latest access that went through the caches, the invalidation that has covered
    # that, the lines that it has read since, and the latest barrier that it has passed.
    last_fill: u32
    invalidation: Arrival
    lines: Lines
    grid_round: u32
    grid_clock: u32


class WorkgroupState(Struct):
    index: u32
    size: u32
    arrived: u32
    ended: u32
    published: boolean
    has_unlogged: boolean  # some such access is not settled
    log: Ptr[LdsLog]
    arrival: Arrival  # at the next grid barrier
    grid_round: u32  # the latest that some wave has passed
    previous: Ptr[WorkgroupState]
    following: Ptr[WorkgroupState]
    waves: Ptr[WaveState]
    has_cells: boolean  # they have been cleared, which a workgroup whose accesses are all logged never needs
    cells: Ptr[u32]  # for each dword of LDS its history; then as many values
    settled: Annotated[Array[Progress], MAX_WAVES]  # what every wave knew after the last barrier


class Page(Struct):
    """The shadow of 64 KiB of global memory."""

    cells: Annotated[Array[u32], PAGE_CELLS]
    values: Annotated[Array[u32], PAGE_CELLS]


class PageInfo(Struct):
    number: u32
    flags: u32
    mapped: u32  # a bit for each of the host's pages of its cells


class Pair(Struct):
    """The first instance of a conflict between two sites."""

    earlier: AccessRecord
    later: AccessRecord
    start: u64
    end: u64
    count: u64
    first_event: u64
    last_event: u64
    place: u32  # the site before which the missing edge belongs, or 0
    fault: u8
    space: u8
    provisional: boolean  # it is no race if the grid barriers hold
    reads_back: boolean  # it is no race if the store has the value that the reader's workgroup stored


class WaveUsage(Struct):
    """What outlives a wave. See usage.py."""

    stores: u64  # the `ModelState.store_bits` of the stores that it ran with some lane
    pairs: u64  # the conflicts in which it read, by their index modulo 64


class Transition(Struct):
    """What the current part turned one history into."""

    stamp: u64
    key: u64
    result: u32


class Seen(Struct):
    stamp: u64
    record: u32


class Kept(Struct):
    record: u32
    stale: u32


class RecordPool(Struct):
    """Two spaces that the collector copies between. Index 0 means none."""

    base: u64
    spare: u64
    used: u32
    capacity: u32
    collect_at: u32
    collected: u32  # `used` after the latest collection


class ModelState(Struct):
    # The dispatch.
    workgroups: u64
    site_limit: u64
    group_waves: u64
    usage_mask: u64
    lds_cells: u32  # a multiple of 16
    slack: u32  # how many records may gather before any is collected
    tgsplit: boolean
    global_flags: boolean  # something reads flags there, so writes to them must keep what they publish
    lds_flags: boolean
    shortcuts: boolean  # tests turn off the vector paths, the memo, pruning and the logs, to compare

    # Tables, all of them zeroed and mapped lazily.
    sites: Ptr[u8]  # SiteFlags for each dword of code
    store_bits: Ptr[u8]  # likewise, a number below 64 for each store
    usage: Ptr[WaveUsage]
    groups: Ptr[u64]
    live: Ptr[WorkgroupState]
    directory: Ptr[u32]  # its first TABLE_ENTRIES index further tables, which index pages
    tables: u32
    table_capacity: u32
    pages: Ptr[Page]
    page_info: Ptr[PageInfo]
    pages_used: u32
    page_capacity: u32
    records: RecordPool
    nodes: RecordPool
    forward: Ptr[u32]
    kept: Ptr[Kept]
    seen: Ptr[Seen]
    copies: Ptr[u32]  # as many; records that the collector has made, by their content
    pairs: Ptr[Pair]
    pair_slots: Ptr[u32]
    pairs_used: u32
    grid: GridBarrier
    patterned: Ptr[PatternTables]
    reads: ReadLog

    # The part being checked.
    group: Ptr[WorkgroupState]
    wave: Ptr[WaveState]
    now: AccessRecord
    in_lds: boolean
    reads_flag: boolean
    values_matter: boolean  # the last step depended on the stored value
    repeat: boolean  # the last step must not be remembered: it adds bytes to a new conflict
    alike: boolean  # the last step holds for every cell with the same history
    watermark: u32  # records from here on belong to this part
    alone: Annotated[Array[u32], 16]  # the history of just this part, for each set of bytes
    incoming: u32
    updated: u32  # what a read-modify-write has left for the readers of its flag
    stamp: u64
    memo: Annotated[Array[Transition], MEMO_ENTRIES]

    # Totals.
    events: u64
    accesses: u64
    same_values: u64
    last_same_value: u64
    losses: u32
    lanes_disagree: boolean  # some store has put different values at one address

"""The records that native code and Python share while a dispatch runs."""

from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

from cdna.emulator.state import LANES, Op, Row, Wave
from cdna.events import Event
from cdna.native import Array, Ptr, Struct, Vector, boolean, i32, u8, u16, u32, u64

if TYPE_CHECKING:
    T = TypeVar("T")
    Ref = Annotated[T, "by reference"]  # native code handles a record and a pointer to one alike
else:
    Ref = Ptr

FIRST_SCALAR = 512  # in a RegisterSet, rows come first
REGISTERS = FIRST_SCALAR + 128
MAX_WAVES = 16
DATA_ROWS = 4  # no lane moves more than 16 bytes at once
RING = 64
MAX_OBSERVERS = 28
FAULT_CAPACITY = 1 << 16
PATTERNS, PATTERN_SLOTS = 1 << 11, 1 << 12  # of one thread
HINTS = 1 << 10
FOOTPRINTS = 3  # for each region: of loads, stores and atomics, in the order of cdna.events.Effect

# The upper halves of FLAT addresses that mean LDS and scratch.
SHARED_APERTURE = 0x10000
PRIVATE_APERTURE = 0x20000

SCRATCH = 2  # a `Span.space` besides those of cdna.events.Space


class Action(IntEnum):
    """What the interpreter does with a step."""

    ALU = 0  # calls its handler
    MEMORY = 1  # calls its handler, and counts it until its wait
    WAIT = 2
    BRANCH = 3
    BARRIER = 4
    JUMP_TO_REGISTER = 5
    END = 6
    SLEEP = 7
    STOP = 8  # the fault in `Step.operand` ends the dispatch


class SlowPath(IntEnum):
    """Bits of the reasons to leave the fast path: a step does when it shares one with its wave."""

    ALWAYS = 1
    HOSTILE = 2
    SKIPPING = 4  # s_setvskip
    INDEXING = 8  # s_set_gpr_idx_on
    # The lowest of a bit for each observer. Steps have all of the first kind, and waves of the second.
    FOLLOWED = 16
    TAGGED = FOLLOWED << MAX_OBSERVERS
    ALL_FOLLOWED = TAGGED - FOLLOWED


class WaveStatus(IntEnum):
    """Why a wave stopped running. Those from OUT_OF_FUEL on go back to Python."""

    RUNNING = 0
    YIELDED = 1
    SLEPT = 2
    AT_BARRIER = 3
    ENDED = 4
    OUT_OF_FUEL = 5
    UNPREPARED = 6  # it jumped to `ResidentWave.wanted`, which has no step yet
    INTERRUPT = 7
    FAULTED = 8
    OUT_OF_MEMORY = 9
    DONE = 10


class FaultKind(IntEnum):
    """The emulator's own. Those of an observer have its index in their upper byte."""

    TRAP = MAX_OBSERVERS << 8
    RAN_OFF = TRAP + 1
    MISSING = TRAP + 2


class RegisterSet(Struct):
    rows: Annotated[Vector, u64, 8]
    scalars: Annotated[Vector, u64, 2]


class Step(Struct):
    """One prepared instruction. What every execution needs comes first."""

    op: Op
    handler: u64
    next: Ref["Step"]
    action: u8
    switches: u8
    probe: u8  # the patcher added it
    queue: u8
    event: u8
    scope: u8
    operand: u16  # WAIT: as in its event; BRANCH: the truth that takes it; STOP: a FaultKind
    slow_path: u64
    site: u64
    touches: RegisterSet
    hot_handler: u64  # of a memory instruction: tried first, see hot_transfers.py
    run: u64  # how many steps from this one on are plain arithmetic, see runs.py
    target: Ref["Step"]
    tags: Ptr[u64]  # one for each observer; null if none has tagged it
    padding: Annotated[Array[u64], 2]  # so that `writes` starts a cache line, as `touches` does
    writes: RegisterSet

    # Memory instructions. `op.sources[0]` is soffset, and `op.sdst` or `op.vdst` the result.
    offset: i32
    region: u32  # where the last search for an address ended
    piece_offsets: Annotated[Array[u32], 2]
    data: Annotated[Array[u16], DATA_ROWS]  # the registers stored from
    vaddr: u16
    saddr: u16  # or the first register of the buffer descriptor
    has_vaddr: u8
    has_saddr: u8
    offen: u8
    idxen: u8
    width: u8
    pieces: u8
    stored: u8  # dwords of `data`
    results: u8  # dwords that it returns or sends to LDS
    signed: u8
    high_half: u8
    low_half: u8
    to_lds: u8
    scalar: u8  # of any instruction: it runs on the scalar unit
    spills: u8  # all its lanes go to scratch
    polls: u8  # it can see another workgroup's stores
    interrupts: u8
    atomic: u8
    formatted: u8
    format: u8  # of MTBUF: its data format, and its number format from bit 4
    typed: u8  # MTBUF

    use: u8  # a handler.OperandUse
    pure: u8  # its handler is a function of the Wave alone
    crosses_lanes: u8
    names_conditions: u8  # VCCZ or EXECZ is a source
    beyond: u16  # 1 + the first register that it names beyond the allocation, in cdna.isa's numbering
    extents: Annotated[Array[u8], 4]  # dwords of src0, src1, src2 and vdst, if in vector registers
    named_queue: u8  # that of its encoding, which events give; `queue` is where it is counted
    family: u8  # a handler.OperationFamily
    reads: RegisterSet
    run_touches: RegisterSet
    tail: Annotated[Array[u64], 2]


class ShadowMemory(Struct):
    """Where an allocation's mask of unwritten bits is; see shadow_memory.py."""

    base: u64  # the mask of the byte at `start`; 0 while all is written
    start: u64
    size: u64
    inverted: u32  # all ones if the mask is
    is_hosts: u32  # the host may write it unseen, so kernels give it no mask


class MappedRegion(Struct):
    start: u64
    end: u64
    writable: u32
    tool: u16
    silent: u16  # the runtime's own: no part of an event names it
    shadow: Ref[ShadowMemory]
    views: Ptr[u64]  # the parts that the kernel was given, as checkers.view_bounds packs them; null for all


class Footprint(Struct):
    """The bytes of one region that one thread accessed in one way."""

    bits: Ptr[u8]
    low: u64
    high: u64


class Pattern(Struct):
    """Where the lanes of an access lie, relative to the lowest. See patterns.py."""

    offsets: Row  # 0 for a lane that is off
    places: Row  # the dword of each lane in the window that starts at the first of its 16 lanes
    lanes: u64
    extent: u32  # from the lowest byte to the end of the highest
    number: u32  # unique in the dispatch
    width: u8
    lowest_lane: u8
    run: u8  # lanes are contiguous in aligned runs of this many
    has_windows: boolean  # every lane lies in its window
    is_disjoint: boolean  # no two lanes share a byte
    is_defined: boolean  # the sink knows it
    is_aligned: boolean  # every offset is a multiple of 4
    padding: Annotated[Array[u8], 41]


class Span(Struct):
    """Lanes of one instruction that reach one block of host memory."""

    addresses: Annotated[Vector, u64, LANES]  # of global lanes, before they are sorted into regions
    offsets: Row
    base: u64  # a multiple of 4
    readable: u64  # bytes from `base` on that the host may read, whether or not the kernel may
    lanes: u64
    remaining: u64  # global lanes not yet sorted
    region: Ref[MappedRegion]
    space: u32
    width: u32
    row: u32  # its first of the thread's rows of data
    # A hot handler supplies these with `native.assume`, so only inlined code sees them. They are else 0.
    pattern: Ref[Pattern]
    lowest: u32  # of the offsets


class IssuedAccess(Struct):
    step: Ref[Step]
    lanes: u64  # that it has yet to fill
    issued: u64  # the wave's instruction count
    lds_base: u64


class Ring(Struct):
    """The instructions of one queue that are not complete, oldest first."""

    head: u64
    tail: u64
    entries: Annotated[Array[IssuedAccess], RING]


class Occurrence(Struct):
    """A fault: its first instance, and how often it was seen."""

    site: u64
    other: u64
    detail: u64
    size: u64
    count: u64
    stamp: u64
    workgroup: u32
    wave: u16
    kind: u16


class ResidentWave(Struct):
    """A running wave's state. The observers' records follow it, and then its scratch."""

    wave: Wave
    pending: RegisterSet  # what loads have yet to fill
    thread: Ref["EmulatorThread"]
    group: Ref["ResidentWorkgroup"]
    step: Ref[Step]
    executed: u64
    passed: u64  # switch points
    quantum: u32  # switch points left in this turn
    laps: u32  # branches taken since the last switch point
    slow_path: u64
    status: u32
    index: u32
    overlapped: u32  # two loads in flight fill one register
    scratch: u64
    wanted: u64
    barrier_site: u64
    polls: Annotated[Array[u64], 2]
    polled_at: u64
    idle_until: u64  # it counts as waiting until it has passed so many switch points
    flat_vector_tail: u64  # the FLAT ring's tail at the last vmcnt(0)
    flat_scalar_tail: u64  # and at the last lgkmcnt(0)
    hints: Annotated[Array[u16], HINTS]  # by site, the pattern that was last met there
    loaded_from: Annotated[Array[u32], HINTS]  # and the low half of the address that was last read
    rings: Annotated[Array[Ring], 4]
    staged: Annotated[Array[Row], 4, RING, DATA_ROWS]  # what a hostile schedule holds back


class ResidentWorkgroup(Struct):
    """A running workgroup's state. The observers' records follow it, then its LDS, and then its waves."""

    slots: Annotated[Array[Ref[ResidentWave]], MAX_WAVES]
    lds: u64
    next_free: Ref["ResidentWorkgroup"]
    turns: u64
    index: u32
    place: u32  # unique among resident workgroups
    garbage: u32
    waves: u32
    live: u32  # a bit for each wave
    runnable: u32
    idle: u32  # the waves that only repeat a poll
    served: u32  # in an extreme order: the waves that have had their turn in this round
    preempted: u32  # and how many turns have ended only because they were used up


class WaveOrder(IntEnum):
    SEEDED = 0
    ASCENDING = 1
    DESCENDING = 2
    LOCKSTEP = 3
    DELAYED = 4


class Release(IntEnum):
    """Which wave goes on when all are delayed. With a fixed rank, one gets many rounds ahead of another."""

    RANKED = 0  # by the seed
    RANDOM = 1
    LAST = 2
    FIRST = 3


class Dispatch(Struct):
    """What all threads of a dispatch share."""

    entry: Ref[Step]
    steps: Ptr[Ref[Step]]  # by a quarter of the ELF address, for jumps through registers
    image: u64
    image_size: u64
    regions: Ptr[MappedRegion]  # sorted
    region_count: u64
    seed: u64
    workgroups: u64  # how many to run
    grid: Annotated[Array[u32], 3]
    block: Annotated[Array[u32], 3]
    id_registers: Annotated[Array[u32], 4]  # of the workgroup's x, y, z and info
    user_sgprs: Annotated[Array[u32], 32]
    user_sgpr_count: u32
    id_mask: u32
    garbage_mask: u32
    mode: u32
    rows: u32
    lds_size: u32
    lds_allocated: u32
    scratch_size: u32  # for each lane
    hostile: u32
    first_window: u32
    wave_order: u32  # a WaveOrder
    reversed_run: u32  # workgroups start in runs of this many, each from its end; 0 for their own order
    release: u32  # a Release
    backup_failed: u32
    is_concurrent: u32  # other threads update its memory while it runs
    delayed: u64  # the site at which waves are held back
    steering: u64  # the address of its steering.hooks.Hooks, or 0
    backups: Ptr[u64]  # for each region, its former bytes; null if the dispatch need not be undone
    capacity: u32  # resident workgroups
    threads: u32
    shares_sink: u32  # all threads feed one
    # Threads change the rest, so it lies apart from what they only read.
    padding: Annotated[Array[u64], 8]
    lock: u32  # see locking.py
    resident: u32
    started: u64
    patterns: u64  # how many have got a number


class EmulatorThread(Struct):
    """All that one host thread changes."""

    data: Annotated[Array[Row], DATA_ROWS]  # what an instruction stores
    loaded: Annotated[Array[Row], DATA_ROWS]
    saved: Annotated[Array[Row], DATA_ROWS]
    patterns: Annotated[Array[Pattern], PATTERNS]  # the first matches nothing
    span: Span
    dispatch: Ref[Dispatch]
    changed: u32  # by the last atomic
    lds_lanes: u64  # of the last FLAT or direct-to-LDS instruction
    footprints: Ptr[Footprint]  # if asked for

    consume: u64
    context: u64
    takes_patterns: u64
    lock_depth: u64
    leader: Ref["EmulatorThread"]  # the first thread if workgroups may communicate, and else itself
    chunk: u64
    cursor: u64
    event: Ref[Event]

    current: Ref[ResidentWave]  # whose turn it is
    groups: Ptr[Ref[ResidentWorkgroup]]
    free: Ref[ResidentWorkgroup]
    made: u32
    resident: u32
    window: u32  # how many workgroups should be resident
    position: u32
    idle_slices: u32  # in a row
    busy: u32  # in this slice, a wave has done more than repeat a poll
    delayed_turns: u64
    slice: u64  # switch points left for the workgroup at `position`
    turn_start: u64
    passed: u64
    passed_at_change: u64
    executed: u64
    changes: u64  # waves that have started or ended
    finished: u64  # workgroups

    pattern_count: u32
    pattern_slots: Annotated[Array[u16], PATTERN_SLOTS]  # a hash table of their indices
    patterns_made: Annotated[Array[u8], HINTS]  # by site

    shifted: Step
    fault_count: u64
    fault_index: Annotated[Array[u32], 2 * FAULT_CAPACITY]
    faults: Annotated[Array[Occurrence], FAULT_CAPACITY]

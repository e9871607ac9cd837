"""The records that native code and Python share while a dispatch runs."""

from enum import IntEnum
from typing import TYPE_CHECKING, Annotated, TypeVar

from cdna.emulator.state import LANES, Op, Row, Wave
from cdna.events import Event
from cdna.native import Array, Ptr, Struct, Vector, i32, u8, u16, u32, u64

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
TRACE_CAPACITY = 4096
FAULT_CAPACITY = 1 << 16
FOOTPRINTS = 3  # for each region: of loads, stores and atomics, in the order of cdna.events.Effect

# The upper halves of FLAT addresses that mean LDS and scratch.
SHARED_APERTURE = 0x10000
PRIVATE_APERTURE = 0x20000

SCRATCH_PLANES = 3  # a wave's private memory, then its doubts, then their pedigrees; see stack.py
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
    DOUBTING = 4  # a register holds a value from unwritten LDS
    WATCHED = 8  # the wave is traced for the proof of a hang
    SKIPPING = 16  # s_setvskip
    INDEXING = 32  # s_set_gpr_idx_on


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
    READ_EARLY = 0
    OVERWRITTEN_EARLY = 1
    GLOBAL_BOUNDS = 2
    SCRATCH_BOUNDS = 3
    LDS_BOUNDS = 4
    REGISTER_BOUNDS = 5
    UNWRITTEN_ADDRESS = 6
    UNWRITTEN_BRANCH = 7
    UNWRITTEN_STORE = 8
    TRAP = 9
    RAN_OFF = 10
    MISSING = 11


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
    care: u8
    queue: u8
    event: u8
    scope: u8
    operand: u16  # WAIT: as in its event; BRANCH: the truth that takes it; STOP: a Problem
    site: u64
    target: Ref["Step"]
    touches: RegisterSet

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

    use: u8  # a handler.Use
    twins: u8  # its handler is a function of the Wave alone
    crosses_lanes: u8
    names_conditions: u8  # VCCZ or EXECZ is a source
    beyond: u16  # 1 + the first register that it names beyond the allocation, in cdna.isa's numbering
    extents: Annotated[Array[u8], 4]  # dwords of src0, src1, src2 and vdst, if in vector registers
    named_queue: u8  # that of its encoding, which events give; `queue` is where it is counted
    spare: u8
    reads: RegisterSet
    writes: RegisterSet


class MappedRegion(Struct):
    start: u64
    end: u64
    writable: u32
    tool: u16
    silent: u16  # the runtime's own: no part of an event names it


class Footprint(Struct):
    """The bytes of one region that one thread accessed in one way."""

    bits: Ptr[u8]
    low: u64
    high: u64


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


class Traced(Struct):
    """One executed instruction of a watched wave."""

    site: u64
    lanes: u64
    digest: u64  # of what it left in registers
    low: u64  # the host memory that it touched
    high: u64
    changed: u32  # it changed that memory, and another wave could see it
    opaque: u32  # its operands are not the ones that it names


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
    problem: u16


class ResidentWave(Struct):
    """A resident wave. The large arrays at the end cost no memory until they are used."""

    wave: Wave
    pending: RegisterSet  # what loads have yet to fill
    thread: Ref["EmulatorThread"]
    group: Ref["ResidentWorkgroup"]
    step: Ref[Step]
    executed: u64
    passed: u64  # switch points
    quantum: u32  # switch points left in this turn
    laps: u32  # branches taken since the last switch point
    care: u32
    status: u32
    index: u32
    overlapped: u32  # two loads in flight fill one register
    scratch: u64  # the first of SCRATCH_PLANES
    scratch_doubted: u64  # some doubt has been stored there
    wanted: u64
    barrier_site: u64
    polls: Annotated[Array[u64], 2]
    polled_at: u64
    idle_until: u64  # it counts as waiting until it has passed so many switch points
    traced: u64
    flat_vector_tail: u64  # the FLAT ring's tail at the last vmcnt(0)
    flat_scalar_tail: u64  # and at the last lgkmcnt(0)
    rings: Annotated[Array[Ring], 4]

    doubted: RegisterSet  # registers that differ in the twin
    doubts: Wave  # the twin's registers xor the wave's; only doubted rows are valid
    computed: Annotated[Array[u64], REGISTERS]  # lanes whose doubt went through arithmetic
    origins: Annotated[Array[u64], REGISTERS]  # the site that read the unwritten LDS
    staged: Annotated[Array[Row], 4, RING, DATA_ROWS]  # what a hostile schedule holds back
    trace: Annotated[Array[Traced], TRACE_CAPACITY]


class ResidentWorkgroup(Struct):
    """A resident workgroup."""

    slots: Annotated[Array[Ref[ResidentWave]], MAX_WAVES]
    lds: u64
    twin_lds: u64  # a copy in which unwritten bytes differ; valid once `twinned`
    next_free: Ref["ResidentWorkgroup"]
    turns: u64
    index: u32
    place: u32  # unique among resident workgroups
    garbage: u32
    twinned: u32
    waves: u32
    live: u32  # a bit for each wave
    runnable: u32
    idle: u32  # the waves that only repeat a poll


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
    capacity: u32  # resident workgroups of one thread
    started: u64


class EmulatorThread(Struct):
    """All that one host thread changes."""

    data: Annotated[Array[Row], DATA_ROWS]  # what an instruction stores
    loaded: Annotated[Array[Row], DATA_ROWS]
    doubts: Annotated[Array[Row], DATA_ROWS]  # how either differs in the twin; valid if `doubtful`
    data_doubts: Annotated[Array[Row], DATA_ROWS]  # those of an atomic's data, as it also loads
    pedigrees: Annotated[Array[Row], DATA_ROWS]  # of `doubts` that go to or come from scratch, or 0
    saved: Annotated[Array[Row], DATA_ROWS]
    span: Span
    dispatch: Ref[Dispatch]
    doubtful: u32
    changed: u32  # by the last atomic
    lds_lanes: u64  # of the last FLAT or direct-to-LDS instruction
    footprints: Ptr[Footprint]  # if asked for
    traced: Ref[Traced]  # the instruction now running, if it is watched

    consume: u64
    context: u64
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
    trace_length: u32
    slice: u64  # switch points left for the workgroup at `position`
    turn_start: u64
    passed: u64
    passed_at_change: u64
    executed: u64
    changes: u64  # waves that have started or ended
    finished: u64  # workgroups

    shifted: Step
    fault_count: u64
    twin: Wave
    fault_index: Annotated[Array[u32], 2 * FAULT_CAPACITY]
    faults: Annotated[Array[Occurrence], FAULT_CAPACITY]

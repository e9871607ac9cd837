"""The layout of events: what a wave did, as the emulator emits it and a trace holds it.

A chunk is a run of whole events. An event is one wave instruction: an `Event` header and then `parts`
times a `Part` with its payload. Everything is little-endian and a multiple of 8 bytes long.

Only each wave's own order and the sequence numbers of synchronizing accesses carry meaning. A consumer
is handed events in *causal order*: each wave's events in its own order; nothing that follows a barrier
before every live wave of the workgroup has arrived; and the synchronizing accesses to one address by
rising sequence number. The emulator's order of execution is causal as it stands.
"""

from dataclasses import dataclass
from enum import IntEnum

from cdna.isa.memory import Queue as Queue
from cdna.isa.memory import Scope as Scope
from cdna.native import Struct, i32, u8, u16, u32, u64

VERSION = 1
MOST_PATTERNS = 1 << 16  # in one dispatch


class EventKind(IntEnum):
    START = 0  # a wave's first event; `operand` is the number of waves in its workgroup
    END = 1  # its last
    BARRIER = 2  # it arrived at s_barrier
    WAIT = 3  # s_waitcnt; `operand` is vmcnt | lgkmcnt << 8, where 63 and 15 wait for nothing
    ACCESS = 4  # anything else that a counter counts, even with no part: EXEC = 0, scratch, ds_bpermute
    WRITE_BACK = 5  # buffer_wbl2
    INVALIDATE = 6  # buffer_inv
    SCALAR_WRITE_BACK = 7  # s_dcache_wb
    SCALAR_INVALIDATE = 8  # s_dcache_inv
    # Only for a sink that takes patterns: a ds_read with one or two REPEATED parts, which are left out.
    # `operand` is their pattern, and each half of `sequence` the base of one.
    LDS_READ = 9


class Space(IntEnum):
    """Scratch is private, so its lanes are in no part."""

    LDS = 0
    GLOBAL = 1


class Effect(IntEnum):
    LOAD = 0
    STORE = 1
    UPDATE = 2  # an atomic that returns nothing
    FETCH_UPDATE = 3  # an atomic that returns the old value
    FAILED_EXCHANGE = 4  # the lanes of a compare-exchange that wrote nothing


class AddressForm(IntEnum):
    """How a part gives the address of each lane. Entries of lanes that are off are ignored."""

    STRIDED = 0  # base + lane * stride; no payload
    OFFSETS = 1  # base + payload[lane]; 64 u32
    ABSOLUTE = 2  # payload[lane]; 64 u64
    # Only for a sink that takes patterns, so never in a trace.
    DEFINED = 3  # as OFFSETS, with the lowest at 0; from now on `Part.pattern` stands for them
    REPEATED = 4  # base + the offsets of `Part.pattern`, which had the same lanes and width; no payload


class Event(Struct):
    size: u32  # in bytes, parts and payloads included
    kind: u8
    queue: u8  # for ACCESS and the fences
    scope: u8
    parts: u8
    workgroup: u32  # flat index in the grid, x fastest
    wave: u16  # index in the workgroup
    operand: u16
    site: u64  # the instruction's virtual address in its code object, before loading and patching
    sequence: u64  # of a synchronizing access; 0 for all others, and where the order is causal already


class Part(Struct):
    """The lanes of an instruction that do one thing to one space, `width` bytes each.

    ds_read2 has two parts; so has a FLAT access with LDS and global lanes, a direct-to-LDS load, and a
    compare-exchange that fails in some lanes. Lanes or dwords that fail a range or bounds check are left
    out. A scalar access is lane 0 alone, up to 64 bytes wide.

    The addresses follow, as `form` says. Then, if `has_values`, what a STORE writes: for each dword of
    `width`, rounded up, a row of 64 u32 as in a vector register. A narrow value is in the low bits.
    Values are only compared, so a source that cannot know what a direct-to-LDS load delivers gives a hash
    of each dword's source address instead, and 0 where the range check failed.
    """

    lanes: u64
    base: u64
    stride: i32
    width: u8
    space: u8
    effect: u8
    form: u8
    has_values: u8
    is_disjoint: u8  # with a pattern: no two lanes share a byte
    size: u16  # in bytes, payload included
    pattern: u32


@dataclass(frozen=True)
class Sink:
    """Where one thread's events go: native `void consume(void *context, const u8 *chunk, u64 size)`."""

    consume: int
    context: int
    takes_patterns: bool = False

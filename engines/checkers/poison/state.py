"""The poison of waves, workgroups and threads, and the origins that say where it came from.

Poison is a mask of bits: those in which a value would differ, had its source given something else. Each
poisoned dword has an origin, which holds a `Cause`, the flags below, and the number of a recorded mark.
"""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Any

from cdna import native
from cdna.emulator.core.layout import DATA_ROWS, RegisterSet, ResidentWave, Step
from cdna.emulator.core.reporting import report
from cdna.emulator.observer import Handle
from cdna.emulator.state import Row, Wave
from cdna.native import Array, Struct, function, inline, u32, u64


class Cause(IntEnum):
    """What may be done with a poisoned value. Where origins meet, the greatest is kept."""

    UNWRITTEN = 1 << 28  # it may be copied, as padding is
    ZERO = 2 << 28  # it stands for a missing value, and may be added
    WINNER = 3 << 28  # it is one of several values, and may be tested for equality
    INVALID = 4 << 28


CAUSE = 7 << 28
COMPUTED = 1 << 27  # it has been through arithmetic
ELEMENT = 1 << 26  # it is all of what a narrow load gave
FROM_LDS = 1 << 25  # it is from unwritten LDS
_MARK_NUMBER = 0xFFFF
MARK = 255  # the kind of report that records a mark

CLEAN_ENTRIES = 1 << 10
SCALAR_ROWS = 16  # a scalar load gives lane 0 of this many rows
FILLS = (0x7B7B7B7B, 0xFB7BFB7B, 0)  # large, very negative and least, in every format


class Use(IntEnum):
    ADDRESS = 0
    BRANCH = 1
    STORE = 2
    COPY = 3  # a few bytes of unwritten LDS go to global memory, and may be padding

    @property
    def phrase(self) -> str:
        return ("an address", "a branch", "a result", "a result")[self]


class Transfer(Struct):
    """The poison of the rows that a memory instruction loads or stores."""

    bits: Annotated[Array[Row], SCALAR_ROWS]
    origins: Annotated[Array[Row], SCALAR_ROWS]
    present: u64  # the rows are valid only then
    padding: Annotated[Array[u64], 7]


class _WavePoison(Struct):
    bits: Wave  # of the rows, only those in `poisoned` are valid
    origins: Wave  # valid where there are bits
    poisoned: RegisterSet
    has_scratch_origins: u64


class _GroupPoison(Struct):
    has_bits: u64
    has_origins: u64
    clean: Annotated[Array[u64], CLEAN_ENTRIES]  # patterned accesses whose LDS is known to have no bits


class _ThreadPoison(Struct):
    shadow_wave: Wave
    loaded: Transfer
    stored: Transfer
    filled: Annotated[Array[Row], len(FILLS), 2]  # what a minimum or maximum gives with each fill
    returned: Annotated[Array[Row], DATA_ROWS]  # what an atomic would return without its poison
    left: Annotated[Array[Row], DATA_ROWS]  # and what it would leave in memory
    has_atomic: u64  # those two are valid
    has_run: u64  # the shadow wave has run the current step
    lanes: u64  # EXEC before that step


# LDS and scratch each have a plane of bits and a plane of origins.
HANDLE = Handle(_WavePoison, _GroupPoison, _ThreadPoison, lds_planes=2, scratch_planes=2)


@dataclass(frozen=True)
class Source:
    """A checker's reason to poison values. It takes its kinds of report from `kind` to `kind + 3`."""

    handle: Handle[Any, Any, Any]
    kind: int
    cause: Cause = Cause.INVALID

    def origin(self, slot: ResidentWave, site: u64, detail: u64 = 0, size: u64 = 0, key: u64 = 0) -> u32:
        """Records a mark. A use gets the `detail` and `size` of the first one with its site and `key`."""
        owner = u64(key) << 16 | self.handle.index << 8 | self.kind
        return HANDLE.report(slot, MARK, site, owner, detail, size) | self.cause


@function
def report_use(slot: ResidentWave, step: Step, origin: u32, use: u32) -> None:
    mark = slot.thread.faults[origin & _MARK_NUMBER]
    report(slot, u32(mark.other & 0xFFFF) + use, step.site, mark.site, mark.detail, mark.size)


@inline
def open_transfer(transfer: Transfer, step: Step) -> None:
    if not transfer.present:
        transfer.present = 1
        for row in range(max(u32(step.results), DATA_ROWS)):
            transfer.bits[row], transfer.origins[row] = 0, 0


def greatest(origins: Any, lanes: u64) -> u32:
    origin: u32 = native.reduce("max", native.select(native.unpack(lanes, 64), origins, 0))
    return origin


def as_nan(value: Any) -> Any:
    """The poison that turns a value into NaN in every format of 16 bits or more, which no product hides."""
    return ~value & 0xFF80FF80 | 0x007F007F

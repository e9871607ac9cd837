"""Records the instructions of the waves that the hang checker follows, with their results and memory."""

import ctypes
import struct
from typing import Annotated, Any

from cdna import native
from cdna.emulator.core import sets
from cdna.emulator.core.lanes import read_lanes
from cdna.emulator.core.layout import (
    DATA_ROWS,
    FIRST_SCALAR,
    REGISTERS,
    SCRATCH,
    Action,
    ResidentWave,
    SlowPath,
    Span,
    Step,
)
from cdna.emulator.core.regions import reach
from cdna.emulator.core.reporting import mix
from cdna.emulator.host_memory import host_bytes
from cdna.emulator.observer import Handle
from cdna.emulator.state import ALL_LANES, LANES, Row, active_lanes
from cdna.events import Effect
from cdna.native import Array, Ptr, Struct, boolean, function, inline, u16, u32, u64
from engines.checkers.hang.proof import TraceEntry

CAPACITY = 4096
_TRACED = struct.Struct("<5QI2H")


class Traced(Struct):
    """One executed instruction."""

    site: u64
    lanes: u64
    digest: u64  # of what it left in registers
    low: u64  # the host memory that it touched
    high: u64
    changed: u32  # it changed that memory, and another wave could see it
    opaque: u16  # its operands are not the ones that it names
    elided: u16  # it closes a loop of which some laps were left out


class _Trace(Struct):
    count: u64
    wanted: u64
    spare: u64  # how many instructions may still be left out
    lap: u64  # 1 + the entry of the last backward branch, if no memory was touched since
    entries: Annotated[Array[Traced], CAPACITY]


HANDLE: Handle[_Trace, Any, Any] = Handle(_Trace)


def start(slot: Any, length: int, spare: int = 0) -> None:
    """Traces the next `length` instructions of a wave; 0 stops that.

    Up to `spare` more are left out, in the laps of loops that touch no memory, so that a long pause fits.
    """
    trace = HANDLE.wave_view(slot)
    trace.count, trace.wanted, trace.spare, trace.lap = 0, length, spare, 0
    HANDLE.follow(slot, length > 0)


def entries(slot: Any) -> list[TraceEntry]:
    trace = HANDLE.wave_view(slot)
    data = host_bytes(ctypes.addressof(trace.entries), trace.count * _TRACED.size)
    return list(map(TraceEntry._make, _TRACED.iter_unpack(data)))


def _current(slot: ResidentWave) -> Traced:
    return HANDLE.wave(slot).entries[HANDLE.wave(slot).count]


@inline
def begin_entry(slot: ResidentWave, step: Step) -> None:
    traced = _current(slot)
    traced.site, traced.lanes, traced.changed = step.site, active_lanes(slot.wave), 0
    traced.low, traced.high, traced.elided = ALL_LANES, 0, 0
    traced.opaque = slot.slow_path & (SlowPath.SKIPPING | SlowPath.INDEXING)


@function
def add_access(slot: ResidentWave, span: Span, lanes: u64, effect: u32, stored: Ptr[Row]) -> None:
    thread, traced = slot.thread, _current(slot)
    private = span.space == SCRATCH  # all lanes then count as the first, so that variables stay apart
    offsets = span.offsets - native.iota(u32, LANES) * (thread.dispatch.scratch_size if private else 0)
    low, high = reach(span, offsets, lanes)
    traced.low, traced.high = min(traced.low, low), max(traced.high, high)
    if stored:
        traced.changed |= u32(not private and _would_change(span, stored))
    elif effect != Effect.LOAD:
        traced.changed |= thread.changed


@inline
def _would_change(span: Span, stored: Ptr[Row]) -> boolean:
    old = native.local(Row, DATA_ROWS)
    read_lanes(span.base, span, old)
    significant = u32(0xFFFFFFFF) >> 32 - 8 * min(span.width, 4)
    differing = u64(0)
    for row in range(span.width + 3 >> 2):
        differing |= native.pack((old[row] ^ stored[row]) & significant != 0)
    return differing & span.lanes != 0


@function
def end_entry(slot: ResidentWave, step: Step) -> None:
    trace, traced, digest = HANDLE.wave(slot), _current(slot), u64(0)
    active = native.unpack(u64(ALL_LANES) if step.crosses_lanes else traced.lanes, LANES)
    register = sets.next_member(step.writes, 0)
    while register < REGISTERS:
        if register >= FIRST_SCALAR:
            value = u64(slot.wave.scalars[register - FIRST_SCALAR])
        else:
            lanes = u64(native.select(active, slot.wave.rows[register], 0))
            value = native.reduce("add", mix(lanes << 6 | native.iota(u64, LANES)))
        digest = mix(digest) + value
        register = sets.next_member(step.writes, register + 1)
    traced.digest = digest
    trace.count += 1
    if traced.high or step.action == Action.BARRIER:
        trace.lap = 0
    elif step.action == Action.BRANCH and step.target.site <= step.site:
        if (
            trace.lap
            and trace.entries[trace.lap - 1].site == step.site
            and trace.count - trace.lap <= trace.spare
        ):
            trace.spare -= trace.count - trace.lap
            trace.count, trace.entries[trace.lap - 1].elided = trace.lap, 1
        trace.lap = trace.count
    HANDLE.follow(slot, u64(trace.count != trace.wanted))

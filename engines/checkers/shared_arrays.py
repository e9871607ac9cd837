"""Finds an index that runs out of one `__shared__` array and stays inside the workgroup's LDS.

It needs the layout that our toolchain records. Native code only keeps the lowest and the highest offset of
each instruction. Two things then show an overflow: the two lie in arrays that no pointer chooses between,
or both lie outside every array that the instruction's source line uses.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cdna import native
from cdna.codeobject.shared_arrays import SharedArray, SharedLayout, shared_layout
from cdna.device import Fault
from cdna.emulator.core.layout import ResidentWave, Span, Step
from cdna.emulator.observer import Handle, Observer, Reported, RunningDispatch
from cdna.emulator.state import LANES, Row
from cdna.events import Space
from cdna.native import Array, Ptr, Struct, boolean, function, inline, u32, u64
from engines.faults import CheckerFault, FaultExplainer
from engines.findings import Bytes, Finding, FindingKind

_ENTRIES = 1 << 14  # two for each instruction in 64 KiB of code; beyond that, the first keeps its entry


class Extreme(Struct):
    offset: u32
    workgroup: u32
    wave: u32


class Reach(Struct):
    """What one address of one instruction has reached. ds_read2 and ds_write2 have two."""

    site: u32
    width: u32
    low: Extreme
    high: Extreme


class ThreadRecord(Struct):
    enabled: boolean
    last_wave: u64
    last_step: u64
    count: u32
    used: Annotated[Array[u32], _ENTRIES]
    entries: Annotated[Array[Reach], _ENTRIES]


HANDLE: Handle[Any, Any, ThreadRecord] = Handle(thread_record=ThreadRecord)


@dataclass(frozen=True, kw_only=True)
class SharedOverflow(CheckerFault):
    array: SharedArray
    offset: int
    size: int
    other: SharedArray | None  # where it landed

    def finding(self, explainer: FaultExplainer) -> Finding:
        array = self.array
        side = "before the start" if self.offset < array.start else "past the end"
        extent = f", which has {array.size:,} bytes" if array.size else ""
        landing = f", and lands in {self.other.name}" if self.other else ""
        message = f"The access lies {side} of the __shared__ array {array.name}{extent}{landing}."
        memory = Bytes(buffer=array.name, start=self.offset - array.start, size=self.size)
        return explainer.finding(self, FindingKind.OUT_OF_BOUNDS, message, space="lds", bytes=memory)


@function
def _extend(slot: ResidentWave, step: Step, span: Span, lanes: u64, index: u32) -> None:
    record = HANDLE.thread(slot.thread)
    entry, active = record.entries[index], native.unpack(lanes, LANES)
    low = native.reduce("min", native.select(active, span.offsets, 0xFFFFFFFF))
    high = native.reduce("max", native.select(active, span.offsets, 0))
    first = entry.site == 0
    if first:
        entry.site, entry.width = step.site, span.width
        record.used[record.count] = index
        record.count += 1
    if entry.site == step.site:
        for extreme, offset, further in (
            (entry.low, low, low < entry.low.offset),
            (entry.high, high, high > entry.high.offset),
        ):
            if first or further:
                extreme.offset, extreme.workgroup, extreme.wave = offset, slot.group.index, slot.index


class _SharedArrays(Observer):
    def monitor(self, run: RunningDispatch) -> None:
        layout = shared_layout(run.program.code, run.program.kernel.name)
        fixed = run.program.kernel.descriptor.group_segment_fixed_size
        if len(layout.arrays) > 1 and all(
            each.start + each.size <= fixed for each in layout.arrays if each.size
        ):
            for thread in run.threads:
                HANDLE.thread_view(thread).enabled = True

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        record = HANDLE.thread(slot.thread)
        if record.enabled and span.space == Space.LDS and lanes and not step.probe:
            again = record.last_wave == native.address(slot) and record.last_step == slot.executed
            record.last_wave, record.last_step = native.address(slot), slot.executed
            index = u32(step.site >> 2 & ~1 | u32(again and step.pieces == 2)) % _ENTRIES
            entry = record.entries[index]
            outside = (
                native.pack(span.offsets - entry.low.offset > entry.high.offset - entry.low.offset) & lanes
            )
            if native.unlikely(outside != 0 or entry.site == 0):
                _extend(slot, step, span, lanes, index)

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        sites: dict[int, list[Any]] = {}
        for record in map(HANDLE.thread_view, run.threads):
            for entry in (record.entries[index] for index in record.used[: record.count]):
                sites.setdefault(entry.site, []).append(entry)
        layout = shared_layout(run.program.code, run.program.kernel.name)
        return [fault for site, entries in sites.items() if (fault := _overflow(run, layout, site, entries))]


def _overflow(run: RunningDispatch, layout: SharedLayout, site: int, entries: list[Any]) -> Fault | None:
    def group_at(offset: int) -> int | None:
        return array.group if (array := layout.at(offset)) else None

    inside = [entry for entry in entries if layout.at(entry.low.offset) or layout.at(entry.high.offset)]
    if not inside:  # the compiler also keeps private arrays in LDS
        return None
    frames = run.program.code.frames(site)
    named = {group for line, group in layout.lines if frames and line == frames[0].line != 0}
    for entry in inside:
        low, high = entry.low, entry.high
        # The compiler joins neighbouring variables into one wide access only at a fixed address.
        array, last = layout.at(high.offset), high.offset + entry.width - 1
        if array and low.offset != high.offset and array.group != group_at(last):
            return _fault(run, layout, entry, array, high, array.start + array.size)
        if group_at(low.offset) != group_at(high.offset):
            upwards = layout.at(low.offset) and (
                group_at(low.offset) in named or group_at(high.offset) not in named
            )
            start, stray = (low, high) if upwards else (high, low)
            return _fault(run, layout, entry, layout.at(start.offset), stray)
    allowed = named | {group for line, group in layout.lines if not line}
    # An instruction that the compiler merged from several has the line of one of them.
    reached = {
        group_at(end.offset + byte)
        for each in entries
        for end in (each.low, each.high)
        for byte in range(each.width)
    }
    if named and allowed.isdisjoint(reached):
        stray = inside[0].low
        meant = min(
            (each for each in layout.arrays if each.group in named),
            key=lambda each: max(each.start - stray.offset, stray.offset - each.start - each.size),
        )
        return _fault(run, layout, inside[0], meant, stray)
    return None


def _fault(
    run: RunningDispatch,
    layout: SharedLayout,
    entry: Any,
    array: SharedArray | None,
    stray: Any,
    offset: int | None = None,
) -> Fault:
    assert array is not None
    offset = stray.offset if offset is None else offset
    return SharedOverflow(
        site=entry.site,
        workgroup=run.launch.workgroup_at(stray.workgroup),
        wave=stray.wave,
        array=array,
        offset=offset,
        size=stray.offset + entry.width - offset,
        other=layout.at(offset),
    )


CHECKER = _SharedArrays(HANDLE)

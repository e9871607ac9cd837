"""Finds the allocation of each global address, tells observers of accesses, and keeps the footprint."""

from collections.abc import Callable

from cdna import native
from cdna.emulator.core import locking, shadow_memory
from cdna.emulator.core.lanes import offsets_of
from cdna.emulator.core.layout import (
    FOOTPRINTS,
    SCRATCH,
    Dispatch,
    EmulatorThread,
    Footprint,
    MappedRegion,
    ResidentWave,
    Span,
    Step,
)
from cdna.emulator.core.reporting import add_part, mix
from cdna.emulator.installed import observers
from cdna.emulator.state import LANES, Row
from cdna.events import Effect, Space
from cdna.native import Ptr, Vector, boolean, function, inline, u8, u32, u64

BACKUP_PAGE = 4096
_SPIN_LENGTH = 8  # switch points from one poll to the next, at most
_REACH = 1 << 29  # of a span around its first lane, so that offsets stay positive in 32 bits


@function
def find_region(dispatch: Dispatch, step: Step, address: u64) -> MappedRegion:
    """The region that holds an address, or null."""
    if step.region < dispatch.region_count:
        last = dispatch.regions[step.region]
        if last.start <= address < last.end:
            return last
    low, high = u64(0), dispatch.region_count
    while low < high:
        middle = low + high >> 1
        region = dispatch.regions[middle]
        if address < region.start:
            high = middle
        elif address >= region.end:
            low = middle + 1
        else:
            step.region = middle
            return region
    return native.at(MappedRegion, 0)


@function
def next_span(slot: ResidentWave, step: Step, span: Span, writes: boolean) -> boolean:
    """Moves the next lanes that share a region out of `span.remaining`, and drops those that have none."""
    addresses = native.pointer(u64, native.field_pointer(span, "addresses"))
    while span.remaining:
        first = addresses[native.trailing_zeros(span.remaining)]
        region = find_region(slot.thread.dispatch, step, first)
        end = region.end if region else u64(0)
        if native.unlikely(end & 3) and span.width == 4 and (step.atomic or not writes):
            end = end + 3 & ~3  # atomics on narrower types work on the whole dword; checkers see the overhang
        if first + span.width <= end and region and (region.writable or not writes):
            low = first - min(first - region.start, _REACH)
            high = min(end, first + _REACH) - span.width
            span.lanes = native.pack(span.addresses - low <= high - low) & span.remaining
            span.remaining &= ~span.lanes
            span.base, span.region, span.space = low & ~3, region, Space.GLOBAL
            span.offsets, span.readable = u32(span.addresses) - u32(span.base), region.end - span.base
            return True
        miss(slot, step, span.remaining & -span.remaining, first, span.width)
        span.remaining &= span.remaining - 1
    return False


@function
def miss(slot: ResidentWave, step: Step, lanes: u64, address: u64, width: u32) -> None:
    """A lane has a global address that it may not access."""
    for observer in observers():
        observer.bad_address(slot, step, Space.GLOBAL, lanes, address, width)


@inline
def clip_to_scratch(slot: ResidentWave, step: Step, span: Span, offsets: Vector, lanes: u64) -> None:
    """Makes a span of the lanes that stay in their private memory."""
    size = slot.thread.dispatch.scratch_size
    outside = lanes if size < span.width else native.pack(offsets > size - span.width) & lanes
    if native.unlikely(outside):
        first = offsets[native.trailing_zeros(outside)]
        for observer in observers():
            observer.bad_address(slot, step, SCRATCH, outside, first, span.width)
    span.offsets = offsets + native.iota(u32, LANES) * size
    span.readable = 0
    span.base, span.space, span.lanes = slot.scratch, SCRATCH, lanes & ~outside


@inline
def announce(
    slot: ResidentWave,
    step: Step,
    span: Span,
    lanes: u64,
    effect: u32,
    values: Ptr[Row] | None = None,
    describe: Callable[..., None] = add_part,
    has_part: boolean = True,
) -> None:
    """Tells the sink and the observers of an access. A store is announced before it is made."""
    thread, stored = slot.thread, native.pointer(Row, 0 if values is None else values)
    is_heard = has_part and thread.consume != 0 and span.space != SCRATCH
    if is_heard and (span.space == Space.LDS or not span.region.silent):
        describe(thread, span, lanes, effect, stored)
    if native.unlikely(native.address(thread.footprints)) and span.space == Space.GLOBAL:
        region = native.pointer(MappedRegion, span.region) - thread.dispatch.regions
        _mark(thread.footprints[FOOTPRINTS * region + min(effect, Effect.UPDATE)], span, lanes)
    if effect == Effect.STORE and native.unlikely(native.address(thread.dispatch.backups)):
        back_up(thread, span)
    for observer in observers():
        observer.access(slot, step, span, lanes, effect, stored)


@function
def back_up(thread: EmulatorThread, span: Span) -> None:
    """Copies each page of a region that a span is the first to write. See undo.py."""
    if span.space != Space.GLOBAL or span.region.tool:
        return
    region = span.region
    backup = thread.dispatch.backups + (native.pointer(MappedRegion, region) - thread.dispatch.regions)
    for ends in (span.offsets, span.offsets + (span.width - 1)):
        pages: Vector = (u64(ends) + (span.base - region.start)) // BACKUP_PAGE
        lanes = span.lanes
        while lanes:
            page = pages[native.trailing_zeros(lanes)]
            lanes &= native.pack(pages != page)
            copy = native.pointer(u8, native.atomic_load(backup))
            if not copy or not native.atomic_load(copy + (2 * (region.end - region.start) + page)):
                locking.acquire(thread)
                _copy_page(thread.dispatch, region, backup, page)
                locking.release(thread)


@function
def _copy_page(dispatch: Dispatch, region: MappedRegion, backup: Ptr[u64], page: u64) -> None:
    size, first = region.end - region.start, page * BACKUP_PAGE
    if not backup[0]:
        backup[0] = native.external("calloc", u64, 2 * size + size // BACKUP_PAGE + 1, 1)
    copy, count = native.pointer(u8, backup[0]), min(size - first, BACKUP_PAGE)
    if not copy:
        dispatch.backup_failed = 1
    elif not copy[2 * size + page]:
        native.copy(copy + first, region.start + first, count)
        if mask := shadow_memory.place_of(region.shadow, region.start + first):
            native.copy(copy + size + first, mask, count)
        native.atomic("xchg", copy + (2 * size + page), 1)


def reach(span: Span, offsets: Vector, lanes: u64) -> tuple[u64, u64]:
    """The start and the end of the host memory that some lanes of a span access."""
    active = native.unpack(lanes, LANES)
    low = span.base + native.reduce("min", native.select(active, offsets, 0xFFFFFFFF))
    return low, span.base + native.reduce("max", native.select(active, offsets, 0)) + span.width


@function
def _mark(footprint: Footprint, span: Span, lanes: u64) -> None:
    start = span.region.start
    low, high = reach(span, span.offsets, lanes)
    if not footprint.bits:
        size = (span.region.end - start >> 3) + 32
        footprint.bits = native.pointer(u8, native.external("calloc", u64, size, 1))
        footprint.low, footprint.high = low - start, high - start
    footprint.low, footprint.high = min(footprint.low, low - start), max(footprint.high, high - start)
    while lanes and footprint.bits:
        offset = span.base + offsets_of(span)[native.trailing_zeros(lanes)] - start
        lanes &= lanes - 1
        for done in range(0, span.width, 32):
            place = footprint.bits + (offset + done >> 3)
            bits = (u64(1) << min(span.width - done, 32)) - 1 << (offset & 7)
            native.store(place, native.load(u64, place) | bits)


@function
def next_edge(footprint: Footprint, start: u64, touched: boolean) -> u64:
    """The first byte from `start` on that was, or was not, touched; `high` if there is none."""
    while start < footprint.high:
        word = native.load(u64, footprint.bits + 8 * (start >> 6))
        word = (word if touched else ~word) >> (start & 63)
        if word:
            return min(start + native.trailing_zeros(word), footprint.high)
        start = (start | 63) + 1
    return footprint.high


@function
def list_ranges(footprint: Footprint, edges: Ptr[u64], capacity: u64) -> u64:
    """Takes up to `capacity` starts and stops off a footprint, and frees it with the last."""
    count = u64(0)
    while count < capacity and footprint.bits:
        edges[count] = next_edge(footprint, footprint.low, True)
        footprint.low = next_edge(footprint, edges[count], False)
        edges[count + 1] = footprint.low
        count += 2
        if footprint.low == footprint.high:
            native.external("free", None, native.address(footprint.bits))
            footprint.bits = native.pointer(u8, 0)
    return count


@inline
def notice_poll(slot: ResidentWave, step: Step, span: Span, value: u32) -> None:
    """Ends the turn of a wave that reads the same value from the same flag again.

    A tool's memory and repeats within one switch point do not count, so probes leave the order alone.
    """
    if step.polls and span.space == Space.GLOBAL and not span.region.tool and slot.polled_at != slot.passed:
        key = mix(span.base + offsets_of(span)[native.trailing_zeros(span.lanes)]) + value
        slot.idle_until = 0
        if (key == slot.polls[0] or key == slot.polls[1]) and not (step.atomic and slot.thread.changed):
            slot.idle_until, slot.quantum = slot.passed + _SPIN_LENGTH, 0
        slot.polls[1], slot.polls[0] = slot.polls[0], key
        slot.polled_at = slot.passed

"""Probe code for what a wave knows of its workgroup's accesses to global memory, where their paths differ.

A wave has three tables at `{known}`. Each has four numbers for every wave, so one lane takes one: the last
operation covered on each counter, by its code, and in the first place the last scalar store written back.
Waves pool their tables at each barrier, by atomic maximum in a place that alternates with the clock. There
an entry has the workgroup as its high half, so what an earlier workgroup left does not count.
"""

from enum import IntEnum

from cdna.events import Space
from cdna.isa.memory import MemoryOperation
from engines.inline_shadow import layout, progress
from engines.inline_shadow.cells import WAIT
from engines.inline_shadow.flights import CompletionCounter
from engines.inline_shadow.layout import TABLE_BYTES, Shadow
from engines.patching import report_buffer
from engines.sites import Site


class ClockTable(IntEnum):
    DONE = 0  # what is complete
    SCALAR_CACHE = 1  # what was, when that cache was last invalidated
    L1 = 2


# All lanes, each with the offset of its entry in `{cell}`.
_EVERY_ENTRY = [
    "s_mov_b64 exec, -1",
    "v_mbcnt_lo_u32_b32 {cell}, -1, 0",
    "v_mbcnt_hi_u32_b32 {cell}, -1, {cell}",
    "v_lshlrev_b32 {cell}, 2, {cell}",
]


def _own(verb: str, table: ClockTable, entry: str = "{cell}") -> list[str]:
    place = f"{entry}, {{book}}, {{known}} offen offset:{table * TABLE_BYTES}"
    return [f"buffer_{verb}_dword {{c[0]}}, {place} sc1", WAIT]


def begin() -> list[str]:
    lines = [
        "s_and_b32 {known}, {who}, 15",
        f"s_mul_i32 {{known}}, {{known}}, {len(ClockTable) * TABLE_BYTES}",
        "s_add_u32 {known}, {known}, {slot_rows}",
        f"s_sub_u32 {{known}}, {{known}}, {layout.OWN_TABLES}",
    ]
    lines += [*_EVERY_ENTRY, "v_mov_b32 {c[0]}, 0"]
    return lines + [line for table in ClockTable for line in _own("store", table)]


def note_own(shadow: Shadow) -> list[str]:
    """Brings the wave's entries about itself up to date. They never cover the highest number that a key can
    hold, which stands for all later operations too.
    """
    counters, limit = shadow.counters[Space.GLOBAL], (1 << shadow.operation_bits) - 2
    lines = [*progress.retire(CompletionCounter.VECTOR, None)] if CompletionCounter.VECTOR in counters else []
    numbers = {0: "{flushed}"} if shadow.paths.scalar_writes else {}
    numbers |= {counter.code: f"{{retired{counter}}}" for counter in counters}
    for place in range(4):
        lines.append(f"s_min_u32 {{k[0]}}, {numbers.get(place, 0)}, {limit}")
        lines += ["s_min_u32 {k[0]}, {k[0]}, {drained}"] * (
            place == CompletionCounter.FLAT and place in numbers
        )
        lines.append(f"v_mov_b32 {{c[{place}]}}, {{k[0]}}")
    return [
        *lines,
        "s_and_b32 {k[0]}, {who}, 15",
        "s_lshl4_add_u32 {k[0]}, {k[0]}, {known}",
        "buffer_store_dwordx4 {c[0:3]}, off, {book}, {k[0]} sc1",
        WAIT,
    ]


def _shared(shadow: Shadow) -> list[ClockTable]:
    """In tgsplit mode one wave's invalidation does nothing for another."""
    return [ClockTable.DONE] + [ClockTable.SCALAR_CACHE] * (
        shadow.paths.scalar_reads and not shadow.paths.is_split
    )


_POOL = [
    *_EVERY_ENTRY,
    "v_lshlrev_b32 {row}, 1, {cell}",
    "s_and_b32 {k[0]}, {clock}, 1",
    f"s_mul_i32 {{k[0]}}, {{k[0]}}, {4 * TABLE_BYTES}",
    "s_add_u32 {k[0]}, {k[0]}, {slot_rows}",
    f"s_sub_u32 {{k[0]}}, {{k[0]}}, {layout.SHARED_TABLES}",
]


def _pooled(table: ClockTable) -> str:
    return f"{{row}}, {{book}}, {{k[0]}} offen offset:{2 * table * TABLE_BYTES}"


def give(shadow: Shadow) -> list[str]:
    """Before a barrier or the wave's end, when the clock has been raised."""
    lines = ["s_mov_b64 exec, 1", *note_own(shadow), *_POOL]
    lines.append(f"v_lshrrev_b32_e64 {{c[1]}}, {report_buffer.WAVE_BITS}, {{who}}")
    for table in _shared(shadow):
        lines += [*_own("load", table), f"buffer_atomic_umax_x2 {{c[0:1]}}, {_pooled(table)}", WAIT]
    return lines


def take(shadow: Shadow) -> list[str]:
    """After a barrier."""
    lines = [*_POOL]
    for table in _shared(shadow):
        lines += [f"buffer_load_dword {{c[0]}}, {_pooled(table)} sc1", WAIT, *_own("store", table)]
    return lines


def fence(site: Site, shadow: Shadow) -> list[str]:
    """What a cache operation adds."""
    if site.access is None:
        return []
    operation, paths = site.access.operation, shadow.paths
    if operation is MemoryOperation.SCALAR_WRITE_BACK and paths.scalar_writes:
        # The other waves' scalar stores; the wave's own count once the write-back is complete.
        return [
            *_EVERY_ENTRY,
            "v_and_b32 {cell}, -16, {cell}",
            f"v_add_u32 {{row}}, {4 * CompletionCounter.SCALAR.code}, {{cell}}",
            *_own("load", ClockTable.DONE, "{row}"),
            *_own("store", ClockTable.DONE),
        ]
    if operation is MemoryOperation.SCALAR_INVALIDATE and paths.scalar_reads:
        table = ClockTable.SCALAR_CACHE
    elif operation is MemoryOperation.INVALIDATE and site.access.scope and paths.is_split:
        table = ClockTable.L1
    else:
        return []
    return [*_EVERY_ENTRY, *note_own(shadow), *_own("load", ClockTable.DONE), *_own("store", table)]

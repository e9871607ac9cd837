"""Probe code that counts a wave's operations, and how many of them the kernel's own waits have retired.

Each counter that a key may name has `{issuedN}` and `{retiredN}`. In global memory a FLAT access also needs
vmcnt(0), which `{drained}` follows. Of the scalar operations, `{flushing}` are under an s_dcache_wb, and
`{flushed}` under one that is complete.
"""

from cdna.events import Space
from cdna.isa import wait_of
from cdna.isa.memory import MemoryOperation
from engines.inline_shadow import layout
from engines.inline_shadow.flights import CAPACITIES, CompletionCounter, counter_of, left_by
from engines.inline_shadow.layout import Shadow
from engines.patching import report_buffer
from engines.sites import Site

_DRAIN = f"s_mov_b32 {{drained}}, {{issued{CompletionCounter.FLAT}}}"
_FLUSH = "s_mov_b32 {flushed}, {flushing}"


def _counters(shadow: Shadow) -> list[CompletionCounter]:
    return sorted(shadow.counters[Space.LDS] | shadow.counters[Space.GLOBAL])


def _drains(shadow: Shadow) -> bool:
    return CompletionCounter.FLAT in shadow.counters[Space.GLOBAL]


def state(shadow: Shadow) -> list[str]:
    """The scalars, which start at 0."""
    names = [f"{kind}{counter}" for counter in _counters(shadow) for kind in ("issued", "retired")]
    return names + ["drained"] * _drains(shadow) + ["flushing", "flushed"] * shadow.paths.scalar_writes


def count(site: Site, shadow: Shadow, times: int = 1) -> list[str]:
    """`times` is the size of the site's group."""
    lines: list[str] = []
    for counter in _counters(shadow):
        # Scalar operations retire all at once, so only those that a key may name need a number.
        if counter_of(site, shadow.sites) is counter:
            is_needed = counter is not CompletionCounter.SCALAR or site.address in shadow.touches
            lines += [f"s_add_u32 {{issued{counter}}}, {{issued{counter}}}, {times}"] * is_needed
        elif (left := left_by(site, counter)) is not None:
            lines += retire(counter, left)
    if wait := wait_of(site.instruction):
        lines += [_DRAIN] * (_drains(shadow) and not wait.vmcnt)
        lines += [_FLUSH] * (shadow.paths.scalar_writes and not wait.lgkmcnt)
    elif (
        shadow.paths.scalar_writes
        and site.access
        and site.access.operation is MemoryOperation.SCALAR_WRITE_BACK
    ):
        lines.append(f"s_mov_b32 {{flushing}}, {{issued{CompletionCounter.SCALAR}}}")
    return lines


def finish(shadow: Shadow) -> list[str]:
    """The end of a wave completes everything."""
    lines = [line for counter in _counters(shadow) for line in retire(counter, 0)]
    return lines + [_DRAIN] * _drains(shadow) + [_FLUSH] * shadow.paths.scalar_writes


def retire(counter: CompletionCounter, left: int | None) -> list[str]:
    """All but the `left` latest operations are complete; by default, all that the counter cannot hold."""
    left = CAPACITIES.get(counter) if left is None else left
    issued, retired = f"{{issued{counter}}}", f"{{retired{counter}}}"
    if not left:
        return [] if left is None else [f"s_mov_b32 {retired}, {issued}"]
    return [
        f"s_sub_u32 {{k[0]}}, {issued}, {retired}",
        f"s_min_u32 {{k[0]}}, {{k[0]}}, {left}",
        f"s_sub_u32 {retired}, {issued}, {{k[0]}}",
    ]


def publication(into: str) -> list[str]:
    """The offset of wave 0's publication for the present clock."""
    return [
        f"s_and_b32 {into}, {{clock}}, 1",
        f"s_mul_i32 {into}, {into}, {layout.PUBLICATION_BYTES << report_buffer.WAVE_BITS}",
        f"s_add_u32 {into}, {into}, {{slot_rows}}",
        f"s_sub_u32 {into}, {into}, {layout.PUBLISHED}",
    ]


def publish(shadow: Shadow) -> list[str]:
    """Tells the other waves what this one has retired in LDS. They read it after the barrier, and the next
    publication goes to the other place.
    """
    counters = shadow.counters[Space.LDS]
    if not shadow.lingers:
        return []
    lines = ["s_mov_b32 {r[0]}, {clock}"]
    for counter in (CompletionCounter.DS, CompletionCounter.VECTOR, CompletionCounter.FLAT):
        lines += retire(counter, None) if counter in counters else []
        lines.append(
            f"s_mov_b32 {{r[{counter}]}}, " + (f"{{retired{counter}}}" if counter in counters else "0")
        )
    return [
        *lines,
        *publication("{k[0]}"),
        "s_and_b32 {k[1]}, {who}, 15",
        "s_lshl4_add_u32 {k[0]}, {k[1]}, {k[0]}",
        "s_buffer_store_dwordx4 {r}, {book}, {k[0]} glc",
        "s_waitcnt lgkmcnt(0)",
        "s_dcache_wb",
        "s_waitcnt lgkmcnt(0)",
    ]


# What every wave had retired at the last barrier is *settled*. `{settled}` is the number that takes the
# latest such operations, at the top of a register, to the lowest values.
_SETTLED_WINDOW = 256
SINCE_SETTLED = f"v_lshl_add_u32 $, $, {32 - layout.COUNTER_SHIFT}, {{settled}}"
_SETTLED_PLACE = [
    "s_and_b32 {k[0]}, {clock}, 1",
    "s_lshl3_add_u32 {k[0]}, {k[0]}, {slot_rows}",
    f"s_sub_u32 {{k[0]}}, {{k[0]}}, {layout.SETTLED}",
]


def offer_settled(shadow: Shadow) -> list[str]:
    """Before `publish`, which waits for it. The maximum of the inverted counts is their minimum."""
    return [
        *_SETTLED_PLACE,
        f"s_not_b32 {{r[0]}}, {{retired{shadow.settling}}}",
        "s_mov_b32 {r[1]}, {clock}",
        "s_buffer_atomic_umax_x2 {r[0:1]}, {book}, {k[0]}",
    ]


def learn_settled(shadow: Shadow) -> list[str]:
    """After a barrier."""
    return [
        *_SETTLED_PLACE,
        "s_buffer_load_dword {r[0]}, {book}, {k[0]} glc",
        "s_waitcnt lgkmcnt(0)",
        f"s_add_u32 {{r[0]}}, {{r[0]}}, {_SETTLED_WINDOW}",
        f"s_lshl_b32 {{settled}}, {{r[0]}}, {32 - shadow.operation_bits}",
    ]


def none_settled(shadow: Shadow) -> list[str]:
    return [f"s_mov_b32 {{settled}}, {_SETTLED_WINDOW - 1 << 32 - shadow.operation_bits}"]


def settled_limit(shadow: Shadow, into: str) -> str:
    """After SINCE_SETTLED, the latest settled operations are below this."""
    return f"s_mov_b32 {into}, {_SETTLED_WINDOW << 32 - shadow.operation_bits}"

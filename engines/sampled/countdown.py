"""Probe code that counts down to a wave's next watched access, once for LDS and once for all other memory.

The gaps between watched accesses come from the steps of `plan`. For each space, `{skips}` has what is left of
the present gap. `{course}` has the offset of each space's next step, and then the sum of all gaps in 64 bits.
"""

from collections.abc import Collection

from cdna.events import Space
from engines.patching import report_buffer
from engines.sampled import plan
from patcher.probes import sgprs

TEMPORARIES = {"step": sgprs(4)}
STATE = {"skips": sgprs(2), "course": sgprs(4)}
RANDOM = "{step[3]}"  # after `fetch` and a wait


def name_of(space: Space) -> str:
    return f"{{skips[{space:d}]}}"


def begin(plan_at: int) -> list[str]:
    """Loads the wave's start."""
    return [
        f"s_and_b32 {{k[0]}}, {{who}}, {plan.WAVES - 1}",
        f"s_lshl_b32 {{k[0]}}, {{k[0]}}, {plan.START_SHIFT}",
        f"s_add_u32 {{k[0]}}, {{k[0]}}, {plan_at + plan.STARTS}",
        "s_buffer_load_dwordx4 {course}, {book}, {k[0]}",
        f"s_buffer_load_dwordx2 {{skips}}, {{book}}, {{k[0]}} offset:{plan.SKIPS}",
        f"s_buffer_load_dwordx2 {{own}}, {{book}}, {{k[0]}} offset:{plan.OWN}",
        "s_waitcnt lgkmcnt(0)",
    ]


def end(spaces: Collection[Space]) -> list[str]:
    """Adds the wave's accesses to the report's count, and writes back its marks."""
    return [
        *(f"s_sub_u32 {{course[2]}}, {{course[2]}}, {name_of(space)}" for space in sorted(spaces)),
        f"s_buffer_atomic_add_x2 {{course[2:3]}}, {{book}}, {report_buffer.ACCESSES}",
        "s_waitcnt lgkmcnt(0)",
        "s_dcache_wb",
    ]


def fetch(space: Space) -> str:
    return f"s_buffer_load_dwordx4 {{step}}, {{book}}, {{course[{space:d}]}}"


def advance(space: Space) -> list[str]:
    """Counts the watched access, and sets SCC if the next is in the same group.

    A gap is kept as its negative. With no host attached it is then 2^32, and the wave watches no more.
    """
    skip = name_of(space)
    return [
        f"s_buffer_atomic_add {{step[2]}}, {{book}}, {report_buffer.ENGINE_COUNTER}",
        f"s_mov_b32 {{course[{space:d}]}}, {{step[1]}}",
        "s_sub_u32 {course[2]}, {course[2]}, {step[0]}",
        f"s_sub_u32 {skip}, {skip}, {{step[0]}}",
    ]

"""The table of watchpoints, and the probe code that checks one access against it and then enters it.

A watchpoint is never removed. It has its *generation*: how many barriers its wave had passed or, in a kernel
with flags, a count that its workgroup raises before each write of a flag and after each barrier. While that
still holds, nothing can have ordered its access before the one that finds it. A watchpoint is stored in
three parts that carry one stamp, so a torn one is ignored, like a stale one. That of a store has its value.
"""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from cdna.isa import MemoryAccess
from engines.patching import report_buffer
from engines.patching.operands import only_if
from engines.patching.report_buffer import WAVE_BITS
from engines.sampled.uses import CONFLICTS, WatchUse, has_value, use_of
from engines.sites import Site
from patcher.probes import sgprs, vgprs

# After the report come the generations, which workgroups may share, and then a table of watchpoints for
# each use, so that a read does not displace a write. Each part of a watchpoint is three dwords and the
# stamp: the address and the wave; the word, the generation and the value's last dword; and its first three.
# Then comes the ballot, by which one of the lanes that share the watchpoint is chosen.
_GENERATION_BITS = 10
_WATCHPOINTS = 1 << 16  # a 16-bit addition takes the hash modulo this
_WATCHPOINT_SHIFT = 6
_SECOND, _THIRD, _BALLOT = 16, 32, 48
_WIDEST_GRANULE_SHIFT = 4
GENERATION_BYTES = 4 << _GENERATION_BITS
_TABLE_SHIFT = _WATCHPOINTS.bit_length() - 1 + _WATCHPOINT_SHIFT
TABLE_BYTES = GENERATION_BYTES + (len(WatchUse) << _TABLE_SHIFT)

# The word of an access has its site's index, whether it has a value, its width less one, the uses that
# conflict with it, and its own.
SITE_SHIFT, _VALUE_BIT, _WIDTH_SHIFT, _CONFLICTS_SHIFT = 15, 14, 8, 4
_WIDTH_BITS = _VALUE_BIT - _WIDTH_SHIFT
_OUR_WIDTH = f"s_bfe_u32 {{k[0]}}, {{word}}, {_WIDTH_BITS << 16 | _WIDTH_SHIFT}"

TEMPORARIES = {
    "w": vgprs(8),
    "ours": vgprs(4),
    "theirs": vgprs(4),
    "vote": vgprs(2),
    "slot": vgprs(),
    "x": vgprs(),
    "hit": sgprs(2),
    "word": sgprs(),
    "stamp": sgprs(),
    "turn": sgprs(),
    "conflicting": sgprs(),
    "table": sgprs(),
}


def width_of(access: MemoryAccess) -> int:
    return access.lds_width or access.width


def word_of(site: Site, index: int, present: WatchUse) -> int:
    """`present` has all the uses of the kernel."""
    use = use_of(site)
    assert site.access is not None and use is not None
    word = index << SITE_SHIFT | has_value(site) << _VALUE_BIT | width_of(site.access) - 1 << _WIDTH_SHIFT
    return word | int(CONFLICTS[use] & present) << _CONFLICTS_SHIFT | int(use)


class Mix(NamedTuple):
    """What accesses a kernel has."""

    uses: WatchUse
    granule: int  # as a shift. Accesses that overlap must share a watchpoint, so it is as wide as the widest

    @staticmethod
    def of(sites: Collection[Site]) -> Mix:
        widest = max((width_of(site.access) for site in sites if site.access), default=1)
        uses = WatchUse(sum({use_of(site) or 0 for site in sites}))
        return Mix(uses, min((widest - 1).bit_length(), _WIDEST_GRANULE_SHIFT))


_OWN_GENERATION = [
    f"s_bfe_u32 {{k[0]}}, {{who}}, {_GENERATION_BITS << 16 | WAVE_BITS}",
    "s_lshl2_add_u32 {k[0]}, {k[0]}, {generations}",
]
NEXT_GENERATION = [
    *_OWN_GENERATION,
    "s_mov_b32 {k[1]}, 1",
    "s_buffer_atomic_add {k[1]}, {book}, {k[0]}",
    "s_waitcnt lgkmcnt(0)",
]


def watch(granule: int, *, has_flags: bool, has_values: bool) -> list[str]:
    """For the access in `{at}`, `{lanes}`, `{word}` and `{ours}`, with a `{stamp}` that no other has."""
    compare = _COMPARE if has_values else []
    return [
        *_place(granule),
        *([*_OWN_GENERATION, "s_buffer_load_dword {generation}, {book}, {k[0]} glc"] if has_flags else ()),
        f"s_bfe_u32 {{conflicting}}, {{word}}, {len(WatchUse) << 16 | _CONFLICTS_SHIFT}",
        "s_cbranch_scc0 set",
        "next_use:",
        "s_ff1_i32_b32 {table}, {conflicting}",
        "s_bitset0_b32 {conflicting}, {table}",
        f"s_lshl_b32 {{table}}, {{table}}, {_TABLE_SHIFT}",
        "buffer_load_dwordx4 {w[0:3]}, {slot}, {book}, {table} offen sc1",
        f"buffer_load_dwordx4 {{w[4:7]}}, {{slot}}, {{book}}, {{table}} offen offset:{_SECOND} sc1",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        *_keep_conflicting(has_flags),
        *compare,
        *_REPORT,
        "checked:",
        "s_cmp_eq_u32 {conflicting}, 0",
        "s_cbranch_scc0 next_use",
        *_set(has_values),
    ]


def _place(granule: int) -> list[str]:
    return [
        f"v_lshrrev_b32 {{slot}}, {granule}, {{at[0]}}",
        "v_mul_u32_u24 {x}, 0x9e3779, {at[1]}",
        "v_add_u16 {slot}, {slot}, {x}",
        "s_mov_b32 {k[0]}, {watchpoints}",
        f"v_lshl_add_u32 {{slot}}, {{slot}}, {_WATCHPOINT_SHIFT}, {{k[0]}}",
        # The bits of 2.0 are an offset past the buffer's end: other lanes load zeros and store nothing.
        "v_cndmask_b32_e64 {slot}, 2.0, {slot}, {lanes}",
    ]


def _keep_conflicting(has_flags: bool) -> list[str]:
    """Goes on with the conflicting lanes in `{hit}` and their width less one in `{w[1]}`, or to `checked`."""
    if has_flags:
        is_current = [
            f"v_bfe_u32 {{x}}, {{w[2]}}, {WAVE_BITS}, {_GENERATION_BITS}",
            "v_lshlrev_b32 {x}, 2, {x}",
            "v_add_u32 {x}, {generations}, {x}",
            "buffer_load_dword {x}, {x}, {book}, 0 offen sc1",
            "s_waitcnt vmcnt(0)",
            "v_cmp_eq_u32_e64 {k}, {x}, {w[5]}",
        ]
    else:
        # Barriers order only the waves of one workgroup.
        is_current = [
            "v_xor_b32 {x}, {who}, {w[2]}",
            f"v_cmp_le_u32_e64 {{r[0:1]}}, {1 << WAVE_BITS}, {{x}}",
            "v_cmp_eq_u32_e64 {k}, {generation}, {w[5]}",
            "s_or_b64 {k}, {k}, {r[0:1]}",
        ]
    return [
        "v_cmp_ne_u32_e64 {hit}, 0, {w[4]}",
        *only_if("v_cmp_ne_u32_e64 {k}, {who}, {w[2]}"),
        "s_cbranch_scc0 checked",
        *only_if(*is_current),
        "s_cbranch_scc0 checked",
        *only_if("v_cmp_eq_u32_e64 {k}, {w[3]}, {w[7]}"),
        *only_if("v_cmp_eq_u32_e64 {k}, {w[1]}, {at[1]}"),
        # The ranges overlap if our last byte is no further past their first than both of them reach.
        _OUR_WIDTH,
        "v_sub_u32 {x}, {at[0]}, {w[0]}",
        "v_add_u32 {x}, {k[0]}, {x}",
        f"v_bfe_u32 {{w[1]}}, {{w[4]}}, {_WIDTH_SHIFT}, {_WIDTH_BITS}",
        "v_add_u32 {w[5]}, {k[0]}, {w[1]}",
        *only_if("v_cmp_le_u32_e64 {k}, {x}, {w[5]}"),
        "s_cbranch_scc0 checked",
    ]


# Two stores race only if a byte that they share differs. `{turn}` counts our bytes and `{x}` theirs, and
# `{w[3]}` gathers the differences.
_COMPARE = [
    f"s_bitcmp1_b32 {{word}}, {_VALUE_BIT}",
    "s_cbranch_scc0 conflict",
    f"buffer_load_dwordx4 {{theirs}}, {{slot}}, {{book}}, {{table}} offen offset:{_THIRD} sc1",
    "s_waitcnt vmcnt(0)",
    "v_cmp_eq_u32_e64 {r[0:1]}, {theirs[3]}, {w[3]}",
    "v_mov_b32 {w[3]}, 0",
    "v_sub_u32 {x}, {at[0]}, {w[0]}",
    "s_mov_b32 {turn}, 0",
    "byte:",
    "v_and_b32 {w[5]}, 7, {x}",
    "v_perm_b32 {w[7]}, {theirs[1]}, {theirs[0]}, {w[5]}",
    "v_perm_b32 {w[5]}, {w[6]}, {theirs[2]}, {w[5]}",
    "v_cmp_gt_u32_e64 {k}, 8, {x}",
    "v_cndmask_b32_e64 {w[7]}, {w[5]}, {w[7]}, {k}",
    "v_perm_b32 {w[5]}, {ours[1]}, {ours[0]}, {turn}",
    "s_sub_u32 {k[0]}, {turn}, 8",
    "s_cbranch_scc1 picked",
    "v_perm_b32 {w[5]}, {ours[3]}, {ours[2]}, {k[0]}",
    "picked:",
    "v_xor_b32 {w[5]}, {w[5]}, {w[7]}",
    "v_cmp_le_u32_e64 {k}, {x}, {w[1]}",
    "v_cndmask_b32_e64 {w[5]}, 0, {w[5]}, {k}",
    "v_or_b32 {w[3]}, {w[3]}, {w[5]}",
    "v_add_u32 {x}, 1, {x}",
    "s_add_u32 {turn}, {turn}, 1",
    _OUR_WIDTH,
    "s_cmp_le_u32 {turn}, {k[0]}",
    "s_cbranch_scc1 byte",
    "v_and_b32 {w[3]}, 0xff, {w[3]}",
    "v_cmp_ne_u32_e64 {k}, 0, {w[3]}",
    "s_and_b64 {r[0:1]}, {r[0:1]}, {k}",
    f"v_and_b32 {{x}}, {1 << _VALUE_BIT}, {{w[4]}}",
    *only_if("v_cmp_eq_u32_e64 {k}, 0, {x}", "s_or_b64 {k}, {k}, {r[0:1]}"),
    "s_cbranch_scc0 checked",
    "conflict:",
]

# A site that meets itself has a hit of its own, so that it hides no other.
_REPORT = [
    "v_max_u32 {x}, {at[0]}, {w[0]}",
    "s_ff1_i32_b64 {k[0]}, {hit}",
    "v_readlane_b32 {r[0]}, {x}, {k[0]}",
    "v_readlane_b32 {r[1]}, {at[1]}, {k[0]}",
    "v_readlane_b32 {r[2]}, {w[2]}, {k[0]}",
    "v_readlane_b32 {r[3]}, {w[4]}, {k[0]}",
    f"s_lshr_b32 {{k[0]}}, {{word}}, {SITE_SHIFT}",
    "s_cmp_eq_u32 {r[3]}, {word}",
    "s_addc_u32 {k[0]}, {k[0]}, {k[0]}",
    f"s_mul_i32 {{k[0]}}, {{k[0]}}, {report_buffer.HIT_BYTES}",
    "s_add_u32 {k[0]}, {k[0]}, {hits}",
    *report_buffer.keep_hit(),
]


def _set(has_values: bool) -> list[str]:
    """A lane's own stamp, `{vote[0]}`, ends with its number, shuffled. Of the lanes that share a watchpoint,
    the one with the highest writes it.
    """
    place = "{slot}, {book}, {table} offen"
    value = [
        "v_mov_b32 {w[6]}, {ours[3]}",
        "v_mov_b32 {ours[3]}, {vote[0]}",
        f"buffer_store_dwordx4 {{ours}}, {place} offset:{_THIRD} sc1",
    ]
    return [
        "set:",
        "s_ff1_i32_b32 {table}, {word}",
        f"s_lshl_b32 {{table}}, {{table}}, {_TABLE_SHIFT}",
        "v_mov_b32 {vote[1]}, {stamp}",
        "v_alignbit_b32 {vote[0]}, {vote[1]}, {dice}, 26",
        "v_mbcnt_lo_u32_b32 {x}, -1, 0",
        "v_mbcnt_hi_u32_b32 {x}, -1, {x}",
        "v_xor_b32 {vote[0]}, {vote[0]}, {x}",
        f"buffer_atomic_umax_x2 {{vote}}, {place} offset:{_BALLOT}",
        "v_mov_b64 {w[0:1]}, {at}",
        f"buffer_load_dword {{x}}, {place} offset:{_BALLOT} sc1",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        "v_cmp_eq_u32_e64 {k}, {vote[0]}, {x}",
        "v_mov_b32 {w[2]}, {who}",
        "v_mov_b32 {w[3]}, {vote[0]}",
        "v_mov_b32 {w[4]}, {word}",
        "v_mov_b32 {w[5]}, {generation}",
        "v_mov_b32 {w[7]}, {vote[0]}",
        "v_cndmask_b32_e64 {slot}, 2.0, {slot}, {k}",
        *(value if has_values else ()),
        f"buffer_store_dwordx4 {{w[0:3]}}, {place} sc1",
        f"buffer_store_dwordx4 {{w[4:7]}}, {place} offset:{_SECOND} sc1",
    ]

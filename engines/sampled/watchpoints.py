"""The tables of watchpoints, and the probe code that checks one access against them and then enters it.

A watchpoint is never removed. It has its *generation*: a number that changes at each of its wave's barriers
or, in a kernel with flags, a count that its workgroup raises before each write of a flag and after each
barrier. While that still holds, nothing can have ordered its access before the one that finds it.

One store writes a watchpoint whole, and any of the lanes that share it may win. The value of a store follows
in two more parts. They carry a *stamp* that is made from the watchpoint, so a value that belongs to another
is ignored.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from cdna.events import Space
from cdna.isa import MemoryAccess
from engines.patching import report_buffer
from engines.patching.operands import only_if
from engines.patching.report_buffer import WAVE_BITS
from engines.sampled.uses import CONFLICTS, WatchUse, has_value, spaces_of, use_of
from engines.sites import Site
from patcher.assembly import with_prefixed_labels
from patcher.probes import sgprs, vgprs

# After the report come the generations, which workgroups may share, and then a table of slots for each space.
# A slot has a watchpoint for each use, so that a read does not displace a write: the low half of the address,
# the word, the wave and the generation. Among addresses with one low half, the slot tells the high half. The
# values of the two uses that write come next: three dwords and the stamp, and the fourth and the stamp.
_GENERATION_BITS = 10
_SLOT_BITS, SLOT_SHIFT = 16, 7
_PART = 16
_ADDRESS, _GENERATION = 0, 12
_VALUES = {WatchUse.WRITE: 4 * _PART, WatchUse.ATOMIC_WRITE: 6 * _PART}
_WIDEST_GRANULE_SHIFT = 4
_GENERATION_BYTES = 4 << _GENERATION_BITS
TABLE_BYTES = _GENERATION_BYTES + (len(Space) << _SLOT_BITS + SLOT_SHIFT)
_SPREAD = 0x9E37 << SLOT_SHIFT  # an odd number of slots, for each workgroup or high half
_LDS_SLOTS = 1 << _SLOT_BITS - 1  # of one workgroup. They begin somewhere in the first half of the table
_NOWHERE_SHIFT = 26  # an offset of this size is past the buffer's end
STAMP_FACTORS = 0x9E3779B9, 0x85EBCA6B

# The word of an access has its site's index, whether it has a value, its width less one, and its use.
SITE_SHIFT, _VALUE_BIT, _WIDTH_SHIFT = 15, 14, 8
_WIDTH_BITS = _VALUE_BIT - _WIDTH_SHIFT
_OUR_WIDTH = f"s_bfe_u32 {{k[0]}}, {{word}}, {_WIDTH_BITS << 16 | _WIDTH_SHIFT}"

OWN = {"own": sgprs(2)}  # a wave's generation, and the offset of its workgroup's slots for LDS
TEMPORARIES = {
    "w": vgprs(4),
    "ours": vgprs(6),
    "theirs": vgprs(6),
    "slot": vgprs(),
    "x": vgprs(),
    "y": vgprs(),
    "hit": sgprs(2),
    "word": sgprs(),
    "turn": sgprs(),
    "conflicting": sgprs(),
    "table": sgprs(),
}
OURS = ("{ours[0]}", "{ours[1]}", "{ours[2]}", "{ours[4]}")  # the dwords of a value


def table_of(space: Space) -> int:
    """Its offset from the report's end."""
    return _GENERATION_BYTES + (space << _SLOT_BITS + SLOT_SHIFT)


def own_values(report_end: int, workgroup: NDArray[np.int64]) -> tuple[int, NDArray[np.int64]]:
    """What `OWN` starts as."""
    return 1, report_end + table_of(Space.LDS) + workgroup * _SPREAD % (_LDS_SLOTS << SLOT_SHIFT)


def width_of(access: MemoryAccess) -> int:
    return access.lds_width or access.width


def word_of(site: Site, index: int) -> int:
    use = use_of(site)
    assert site.access is not None and use is not None
    word = index << SITE_SHIFT | has_value(site) << _VALUE_BIT
    return word | width_of(site.access) - 1 << _WIDTH_SHIFT | int(use)


class Mix(NamedTuple):
    """What accesses a kernel has in one space."""

    uses: WatchUse
    granule: int  # as a shift. Accesses that overlap must share a slot, so it is as wide as the widest

    @staticmethod
    def of(sites: Collection[Site]) -> Mix:
        widest = max((width_of(site.access) for site in sites if site.access), default=1)
        uses = WatchUse(sum({use_of(site) or 0 for site in sites}))
        return Mix(uses, min((widest - 1).bit_length(), _WIDEST_GRANULE_SHIFT))


# Without flags. A product leaves SCC alone, is never 0, and repeats only after 2^30 barriers.
PASS_BARRIER = "s_mul_i32 {own[0]}, {own[0]}, 5"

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
_WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"


def watch(group: Sequence[Site], mixes: Mapping[Space, Mix], random: str, *, has_flags: bool) -> list[str]:
    """For the member of a group that is in `{at}`, `{lanes}`, `{word}` and `OURS`. It waits for all loads."""
    lines = [*_OWN_GENERATION, "s_buffer_load_dword {own[0]}, {book}, {k[0]} glc"] * has_flags
    for space in spaces_of(group[0]):
        code = _Watch(group, space, mixes[space], random, has_flags).lines()
        lines.append(with_prefixed_labels("\n".join(code), space.name))
    return lines


def _offset(use: WatchUse) -> int:
    return (use.bit_length() - 1) * _PART


class _Watch:
    def __init__(self, group: Sequence[Site], space: Space, mix: Mix, random: str, has_flags: bool) -> None:
        use = use_of(group[0])
        assert use is not None
        self._use, self._has_value, self._random = use, has_value(group[0]), random
        self._widths = [width_of(site.access) for site in group if site.access]
        self._space, self._granule, self._has_flags = space, mix.granule, has_flags
        self._conflicting = CONFLICTS[use] & mix.uses
        self._is_flat = len(spaces_of(group[0])) > 1
        self._table = "0" if space is Space.LDS else "{table}"  # added to `{slot}`

    def lines(self) -> list[str]:
        check = (
            [*self._may_conflict(), "s_cbranch_scc0 set", *self._check()] if self._conflicting else [_WAIT]
        )
        return [*self._place(), *check, "set:", *self._set()]

    def _place(self) -> list[str]:
        if self._space is Space.LDS:
            lines = [
                f"v_and_b32 {{slot}}, {_LDS_SLOTS - 1 << self._granule}, {{at[0]}}",
                f"v_lshl_add_u32 {{slot}}, {{slot}}, {SLOT_SHIFT - self._granule}, {{own[1]}}",
            ]
        else:
            lines = [
                f"v_mul_u32_u24 {{x}}, {_SPREAD}, {{at[1]}}",
                f"v_lshl_add_u32 {{slot}}, {{at[0]}}, {SLOT_SHIFT - self._granule}, {{x}}",
                f"v_and_b32 {{slot}}, {(1 << _SLOT_BITS) - 1 << SLOT_SHIFT}, {{slot}}",
                "s_mov_b32 {table}, {global_table}",
            ]
        # The bits of 2.0 are an offset past the buffer's end: other lanes load zeros and store nothing.
        if self._is_flat:
            lines += [f"v_cmp_{'eq' if self._space is Space.LDS else 'ne'}_u32_e64 {{k}}, -1, {{at[1]}}"]
            return [*lines, "s_and_b64 {k}, {k}, {lanes}", "v_cndmask_b32_e64 {slot}, 2.0, {slot}, {k}"]
        return lines + ["v_cndmask_b32_e64 {slot}, 2.0, {slot}, {lanes}"] * (self._space is Space.GLOBAL)

    def _may_conflict(self) -> list[str]:
        """Sets SCC, unless one dword of each conflicting watchpoint is enough to dismiss it."""
        by_generation = self._space is Space.LDS and not self._has_flags
        field = _GENERATION if by_generation else _ADDRESS
        found = {f"{{w[{index}]}}": _offset(use) + field for index, use in enumerate(self._conflicting)}
        lines = [
            f"buffer_load_dword {into}, {{slot}}, {{book}}, {self._table} offen offset:{offset} sc1"
            for into, offset in found.items()
        ]
        lines.append(_WAIT)
        for index, each in enumerate(found):
            lanes = "{k}" if index else "{hit}"
            if by_generation:
                lines.append(f"v_cmp_eq_u32_e64 {lanes}, {{own[0]}}, {each}")
            else:
                lines += self._same_granule(each, lanes)
            lines += ["s_or_b64 {hit}, {hit}, {k}"] * bool(index)
        return lines + ["s_cmp_lg_u64 {hit}, 0"] * (len(found) == 1)

    def _same_granule(self, address: str, into: str) -> list[str]:
        return [
            f"v_xor_b32 {{x}}, {{at[0]}}, {address}",
            f"v_cmp_gt_u32_e64 {into}, {1 << self._granule}, {{x}}",
        ]

    def _check(self) -> list[str]:
        return [
            f"s_mov_b32 {{conflicting}}, {int(self._conflicting)}",
            "next_use:",
            "s_ff1_i32_b32 {turn}, {conflicting}",
            "s_bitset0_b32 {conflicting}, {turn}",
            f"s_lshl4_add_u32 {{k[0]}}, {{turn}}, {self._table}",
            "buffer_load_dwordx4 {w}, {slot}, {book}, {k[0]} offen sc1",
            "s_waitcnt vmcnt(0)",
            *self._keep_conflicting(),
            *(_compare(max(self._widths), self._table) if self._has_value else ()),
            *self._report(),
            "checked:",
            "s_cmp_eq_u32 {conflicting}, 0",
            "s_cbranch_scc0 next_use",
        ]

    def _keep_conflicting(self) -> list[str]:
        """Keeps the conflicting lanes in `{hit}` and their width less one in `{y}`, or goes to `checked`."""
        return [
            "v_cmp_ne_u32_e64 {hit}, 0, {w[1]}",
            *only_if("v_cmp_ne_u32_e64 {k}, {who}, {w[2]}"),
            *only_if(*self._same_granule("{w[0]}", "{k}")),
            "s_cbranch_scc0 checked",
            *self._keep_current(),
            # The ranges overlap if our last byte is no further past their first than both of them reach.
            _OUR_WIDTH,
            "v_sub_u32 {x}, {at[0]}, {w[0]}",
            "v_add_u32 {x}, {k[0]}, {x}",
            f"v_bfe_u32 {{y}}, {{w[1]}}, {_WIDTH_SHIFT}, {_WIDTH_BITS}",
            "v_add_u32 {theirs[0]}, {k[0]}, {y}",
            *only_if("v_cmp_le_u32_e64 {k}, {x}, {theirs[0]}"),
            "s_cbranch_scc0 checked",
        ]

    def _keep_current(self) -> list[str]:
        lines = ["v_xor_b32 {x}, {who}, {w[2]}", f"v_cmp_le_u32_e64 {{r[0:1]}}, {1 << WAVE_BITS}, {{x}}"]
        if self._space is Space.LDS:
            lines += [
                f"s_buffer_load_dword {{r[2]}}, {{book}}, {report_buffer.LDS_BYTES}",
                "s_andn2_b64 {hit}, {hit}, {r[0:1]}",
                "s_waitcnt lgkmcnt(0)",
                *only_if("v_cmp_gt_u32_e64 {k}, {r[2]}, {at[0]}"),
                *only_if("v_cmp_gt_u32_e64 {k}, {r[2]}, {w[0]}"),
            ]
        if not self._has_flags:
            # Barriers order only the waves of one workgroup.
            return lines + only_if("v_cmp_eq_u32_e64 {k}, {own[0]}, {w[3]}", "s_or_b64 {k}, {k}, {r[0:1]}")
        return [
            *(lines if self._space is Space.LDS else ()),
            f"v_bfe_u32 {{x}}, {{w[2]}}, {WAVE_BITS}, {_GENERATION_BITS}",
            "v_lshlrev_b32 {x}, 2, {x}",
            "v_add_u32 {x}, {generations}, {x}",
            "buffer_load_dword {x}, {x}, {book}, 0 offen sc1",
            "s_waitcnt vmcnt(0)",
            *only_if("v_cmp_eq_u32_e64 {k}, {x}, {w[3]}"),
        ]

    def _report(self) -> list[str]:
        """A site that meets itself has a hit of its own, so that it hides no other."""
        return [
            "v_max_u32 {x}, {at[0]}, {w[0]}",
            "s_ff1_i32_b64 {k[0]}, {hit}",
            "v_readlane_b32 {r[0]}, {x}, {k[0]}",
            "s_mov_b32 {r[1]}, -1" if self._space is Space.LDS else "v_readlane_b32 {r[1]}, {at[1]}, {k[0]}",
            "v_readlane_b32 {r[2]}, {w[2]}, {k[0]}",
            "v_readlane_b32 {r[3]}, {w[1]}, {k[0]}",
            f"s_lshr_b32 {{k[0]}}, {{word}}, {SITE_SHIFT}",
            "s_cmp_eq_u32 {r[3]}, {word}",
            "s_addc_u32 {k[0]}, {k[0]}, {k[0]}",
            f"s_mul_i32 {{k[0]}}, {{k[0]}}, {report_buffer.HIT_BYTES}",
            "s_add_u32 {k[0]}, {k[0]}, {hits}",
            *report_buffer.keep_hit(),
        ]

    def _set(self) -> list[str]:
        """Lanes at a random place in the granule store again, so that any that share a slot may win."""
        fields = ("{at[0]}", "{word}", "{who}", "{own[0]}")
        lines = [f"v_mov_b32 {{w[{index}]}}, {field}" for index, field in enumerate(fields)]
        parts = [("dwordx4 {w}", _offset(self._use))]
        if self._has_value:
            lines += [
                f"s_mul_i32 {{k[0]}}, {{who}}, {STAMP_FACTORS[0]}",
                "s_xor_b32 {k[0]}, {k[0]}, {own[0]}",
                "s_add_u32 {k[0]}, {k[0]}, {word}",
                f"s_mul_i32 {{k[0]}}, {{k[0]}}, {STAMP_FACTORS[1]}",
                "v_xor_b32 {ours[3]}, {k[0]}, {at[0]}",
            ]
            parts.insert(0, ("dwordx4 {ours[0:3]}", _VALUES[self._use]))
            if max(self._widths) > 12:
                lines.append("v_mov_b32 {ours[5]}, {ours[3]}")
                parts.insert(0, ("dwordx2 {ours[4:5]}", _VALUES[self._use] + _PART))
        stores = [
            f"buffer_store_{data}, $, {{book}}, {self._table} offen offset:{at} sc1" for data, at in parts
        ]
        lines += [store.replace("$", "{slot}") for store in stores]
        if places := (1 << self._granule) - 1 & -(1 << (min(self._widths) - 1).bit_length()):
            lines += [
                f"v_xor_b32 {{x}}, {self._random}, {{at[0]}}",
                f"v_and_b32 {{x}}, {places}, {{x}}",
                f"v_lshl_or_b32 {{x}}, {{x}}, {_NOWHERE_SHIFT}, {{slot}}",
                *(store.replace("$", "{x}") for store in stores),
            ]
        return lines


def _compare(widest: int, table: str) -> list[str]:
    """Two stores race only if a byte that they share differs. The use of theirs is in `{turn}` at first.

    Then `{turn}` counts our bytes and `{x}` theirs, and `{theirs[5]}` gathers the differences.
    """
    place = "{slot}, {book}, {k[0]} offen offset"
    first = _VALUES[WatchUse.WRITE] - _offset(
        WatchUse.WRITE
    )  # that of an atomic write is as far from its own
    last_dwords = [
        "s_sub_u32 {k[0]}, {turn}, 8",
        "s_cbranch_scc1 picked",
        f"v_perm_b32 {{theirs[3]}}, {OURS[3]}, {OURS[2]}, {{k[0]}}",
        "picked:",
    ]
    return [
        f"s_lshl4_add_u32 {{k[0]}}, {{turn}}, {table}",
        f"buffer_load_dwordx4 {{theirs[0:3]}}, {place}:{first} sc1",
        f"buffer_load_dwordx2 {{theirs[4:5]}}, {place}:{first + _PART} sc1",
        f"s_mov_b32 {{k[1]}}, {STAMP_FACTORS[0]}",
        "v_mul_lo_u32 {x}, {k[1]}, {w[2]}",
        "v_xad_u32 {x}, {x}, {w[3]}, {w[1]}",
        f"s_mov_b32 {{k[1]}}, {STAMP_FACTORS[1]}",
        "v_mul_lo_u32 {x}, {k[1]}, {x}",
        "v_xor_b32 {x}, {x}, {w[0]}",
        "s_waitcnt vmcnt(0)",
        "v_cmp_eq_u32_e64 {r[0:1]}, {x}, {theirs[5]}",
        "v_cmp_gt_u32_e64 {k}, 12, {y}",
        "s_or_b64 {r[0:1]}, {r[0:1]}, {k}",
        "v_cmp_eq_u32_e64 {k}, {x}, {theirs[3]}",
        "s_and_b64 {r[0:1]}, {r[0:1]}, {k}",
        "v_mov_b32 {theirs[5]}, 0",
        "v_sub_u32 {x}, {at[0]}, {w[0]}",
        "s_mov_b32 {turn}, 0",
        "byte:",
        "v_and_b32 {theirs[3]}, 7, {x}",
        "v_perm_b32 {w[3]}, {theirs[1]}, {theirs[0]}, {theirs[3]}",
        "v_perm_b32 {theirs[3]}, {theirs[4]}, {theirs[2]}, {theirs[3]}",
        "v_cmp_gt_u32_e64 {k}, 8, {x}",
        "v_cndmask_b32_e64 {w[3]}, {theirs[3]}, {w[3]}, {k}",
        f"v_perm_b32 {{theirs[3]}}, {OURS[1]}, {OURS[0]}, {{turn}}",
        *(last_dwords if widest > 8 else ()),
        "v_xor_b32 {w[3]}, {w[3]}, {theirs[3]}",
        "v_cmp_le_u32_e64 {k}, {x}, {y}",
        "v_cndmask_b32_e64 {w[3]}, 0, {w[3]}, {k}",
        "v_or_b32 {theirs[5]}, {theirs[5]}, {w[3]}",
        "v_add_u32 {x}, 1, {x}",
        "s_add_u32 {turn}, {turn}, 1",
        _OUR_WIDTH,
        "s_cmp_le_u32 {turn}, {k[0]}",
        "s_cbranch_scc1 byte",
        "v_and_b32 {x}, 0xff, {theirs[5]}",
        "v_cmp_ne_u32_e64 {k}, 0, {x}",
        "s_and_b64 {r[0:1]}, {r[0:1]}, {k}",
        f"v_and_b32 {{x}}, {1 << _VALUE_BIT}, {{w[1]}}",
        *only_if("v_cmp_eq_u32_e64 {k}, 0, {x}", "s_or_b64 {k}, {k}, {r[0:1]}"),
        "s_cbranch_scc0 checked",
    ]

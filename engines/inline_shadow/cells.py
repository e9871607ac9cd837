"""Probe code that the fast and slow paths share: it finds a row, and records an access in its cells.

It starts from `{at}` and `{lanes}`, as `patching.addresses` leaves them. Lanes are switched off by an offset
beyond the buffer's end, so EXEC is left alone.
"""

from dataclasses import dataclass

from cdna.events import Space
from cdna.isa import MemoryAccess, Unit
from engines.inline_shadow import layout
from engines.inline_shadow.flights import CompletionCounter
from engines.inline_shadow.layout import COUNTER_SHIFT, Shadow, Trouble
from engines.inline_shadow.rows import WIDE, ShadowRows
from engines.inline_shadow.touches import SpaceAccess
from engines.patching import addresses, report_buffer
from engines.patching.groups import Member
from engines.patching.operands import Names, only_if
from engines.sites import Site
from patcher.probes import sgprs, vgprs

# And `{c}`, of up to eight VGPRs.
TEMPORARIES = {
    "row": vgprs(),
    "cell": vgprs(),
    "value": vgprs(),
    "wide": vgprs(),
    "hit": sgprs(2),
    "turn": sgprs(),
}

NOWHERE = "-4.0"  # an inline constant whose bits are an offset beyond any shadow
WAIT = "s_waitcnt vmcnt(0)"
STORES = {
    width: f"buffer_store_{size}"
    for width, size in ((1, "byte"), (2, "short"), (4, "dword"), (8, "dwordx2"), (16, "dwordx4"))
}


def flag_trouble(trouble: Trouble) -> list[str]:
    return [
        f"s_mov_b32 {{r[0]}}, {int(trouble)}",
        f"s_buffer_atomic_or {{r[0]}}, {{book}}, {report_buffer.ENGINE_COUNTER}",
    ]


def switch_off(offset: str) -> str:
    return f"v_cndmask_b32_e64 {offset}, {NOWHERE}, {offset}, {{lanes}}"


def page_of(address: str, into: str) -> list[str]:
    """Its number plus one, as the directory has it."""
    return [
        f"v_alignbit_b32 {into}, {{{address}[1]}}, {{{address}[0]}}, {layout.PAGE_SHIFT}",
        f"v_add_u32 {into}, 1, {into}",
    ]


def first_frame(shadow: Shadow, page: str, into: str) -> list[str]:
    """The number of the frame that a page tries first."""
    return [
        f"v_mul_u32_u24 {into}, 0x9e3779, {page}",
        f"v_mul_hi_u32_u24 {into}, {shadow.frames << 8}, {into}",
    ]


def wide_cell(into: str, address: str = "{at[0]}") -> list[str]:
    """After `Visit.mark_page`. The cell is `WIDE_CELLS` further on."""
    in_page = (1 << layout.PAGE_SHIFT) - WIDE
    return [f"v_and_b32 {into}, {in_page}, {address}", f"v_add_u32 {into}, {into}, {{c[3]}}"]


@dataclass(frozen=True)
class Visit:
    """One touch of one site. Its code uses the constants `directory`, `frames` and `page_marks`."""

    shadow: Shadow
    member: Member
    touch: SpaceAccess
    names: Names
    number: int  # its place in its group
    size: int  # of the group

    @property
    def site(self) -> Site:
        return self.member.site

    @property
    def index(self) -> int:
        return self.shadow.report.index[self.site.address]

    @property
    def counter(self) -> CompletionCounter:
        return self.shadow.counter(self.site, self.touch)

    @property
    def access(self) -> MemoryAccess:
        assert self.site.access is not None
        return self.site.access

    @property
    def rows(self) -> ShadowRows:
        return self.shadow.rows[self.touch.space]

    @property
    def in_lds(self) -> bool:
        return self.touch.space is Space.LDS

    @property
    def is_scalar(self) -> bool:
        return self.site.instruction.unit is Unit.SMEM

    @property
    def alignment(self) -> int:
        """With less than this it covers a cell in part, or tears."""
        return max(min(self.touch.width, self.rows.unit), self.touch.whole_at)

    @property
    def oldest(self) -> str:
        """A key with an earlier clock than this is ordered before the access, or blank."""
        return "{clock}" if self.in_lds else "1"

    def lds_offset(self, piece: int = 0) -> list[str]:
        """Sets `{at[0]}`, for a `ds_*` instruction or the write of a direct load."""
        if self.access.to_lds:
            return self.member.delivery_offset(self.names)
        return addresses.lds_offset(self.access, self.names, piece)

    def in_its_space(self) -> list[str]:
        """Keeps those lanes of a FLAT access."""
        return [
            f"v_cmp_{'eq' if self.in_lds else 'ne'}_u32_e64 {{k}}, -1, {{at[1]}}",
            "s_and_b64 {lanes}, {lanes}, {k}",
        ]

    def row(self, label: str, *, is_often: bool) -> list[str]:
        """Sets `{row}`, and keeps in `{lanes}` those that have one."""
        size = self.rows.size
        if self.in_lds:
            return [
                f"v_lshrrev_b32 {{row}}, {self.rows.shift}, {{at[0]}}",
                "v_cmp_gt_u32_e64 {k}, {lds_rows}, {row}",
                "s_and_b64 {lanes}, {lanes}, {k}",
                f"v_mul_u32_u24 {{row}}, {size}, {{row}}",
                "v_add_u32 {row}, {slot_rows}, {row}",
                switch_off("{row}"),
            ]
        return [
            *page_of("at", "{c[2]}"),
            *self.frame(label, is_often=is_often),
            f"v_bfe_u32 {{row}}, {{at[0]}}, 2, {layout.PAGE_SHIFT - 2}",
            f"v_mul_u32_u24 {{row}}, {size}, {{row}}",
            "v_add3_u32 {row}, {row}, {c[3]}, {k[0]}",
            switch_off("{row}"),
        ]

    def mark_page(self) -> list[str]:
        """After `row`, says that wide loads from the page must look at its rows."""
        return [
            "v_add_u32 {c[3]}, {page_marks}, {c[3]}",
            switch_off("{c[3]}"),
            "buffer_store_dword {c[2]}, {c[3]}, {book}, 0 offen sc1",
        ]

    def frame(self, label: str, *, is_often: bool) -> list[str]:
        """Finds or claims the frame of page `{c[2]}`, which is not 0. It is at `{c[3]}` plus `{k[0]}`."""
        entry = ["v_lshlrev_b32 {cell}, 2, {c[3]}", "v_add_u32 {cell}, {directory}, {cell}"]
        peek = [
            *entry,
            "buffer_load_dword {c[0]}, {cell}, {book}, 0 offen sc1",
            WAIT,
            "v_cmp_ne_u32_e64 {k}, {c[0]}, {c[2]}",
            "s_and_b64 {hit}, {lanes}, {k}",
            f"s_cbranch_scc0 {label}.found",
        ]
        return [
            *first_frame(self.shadow, "{c[2]}", "{c[3]}"),
            *(peek if is_often else ["s_mov_b64 {hit}, {lanes}"]),
            f"s_mov_b32 {{turn}}, {layout.TRIES - 1}",
            f"{label}.claim:",
            *entry,
            f"v_cndmask_b32_e64 {{cell}}, {NOWHERE}, {{cell}}, {{hit}}",
            "v_mov_b32 {c[0]}, {c[2]}",
            "v_mov_b32 {c[1]}, 0",
            "buffer_atomic_cmpswap {c[0:1]}, {cell}, {book}, 0 offen sc0",
            WAIT,
            *only_if("v_cmp_ne_u32_e64 {k}, 0, {c[0]}"),
            *only_if("v_cmp_ne_u32_e64 {k}, {c[0]}, {c[2]}"),
            f"s_cbranch_scc0 {label}.found",
            "v_addc_co_u32_e64 {c[3]}, {k}, 0, {c[3]}, {hit}",
            "s_sub_u32 {turn}, {turn}, 1",
            f"s_cbranch_scc0 {label}.claim",
            "s_andn2_b64 {lanes}, {lanes}, {hit}",
            *flag_trouble(Trouble.NO_FRAME),
            f"{label}.found:",
            f"v_mul_u32_u24 {{c[3]}}, {self.shadow.frame_bytes}, {{c[3]}}",
            "s_mov_b32 {k[0]}, {frames}",
        ]

    def low_word(self, index: str, later: str) -> list[str]:
        """Of its first key, in `{k[0]}`. The counter already includes the group's `later` accesses."""
        shadow, counter = self.shadow, self.counter
        lines = [f"s_or_b32 {{k[0]}}, {{wave_bits}}, {index}"]
        if not counter:
            return lines
        # In LDS only recent operations are compared, so their numbers may wrap.
        fit, operation = "s_and_b32" if self.in_lds else "s_min_u32", f"{{issued{counter}}}"
        if later != "0":
            lines, operation = [*lines, f"s_sub_u32 {{k[1]}}, {operation}, {later}"], "{k[1]}"
        return [
            *lines,
            f"{fit} {{k[1]}}, {operation}, {(1 << shadow.operation_bits) - 1}",
            f"s_lshl_b32 {{k[1]}}, {{k[1]}}, {shadow.site_bits}",
            "s_or_b32 {k[0]}, {k[0]}, {k[1]}",
            f"s_or_b32 {{k[0]}}, {{k[0]}}, {counter.code << COUNTER_SHIFT}",
        ]

    def keys(self, into: str) -> list[str]:
        """Puts the access's two keys in four VGPRs, from the low word in `{k[0]}`."""
        low, high, inverted_low, inverted_high = (f"{{{into}[{index}]}}" for index in range(4))
        return [
            f"s_add_u32 {{k[1]}}, {{clock}}, {self.rows.flight(self.touch)}",
            f"v_mov_b64 {{{into}[0:1]}}, {{k}}",
            f"v_xor_b32 {inverted_low}, {layout.WAVE_MASK}, {low}",
            f"v_xor_b32 {inverted_high}, {0 if self.in_lds else '{workgroup_bits}'}, {high}",
        ]

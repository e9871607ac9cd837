"""Probe code that the fast and slow paths share: it finds a row, and records an access in its cells.

It starts from `{at}` and `{lanes}`, as `patching.addresses` leaves them. Lanes are switched off by an offset
beyond the buffer's end, so EXEC is left alone.
"""

from dataclasses import dataclass

from cdna.events import Space
from cdna.isa import MemoryAccess, Unit
from engines.inline_shadow import layout
from engines.inline_shadow.layout import COUNTER_SHIFT, Shadow, Trouble
from engines.inline_shadow.rows import KEY_BYTES, ShadowRows
from engines.inline_shadow.touches import SpaceAccess
from engines.patching import report_buffer
from engines.patching.operands import Names, only_if
from engines.sites import Site
from patcher.probes import sgprs, vgprs

# And `{c}`, of up to eight VGPRs.
TEMPORARIES = {
    "row": vgprs(),
    "cell": vgprs(),
    "value": vgprs(),
    "hit": sgprs(2),
    "turn": sgprs(),
}

NOWHERE = "-4.0"  # an inline constant whose bits are an offset beyond any shadow
WAIT = "s_waitcnt vmcnt(0)"
STORES = {1: "buffer_store_byte", 2: "buffer_store_short", 4: "buffer_store_dword"}


def flag_trouble(trouble: Trouble) -> list[str]:
    return [
        f"s_mov_b32 {{r[0]}}, {int(trouble)}",
        f"s_buffer_atomic_or {{r[0]}}, {{book}}, {report_buffer.ENGINE_COUNTER}",
    ]


def switch_off(offset: str) -> str:
    return f"v_cndmask_b32_e64 {offset}, {NOWHERE}, {offset}, {{lanes}}"


@dataclass(frozen=True)
class Visit:
    """One touch of one site. Its code uses the constants `index`, `site_hits`, `directory` and `frames`."""

    shadow: Shadow
    site: Site
    touch: SpaceAccess
    names: Names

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
            f"v_alignbit_b32 {{c[2]}}, {{at[1]}}, {{at[0]}}, {layout.PAGE_SHIFT}",
            "v_add_u32 {c[2]}, 1, {c[2]}",
            *self.frame(label, is_often=is_often),
            f"v_bfe_u32 {{row}}, {{at[0]}}, 2, {layout.PAGE_SHIFT - 2}",
            f"v_mul_u32_u24 {{row}}, {size}, {{row}}",
            "v_add3_u32 {row}, {row}, {c[3]}, {k[0]}",
            switch_off("{row}"),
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
            "v_mul_u32_u24 {c[3]}, 0x9e3779, {c[2]}",
            f"v_mul_hi_u32_u24 {{c[3]}}, {self.shadow.frames << 8}, {{c[3]}}",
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

    def keys(self) -> list[str]:
        """Puts the access's two keys in `{c[0:3]}`."""
        shadow, counter = self.shadow, self.shadow.counter(self.site, self.touch)
        lines = ["s_or_b32 {k[0]}, {wave_bits}, {index}"]
        if counter:
            # In LDS only recent operations are compared, so their numbers may wrap.
            fit = "s_and_b32" if self.in_lds else "s_min_u32"
            lines += [
                f"{fit} {{k[1]}}, {{issued{counter}}}, {(1 << shadow.operation_bits) - 1}",
                f"s_lshl_b32 {{k[1]}}, {{k[1]}}, {shadow.site_bits}",
                "s_or_b32 {k[0]}, {k[0]}, {k[1]}",
                f"s_or_b32 {{k[0]}}, {{k[0]}}, {counter.code << COUNTER_SHIFT}",
            ]
        return [
            *lines,
            f"s_add_u32 {{k[1]}}, {{clock}}, {self.rows.flight(self.touch)}",
            "v_mov_b64 {c[0:1]}, {k}",
            f"v_xor_b32 {{c[2]}}, {layout.WAVE_MASK}, {{c[0]}}",
            "v_mov_b32 {c[3]}, {k[1]}" if self.in_lds else "v_xor_b32 {c[3]}, {workgroup_bits}, {c[1]}",
        ]


def enter(base: str, scalar: str, offset: int) -> list[str]:
    """Raises a cell to the keys in `{c[0:3]}`."""
    return [
        f"buffer_atomic_umax_x2 {key}, {base}, {{book}}, {scalar} offen offset:{place}"
        for key, place in (("{c[0:1]}", offset), ("{c[2:3]}", offset + KEY_BYTES))
    ]

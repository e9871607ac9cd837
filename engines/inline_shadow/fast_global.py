"""The fast path's way to the shadow of global memory, and to that of LDS for a FLAT access.

Member N of a group keeps its address in `{atN}`, and the lanes that pass the range check in `{lanesN}`.
"""

from collections.abc import Sequence

from cdna.isa.memory import AddressMode
from engines.inline_shadow import cells, layout
from engines.inline_shadow.cells import WAIT, Visit
from engines.inline_shadow.fast_code import SLOW, FastCode, Piece
from engines.inline_shadow.groups import MOST_IN_GLOBAL
from engines.inline_shadow.rows import WIDE, WIDE_CELLS
from engines.patching import addresses
from patcher.probes import Tuple, sgprs, vgprs

TEMPORARIES: dict[str, Tuple] = {
    f"{name}{number}": shape
    for number in range(MOST_IN_GLOBAL)
    for name, shape in (("at", vgprs(2)), ("lanes", sgprs(2)), ("frame", vgprs()))
} | {"last": vgprs()}

_SWIZZLE_BIT, _ADD_TID_BIT = 31, 23  # in a descriptor's second dword, and in its fourth


def locate(visits: Sequence[Visit], code: FastCode) -> None:
    """A buffer must be a plain one, and each of its lanes must pass the range check whole, or fail it whole.

    Nothing reads the top 16 bits of an address, so they keep what the descriptor has there.
    """
    names, width = code.names, visits[0].access.width
    if visits[0].access.mode is AddressMode.GLOBAL:
        for number, visit in enumerate(visits):
            *lines, _ = addresses.locate(visit.access, names)
            code.add(*(line.replace("{at", f"{{at{number}") for line in lines))
        return
    descriptors = dict.fromkeys(
        tuple(names.dwords(each.access.srsrc)) for each in visits if each.access.srsrc
    )
    for number, (_, second, _, fourth) in enumerate(descriptors):
        into = f"{{k[{min(number, 1)}]}}"
        code.add(
            f"s_lshl_b32 {into}, {fourth}, {_SWIZZLE_BIT - _ADD_TID_BIT}",
            f"s_or_b32 {into}, {into}, {second}",
        )
        code.add(*["s_or_b32 {k[0]}, {k[0]}, {k[1]}"] * bool(number))
    code.add(f"s_bitcmp1_b32 {{k[0]}}, {_SWIZZLE_BIT}", f"s_cbranch_scc1 {SLOW}")
    for number, visit in enumerate(visits):
        _in_buffer(visit, number, code)
    if width > 1:
        code.fold("v_max3_u32", [f"{{c[{number}]}}" for number in range(len(visits))])
        code.if_any("lt_u32", -width, "{c[0]}")


def _in_buffer(visit: Visit, number: int, code: FastCode) -> None:
    """Leaves the offset less the buffer's size in `{c[number]}`."""
    access, names = visit.access, code.names
    assert access.srsrc is not None
    low, high, records, _ = names.dwords(access.srsrc)
    base, soffset = names.of(access.srsrc.number, 2), names.operand(access.soffset)
    offset = names.operand(access.vaddr) if access.offen else "0"
    if access.offset or not access.offen:
        add = "v_add_u32 {value}, $, " + offset if access.offen else "v_mov_b32 {value}, $"
        code.add(add.replace("$", names.constant(access.offset)))
        offset = "{value}"
    if soffset != "0":
        code.add(f"s_sub_u32 {{turn}}, {records}, {soffset}", "s_cselect_b32 {turn}, 0, {turn}")
        code.add(f"s_add_u32 {{k[0]}}, {low}, {soffset}", f"s_addc_u32 {{k[1]}}, {high}, 0")
        base, records = "{k}", "{turn}"
    code.add(
        f"v_sub_co_u32_e64 {{c[{number}]}}, {{lanes{number}}}, {offset}, {records}",
        f"v_mad_u64_u32 {{at{number}}}, {{hit}}, {offset}, 1, {base}",
    )


def visit(visits: Sequence[Visit], code: FastCode) -> None:
    first = visits[0]
    if first.access.mode not in (AddressMode.GLOBAL, AddressMode.BUFFER):
        code.add(*addresses.locate(first.access, code.names))
        if first.access.mode is AddressMode.FLAT:
            code.add(*first.in_its_space())
        elif first.access.mode is AddressMode.SCALAR_BUFFER:
            code.add("s_cmp_eq_u64 {lanes}, 0", f"s_cbranch_scc1 {SLOW}")
        _in_rows(first, code)
        return
    by_rows, done = code.label(), code.label()
    if first.shadow.is_wide(first.touch):
        _in_wide_cells(visits, by_rows, code)
        code.add(f"s_branch {done}")
        code.join(by_rows)
    for number, each in enumerate(visits):
        lanes = f"{{lanes{number}}}" if first.access.mode is AddressMode.BUFFER else "exec"
        code.add(f"v_mov_b64 {{at}}, {{at{number}}}", f"s_mov_b64 {{lanes}}, {lanes}")
        _in_rows(each, code)
    if first.shadow.is_wide(first.touch):
        code.join(done)


def _in_rows(visit: Visit, code: FastCode) -> None:
    """For the access in `{at}` and `{lanes}`, unless it is misaligned or crosses into another page."""
    touch, shift = visit.touch, visit.alignment.bit_length() - 1
    if touch.width > 1:
        # Rotated like this, an address that is misaligned is too large as well, so one test serves.
        code.add(
            f"v_bfe_u32 {{cell}}, {{at[0]}}, 0, {layout.PAGE_SHIFT}",
            f"v_alignbit_b32 {{cell}}, {{cell}}, {{cell}}, {shift}",
            f"s_mov_b32 {{k[0]}}, {(1 << layout.PAGE_SHIFT) - touch.width >> shift}",
            "v_cmp_lt_u32_e64 {k}, {k[0]}, {cell}",
            "s_and_b64 {k}, {k}, {lanes}",
            f"s_cbranch_scc1 {SLOW}",
        )
    if not visit.rows.plane(touch.use):
        return
    code.use_c()
    code.add(*visit.row(code.label(), is_often=True))
    wide = []
    if visit.shadow.meets_wide(touch):
        code.add(*visit.mark_page(), *cells.wide_cell("{wide}"))
        wide = [("{wide}", WIDE_CELLS + 4)]
        if touch.width > 4:
            code.add(
                f"v_add_u32 {{last}}, {touch.width - 4}, {{at[0]}}", *cells.wide_cell("{last}", "{last}")
            )
            wide.append(("{last}", WIDE_CELLS + 4))
    code.count_from("0")
    code.visit([[Piece(visit)]], wide, keys_last=False)


def _in_wide_cells(visits: Sequence[Visit], otherwise: str, code: FastCode) -> None:
    """For aligned loads from pages that have the first frame of their choice, and no mark.

    The members take turns at each step, so that their loads overlap.
    """
    shadow, numbers = visits[0].shadow, range(len(visits))
    is_masked = visits[0].access.mode is AddressMode.BUFFER

    def each(*lines: str) -> None:
        """`{cN}` is the member's entry of the directory, and `{pageN}` its page and then its cell."""
        for n in numbers:
            for line in lines:
                line = line.replace("{cN}", f"{{c[{n}]}}").replace("{pageN}", f"{{c[{MOST_IN_GLOBAL + n}]}}")
                code.add(line.replace("N}", f"{n}}}").replace("N[", f"{n}["))

    code.use_c()
    code.add("s_mov_b32 {turn}, {directory}")
    each(
        *cells.page_of("atN", "{pageN}"),
        *cells.first_frame(shadow, "{pageN}", "{frameN}"),
        "v_lshlrev_b32 {frameN}, 2, {frameN}",
    )
    each("buffer_load_dword {cN}, {frameN}, {book}, {turn} offen sc1")
    code.add(WAIT)
    each(
        "v_xor_b32 {cN}, {cN}, {pageN}",
        f"v_and_or_b32 {{cN}}, {{atN[0]}}, {WIDE - 1}, {{cN}}",
        *["v_cndmask_b32_e64 {cN}, 0, {cN}, {lanesN}"] * is_masked,
    )
    code.fold("v_or3_b32", [f"{{c[{n}]}}" for n in numbers])
    code.if_any("ne_u32", 0, "{c[0]}", otherwise)
    code.add("s_mov_b32 {turn}, {page_marks}")
    code.count_from("{turn}")
    each(
        f"v_mul_u32_u24 {{frameN}}, {shadow.frame_bytes // 4}, {{frameN}}",
        *[f"v_cndmask_b32_e64 {{frameN}}, {cells.NOWHERE}, {{frameN}}, {{lanesN}}"] * is_masked,
        "v_mad_u32_u16 {pageN}, {atN[0]}, 1, {frameN}",
    )
    for n in numbers:
        code.enter(visits[n], [(f"{{c[{MOST_IN_GLOBAL + n}]}}", WIDE_CELLS)])
    code.add(WAIT)
    code.highest([(f"{{frame{n}}}", 0) for n in numbers])
    code.if_any("ne_u32", 0, "{c[0]}", otherwise)

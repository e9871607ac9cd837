"""The slow path of a probe, which is right for any access: it goes through the bytes a row at a time.

`{byte}` counts through all the pieces of the access. At each row the probe walks a list of `steps`, with the
present one in `{step}`. It starts in the coarse `{mode}`, and starts over in the fine one, a byte at a time,
if the access is misaligned or meets a cell that was split. The members of a group take their turns at one
copy of this code: `{later}` counts those that are still to come.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

from cdna.isa.memory import AddressMode
from engines.inline_shadow import cells, layout, order_check, vector_clock
from engines.inline_shadow.cells import WAIT, Visit
from engines.inline_shadow.order_check import step_has
from engines.inline_shadow.rows import KEY_BYTES
from engines.inline_shadow.steps import LIST_SHIFT, STEP_BYTES, THIRD_FIELD, Bit, StepMode
from engines.patching import addresses
from engines.patching.operands import copy_stored, only_if
from patcher.assembly import with_prefixed_labels
from patcher.probes import sgprs, vgprs

TEMPORARIES = {"byte": sgprs(), "mode": sgprs(), "step": sgprs(4), "equal": sgprs(2), "fine": vgprs()}
TEMPORARIES |= {"later": sgprs(), "index": sgprs(), "site_hits": sgprs()}

_IS_COARSE = f"s_cmp_eq_u32 {{mode}}, {StepMode.COARSE}"
_prefixed = lru_cache(1 << 10)(with_prefixed_labels)


class SlowPathWriter:
    """For one kernel. Most of the code does not name a site's registers, and is spelled once for many."""

    def __init__(self) -> None:
        self._loops: dict[object, str] = {}

    def lines(self, group: Sequence[Sequence[Visit]]) -> list[str]:
        """`group` has the visits of each member."""
        is_group = len(group) > 1
        lines = [f"s_mov_b32 {{later}}, {len(group) - 1}", "member:"] * is_group
        lines += _in_turn([visits[0] for visits in group], _identify, "identify")
        for number, visits in enumerate(zip(*group, strict=True)):
            visit = visits[0]
            key = number, visit.touch, visit.site.instruction.mnemonic, visit.access.scope, is_group
            if key not in self._loops:
                self._loops[key] = _prefixed("\n".join(_loop(visit, f"{{steps{number}}}")), f"visit{number}")
            visit.names.constants[f"steps{number}"] = visit.shadow.steps.offset_of(visit.touch)
            lines += [_prefixed("\n".join(_opening(visits)), f"visit{number}"), self._loops[key]]
        return lines + ["s_sub_u32 {later}, {later}, 1", "s_cbranch_scc0 member"] * is_group


def _in_turn(visits: Sequence[Visit], spell: Callable[[Visit], list[str]], label: str) -> list[str]:
    """Runs the code for the member whose turn it is, which a binary search finds."""
    first, middle = visits[0], len(visits) // 2
    if not middle:
        return [_prefixed("\n".join(spell(first)), f"{label}{first.number}")]
    second = f"{label}.from{visits[middle].number}"
    return [
        f"s_cmp_lt_u32 {{later}}, {first.size - visits[middle].number}",
        f"s_cbranch_scc1 {second}",
        *_in_turn(visits[:middle], spell, label),
        f"s_branch {second}.end",
        f"{second}:",
        *_in_turn(visits[middle:], spell, label),
        f"{second}.end:",
    ]


def _identify(visit: Visit) -> list[str]:
    hits = visit.shadow.report.constants(visit.site)["site_hits"]
    return [
        f"s_mov_b32 {{index}}, {visit.names.constant(visit.index)}",
        f"s_mov_b32 {{site_hits}}, {visit.names.constant(hits)}",
    ]


def _opening(visits: Sequence[Visit]) -> list[str]:
    visit = visits[0]
    return [
        *(_foresee_exchange(visit) if visit.touch.if_equal else ()),
        *(vector_clock.note_own(visit.shadow) if visit.is_scalar else ()),
        "s_mov_b32 {mode}, -1",
        "over:",
        "s_add_u32 {mode}, {mode}, 1",
        "s_mov_b32 {byte}, 0",
        "row:",
        *_in_turn(visits, _value_and_place, "locate"),
    ]


def _value_and_place(visit: Visit) -> list[str]:
    return [*(_value(visit) if visit.touch.use.stores else ()), *_locate(visit)]


def _loop(visit: Visit, steps: str) -> list[str]:
    touch, stride = visit.touch, visit.rows.stride(visit.touch)
    return [
        *(["s_and_b64 {lanes}, {lanes}, {equal}"] if touch.if_equal else ()),
        *_sort_lanes(visit),
        "s_cmp_eq_u64 {lanes}, 0",
        "s_cbranch_scc1 advance",
        *visit.row("coarse", is_often=False),
        *([*visit.mark_page(), *cells.wide_cell("{wide}")] if visit.shadow.meets_wide(touch) else ()),
        _IS_COARSE,
        "s_cbranch_scc1 placed",
        *_fine_row(visit),
        "placed:",
        f"s_lshl_b32 {{turn}}, {{mode}}, {LIST_SHIFT}",
        f"s_add_u32 {{turn}}, {{turn}}, {steps}",
        *_walk(visit),
        "advance:",
        _IS_COARSE,
        f"s_cselect_b32 {{k[0]}}, {stride}, 1",
        "s_add_u32 {byte}, {byte}, {k[0]}",
        f"s_cmp_lt_u32 {{byte}}, {touch.width * len(visit.access.pieces)}",
        "s_cbranch_scc1 row",
        *([f"s_cmp_eq_u32 {{mode}}, {StepMode.FINE}", "s_cbranch_scc1 over"] if touch.torn else ()),
        "end:",
    ]


def _locate(visit: Visit) -> list[str]:
    access, names = visit.access, visit.names
    if not visit.in_lds or access.mode is AddressMode.FLAT:
        lines = addresses.locate_byte(access, names, "{byte}")
        return lines + visit.in_its_space() if access.mode is AddressMode.FLAT else lines
    lines = visit.lds_offset()
    if len(access.pieces) == 2:
        gap = names.constant(access.pieces[1].offset - access.pieces[0].offset - access.width)
        lines += [f"s_cmp_ge_u32 {{byte}}, {access.width}", f"s_cselect_b32 {{k[0]}}, {gap}, 0"]
        lines.append("v_add_u32 {at[0]}, {k[0]}, {at[0]}")
    return [*lines, "v_add_u32 {at[0]}, {byte}, {at[0]}", "s_mov_b64 {lanes}, exec"]


def _foresee_exchange(visit: Visit) -> list[str]:
    """Sets `{equal}` to the lanes that hold what the exchange expects. Through FLAT, even LDS is read
    atomically. If the value changes before the exchange itself, there is a schedule in which it did not.
    """
    access = visit.access
    assert access.compared is not None
    lines = ["s_mov_b32 {byte}, 0", _prefixed("\n".join(_locate(visit)), "equal")]
    if visit.in_lds:
        lines += visit.row("equal", is_often=False)
        lines += ["s_mov_b64 {k}, src_shared_base", "v_mov_b32 {at[1]}, {k[1]}"]
    size, into = ("dword", "{c[0]}") if access.width == 4 else ("dwordx2", "{c[0:1]}")
    lines += [
        "s_mov_b64 {equal}, {lanes}",
        "s_mov_b64 {hit}, exec",
        "s_mov_b64 exec, {lanes}",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        f"flat_load_{size} {into}, {{at}} sc0 sc1",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        "s_mov_b64 exec, {hit}",
    ]
    for dword in range(access.width // 4):
        lines += [
            visit.names.copy("{c[2]}", access.compared + dword),
            f"v_cmp_eq_u32_e64 {{k}}, {{c[2]}}, {{c[{dword}]}}",
            "s_and_b64 {equal}, {equal}, {k}",
        ]
    return [*lines, "s_cbranch_scc0 end"]


def _value(visit: Visit) -> list[str]:
    """Puts what is stored from this byte on in `{value}`. For a direct load that is its source's address."""
    access, names = visit.access, visit.names
    if visit.touch.is_delivery:
        lines = [*addresses.locate_byte(access, names, "{byte}"), "s_and_b32 {k[0]}, {byte}, 3"]
        lines += ["v_subrev_u32 {value}, {k[0]}, {at[0]}", "v_cndmask_b32_e64 {value}, 0, {value}, {lanes}"]
    else:
        dwords = [(piece, at) for piece in range(len(access.pieces)) for at in range(-(-access.width // 4))]
        lines = []
        for number, (piece, dword) in enumerate(dwords):
            lines += [f"s_cmp_lt_u32 {{byte}}, {4 * number}", "s_cbranch_scc1 valued"] if number else []
            lines += copy_stored(access, names, "{value}", dword, piece)
    return [*lines, "valued:", "s_lshl_b32 {k[0]}, {byte}, 3", "v_lshrrev_b32 {value}, {k[0]}, {value}"]


def _sort_lanes(visit: Visit) -> list[str]:
    """One misaligned lane takes all to the fine rows. There the torn ones have a pass of their own."""
    if visit.alignment == 1:
        return []
    lines = [
        "v_subrev_u32 {cell}, {byte}, {at[0]}",
        f"v_and_b32 {{cell}}, {visit.alignment - 1}, {{cell}}",
        "v_cmp_ne_u32_e64 {k}, 0, {cell}",
        _IS_COARSE,
        "s_cselect_b64 {hit}, {lanes}, 0",
        "s_and_b64 {hit}, {hit}, {k}",
        "s_cbranch_scc1 over",
    ]
    if visit.touch.torn:
        lines += [f"s_cmp_eq_u32 {{mode}}, {StepMode.TORN}", "s_cselect_b64 {hit}, 0, -1"]
        lines += ["s_xor_b64 {k}, {k}, {hit}", "s_and_b64 {lanes}, {lanes}, {k}"]
    return lines


def _fine_row(visit: Visit) -> list[str]:
    """Fine rows lie in an address space of their own, which is that of the shadow, stretched."""
    rows = visit.rows
    in_page = layout.FINE_PAGE_SHIFT - rows.shift
    return [
        f"v_lshrrev_b32 {{c[2]}}, {in_page}, {{row}}",
        f"v_or_b32 {{c[2]}}, {layout.FINE_PAGES}, {{c[2]}}",
        *visit.frame("fine", is_often=False),
        f"v_and_b32 {{cell}}, {rows.unit - 1}, {{at[0]}}",
        f"v_mul_u32_u24 {{cell}}, {rows.size}, {{cell}}",
        f"v_bfe_u32 {{fine}}, {{row}}, 0, {in_page}",
        f"v_lshl_add_u32 {{fine}}, {{fine}}, {rows.shift}, {{cell}}",
        "v_add3_u32 {fine}, {fine}, {c[3]}, {k[0]}",
        cells.switch_off("{fine}"),
    ]


def _walk(visit: Visit) -> list[str]:
    """Each step begins when the last is complete."""
    rows = visit.rows
    lines = [
        "next:",
        "s_buffer_load_dwordx4 {step}, {book}, {turn}",
        f"s_add_u32 {{turn}}, {{turn}}, {STEP_BYTES}",
        "s_waitcnt vmcnt(0) lgkmcnt(0)",
        step_has(Bit.FINE),
        "s_cselect_b64 {k}, -1, 0",
        "v_cndmask_b32_e64 {cell}, {row}, {fine}, {k}",
    ]
    if visit.shadow.meets_wide(visit.touch):
        lines += [
            step_has(Bit.WIDE),
            "s_cselect_b64 {k}, -1, 0",
            "v_cndmask_b32_e64 {cell}, {cell}, {wide}, {k}",
        ]
    if any(0 < each < rows.unit for plane in rows.planes for each in (plane.granule, plane.third_granule)):
        lines += [
            f"v_and_b32 {{c[0]}}, {rows.unit - 1}, {{at[0]}}",
            "v_lshrrev_b32 {c[0]}, {step[3]}, {c[0]}",
            "v_mad_u32_u24 {cell}, {c[0]}, {step[1]}, {cell}",
        ]
    actions = [(Bit.LOOK, _look(visit)), (Bit.ENTER, _enter(visit))]
    actions += [(Bit.MIRROR, _mirror(visit))] if visit.touch.use.stores else []
    actions += [(Bit.SPLIT, _SPLIT)]
    for bit, action in actions:
        lines += [step_has(bit), f"s_cbranch_scc0 no_{bit.name}", *action, "s_branch next", f"no_{bit.name}:"]
    return lines


_SPLIT = [
    f"v_mov_b32 {{c[0]}}, {layout.SPLIT}",
    "buffer_atomic_or {c[0]}, {cell}, {book}, {step[0]} offen offset:4",
]


def _enter(visit: Visit) -> list[str]:
    """A store enters a cell after its last bytes there, or it would take its own key for an earlier one."""
    lines: list[str] = []
    own, stride = visit.rows.plane(visit.touch.use), visit.rows.stride(visit.touch)
    if own and stride < own.granule:
        lines = [
            f"s_add_u32 {{k[0]}}, {{byte}}, {stride}",
            _IS_COARSE,
            "s_cselect_b32 {k[0]}, {k[0]}, 0",
            f"s_and_b32 {{k[0]}}, {{k[0]}}, {own.granule - 1}",
            "s_cbranch_scc1 advance",
        ]
    lines += [*visit.low_word("{index}", "{later}" if visit.size > 1 else "0"), *visit.keys("c")]
    return [
        *lines,
        "buffer_atomic_umax_x2 {c[0:1]}, {cell}, {book}, {step[0]} offen",
        f"buffer_atomic_umax_x2 {{c[2:3]}}, {{cell}}, {{book}}, {{step[0]}} offen offset:{KEY_BYTES}",
    ]


def _mirror(visit: Visit) -> list[str]:
    rows = visit.rows
    operands = f"{{value}}, {{cell}}, {{book}}, 0 offen offset:{rows.mirror} sc1"
    return [
        f"v_and_b32 {{cell}}, {rows.unit - 1}, {{at[0]}}",
        "v_add_u32 {cell}, {cell}, {row}",
        f"buffer_store_byte {operands}",
        _IS_COARSE,
        "s_cbranch_scc0 next",
        f"{cells.STORES[rows.stride(visit.touch)]} {operands}",
    ]


def _look(visit: Visit) -> list[str]:
    """Checks one key, in `{c[0:1]}`, with what the second key has inverted put right."""
    return [
        "buffer_load_dwordx2 {c[0:1]}, {cell}, {book}, {step[0]} offen sc1",
        WAIT,
        f"v_cmp_le_u32_e64 {{hit}}, {visit.oldest}, {{c[1]}}",
        "s_cmp_eq_u64 {hit}, 0",
        "s_cbranch_scc1 next",
        "v_cmp_gt_i32_e64 {k}, 0, {c[1]}",
        _IS_COARSE,
        "s_cselect_b64 {k}, {k}, 0",
        "s_cmp_lg_u64 {k}, 0",
        "s_cbranch_scc1 over",
        f"v_and_b32 {{c[1]}}, {layout.SPLIT - 1}, {{c[1]}}",
        f"v_cmp_le_u32_e64 {{hit}}, {visit.oldest}, {{c[1]}}",
        step_has(Bit.INVERTED),
        f"s_cselect_b32 {{k[0]}}, {layout.WAVE_MASK}, 0",
        "v_xor_b32 {c[0]}, {k[0]}, {c[0]}",
        *(
            ()
            if visit.in_lds
            else ["s_cselect_b32 {k[0]}, {workgroup_bits}, 0", "v_xor_b32 {c[1]}, {k[0]}, {c[1]}"]
        ),
        *(_compare(visit) if visit.touch.use.stores else ()),
        *order_check.keep_unordered(visit),
        "s_cbranch_scc0 next",
        *order_check.report(visit),
    ]


def _compare(visit: Visit) -> list[str]:
    """Keeps the lanes of `{hit}` that change the cell's value. A key that they replace is the third."""
    rows = visit.rows
    third_granule = max(plane.third_granule for plane in rows.planes) or rows.unit
    return [
        step_has(Bit.COMPARED),
        "s_cbranch_scc0 compared",
        f"v_and_b32 {{c[2]}}, {rows.unit - 4}, {{at[0]}}",
        "v_add_u32 {c[2]}, {c[2]}, {row}",
        f"buffer_load_dword {{c[2]}}, {{c[2]}}, {{book}}, 0 offen offset:{rows.mirror} sc1",
        "v_lshlrev_b32 {c[3]}, 3, {at[0]}",
        WAIT,
        "v_lshrrev_b32 {c[2]}, {c[3]}, {c[2]}",
        "v_xor_b32 {c[2]}, {c[2]}, {value}",
        "v_and_b32 {c[2]}, {step[2]}, {c[2]}",
        *only_if("v_cmp_ne_u32_e64 {k}, 0, {c[2]}"),
        step_has(Bit.REPLACED),
        "s_cbranch_scc0 compared",
        f"v_and_b32 {{cell}}, {rows.unit - third_granule}, {{at[0]}}",
        "v_lshlrev_b32 {cell}, 3, {cell}",
        f"v_lshrrev_b32 {{cell}}, {third_granule.bit_length() - 1}, {{cell}}",
        "v_add_u32 {cell}, {cell}, {row}",
        _IS_COARSE,
        "s_cselect_b64 {k}, -1, 0",
        "v_cndmask_b32_e64 {cell}, {fine}, {cell}, {k}",
        f"v_cndmask_b32_e64 {{cell}}, {cells.NOWHERE}, {{cell}}, {{hit}}",
        f"s_bfe_u32 {{k[0]}}, {{step[3]}}, {THIRD_FIELD}",
        f"s_mul_i32 {{k[0]}}, {{k[0]}}, {KEY_BYTES}",
        "buffer_atomic_umax_x2 {c[0:1]}, {cell}, {book}, {k[0]} offen",
        "compared:",
    ]

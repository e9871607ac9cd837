"""The fast path of a probe. It records an aligned access if no conflicting access is recent enough to race.

Any other access branches to `slow`, where the slow path repeats the whole visit. That does no harm, since the
fast path has by then recorded only what the slow path would.
"""

from collections.abc import Iterator
from dataclasses import replace

from cdna.isa.memory import AddressMode
from engines.inline_shadow import cells, layout, progress
from engines.inline_shadow.cells import WAIT, Visit
from engines.inline_shadow.rows import KEY_BYTES, Plane
from engines.patching import addresses
from engines.patching.operands import copy_stored
from patcher.probes import vgprs

SLOW = "s_cbranch_scc1 slow"
TEMPORARIES = {"source": vgprs(2)} | {
    f"cell{granule}x{size}": vgprs() for granule in (1, 2) for size in (16, 24)
}

_BATCH = 8  # clocks loaded at once
_MOST_CELLS = 40
_OFFSET_LIMIT = 1 << 12
_UNLESS_SPLIT = ["v_cmp_gt_i32_e64 {k}, 0, {c[0]}", "s_cmp_lg_u64 {k}, 0", SLOW]
_LOADS = {1: "buffer_load_ubyte", 2: "buffer_load_ushort", 4: "buffer_load_dword"}


def applies_to(visit: Visit) -> bool:
    rows, touch = visit.rows, visit.touch
    compared, others = rows.conflicting(touch.use)
    overlapped = sum(max(touch.width // plane.granule, 1) for plane in compared + others)
    fits = max(touch.width // rows.unit, 1) * rows.size <= _OFFSET_LIMIT
    return fits and overlapped <= _MOST_CELLS and not (touch.if_equal or visit.access.idxen)


def lines_for(visits: list[Visit]) -> list[str]:
    """For all the visits of one site."""
    first = visits[0]
    lines = _keep_source(first, "source") if first.touch.is_delivery else []
    for number, visit in enumerate(visits):
        for piece in range(len(visit.access.pieces)):
            label = f"fast{number}.{piece}"
            lines += _find(visit, piece, label) + _pass(visit, piece, label)
    return lines


def _keep_source(visit: Visit, label: str) -> list[str]:
    """A direct load's source, and its step from dword to dword. Both are 0 where the range check fails."""
    return [
        *_locate(visit, label),
        "v_cndmask_b32_e64 {source[0]}, 0, {at[0]}, {lanes}",
        "v_cndmask_b32_e64 {source[1]}, 0, 4, {lanes}",
    ]


def _locate(visit: Visit, label: str) -> list[str]:
    """The access's own address. A buffer's lanes must each pass the range check whole, or fail it whole."""
    access, names = visit.access, visit.names
    lines = addresses.locate(access, names)
    if access.mode is AddressMode.FLAT:
        return lines + visit.in_its_space()
    if access.mode is AddressMode.SCALAR_BUFFER:
        return [*lines, "s_cmp_eq_u64 {lanes}, 0", SLOW]
    if access.mode is not AddressMode.BUFFER:
        return lines
    lines += ["s_cmp_eq_u64 {lanes}, exec", f"s_cbranch_scc1 {label}.whole"]
    lines += [*addresses.is_per_lane(access, names), SLOW]
    if access.width > 4 and not access.atomic:
        lines += ["s_mov_b64 {hit}, {lanes}", *addresses.locate(replace(access, width=4), names)]
        lines += ["s_cmp_lg_u64 {lanes}, {hit}", SLOW]
    return [*lines, f"{label}.whole:"]


def _find(visit: Visit, piece: int, label: str) -> list[str]:
    """Sets `{row}`, unless the access is misaligned, leaves LDS or crosses into another page."""
    access, touch, shift = visit.access, visit.touch, visit.alignment.bit_length() - 1
    if touch.is_delivery:
        return addresses.delivery_offset(access) + _in_lds(visit)
    if visit.in_lds and access.mode is not AddressMode.FLAT:
        return addresses.lds_offset(access, visit.names, piece) + _in_lds(visit)
    # Rotated like this, an address that is misaligned is too large as well, so one test serves.
    last = (1 << layout.PAGE_SHIFT) - touch.width >> shift
    test = [
        f"v_bfe_u32 {{cell}}, {{at[0]}}, 0, {layout.PAGE_SHIFT}",
        f"v_alignbit_b32 {{cell}}, {{cell}}, {{cell}}, {shift}",
        f"s_mov_b32 {{k[0]}}, {last}",
        "v_cmp_lt_u32_e64 {k}, {k[0]}, {cell}",
        "s_and_b64 {k}, {k}, {lanes}",
        SLOW,
    ]
    return [
        *(_keep_source if access.to_lds else _locate)(visit, label),
        *(test if touch.width > 1 else ()),
        *(visit.row(label, is_often=True) if visit.rows.plane(touch.use) else ()),
    ]


def _in_lds(visit: Visit) -> list[str]:
    """All of EXEC is in LDS."""
    rows, shift = visit.rows, visit.alignment.bit_length() - 1
    lines, limit = [f"v_alignbit_b32 {{cell}}, {{at[0]}}, {{at[0]}}, {shift}"], "{lds_rows}"
    row_start = "{at[0]}"
    if shift < rows.shift:
        lines += [f"s_lshl_b32 {{k[0]}}, {limit}, {rows.shift - shift}", "v_and_b32 {row}, -4, {at[0]}"]
        limit, row_start = "{k[0]}", "{row}"
    factor = rows.size >> rows.shift
    scaled = [f"v_mad_u32_u24 {{row}}, {row_start}, {factor}, {{slot_rows}}"]
    if factor > 64:  # no inline constant
        scaled = [f"v_mul_u32_u24 {{row}}, {factor}, {row_start}", "v_add_u32 {row}, {slot_rows}, {row}"]
    return [*lines, f"v_cmp_le_u32_e64 {{k}}, {limit}, {{cell}}", *scaled, "s_cmp_lg_u64 {k}, 0", SLOW]


def _pass(visit: Visit, piece: int, label: str) -> list[str]:
    own = visit.rows.plane(visit.touch.use)
    if own is None:
        return []
    compared, others = visit.rows.conflicting(own.use)
    lines: list[str] = []
    for granule, size in sorted({(plane.granule, plane.cell_bytes) for plane in [own, *compared, *others]}):
        if visit.touch.width < 4 and granule < 4:
            lines += [
                f"v_bfe_u32 {_base(granule, size)}, {{at[0]}}, {granule - 1}, {3 - granule}",
                f"v_mad_u32_u24 {_base(granule, size)}, {_base(granule, size)}, {size}, {{row}}",
            ]
    # Triton often has several waves store one tile.
    excuse = _unless_changed(visit, piece, compared) if visit.in_lds and compared else []
    lines += [*_check(visit, compared, f"{label}.compared", excuse), *_mirror(visit, piece), *visit.keys()]
    lines += [line for base, offset in _cells(visit, own) for line in cells.enter(base, "0", offset)]
    return lines + [WAIT] * bool(others) + _check(visit, others, f"{label}.clear", [])


def _base(granule: int, cell_bytes: int) -> str:
    """The register for a narrow access's cell in planes of one shape."""
    return f"{{cell{granule}x{cell_bytes}}}"


def _cells(visit: Visit, plane: Plane) -> list[tuple[str, int]]:
    """A register and an offset for each cell that the access overlaps."""
    width, rows = visit.touch.width, visit.rows
    base = _base(plane.granule, plane.cell_bytes) if width < 4 and plane.granule < 4 else "{row}"
    return [
        (base, row * rows.size + plane.offset + cell * plane.cell_bytes)
        for row in range(max(width // rows.unit, 1))
        for cell in range(max(min(width, rows.unit) // plane.granule, 1))
    ]


def _check(visit: Visit, planes: list[Plane], label: str, excuse: list[str]) -> list[str]:
    """A first key that is split has the highest clock of all. `excuse` runs if a key is recent."""
    settling = [plane for plane in planes if plane.use.lingers and visit.shadow.settling]
    others = [plane for plane in planes if plane not in settling]
    lines = _has_recent(visit, others) if others else []
    if others:
        lines += [f"s_cbranch_scc0 {label}.old", *excuse, f"{label}.old:"] if excuse else [SLOW]
    if not settling:
        return lines
    # Keys that linger stay recent for long after they are complete, so their operations decide.
    keys = [
        (base, at + key) for plane in settling for base, at in _cells(visit, plane) for key in (0, KEY_BYTES)
    ]
    return [
        *lines,
        *_has_recent(visit, settling),
        f"s_cbranch_scc0 {label}",
        *(() if others else _UNLESS_SPLIT),
        *_highest(keys, progress.SINCE_SETTLED),
        *progress.is_unsettled(visit.shadow, "{c[0]}"),
        SLOW,
        f"{label}:",
    ]


def _has_recent(visit: Visit, planes: list[Plane]) -> list[str]:
    clocks = [(base, offset + 4) for plane in planes for base, offset in _cells(visit, plane)]
    return [*_highest(clocks), f"v_cmp_le_u32_e64 {{k}}, {visit.oldest}, {{c[0]}}", "s_cmp_lg_u64 {k}, 0"]


def _highest(places: list[tuple[str, int]], convert: str = "") -> list[str]:
    """Puts the maximum of some dwords in `{c[0]}`. `convert` first works on each, which it calls `$`."""
    lines, held = list[str](), 0
    while places:
        batch, places = places[: _BATCH - held], places[_BATCH - held :]
        loaded = [f"{{c[{index}]}}" for index in range(held, held + len(batch))]
        for into, (base, offset) in zip(loaded, batch, strict=True):
            lines.append(f"buffer_load_dword {into}, {base}, {{book}}, 0 offen offset:{offset} sc1")
        lines += [WAIT, *(convert.replace("$", each) for each in loaded if convert)]
        last, held = held + len(batch) - 1, 1
        for index in range(1, last + 1, 2):
            lines.append(f"v_max3_u32 {{c[0]}}, {{c[0]}}, {{c[{index}]}}, {{c[{min(index + 1, last)}]}}")
    return lines


def _unless_changed(visit: Visit, piece: int, planes: list[Plane]) -> list[str]:
    """Lets a store pass that repeats the value of the recent keys, which are in the lanes of `{k}`."""
    width = min(visit.touch.width, 4)
    replaced = [
        (base, offset + 2 * KEY_BYTES + 4)
        for plane in planes
        if plane.use.is_plain_store and not (plane.use.lingers and visit.shadow.settling)
        for base, offset in _cells(visit, plane)
    ]
    lines = ["s_mov_b64 {hit}, {k}", *_UNLESS_SPLIT]
    if replaced:
        lines += [*_highest(replaced), "v_cmp_le_u32_e64 {k}, {clock}, {c[0]}", "s_cmp_lg_u64 {k}, 0", SLOW]
    for value, place in _mirrored(visit, piece):
        lines += [*value, f"{_LOADS[width]} {{c[0]}}, {place} sc1", WAIT]
        lines += ["v_and_b32 {value}, 0xff, {value}"] * (width == 1)
        lines += [f"v_cmp_ne_u{32 if width == 4 else 16}_e64 {{k}}, {{c[0]}}, {{value}}"]
        lines += ["s_and_b64 {k}, {k}, {hit}", SLOW]
    return lines


def _mirror(visit: Visit, piece: int) -> list[str]:
    """Whoever sees the keys must see the value too."""
    if not visit.touch.use.stores:
        return []
    store, lines = cells.STORES[min(visit.touch.width, 4)], list[str]()
    for value, place in _mirrored(visit, piece):
        lines += [*value, f"{store} {{value}}, {place} sc1"]
    return [*lines, WAIT]


def _mirrored(visit: Visit, piece: int) -> Iterator[tuple[list[str], str]]:
    """For each dword of a store, code that puts it in `{value}`, and its place in the mirror.

    A direct load's source address stands for its value.
    """
    touch, rows = visit.touch, visit.rows
    for dword in range(-(-touch.width // 4)):
        lines, base = list[str](), "{row}"
        if touch.width < 4:
            lines, base = ["v_and_b32 {cell}, 3, {at[0]}", "v_add_u32 {cell}, {cell}, {row}"], "{cell}"
        if touch.is_delivery:
            lines.append(f"v_mad_u32_u24 {{value}}, {{source[1]}}, {dword}, {{source[0]}}")
        else:
            lines += copy_stored(visit.access, visit.names, "{value}", dword, piece)
        row, byte = divmod(4 * dword, rows.unit)
        yield lines, f"{base}, {{book}}, 0 offen offset:{row * rows.size + rows.mirror + byte}"

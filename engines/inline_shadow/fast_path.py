"""The fast path of a probe. It records a group of aligned accesses if no conflicting access is recent enough
to race.

Otherwise it branches to `slow`, where the slow path repeats the whole visit. That does no harm, since the
fast path has by then recorded only what the slow path would.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import groupby

from cdna.isa.memory import AddressMode
from engines.inline_shadow import fast_global
from engines.inline_shadow.cells import Visit
from engines.inline_shadow.fast_code import FastCode, Piece

_MOST_CELLS = 40
_LANES = 64
_FARTHEST = 1 << 16  # bytes of LDS between accesses that are found from one address


def applies_to(visit: Visit) -> bool:
    rows, touch = visit.rows, visit.touch
    compared, others = rows.conflicting(touch.use)
    overlapped = sum(max(touch.width // plane.granule, 1) for plane in compared + others)
    return overlapped <= _MOST_CELLS and not (touch.if_equal or visit.access.idxen)


def lines_for(group: Sequence[Sequence[Visit]], *, has_vcc: bool) -> list[str]:
    """`group` has the visits of each member. With `has_vcc`, the kernel has nothing in VCC."""
    first = group[0][0]
    code = FastCode(first.names, has_vcc=has_vcc)
    if first.access.mode in (AddressMode.GLOBAL, AddressMode.BUFFER):
        fast_global.locate([visits[0] for visits in group], code)
    for visits in zip(*group, strict=True):
        if visits[0].in_lds and first.access.mode is not AddressMode.FLAT:
            _in_lds(visits, code)
        else:
            fast_global.visit(visits, code)
    return code.ended()


def _in_lds(visits: Sequence[Visit], code: FastCode) -> None:
    """Accesses that lie whole rows apart share the work of finding a row and testing its bounds."""
    touch, rows = visits[0].touch, visits[0].rows
    pieces = [Piece(visit, index) for visit in visits for index in range(len(visit.access.pieces))]
    if not touch.use.writes:
        pieces.sort(key=lambda piece: (_offset(piece) % rows.unit, _offset(piece)))
    runs = [list(run) for _, run in groupby(pieces, _base)]
    code.count_from("{slot_rows}")
    for run in runs:
        lowest = min(run, key=_offset)
        apart = [(_offset(piece) - _offset(lowest)) // rows.unit for piece in run]
        _find_row(lowest, max(apart), code)
        placed = [piece._replace(distance=each * rows.size) for piece, each in zip(run, apart, strict=True)]
        keys_last = len(runs) > 1 or (len(run) > 1 and touch.use.stores)
        code.visit(list(_batches(placed)), keys_last=keys_last)


def _offset(piece: Piece) -> int:
    visit = piece.visit
    return visit.member.m0.constant + visit.access.offset + visit.access.pieces[piece.number].offset


def _base(piece: Piece) -> Hashable:
    """A direct load's own offset is added after M0 is cut short, so it must be the same too."""
    visit, offset = piece.visit, _offset(piece)
    register = (visit.member.m0.register, visit.access.offset) if visit.touch.is_delivery else None
    return register, offset % visit.rows.unit, offset // _FARTHEST


def _batches(pieces: list[Piece]) -> Iterator[list[Piece]]:
    """A store must see the keys and the value of the one before it, unless no two lanes of them can meet."""
    visit = pieces[0].visit
    batch: list[Piece] = []
    for piece in pieces:
        gap = min((abs(_offset(piece) - _offset(each)) for each in batch), default=_FARTHEST)
        is_apart = visit.touch.is_delivery and gap >= _LANES * visit.access.lds_stride
        if batch and visit.touch.use.stores and not is_apart:
            yield batch
            batch = []
        batch.append(piece)
    yield batch


def _find_row(piece: Piece, further: int, code: FastCode) -> None:
    """Sets `{row}`, unless a lane is misaligned, or it or the row `further` on lies outside LDS."""
    visit, rows = piece.visit, piece.visit.rows
    shift = visit.alignment.bit_length() - 1
    finer, limit = rows.shift - shift, "{lds_rows}"
    # Rotated like this, an address that is misaligned is too large as well, so one test serves.
    code.add(*visit.lds_offset(piece.number), f"v_alignbit_b32 {{row}}, {{at[0]}}, {{at[0]}}, {shift}")
    if further:
        add = f"s_lshl{finer}_add_u32" if finer else "s_add_u32"
        code.add(f"{add} {{k[0]}}, {limit}, {code.names.constant(-further << finer)}")
        code.add("s_max_i32 {k[0]}, {k[0]}, 0")
    elif finer:
        code.add(f"s_lshl_b32 {{k[0]}}, {limit}, {finer}")
    code.if_any("le_u32", "{k[0]}" if further or finer else limit, "{row}")
    code.add(*[f"v_lshrrev_b32 {{row}}, {finer}, {{row}}"] * bool(finer))
    code.add(f"v_mul_u32_u24 {{row}}, {rows.size}, {{row}}")

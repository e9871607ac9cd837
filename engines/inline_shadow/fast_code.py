"""Writes the steps of a fast path: looking at cells, keeping stored values, and entering keys.

A step serves several accesses at once, which lie at constant distances from the row in `{row}`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from cdna.isa import registers
from cdna.isa.memory import AddressMode, Half
from engines.inline_shadow import cells, progress
from engines.inline_shadow.cells import WAIT, Visit
from engines.inline_shadow.layout import COUNTER_SHIFT
from engines.inline_shadow.rows import CELL_BYTES, KEY_BYTES, Plane
from engines.patching.operands import Names, copy_stored
from patcher.probes import vgprs

SLOW = "slow"
TEMPORARIES = {"key": vgprs(4), "mirror": vgprs(), "third": vgprs()} | {
    f"cell{granule}": vgprs() for granule in (1, 2, 4, 8)
}

_BATCH = 8  # dwords loaded at once
_OFFSET_LIMIT = 1 << 12
_LOADS = {1: "buffer_load_ubyte", 2: "buffer_load_ushort", 4: "buffer_load_dword"}

Spot = tuple[str, int]  # in the shadow: a VGPR, and an offset from it


class Piece(NamedTuple):
    """One address of an access."""

    visit: Visit
    number: int = 0  # among the access's pieces
    distance: int = 0  # of its first row from `{row}`, in bytes of the shadow

    @property
    def address(self) -> str:
        """Of a direct load's source: the low half, where `fast_global.locate` leaves it."""
        return f"{{at{self.visit.number}[0]}}"


class FastCode:
    def __init__(self, names: Names, *, has_vcc: bool) -> None:
        self.lines: list[str] = []
        self.names = names
        self.mask = "vcc" if has_vcc else "{k}"  # where a test leaves its lanes
        self._origin, self._window, self._labels = "0", 0, 0
        self._keyed: tuple[Visit, str] | None = None  # whose keys some registers hold

    def add(self, *lines: str) -> None:
        self.lines += lines

    def label(self) -> str:
        self._labels += 1
        return f"fast{self._labels}"

    def join(self, label: str) -> None:
        """Where paths meet, on which `{turn}` and `{c}` may differ."""
        self.add(f"{label}:")
        self._window = 0
        self.use_c()

    def if_any(
        self, comparison: str, first: object, second: str, label: str = SLOW, *, no: bool = False
    ) -> None:
        """Branches if the comparison holds in any lane, or with `no` if it holds in none."""
        self.add(f"v_cmp_{comparison}_e64 {self.mask}, {first}, {second}")
        if self.mask == "vcc":
            self.add(f"s_cbranch_vcc{'z' if no else 'nz'} {label}")
        else:
            self.add("s_cmp_lg_u64 {k}, 0", f"s_cbranch_scc{int(not no)} {label}")

    def fold(self, operation: str, values: Sequence[str]) -> None:
        """Into the first of them, by an operation of three sources for which a repeated one is harmless."""
        for index in range(1, len(values), 2):
            self.add(f"{operation} {values[0]}, {values[0]}, {values[index]}, {values[index:][:2][-1]}")

    def ended(self) -> list[str]:
        """Goes to `skip` if all was well, and else falls through."""
        *lines, last = self.lines
        inverse = {f"s_cbranch_scc1 {SLOW}": "s_cbranch_scc0", f"s_cbranch_vccnz {SLOW}": "s_cbranch_vccz"}
        return [*lines, f"{inverse[last]} skip"] if last in inverse else [*self.lines, "s_branch skip"]

    def count_from(self, origin: str) -> None:
        """Says what scalar is added to each offset in the shadow."""
        self._origin, self._window = origin, 0

    def operands(self, spot: Spot) -> str:
        """An offset that does not fit an instruction goes to `{turn}`, which overwrites SCC."""
        base, offset = spot
        if offset < _OFFSET_LIMIT:
            return f"{base}, {{book}}, {self._origin} offen offset:{offset}"
        if not 0 <= offset - self._window < _OFFSET_LIMIT:
            self._window = offset - _OFFSET_LIMIT // 8  # the planes of a row come in any order
            self.add(f"s_add_u32 {{turn}}, {self._origin}, {self.names.constant(self._window)}")
        return f"{base}, {{book}}, {{turn}} offen offset:{offset - self._window}"

    def enter(self, visit: Visit, spots: Sequence[Spot], into: str = "c") -> None:
        """Raises cells to an access's keys. Those of the group's next access are an addition away."""
        last, held = self._keyed or (visit, "")
        if held != into or last.touch != visit.touch or (visit.counter and not visit.in_lds):
            self.add(*self._low_word(visit), *visit.keys(into))
        elif step := _own_bits(visit) - _own_bits(last):
            literal = self.names.constant(step)
            self.add(*(f"v_add_u32 {{{into}[{low}]}}, {literal}, {{{into}[{low}]}}" for low in (0, 2)))
        self._keyed = visit, into
        for base, offset in spots:
            for low, key in ((0, 0), (2, KEY_BYTES)):
                where = self.operands((base, offset + key))
                self.add(f"buffer_atomic_umax_x2 {{{into}[{low}:{low + 1}]}}, {where}")

    def _low_word(self, visit: Visit) -> list[str]:
        """In `{k[0]}`. A group in which the operations' numbers wrap is left to the slow path."""
        if not visit.counter:
            return [f"s_or_b32 {{k[0]}}, {{wave_bits}}, {self.names.constant(visit.index)}"]
        if not visit.in_lds:
            return visit.low_word(self.names.constant(visit.index), str(visit.size - 1 - visit.number))
        shadow = visit.shadow
        return [
            f"s_and_b32 {{k[0]}}, {{issued{visit.counter}}}, {(1 << shadow.operation_bits) - 1}",
            *[f"s_sub_u32 {{k[0]}}, {{k[0]}}, {visit.size - 1}", f"s_cbranch_scc1 {SLOW}"] * (visit.size > 1),
            f"s_lshl_b32 {{k[0]}}, {{k[0]}}, {shadow.site_bits}",
            f"s_add_u32 {{k[0]}}, {{k[0]}}, {self.names.constant(_own_bits(visit))}",
            "s_or_b32 {k[0]}, {k[0]}, {wave_bits}",
        ]

    def use_c(self) -> None:
        """Says that `{c}` is about to hold something other than keys."""
        self._keyed = self._keyed if self._keyed and self._keyed[1] != "c" else None

    def highest(self, spots: Sequence[Spot], convert: str = "") -> None:
        """Puts the maximum of some dwords in `{c[0]}`. `convert` first works on each, which it calls `$`."""
        self.use_c()
        held = 0
        while spots:
            batch, spots = spots[: _BATCH - held], spots[_BATCH - held :]
            values = [f"{{c[{index}]}}" for index in range(held + len(batch))]
            for into, spot in zip(values[held:], batch, strict=True):
                self.add(f"buffer_load_dword {into}, {self.operands(spot)} sc1")
            self.add(WAIT, *(convert.replace("$", each) for each in values[held:] if convert))
            self.fold("v_max3_u32", values)
            held = 1

    def visit(
        self, batches: Sequence[Sequence[Piece]], also: Sequence[Spot] = (), *, keys_last: bool
    ) -> None:
        """Checks and records accesses of one shape. The stores of a batch must not overlap each other.

        `also` has further clocks to look at. With `keys_last` the keys are kept apart from `{c}`.
        """
        pieces = [piece for batch in batches for piece in batch]
        visit = pieces[0].visit
        own, unit = visit.rows.plane(visit.touch.use), visit.rows.unit
        if own is None:
            return
        compared, others = visit.rows.conflicting(own.use)
        if visit.touch.width < unit:
            for granule in sorted({plane.granule for plane in [own, *compared, *others]} - {unit}):
                self._within_row(f"{{cell{granule}}}", unit, granule, CELL_BYTES)
            if own.use.stores:
                self._within_row("{mirror}", unit, 1, 1)
            if visit.in_lds and (third := max((plane.third_granule for plane in compared), default=0)):
                self._within_row("{third}", unit, third, KEY_BYTES)
        for batch in batches:
            self._look(batch, compared, is_compared=True)
            if own.use.stores:
                # Whoever sees the keys must see the value too.
                for piece in batch:
                    self._mirror(piece)
                self.add(WAIT)
            for piece in batch:
                self.enter(piece.visit, _cells(piece, own), "key" if keys_last else "c")
        if others:
            self.add(WAIT)
            self._look(pieces[::-1], others, also)

    def _within_row(self, into: str, unit: int, granule: int, size: int) -> None:
        """For an access that is narrower than a row: the place of its first granule among the row's."""
        low = granule.bit_length() - 1
        self.add(
            f"v_bfe_u32 {into}, {{at[0]}}, {low}, {unit.bit_length() - 1 - low}",
            f"v_mad_u32_u24 {into}, {into}, {size}, {{row}}",
        )

    @contextmanager
    def _if_recent(self, visit: Visit, clocks: Sequence[Spot]) -> Iterator[None]:
        label = self.label()
        self.highest(clocks)
        window = self._window
        self.if_any("le_u32", visit.oldest, "{c[0]}", label, no=True)
        yield
        is_kept = window == self._window
        self.join(label)
        self._window = window if is_kept else 0

    def _look(
        self,
        pieces: Sequence[Piece],
        planes: list[Plane],
        also: Sequence[Spot] = (),
        is_compared: bool = False,
    ) -> None:
        """A first key that is split has the highest clock of all."""
        visit = pieces[0].visit
        settling = [plane for plane in planes if plane.use.lingers and visit.shadow.settling]
        others = [plane for plane in planes if plane not in settling]
        if others and is_compared and visit.in_lds:
            # Triton often has several waves store one tile.
            with self._if_recent(visit, _keys(pieces, others, 4)):
                self._unless_split()
                for piece in pieces:
                    self._unless_changed(piece, others, is_alone=len(pieces) == 1)
        elif others:
            self.highest([*_keys(pieces, others, 4), *also])
            self.if_any("le_u32", visit.oldest, "{c[0]}")
        if settling:
            # Keys that linger stay recent for long after they are complete, so their operations decide.
            with self._if_recent(visit, _keys(pieces, settling, 4)):
                if not others:
                    self._unless_split()
                self.highest(_keys(pieces[::-1], settling, 0, KEY_BYTES), progress.SINCE_SETTLED)
                self.add(progress.settled_limit(visit.shadow, "{k[0]}"))
                self.if_any("le_u32", "{k[0]}", "{c[0]}")

    def _unless_split(self) -> None:
        self.if_any("gt_i32", 0, "{c[0]}")

    def _unless_changed(self, piece: Piece, planes: list[Plane], *, is_alone: bool) -> None:
        """Lets a store pass that repeats the value of the recent keys."""
        visit, rows = piece.visit, piece.visit.rows
        width = visit.touch.width
        if not is_alone:
            self.highest(_keys([piece], planes, 4))
        self.add("v_cmp_le_u32_e64 {hit}, {clock}, {c[0]}")
        thirds = [
            ("{third}" if width < rows.unit else "{row}", row + plane.thirds + 4 + KEY_BYTES * third)
            for row in _rows(piece)
            for plane in planes
            for third in range(min(width, rows.unit) // plane.third_granule if plane.third_granule else 0)
        ]
        for dword in range(-(-width // 4)):
            self.add(f"{_LOADS[min(width, 4)]} {{value}}, {self.operands(_mirrored(piece, dword))} sc1")
            if thirds and not dword:
                self.highest(thirds)
                self.if_any("le_u32", "{clock}", "{c[0]}")
            else:
                self.add(WAIT)
            self.add(
                f"v_cmp_ne_u{32 if width >= 4 else 16}_e64 {{k}}, {self._stored(piece, dword)}, {{value}}"
            )
            self.add("s_and_b64 {k}, {k}, {hit}", f"s_cbranch_scc1 {SLOW}")

    def _stored(self, piece: Piece, dword: int) -> str:
        """Gives a VGPR with one dword of a store, which is clean up to 16 bits."""
        access = piece.visit.access
        data = access.pieces[piece.number].data
        if piece.visit.touch.is_delivery:
            self.add(
                f"v_add_u32 {{c[0]}}, {4 * dword}, {piece.address}", *_or_zero("{c[0]}", "{c[0]}", piece)
            )
        elif (
            data is not None and data < registers.AGPR0 and access.half is not Half.HIGH and access.width > 1
        ):
            return self.names.of(data + dword)
        else:
            self.add(*copy_stored(access, self.names, "{c[0]}", dword, piece.number))
            self.add(*["v_and_b32 {c[0]}, 0xff, {c[0]}"] * (access.width == 1))
        return "{c[0]}"

    def _mirror(self, piece: Piece) -> None:
        """A direct load's source address stands for its value, and 0 where the range check fails."""
        visit = piece.visit
        width = min(visit.touch.width, visit.rows.unit)
        dwords, count = -(-visit.touch.width // 4), -(-width // 4)
        if visit.touch.is_delivery:
            self.use_c()
            self.add(*_or_zero("{c[0]}", piece.address, piece))
            self.add(*_or_zero("{value}", "4", piece) * (dwords > 1))
            self.add(*(f"v_mad_u32_u24 {{c[{at}]}}, {{value}}, {at}, {{c[0]}}" for at in range(1, dwords)))
        for dword in range(0, dwords, count):
            store, data = cells.STORES[width], visit.access.pieces[piece.number].data
            if visit.touch.is_delivery:
                value = f"{{c[{dword}:{dword + count - 1}]}}"
            elif data is not None and data >= registers.VGPR0:
                value = self.names.of(data + dword, count)
                store += "_d16_hi" * (visit.access.half is Half.HIGH)
            else:
                value = "{value}"
                self.add(*copy_stored(visit.access, self.names, value, dword))
            self.add(f"{store} {value}, {self.operands(_mirrored(piece, dword))} sc1")


def _or_zero(into: str, value: str, piece: Piece) -> list[str]:
    """Copies a value, but 0 in the lanes of a direct load that fail the range check."""
    if piece.visit.access.mode is AddressMode.BUFFER:
        return [f"v_cndmask_b32_e64 {into}, 0, {value}, {{lanes{piece.visit.number}}}"]
    return [f"v_mov_b32 {into}, {value}"]


def _own_bits(visit: Visit) -> int:
    """What a member adds to the low word of its group's keys."""
    operation = visit.number << visit.shadow.site_bits if visit.counter else 0
    return visit.counter.code << COUNTER_SHIFT | operation | visit.index


def _rows(piece: Piece) -> range:
    rows = piece.visit.rows
    return range(
        piece.distance, piece.distance + max(piece.visit.touch.width // rows.unit, 1) * rows.size, rows.size
    )


def _cells(piece: Piece, plane: Plane) -> list[Spot]:
    """Those that an access overlaps."""
    width, unit = piece.visit.touch.width, piece.visit.rows.unit
    base = f"{{cell{plane.granule}}}" if max(width, plane.granule) < unit else "{row}"
    return [
        (base, row + plane.offset + cell * CELL_BYTES)
        for row in _rows(piece)
        for cell in range(max(min(width, unit) // plane.granule, 1))
    ]


def _keys(pieces: Sequence[Piece], planes: Sequence[Plane], *dwords: int) -> list[Spot]:
    """Some dwords, by their offsets, of each cell that the accesses overlap."""
    found = (spot for piece in pieces for plane in planes for spot in _cells(piece, plane))
    return [(base, offset + dword) for base, offset in found for dword in dwords]


def _mirrored(piece: Piece, dword: int) -> Spot:
    rows = piece.visit.rows
    row, byte = divmod(4 * dword, rows.unit)
    base = "{mirror}" if piece.visit.touch.width < rows.unit else "{row}"
    return base, piece.distance + row * rows.size + rows.mirror + byte

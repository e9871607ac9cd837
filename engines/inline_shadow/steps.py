"""Lists of the slow path's steps at each row of an access. The host writes them after the report buffer.

Walking a list keeps a probe's code the same size, however many planes the kernel has.
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum

from cdna.events import Space
from engines.inline_shadow.rows import CELL_BYTES, KEY_BYTES, WIDE_CELLS, Plane, ShadowRows
from engines.inline_shadow.touches import PLAIN_LOAD, ShadowUse, SpaceAccess

# A key's offset in the row, for the row's first byte; the size of its cell; the bits of a value that the cell
# stands for; and the step's bits, of which the lowest five are the logarithm of the granule, and two fields.
_STEP = struct.Struct("<4I")
STEP_BYTES = _STEP.size
LIST_SHIFT = 12  # a touch has a list for each Mode, this far apart
# As s_bfe takes them: where the cell begins, from the first byte that is checked, with a sign; and the offset
# of the third key that REPLACED means, in keys.
BYTE_FIELD = 5 << 16 | 17
THIRD_FIELD = 10 << 16 | 22


class StepMode(IntEnum):
    COARSE = 0
    FINE = 1
    TORN = 2  # fine, for the lanes that scope bits do not make atomic


class Bit(IntEnum):
    """A step with none of the first four ends its list."""

    LOOK = 5
    ENTER = 6
    MIRROR = 7
    SPLIT = 8
    FINE = 9  # the key is in the byte's fine row
    INVERTED = 10
    COMPARED = 11  # an equal value excuses it
    REPLACED = 12  # and after a different one it is kept as the cell's third
    AFAR = 13  # it conflicts only from another workgroup
    WRITES = 14
    CACHED = 15  # it is a plain store's
    WIDE = 16  # the key is in the wide cell


class Steps:
    def __init__(
        self, rows: Mapping[Space, ShadowRows], touches: Collection[SpaceAccess], start: int, has_wide: bool
    ) -> None:
        self._rows, self._has_wide = rows, has_wide
        self._shapes = sorted({self._shape(touch) for touch in touches})
        self._start, self.end = start, start + (len(StepMode) * len(self._shapes) << LIST_SHIFT)

    def offset_of(self, touch: SpaceAccess) -> int:
        """Of its first list, in the report buffer."""
        return self._start + (len(StepMode) * self._shapes.index(self._shape(touch)) << LIST_SHIFT)

    @property
    def table(self) -> bytes:
        lists: list[bytes] = []
        for space, use, stride, torn in self._shapes:
            for mode in StepMode:
                walk = _Walk(self._rows[space], torn if mode is StepMode.TORN else use, mode, stride)
                lists.append(b"".join(walk.steps(self._has_wide and space is Space.GLOBAL)))
        assert all(len(each) < 1 << LIST_SHIFT for each in lists)
        return b"".join(each.ljust(1 << LIST_SHIFT, b"\0") for each in lists)

    def _shape(self, touch: SpaceAccess) -> tuple[Space, ShadowUse, int, ShadowUse]:
        return touch.space, touch.use, self._rows[touch.space].stride(touch), touch.torn or touch.use


class _Walk:
    def __init__(self, rows: ShadowRows, use: ShadowUse, mode: StepMode, stride: int) -> None:
        self._rows, self._use, self._is_fine = rows, use, mode is not StepMode.COARSE
        self._stride = 1 if self._is_fine else stride

    def steps(self, has_wide: bool) -> Iterator[bytes]:
        own = self._rows.plane(self._use)
        if own is None:
            return
        for plane in self._rows.planes if self._is_fine else ():
            yield from self._at(plane, [Bit.SPLIT])
        compared, others = self._rows.conflicting(self._use)
        for plane in compared:
            yield from self._looks(plane, [Bit.COMPARED])
        if self._use.stores:
            yield _STEP.pack(0, 0, 0, 1 << Bit.MIRROR)
        yield from self._at(own, [Bit.ENTER] + [Bit.FINE] * self._is_fine)
        # A store enters a cell with its last bytes there, and only then looks at the cells of all of them.
        span = self._stride if self._is_fine else max(self._stride, own.granule)
        for plane in others:
            yield from self._looks(plane, [], span)
        if has_wide and self._use.conflicts(PLAIN_LOAD):
            for key, bits in enumerate(([], [Bit.INVERTED])):
                yield _STEP.pack(WIDE_CELLS + key * KEY_BYTES, 0, 0, _flags([Bit.LOOK, Bit.WIDE, *bits]))

    def _looks(self, plane: Plane, compared: list[Bit], span: int = 0) -> Iterator[bytes]:
        bits = [Bit.LOOK] + [Bit.AFAR] * (not self._use.conflicts(plane.use, other_workgroup=False))
        bits += [Bit.WRITES] * plane.use.writes + [Bit.CACHED] * plane.use.is_plain_store
        has_third = bool(compared) and plane.use.is_plain_store
        for row in ([], [Bit.FINE])[: 1 + self._is_fine]:
            if has_third:
                yield from self._at(plane, bits + row, is_third=True)
            yield from self._at(plane, bits + row + compared + [Bit.REPLACED] * has_third, span)
            yield from self._at(plane, [*bits, *row, *compared, Bit.INVERTED], span)

    def _at(self, plane: Plane, bits: list[Bit], span: int = 0, *, is_third: bool = False) -> Iterator[bytes]:
        """A step for one key of each cell that the checked bytes overlap, or that the `span` bytes which end
        with them do. Where values are compared, there is one for each third key.
        """
        start, size, granule = plane.offset + KEY_BYTES * (Bit.INVERTED in bits), CELL_BYTES, plane.granule
        if is_third:
            start, size, granule = plane.thirds, KEY_BYTES, plane.third_granule
        part = plane.third_granule if Bit.REPLACED in bits else granule
        span = max(span if span > granule else 0, self._stride)
        aligned = max(span, granule) if span > self._stride else granule
        for byte in range(0, span, part):
            value = (1 << 8 * min(part, self._stride)) - 1 << 8 * byte
            third = plane.thirds // KEY_BYTES + byte // part if Bit.REPLACED in bits else 0
            fields = (byte + self._stride - span) % 32 << (BYTE_FIELD & 31) | third << (THIRD_FIELD & 31)
            yield _STEP.pack(
                start + byte // granule * size,
                0 if Bit.FINE in bits else aligned // granule * size,
                value & 0xFFFFFFFF,
                fields | _flags(bits) | aligned.bit_length() - 1,
            )


def _flags(bits: list[Bit]) -> int:
    return sum(1 << bit for bit in bits)

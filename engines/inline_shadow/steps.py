"""Lists of the slow path's steps at each row of an access. The host writes them after the report buffer.

Walking a list keeps a probe's code the same size, however many planes the kernel has.
"""

import struct
from collections.abc import Collection, Iterator, Mapping
from enum import IntEnum

from cdna.events import Space
from engines.inline_shadow.rows import KEY_BYTES, Plane, ShadowRows
from engines.inline_shadow.touches import ShadowUse, SpaceAccess

# A key's offset in the row, for the row's first byte; the size of its cell; the bits of a value that the cell
# stands for; and the step's bits, of which the lowest five are the logarithm of the granule.
_STEP = struct.Struct("<4I")
STEP_BYTES = _STEP.size
LIST_SHIFT = 12  # a touch has a list for each Mode, this far apart
BYTE_FIELD = 3 << 16 | 16  # as s_bfe takes it: where the cell begins, among the bytes that are checked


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


class Steps:
    def __init__(
        self, rows: Mapping[Space, ShadowRows], touches: Collection[SpaceAccess], start: int
    ) -> None:
        self._rows = rows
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
                lists.append(b"".join(walk.steps()))
        assert all(len(each) < 1 << LIST_SHIFT for each in lists)
        return b"".join(each.ljust(1 << LIST_SHIFT, b"\0") for each in lists)

    def _shape(self, touch: SpaceAccess) -> tuple[Space, ShadowUse, int, ShadowUse]:
        return touch.space, touch.use, self._rows[touch.space].stride(touch), touch.torn or touch.use


class _Walk:
    def __init__(self, rows: ShadowRows, use: ShadowUse, mode: StepMode, stride: int) -> None:
        self._rows, self._use, self._is_fine = rows, use, mode is not StepMode.COARSE
        self._stride = 1 if self._is_fine else stride

    def steps(self) -> Iterator[bytes]:
        own = self._rows.plane(self._use)
        if own is None:
            return
        for plane in self._rows.planes if self._is_fine else ():
            yield from self._at(plane, 0, [Bit.SPLIT])
        compared, others = self._rows.conflicting(self._use)
        for plane in compared:
            yield from self._looks(plane, [Bit.COMPARED])
        if self._use.stores:
            yield _STEP.pack(0, 0, 0, 1 << Bit.MIRROR)
        yield from self._at(own, 0, [Bit.ENTER] + [Bit.FINE] * self._is_fine)
        for plane in others:
            yield from self._looks(plane, [])

    def _looks(self, plane: Plane, compared: list[Bit]) -> Iterator[bytes]:
        bits = [Bit.LOOK] + [Bit.AFAR] * (not self._use.conflicts(plane.use, other_workgroup=False))
        bits += [Bit.WRITES] * plane.use.writes + [Bit.CACHED] * plane.use.is_plain_store
        has_third = bool(compared) and plane.use.is_plain_store
        for row in ([], [Bit.FINE])[: 1 + self._is_fine]:
            yield from self._at(plane, 2, bits + row) if has_third else ()
            yield from self._at(plane, 0, bits + row + compared + [Bit.REPLACED] * has_third)
            yield from self._at(plane, 1, [*bits, *row, *compared, Bit.INVERTED])

    def _at(self, plane: Plane, key: int, bits: list[Bit]) -> Iterator[bytes]:
        """A step for one key of each cell that the checked bytes overlap."""
        granule, flags = plane.granule, sum(1 << bit for bit in bits)
        for cell in range(max(self._stride // granule, 1)):
            value = (1 << 8 * min(granule, self._stride)) - 1 << 8 * cell * granule
            yield _STEP.pack(
                plane.offset + cell * plane.cell_bytes + key * KEY_BYTES,
                0 if Bit.FINE in bits else plane.cell_bytes,
                value & 0xFFFFFFFF,
                cell * granule << (BYTE_FIELD & 31) | flags | granule.bit_length() - 1,
            )

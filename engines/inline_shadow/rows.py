"""Lays out the rows of one space: a plane for each use, and the mirror. `layout` says what they mean."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

from cdna.events import Space
from engines.inline_shadow.touches import ShadowUse, SpaceAccess

KEY_BYTES = 8
CELL_BYTES = 2 * KEY_BYTES
WIDE = 16  # the bytes of global memory that a wide cell stands for
WIDE_CELLS = 16  # the offset of a page's wide cells from its mark
_LARGEST_ROW = 512  # bytes, unless it stands for a dword. This bounds the lists of `steps`.


@dataclass(frozen=True)
class Plane:
    use: ShadowUse
    granule: int
    offset: int  # of its cells, in the row
    thirds: int  # of its third keys, which follow them
    third_granule: int  # 0 if it has none
    end: int


@dataclass(frozen=True)
class ShadowRows:
    """A use that nothing in the kernel conflicts with has no plane."""

    planes: tuple[Plane, ...]
    unit: int  # the bytes of memory that a row stands for
    longest: int = 0  # the most barriers that an access may be in flight across

    @property
    def shift(self) -> int:
        return self.unit.bit_length() - 1

    @cached_property
    def mirror(self) -> int:
        """Its offset, after the last plane."""
        return self.planes[-1].end if self.planes else 0

    @cached_property
    def size(self) -> int:
        return self.mirror + max(KEY_BYTES, self.unit) * any(plane.use.stores for plane in self.planes)

    def plane(self, use: ShadowUse | None) -> Plane | None:
        return next((plane for plane in self.planes if plane.use == use), None)

    def shadows(self, touch: SpaceAccess) -> bool:
        return bool(self.plane(touch.use) or self.plane(touch.torn))

    def flight(self, touch: SpaceAccess) -> int:
        """What its key adds to the clock. Planes that linger have one value, so the latest access wins."""
        return self.longest * touch.use.lingers

    def conflicting(self, use: ShadowUse) -> tuple[list[Plane], list[Plane]]:
        """The planes that a use conflicts with: those to look at before entering its own, and after.

        Of two waves that enter and then look, at least one sees the other. But a store must compare its
        value with the mirror before it puts it there.
        """
        found = [plane for plane in self.planes if use.conflicts(plane.use)]
        compared = [plane for plane in found if use.stores and plane.use.stores]
        return compared, [plane for plane in found if plane not in compared]

    def stride(self, touch: SpaceAccess) -> int:
        """How many bytes of an aligned access are checked at a time. A value is at most a dword."""
        return min(touch.width, 4 if touch.use.stores else self.unit)


def rows_for(space: Space, touches: Collection[tuple[SpaceAccess, int]]) -> ShadowRows:
    """Each touch comes with the barriers that it may be in flight across."""
    # Compilers split an LDS access of 8 or 16 bytes that is not aligned to them, but not a global one.
    may_widen = space is Space.LDS and all(touch.width != 12 for touch, _ in touches)
    for unit in (16, 8) if may_widen else ():
        rows = _rows_of(unit, touches)
        is_used = any(plane.granule == unit for plane in rows.planes)
        if is_used and rows.size <= _LARGEST_ROW:
            return rows
    return _rows_of(4, touches)


def _rows_of(unit: int, touches: Collection[tuple[SpaceAccess, int]]) -> ShadowRows:
    granules: dict[ShadowUse, int] = {}
    for touch, _ in touches:
        # What is torn is misaligned, and goes to the fine rows.
        for use, width in ((touch.use, touch.width), (touch.torn, unit)):
            if use is not None:
                granules[use] = min(width, granules.get(use, unit))
    # A store that replaces part of a cell's value would stand for all of it in the third key.
    narrowest_store = min((granule for use, granule in granules.items() if use.stores), default=unit)
    planes: list[Plane] = []
    for use, granule in sorted(granules.items()):
        if any(use.conflicts(other) for other in granules):
            offset = planes[-1].end if planes else 0
            thirds = offset + unit // granule * CELL_BYTES
            third_granule = narrowest_store * use.is_plain_store
            end = thirds + unit // narrowest_store * KEY_BYTES * use.is_plain_store
            planes.append(Plane(use, granule, offset, thirds, third_granule, end))
    longest = max((flight for touch, flight in touches if touch.use.lingers), default=0)
    return ShadowRows(tuple(planes), unit, longest)

"""Allocates registers for the probes of one site: dead ones first, then new ones, then spilled ones.

A window is the stretch of code in which they hold them: from the saves to the restores.
"""

from __future__ import annotations

from collections import defaultdict
from functools import cache
from typing import NamedTuple

import msgspec

from cdna.flow import VectorMode
from cdna.isa import registers
from cdna.isa.registers import AGPR0, EXEC_MASK, M0_MASK, SCC_MASK, VCC_MASK, VGPR0, span
from patcher.assembly import RegisterSlot
from patcher.manifest import RegisterSource
from patcher.plan.frame import NEAR, OutOfReach, ScratchFrame
from patcher.plan.needs import EXEC, SKIPPED, Demand, slot_for
from patcher.plan.register_pool import RegisterPool
from patcher.plan.state import LANE_COUNT, LANES, Homes
from patcher.probes import Tuple, sgprs, vgprs
from patcher.refusals import CannotPatch, Reason

# The patcher's own temporaries.
HOLDER = "__holder"  # its lanes keep the spilled SGPRs
MODE = "__mode"
BASE = "__base"  # the address of a spill area beyond the reach of an offset
SAVED = {EXEC_MASK: EXEC, VCC_MASK: "__vcc", M0_MASK: "__m0", SCC_MASK: "__scc"}

_KEPT = VCC_MASK | M0_MASK | SCC_MASK
_BORROWED = (registers.VCC_LO, registers.VCC_HI, registers.M0)
_VSKIP = VectorMode.VSKIP.value
_DEAD = RegisterSource.DEAD


class Point(NamedTuple):
    """What holds where one probe runs, as far as it shapes the code around the probe."""

    live: int  # of VCC, M0 and SCC
    mode: int  # the switches that may be on


class Parked(NamedTuple):
    """Vector registers, and where their other value is: in AGPRs, or at an offset into the spill area."""

    name: str
    size: int
    offset: int | None

    @property
    def spare(self) -> str:
        return f"__spare_{self.name}"


class InLanes(NamedTuple):
    """Scalar registers, and the first of the lanes in which their other value is."""

    name: str
    size: int
    lane: int


class WindowShape(msgspec.Struct, frozen=True):
    """All that the code of a window depends on, but for the numbers of its registers."""

    demand: Demand
    points: tuple[Point, ...]
    slots: tuple[RegisterSlot, ...]
    skippable: bool  # VSKIP would skip the hooked instruction
    fresh: bool  # the state has no value yet
    drain: bool  # loads may yet write a spilled register
    spilled_scalars: tuple[InLanes, ...]
    holder: str  # HOLDER, or LANES where that is a VGPR of its own, with lanes to spare
    spilled_holder: Parked | None
    spilled_vectors: tuple[Parked, ...]
    scalar_state: tuple[InLanes, ...]
    vector_state: tuple[Parked, ...]
    area: int  # the spill area's offset, if the window uses it
    far: bool
    borrowed: tuple[tuple[str, int], ...]  # names that stand for M0 or half of VCC


class Window(msgspec.Struct, frozen=True, eq=False):
    shape: WindowShape
    registers: tuple[int, ...]  # the first for each slot
    mask: int  # all of those
    overwrites: int  # the registers that must be free for it


class _Pattern(NamedTuple):
    """How a window was made that found all its registers free. Others with its demand differ in those."""

    shape: WindowShape
    state: tuple[int, ...]  # the registers of the first slots, which are at home
    state_mask: int
    takes: tuple[tuple[int, int, int], ...]  # the file, size and alignment of each other slot
    windows: dict[tuple[int, ...], Window]  # by their registers


class Windows:
    """What the kernels of one object share."""

    def __init__(self) -> None:
        self.known: dict[object, Window] = {}
        self.patterns: defaultdict[object, dict[object, _Pattern]] = defaultdict(dict)


class Placer:
    """Places the windows of one kernel."""

    def __init__(self, pool: RegisterPool, frame: ScratchFrame, homes: Homes, shared: Windows) -> None:
        self.pool, self.frame, self.homes = pool, frame, homes
        self.sources = set(homes.sources)
        self._known = shared.known
        self._patterns = shared.patterns[frame.offset, pool.force, *homes.by_name.values()]
        self._recent: defaultdict[object, list[Window]] = defaultdict(list)

    def place(
        self, demand: Demand, points: tuple[Point, ...], vector: bool, busy: int, pinned: int, pending: int
    ) -> Window:
        """`busy` registers hold something, `pinned` ones cannot be spilled, and loads write `pending`."""
        key = demand, points, vector
        recent = self._recent[key]
        for window in recent:
            if not window.overwrites & busy:
                return window
        pattern = self._patterns.get(key)
        if pattern and (repeated := self._repeat(pattern, busy)):
            recent[:] = [repeated, *recent[:3]]
            return repeated
        spills = self.pool.force in (RegisterSource.SPARE, RegisterSource.SCRATCH)
        draft = _Draft(self, demand, points, busy, pinned, pending, spills)
        skippable = vector and not demand.always_runs and any(point.mode & _VSKIP for point in points)
        window = self._interned(draft.finish(skippable=skippable, fresh=False))
        if not draft.victims:
            recent[:] = [window, *recent[:3]]
            if draft.is_plain and not spills:
                state = window.registers[: len(window.registers) - len(draft.takes)]
                state_mask = window.mask ^ window.overwrites
                self._patterns[key] = _Pattern(window.shape, state, state_mask, tuple(draft.takes), {})
        return window

    def _repeat(self, pattern: _Pattern, busy: int) -> Window | None:
        """What a draft would give, if there are free registers for every slot."""
        pool, numbers, overwrites = self.pool, pattern.state, 0
        taken, busy = pool.taken, busy | self.homes.registers
        for file, size, alignment in pattern.takes:
            first = pool.take(file, size, alignment, busy | overwrites)
            if first is None:
                pool.give_back(pool.taken ^ taken)
                return None
            numbers += (first,)
            overwrites |= (1 << size) - 1 << first
        if pool.is_original(overwrites):
            self.sources.add(_DEAD)
        if numbers not in pattern.windows:
            window = Window(pattern.shape, numbers, pattern.state_mask | overwrites, overwrites)
            pattern.windows[numbers] = self._interned(window)
        return pattern.windows[numbers]

    def place_entry(self, demand: Demand, busy: int) -> Window:
        draft = _Draft(self, demand, (Point(0, 0),), busy, busy, 0, spills=False)
        return self._interned(draft.finish(skippable=False, fresh=True))

    def _interned(self, window: Window) -> Window:
        return self._known.setdefault((window.shape, window.registers, window.overwrites), window)


def point(live: int, mode: int) -> Point:
    return _point(live & _KEPT, mode)


_point = cache(Point)


class _Draft:
    """One window, while its registers are chosen."""

    def __init__(
        self,
        placer: Placer,
        demand: Demand,
        points: tuple[Point, ...],
        busy: int,
        pinned: int,
        pending: int,
        spills: bool,
    ) -> None:
        self._placer, self._pool, self._homes = placer, placer.pool, placer.homes
        self._demand, self._points = demand, points
        self._busy, self._pinned, self._pending = busy, pinned, pending
        self._spills = spills
        self._slots: dict[RegisterSlot, int] = {}
        self._borrowed: dict[str, int] = {}
        self._holder = HOLDER
        self._ours = self._homes.registers
        self._overwrites = self.victims = 0
        self._scratch = self._homes.scratch
        self.takes: list[tuple[int, int, int]] = []
        self.is_plain = False  # if it has no victims either, it only took free registers

    def finish(self, *, skippable: bool, fresh: bool) -> Window:
        demand, frame = self._demand, self._placer.frame
        scalar_state, vector_state, wanted = self._state()
        wanted |= dict(demand.temporaries)
        if any(point.mode for point in self._points) and not self._dead_scalar(MODE, lasting=True):
            raise CannotPatch(Reason.NO_SCALAR_FOR_MODE)
        largest = self._scratch + 4 * (1 + sum(each.count for each in wanted.values() if each.vector))
        far = frame.offset + largest > NEAR
        has_base = not far or self._dead_scalar(BASE, lasting=False)
        largest_first = sorted(wanted.items(), key=lambda item: -item[1].count)
        spilled = [(name, each) for name, each in largest_first if each.vector and not self._take(name, each)]
        vectors = tuple(self._park(name, each.count) for name, each in spilled)
        wanted = {name: each for name, each in wanted.items() if not each.vector}
        wanted |= self._saves(widens=bool(vectors or vector_state), tests=skippable or demand.uses_skipped)
        if not has_base and any(each.offset is not None for each in (*vectors, *vector_state)):
            wanted[BASE] = sgprs(1)
        scalars, holder = self._scalars(wanted)
        if not has_base and holder and holder.offset is not None:
            raise OutOfReach
        in_scratch = any(each and each.offset is not None for each in (holder, *vectors, *vector_state))
        self.is_plain = not (far or in_scratch or any(point.mode for point in self._points))
        if in_scratch:
            frame.reserve(self._scratch)
        if self._pool.is_original(self._overwrites):
            self._placer.sources.add(RegisterSource.DEAD)
        shape = WindowShape(
            demand,
            self._points,
            tuple(self._slots),
            skippable,
            fresh,
            bool(self.victims & self._pending),
            scalars,
            self._holder,
            holder,
            vectors,
            scalar_state,
            vector_state,
            frame.offset if in_scratch else 0,
            far and in_scratch,
            tuple(self._borrowed.items()),
        )
        mask = sum({span(first, slot.size) for slot, first in self._slots.items()})
        return Window(shape, tuple(self._slots.values()), mask, self._overwrites)

    def _state(self) -> tuple[tuple[InLanes, ...], tuple[Parked, ...], dict[str, Tuple]]:
        """Binds the state that is at home in its registers. The rest is fetched into temporaries."""
        scalars, vectors, wanted = [], [], {}
        used = dict(self._demand.state)
        if any(self._homes.by_name[name].lane is not None for name in used):
            used[LANES] = vgprs(1)
        for name, each in used.items():
            home = self._homes.by_name[name]
            if home.lane is not None:
                scalars.append(InLanes(name, each.count, home.lane))
            elif home.scratch is not None:
                vectors.append(Parked(name, each.count, home.scratch - self._placer.frame.offset))
            elif home.register is not None and home.register >= AGPR0:
                vectors.append(Parked(name, each.count, None))
                self._slots[RegisterSlot(f"__home_{name}", AGPR0, each.count)] = home.register
            elif home.register is not None:
                self._slots[slot_for(name, each)] = home.register
                continue
            wanted[name] = each
        return tuple(scalars), tuple(vectors), wanted

    def _saves(self, *, widens: bool, tests: bool) -> dict[str, Tuple]:
        demand = self._demand
        saved = EXEC_MASK if widens or demand.uses_exec else 0
        for (live, mode), clobbers in zip(self._points, demand.clobbers, strict=True):
            saved |= (live | EXEC_MASK) & (clobbers | (SCC_MASK if tests and mode else 0))
        wanted = {name: sgprs(mask.bit_count()) for mask, name in SAVED.items() if saved & mask}
        return wanted | ({SKIPPED: sgprs(1)} if demand.uses_skipped else {})

    def _scalars(self, wanted: dict[str, Tuple]) -> tuple[tuple[InLanes, ...], Parked | None]:
        lanes = self._homes.by_name.get(LANES)
        shared = lanes.register if lanes and lanes.register is not None and lanes.register < AGPR0 else None
        lane = 0 if shared is None else self._homes.lanes
        spilled = []
        for name, each in sorted(wanted.items(), key=lambda item: -item[1].count):
            if not self._take(name, each):
                spilled.append(InLanes(name, each.count, lane))
                lane += each.count
        if lane > LANE_COUNT:
            raise CannotPatch(Reason.SPILL_LANES)
        holder = None
        if spilled and shared is not None:
            self._slots[RegisterSlot(LANES, VGPR0, 1)] = shared
            self._holder = LANES
        elif spilled and not self._take(
            HOLDER, vgprs(1), may_be_free=self._pool.force is not RegisterSource.SCRATCH
        ):
            holder = self._park(HOLDER, 1)
        if spilled and holder is None:
            self._placer.sources.add(RegisterSource.SPARE)
        return tuple(spilled), holder

    def _take(self, name: str, wanted: Tuple, may_be_free: bool = False) -> bool:
        """Binds a name. False if its registers have to be spilled."""
        slot = slot_for(name, wanted)
        if (may_be_free or not self._spills) and self._take_free(slot, wanted.alignment):
            return True
        blocked = self._pinned | self._ours
        first = self._pool.victim(slot.file, slot.size, wanted.alignment, blocked | self._pending)
        if first is None:
            first = self._pool.victim(slot.file, slot.size, wanted.alignment, blocked)
        if first is None:
            raise CannotPatch(Reason.NO_REGISTER_TO_SPILL)
        self._slots[slot] = first
        self._ours |= span(first, slot.size)
        self.victims |= span(first, slot.size)
        return False

    def _take_free(self, slot: RegisterSlot, alignment: int, grow: bool = True) -> bool:
        first = self._pool.take(slot.file, slot.size, alignment, self._busy | self._ours, grow=grow)
        if first is not None:
            self.takes.append((slot.file, slot.size, alignment))
            self._slots[slot] = first
            self._ours |= span(first, slot.size)
            self._overwrites |= span(first, slot.size)
        return first is not None

    def _park(self, name: str, count: int) -> Parked:
        parked = Parked(name, count, None)
        if self._pool.force is not RegisterSource.SCRATCH and self._take_free(
            RegisterSlot(parked.spare, AGPR0, count), 1
        ):
            self._placer.sources.add(RegisterSource.SPARE)
            return parked
        self._placer.sources.add(RegisterSource.SCRATCH)
        self._scratch += 4 * count
        return Parked(name, count, self._scratch - 4 * count)

    def _dead_scalar(self, name: str, *, lasting: bool) -> bool:
        """Binds a register that is needed before any can be spilled, so M0 or half of VCC will do."""
        slot = RegisterSlot(name, 0, 1)
        # Without growing comes first, so that forcing that source does not pass over a dead register.
        if self._take_free(slot, 1, grow=False) or self._take_free(slot, 1):
            return True
        busy = self._busy | self._ours | self._demand.reads
        if lasting:
            busy |= self._demand.clobbers[0] | self._demand.clobbers[-1]
        # VCC is saved as a whole, and a write to one half leaves VCCZ stale.
        busy |= VCC_MASK if self._busy & VCC_MASK else 0
        for number in _BORROWED:
            if not busy >> number & 1:
                self._borrowed[name] = number
                self._ours |= span(number)
                self._overwrites |= span(number)
                return True
        return False

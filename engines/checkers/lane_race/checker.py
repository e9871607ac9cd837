"""Checks each store for lanes that share an address, and follows the value that is kept.

In LDS that value is poisoned, so it is reported only if it is used. Global memory is a result: a lost update
is reported at once, and a choice among different values unless the kernel reads it back or overwrites it.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from cdna import native
from cdna.device import Fault
from cdna.emulator.core import locking
from cdna.emulator.core.lanes import offsets_of, read_lanes
from cdna.emulator.core.layout import DATA_ROWS, SCRATCH, Action, ResidentWave, Span, Step
from cdna.emulator.core.regions import reach
from cdna.emulator.observer import Handle, KernelCode, Observer, Reported, RunningDispatch
from cdna.emulator.state import LANES, Row, active_lanes
from cdna.events import Effect, Space
from cdna.isa import Instruction
from cdna.native import Array, Ptr, Struct, Vector, boolean, function, i32, inline, u32, u64
from engines.checkers import poison
from engines.checkers.lane_race.rounding import Terms, add_terms, beyond_rounding
from engines.checkers.lane_race.updates import accumulations, is_shuffle
from engines.faults import FaultExplainer, ValueFault
from engines.findings import Bytes, Finding, FindingKind, Missing
from engines.races import bytes_at

_LOADS = 16  # that a wave remembers. A load's tag has the bit of its place, and a store's those of its loads.
_REDUCES, _HAS_DOUBLES = 1 << _LOADS, 2 << _LOADS  # the tag of a cross-lane instruction
_CHOICES = 1 << 14


class _Load(Struct):
    offsets: Row
    base: u64
    lanes: u64  # 0 if no two have one address
    site: u64
    width: u64


class _WaveHistory(Struct):
    loads: Annotated[Array[_Load], _LOADS]
    terms: Terms


class _Choice(Struct):
    """A dword of global memory that holds one of several lanes' values."""

    address: u64
    site: u64
    bits: u32  # in which another lane's differs; 0 for an entry that is free
    workgroup: u32
    wave: u32
    was_read: u32


class _ThreadChoices(Struct):
    low: u64  # the choices lie between these
    high: u64
    lost: u64  # the lanes of the current store that lose an update
    load_site: u64
    changes: Annotated[Array[Row], DATA_ROWS]  # the bits that those updates change
    choices: Annotated[Array[_Choice], _CHOICES]  # by address


_HANDLE: Handle[_WaveHistory, Any, _ThreadChoices] = Handle(_WaveHistory, thread_record=_ThreadChoices)
_LDS_CHOICE = poison.Source(_HANDLE, 0, poison.Cause.WINNER)
_GLOBAL_CHOICE = poison.Source(_HANDLE, len(poison.Use), poison.Cause.WINNER)
_LDS_LOSS = poison.Source(_HANDLE, 2 * len(poison.Use))
_GLOBAL_LOSS = 3 * len(poison.Use)


@dataclass(frozen=True, kw_only=True)
class LaneRace(ValueFault):
    """`origin` is the store and `site` the use; for a lost global update, the load and the store."""

    in_lds: bool
    is_update: bool
    address: int
    size: int

    @property
    def sites(self) -> tuple[int, ...]:
        return tuple(dict.fromkeys((self.origin, self.site)))

    def finding(self, explainer: FaultExplainer) -> Finding:
        is_pair = self.is_update and not self.in_lds
        accesses = explainer.accesses(
            self, *(("read", "write") if is_pair else ("write", "use"))[: len(self.sites)]
        )
        if self.is_update:
            what = "update one address with a plain load and store, so all updates but one are lost"
        else:
            what = "store different values to one address, and only one is kept"
        memory = Bytes(buffer=None, start=self.address, size=self.size)
        return explainer.finding(
            self,
            FindingKind.RACE,
            f"Lanes of one wave {what}; give each lane its own address, or use an atomic.",
            space="lds" if self.in_lds else "global",
            missing=Missing.ATOMICITY,
            group=f"{accesses[0].kernel}: lanes of {accesses[is_pair].offset:#x}",
            accesses=accesses,
            bytes=memory if self.in_lds else bytes_at(explainer.device, self.address, self.size),
        )


class _LaneRaces(Observer):
    def select(self, program: KernelCode, found: Mapping[int, Instruction]) -> Mapping[int, int]:
        tags: dict[int, int] = {}
        places: dict[int, int] = {}
        for store, loads in accumulations(sorted(found.items())):
            for load in loads:
                tags[load] = 1 << places.setdefault(load, len(places) % _LOADS)
                tags[store] = tags.get(store, 0) | tags[load]
        distinct = set(program.instructions.values())
        tag = _REDUCES | _HAS_DOUBLES * any(each.mnemonic.endswith("_f64") for each in distinct)
        if shuffles := {each for each in distinct if is_shuffle(each)}:
            tags |= {site: tag for site, each in found.items() if each in shuffles}
        return tags

    def faults(self, reported: Sequence[Reported], run: RunningDispatch) -> Iterable[Fault]:
        for each in reported:
            source = each.kind - each.kind % len(poison.Use)
            yield each.to(
                LaneRace,
                origin=each.other,
                in_lds=source in (_LDS_CHOICE.kind, _LDS_LOSS.kind),
                is_update=source >= _LDS_LOSS.kind,
                address=each.detail,
                size=each.size,
            )
        unread: dict[int, list[Any]] = {}
        for state in map(_HANDLE.thread_view, run.threads):
            for choice in state.choices if state.high else ():
                if choice.bits and not choice.was_read:
                    unread.setdefault(choice.site, []).append(choice)
        for site, choices in unread.items():
            first = min(choices, key=lambda choice: choice.address)
            place = {"workgroup": run.launch.workgroup_at(first.workgroup), "wave": first.wave}
            count = len({(choice.workgroup, choice.wave) for choice in choices})
            yield LaneRace(
                site=site,
                origin=site,
                count=count,
                in_lds=False,
                is_update=False,
                address=first.address,
                size=4,
                **place,
            )

    @inline
    def start_wave(self, slot: ResidentWave) -> None:
        _HANDLE.wave(slot).terms.has_reduced = 0

    @inline
    def before_step(self, slot: ResidentWave, step: Step) -> None:
        if _HANDLE.tag(step) & _REDUCES:
            row = u32(step.data[0] if step.action == Action.MEMORY else step.op.sources[0])
            moved = native.select(native.unpack(active_lanes(slot.wave), LANES), slot.wave.rows[row], 0)
            add_terms(_HANDLE.wave(slot).terms, moved, row, _HANDLE.tag(step) & _HAS_DOUBLES != 0)

    @inline
    def access(
        self, slot: ResidentWave, step: Step, span: Span, lanes: u64, effect: u32, rows: Ptr[Row]
    ) -> None:
        if native.unlikely(_table(slot).high) and span.space == Space.GLOBAL and not step.probe:
            _visit_choices(slot, step, span, lanes, effect == Effect.STORE)
        if native.unlikely(_HANDLE.is_tagged(step)):
            if effect == Effect.LOAD:
                _remember_load(slot, step, span)
            elif not _is_ascending(span):
                _find_lost_updates(slot, step, span, rows)

    @inline
    def after_store(self, slot: ResidentWave, step: Step, span: Span, rows: Ptr[Row]) -> None:
        if span.space != SCRATCH and not step.probe:
            _HANDLE.wave(slot).terms.is_stored = 1
            if not (span.pattern and span.pattern.is_disjoint) and not _is_ascending(span):
                _check_store(slot, step, span, rows)


@inline
def _is_ascending(span: Span) -> boolean:
    """True only if no two lanes overlap. It is, for most accesses."""
    steps = i32(native.shuffle(span.offsets, [*range(1, LANES), 0]) - span.offsets)
    between: u64 = (u64(1) << 63 - native.leading_zeros(span.lanes)) - (span.lanes & -span.lanes)
    return u64(native.pack(steps < i32(span.width))) & between == 0


def _overlapping(span: Span, lane: u64) -> u64:
    """The lanes that share a byte with one, itself among them."""
    distances: Vector = abs(i32(span.offsets - offsets_of(span)[lane]))
    return u64(native.pack(distances < i32(span.width))) & span.lanes


@function
def _remember_load(slot: ResidentWave, step: Step, span: Span) -> None:
    load = _HANDLE.wave(slot).loads[native.trailing_zeros(_HANDLE.tag(step))]
    load.lanes = ~u64(0) if step.scalar else u64(0) if _is_ascending(span) else span.lanes
    if load.lanes:
        load.offsets, load.base, load.site, load.width = span.offsets, span.base, step.site, span.width


@function
def _find_lost_updates(slot: ResidentWave, step: Step, span: Span, rows: Ptr[Row]) -> None:
    """Before a store: finds the lanes that change what they have loaded, together with another lane."""
    state, tag, updating = _HANDLE.thread(slot.thread), _HANDLE.tag(step), u64(0)
    while tag:
        load = _HANDLE.wave(slot).loads[native.trailing_zeros(tag)]
        tag &= tag - 1
        within = u64(span.offsets) + span.base - (u64(load.offsets) + load.base) < load.width
        lanes = native.pack(within) & load.lanes & span.lanes
        # Compilers reuse LDS for other layouts, where some lanes may store to what they loaded by chance.
        if lanes and (span.space != Space.LDS or lanes == load.lanes & span.lanes):
            updating, state.load_site = updating | lanes, load.site
    if not updating or span.space == SCRATCH:
        return
    read_lanes(span.base, span, state.changes)
    changing = u64(0)
    for row in range(span.width + 3 >> 2):
        state.changes[row] ^= rows[row]
        changing |= native.pack(state.changes[row] != 0) & updating
    while changing:
        sharing = _overlapping(span, native.trailing_zeros(changing)) & changing
        state.lost |= sharing if sharing & sharing - 1 else u64(0)
        changing &= ~sharing


@function
def _check_store(slot: ResidentWave, step: Step, span: Span, rows: Ptr[Row]) -> None:
    """After a store: a lane that does not find its own value in memory has lost it to another."""
    state, kept, count = _HANDLE.thread(slot.thread), native.local(Row, DATA_ROWS), span.width + 3 >> 2
    if state.lost:
        lost, state.lost = state.lost, 0
        if span.space == Space.LDS:
            origin = _LDS_LOSS.origin(slot, step.site, _address(span, lost), span.width)
            poison.mark_stored(slot, span, lost, state.changes, origin)
        else:
            _HANDLE.report(slot, _GLOBAL_LOSS, step.site, state.load_site, _address(span, lost), span.width)
        return
    read_lanes(span.base, span, kept)
    losers = u64(0)
    for row in range(count):
        losers |= native.pack(kept[row] != rows[row]) & span.lanes
    if losers and _HANDLE.wave(slot).terms.has_reduced:
        losers &= beyond_rounding(_HANDLE.wave(slot).terms, rows, kept, count)
    # With no other lane there, it was another host thread that changed the memory.
    if not losers or native.popcount(_overlapping(span, native.trailing_zeros(losers))) == 1:
        return
    for row in range(count):
        kept[row] ^= rows[row]
    if span.space == Space.LDS:
        origin = _LDS_CHOICE.origin(slot, step.site, _address(span, losers), span.width)
        poison.mark_stored(slot, span, losers, kept, origin)
    elif not span.region.tool:
        locking.acquire(slot.thread)
        _add_choices(slot, step, span, losers, kept)
        locking.release(slot.thread)


@inline
def _address(span: Span, lanes: u64) -> u64:
    return (span.base if span.space == Space.GLOBAL else u64(0)) + offsets_of(span)[
        native.trailing_zeros(lanes)
    ]


def _table(slot: ResidentWave) -> _ThreadChoices:
    """Threads whose workgroups communicate share one, since each may read what another chose."""
    return _HANDLE.thread(slot.thread.leader)


def _choice_at(slot: ResidentWave, address: u64) -> _Choice:
    return _table(slot).choices[(address >> 2) * 0x9E3779B97F4A7C15 >> 40 & _CHOICES - 1]


@inline
def _add_choices(slot: ResidentWave, step: Step, span: Span, lanes: u64, bits: Ptr[Row]) -> None:
    """Of two that meet in the table, the one that would still be reported stays."""
    state, (low, high) = _table(slot), reach(span, span.offsets, lanes)
    state.low, state.high = min(state.low, low & ~3) if state.high else low & ~3, max(state.high, high + 3)
    while lanes:
        lane, start = native.trailing_zeros(lanes), _address(span, lanes)
        lanes &= lanes - 1
        for row in range(span.width + 3 >> 2):
            address = (start & ~3) + 4 * row
            differing, choice = (
                native.pointer(u32, bits + row)[lane] << 8 * (start & 3),
                _choice_at(slot, address),
            )
            if differing and (choice.address == address or choice.was_read or not choice.bits):
                choice.bits = differing | (choice.bits if choice.address == address else u32(0))
                choice.address, choice.site, choice.was_read = address, step.site, 0
                choice.workgroup, choice.wave = slot.group.index, slot.index


@function
def _visit_choices(slot: ResidentWave, step: Step, span: Span, lanes: u64, overwrites: boolean) -> None:
    state = _table(slot)
    lanes &= native.pack(
        u64(span.offsets) + (span.base + span.width - state.low) < state.high - state.low + span.width
    )
    if not lanes:
        return
    locking.acquire(slot.thread)
    while lanes:
        lane, start = lanes & -lanes, _address(span, lanes)
        lanes ^= lane
        shift, within = u32(start & 3) * 8, u32(0xFFFFFFFF) >> 32 - 8 * min(span.width, 4)
        for row in range(span.width + 3 >> 2):
            choice = _choice_at(slot, (start & ~3) + 4 * row)
            if choice.address != (start & ~3) + 4 * row or not choice.bits >> shift & within:
                continue
            if overwrites:
                choice.bits &= ~(within << shift)
            else:
                choice.was_read = 1
                origin = _GLOBAL_CHOICE.origin(slot, choice.site, choice.address, 4)
                poison.mark_rows(slot, step, span.row + row, lane, choice.bits >> shift & within, origin)
    locking.release(slot.thread)


CHECKER = _LaneRaces(_HANDLE)

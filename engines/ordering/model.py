"""The Python interface of the ordering model: one object for a dispatch, with a sink for each thread."""

from __future__ import annotations

import ctypes
import mmap
import re
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations
from typing import Any

import numpy as np

from cdna import native
from cdna.events import Queue, Sink, Space
from engines.memory_model import AccessTrait, MissingEdge, conflicts
from engines.ordering import state as layout
from engines.ordering.state import Loss, SiteFlags

_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
_LARGEST_POOL = 1 << 28  # entries; address space only, until they are used
_MOST_USAGE_BITS = 26

_LOSSES = {
    Loss.MEMORY: "the ordering model ran out of memory",
    Loss.DAMAGED: "the events are damaged",
    Loss.PAIRS: f"more than {layout.PAIR_SLOTS // 2:,} pairs of sites conflict",
    Loss.SIGNALS: "a wave wrote flags more than 32 memory instructions apart, with no wait between",
    Loss.TOO_LONG: "a wave ran more than 2^32 memory instructions",
}


@dataclass(frozen=True, kw_only=True)
class DispatchInfo:
    """What the model must know of a dispatch beyond its events."""

    workgroups: int
    waves: int = layout.MAX_WAVES  # in a workgroup
    lds_bytes: int
    site_limit: int  # every site's address is below it
    tgsplit: bool = False
    polls: frozenset[int] = frozenset()  # LDS reads and atomics that spin on a flag
    seeds: frozenset[int] = frozenset()  # plain reads that only seed a compare-exchange loop
    volatile: frozenset[int] = frozenset()  # `volatile` accesses that are not known to act as flags
    writes: Sequence[int] = ()  # the stores and atomics, in address order
    # Those of them that take a load's value; None if every wave counts as using it.
    consumers: Callable[[int], Collection[int] | None] = lambda load: None
    is_update: Callable[[int], bool] = lambda site: False  # half of a plain read-modify-write
    # Whether anything may read a flag there. False only saves work.
    global_flags: bool = True
    lds_flags: bool = True


@dataclass(frozen=True)
class Actor:
    """One side of a conflict."""

    site: int
    workgroup: int
    wave: int
    queue: Queue
    traits: AccessTrait


@dataclass(frozen=True)
class Conflict:
    """A pair of sites, by one instance; `count` is how many wave instructions met it."""

    earlier: Actor
    later: Actor
    fault: MissingEdge
    space: Space
    address: int
    size: int
    place: int | None  # the site before which the missing edge belongs
    count: int
    reads_back: bool = False  # between a store and another workgroup's load of bytes that it stored itself

    @property
    def is_race(self) -> bool:
        return self.fault <= MissingEdge.WAIT

    @property
    def load(self) -> int | None:
        """The site of the side that only reads, if this is a race and has one."""
        reads = [each.site for each in (self.earlier, self.later) if not each.traits & AccessTrait.WRITES]
        return reads[0] if reads and self.is_race else None

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for instances of one finding."""
        return frozenset({self.earlier.site, self.later.site}), self.space, max(self.fault, MissingEdge.WAIT)


@dataclass(frozen=True)
class RaceResult:
    conflicts: tuple[Conflict, ...]
    executed: frozenset[int]  # sites
    recorded: frozenset[int]  # sites that touched LDS or global memory in some lane
    records: int
    same_value_stores: int
    losses: tuple[str, ...]  # why the result is incomplete


def _functions() -> dict[str, Any]:
    """A warm start loads the compiled library, and needs none of these modules."""
    from engines.ordering import consumer, footprint, threads  # noqa: PLC0415 (start-up time)

    return {
        "consume": consumer.consume,
        "close": consumer.close,
        "ranges": footprint.ranges,
        "compare": threads.compare,
    }


@cache
def _library() -> native.Library:
    return native.load_library("ordering model", _functions)


class _ThreadState:
    """One thread's state, and the mappings that it points into."""

    def __init__(self, info: DispatchInfo, shortcuts: bool, slack: int, capacity: int) -> None:
        self._mappings: list[mmap.mmap] = []
        self.state = state = native.ctype(layout.ModelState)(
            workgroups=info.workgroups,
            site_limit=min(info.site_limit, 1 << 32),
            group_waves=info.waves,
            usage_mask=(1 << min((info.workgroups * info.waves).bit_length(), _MOST_USAGE_BITS)) - 1,
            lds_cells=-(-info.lds_bytes // 64) * 16,
            tgsplit=info.tgsplit,
            global_flags=info.global_flags,
            lds_flags=info.lds_flags,
            shortcuts=shortcuts,
            slack=slack,
            table_capacity=max(capacity >> 16, 4),
            page_capacity=max(capacity >> 10, 4),
        )
        state.sites = self._reserve(native.u8, state.site_limit // 4 + 1)
        self.sites = self._mappings[-1]
        state.store_bits = self._reserve(native.u8, state.site_limit // 4 + 1)
        self.store_bits = self._mappings[-1]
        for index, site in enumerate(info.writes):  # neighbours share a bit if there are too many
            self.store_bits[site // 4] = index * 64 // len(info.writes)
        state.usage = self._reserve(layout.WaveUsage, state.usage_mask + 1)
        self.usage = np.frombuffer(self._mappings[-1], native.dtype(layout.WaveUsage))
        state.groups = self._reserve(native.u64, info.workgroups)
        state.directory = self._reserve(native.u32, state.table_capacity * layout.TABLE_ENTRIES)
        state.pages = self._reserve(layout.Page, state.page_capacity)
        state.page_info = self._reserve(layout.PageInfo, state.page_capacity)
        for pool, entry in ((state.records, layout.AccessRecord), (state.nodes, layout.ClockNode)):
            pool.base, pool.spare = self._reserve(entry, capacity), self._reserve(entry, capacity)
            pool.used, pool.capacity, pool.collect_at = 1, capacity, slack
        state.forward = self._reserve(native.u32, capacity)
        state.kept = self._reserve(layout.Kept, capacity)
        state.seen = self._reserve(layout.Seen, layout.SEEN_ENTRIES)
        state.copies = self._reserve(native.u32, layout.SEEN_ENTRIES)
        state.pairs = self._reserve(layout.Pair, layout.PAIR_SLOTS // 2)
        state.pair_slots = self._reserve(native.u32, layout.PAIR_SLOTS)
        for role, sites in (
            (SiteFlags.POLL, info.polls),
            (SiteFlags.SEED, info.seeds),
            (SiteFlags.VOLATILE, info.volatile),
        ):
            for site in sites:
                if site < state.site_limit:
                    self.sites[site // 4] |= role
        weakref.finalize(self, _library()["close"], state).atexit = False

    def _reserve(self, entry: Any, count: int) -> int:
        mapping = mmap.mmap(-1, native.sizeof(entry) * max(count, 1), flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        self._mappings.append(mapping)
        return ctypes.addressof(ctypes.c_char.from_buffer(mapping))

    def roles(self) -> dict[int, int]:
        """The Role bits of every site that has any."""
        return {match.start() * 4: match[0][0] for match in re.finditer(rb"[^\0]", self.sites)}

    def ranges(self, traits: int) -> list[range]:
        bounds = (ctypes.c_uint64 * 2048)()
        while 2 * (count := _library()["ranges"](self.state, traits, bounds, len(bounds) // 2)) > len(bounds):
            bounds = (ctypes.c_uint64 * (2 * count))()
        return list(map(range, bounds[0 : 2 * count : 2], bounds[1 : 2 * count : 2]))

    def conflicts(self) -> dict[int, Conflict]:
        """By their index in the table. Those that a grid barrier orders are left out."""
        barriers_hold = not self.state.grid.relied_on & self.state.grid.skipped
        pairs = (native.ctype(layout.Pair) * self.state.pairs_used).from_address(self.state.pairs)
        return {
            index: Conflict(
                _actor(pair.earlier),
                _actor(pair.later),
                MissingEdge(pair.fault),
                Space(pair.space),
                pair.start,
                pair.end - pair.start,
                pair.place or None,
                pair.count,
                bool(pair.reads_back),
            )
            for index, pair in enumerate(pairs)
            if not (pair.provisional and barriers_hold)
        }


def _actor(record: Any) -> Actor:
    wave, queue = divmod(record.wave_and_queue, 4)
    return Actor(record.site, record.workgroup, wave, Queue(queue), AccessTrait(record.traits))


def _is_volatile_flag(conflict: Conflict, roles: Mapping[int, int]) -> bool:
    """Whether two accesses conflict only for being `volatile`, and one writes what a flag's read has seen."""
    first, second = conflict.earlier, conflict.later
    signals = (roles.get(first.site, 0) | roles.get(second.site, 0)) & SiteFlags.SIGNALS
    plain = conflicts(
        first.traits & ~AccessTrait.VOLATILE,
        second.traits & ~AccessTrait.VOLATILE,
        first.workgroup != second.workgroup,
    )
    return (
        bool(signals and (first.traits | second.traits) & AccessTrait.VOLATILE)
        and not plain
        and conflict.is_race
    )


def _without_read_backs(conflicts: list[Conflict]) -> list[Conflict]:
    """A workgroup that reads back its own store gets the same value from every store that agrees with it.

    With no flag, another workgroup's store is unordered with the reader's own store too. So if the two have
    different values, they are among these conflicts.
    """
    disagreeing = {
        side.site
        for each in conflicts
        if each.earlier.traits & each.later.traits & AccessTrait.WRITES
        for side in (each.earlier, each.later)
    }
    return [
        each
        for each in conflicts
        if not each.reads_back or {each.earlier.site, each.later.site} & disagreeing
    ]


class OrderingModel:
    """Checks one dispatch.

    Several threads may feed it, each with whole workgroups. If a workgroup may read a global flag, they all
    get one sink, which they must feed one at a time and in causal order.
    The keyword arguments are for tests: `shortcuts=False` takes the plain path for every byte, `slack` is
    how much garbage may gather, and `capacity` bounds the tables.
    """

    def __init__(
        self,
        info: DispatchInfo,
        *,
        shortcuts: bool = True,
        slack: int = 1 << 17,
        capacity: int = _LARGEST_POOL,
    ) -> None:
        self._info, self._shortcuts, self._slack, self._capacity = info, shortcuts, slack, capacity
        self._threads: dict[int, _ThreadState] = {}

    def sink(self, thread: int = 0) -> Sink:
        thread = 0 if self._info.global_flags else thread
        while thread not in self._threads:
            try:
                self._threads[thread] = _ThreadState(self._info, self._shortcuts, self._slack, self._capacity)
            except OSError:  # address space is limited here
                if self._capacity <= self._slack:
                    raise MemoryError("there is no address space for the ordering model") from None
                self._capacity //= 2
        return Sink(
            _library().address("consume"), ctypes.addressof(self._threads[thread].state), takes_patterns=True
        )

    def consume(self, chunk: bytes, thread: int = 0) -> None:
        _library()["consume"](self.sink(thread).context, chunk, len(chunk))

    def footprint(self) -> tuple[list[range], list[range], list[range]]:
        """The global addresses that were read, stored to, and updated atomically. Ask before `finish`."""
        read, written, updated = (
            [span for each in self._threads.values() for span in each.ranges(traits)]
            for traits in (0, AccessTrait.WRITES, AccessTrait.WRITES | AccessTrait.UPDATES)
        )
        return read, written, updated

    def _used(self, thread: _ThreadState, threads: list[_ThreadState]) -> Iterator[Conflict]:
        """The conflicts of a thread, but for those whose value no reader used."""
        found = thread.conflicts()
        if not found:
            return
        readers = np.flatnonzero(thread.usage["pairs"])
        pairs = thread.usage["pairs"][readers]
        stores = np.bitwise_or.reduce([each.usage["stores"][readers] for each in threads])
        for index, conflict in found.items():
            consumers = None if conflict.load is None else self._info.consumers(conflict.load)
            wanted = sum({1 << thread.store_bits[site // 4] for site in consumers or ()})
            if consumers is None or (stores[pairs >> index % 64 & 1 != 0] & wanted).any():
                yield conflict

    def finish(self) -> RaceResult:
        threads = [each for _, each in sorted(self._threads.items())]
        self._threads = {}
        for ours, theirs in combinations(threads, 2):
            _library()["compare"](ours.state, theirs.state)
        merged: dict[object, Conflict] = {}
        roles: dict[int, int] = {}
        losses = 0
        for each in threads:
            losses |= each.state.losses
            for site, role in each.roles().items():
                roles[site] = roles.get(site, 0) | role
        used = [conflict for each in threads for conflict in self._used(each, threads)]
        for conflict in _without_read_backs(used):
            sites = conflict.earlier.site, conflict.later.site
            if _is_volatile_flag(conflict, roles) and not all(map(self._info.is_update, sites)):
                continue
            known = merged.setdefault(conflict.key, replace(conflict, count=0))
            best = conflict if conflict.fault > known.fault else known
            merged[conflict.key] = replace(best, count=known.count + conflict.count)
        return RaceResult(
            conflicts=tuple(merged.values()),
            executed=frozenset(site for site, role in roles.items() if role & SiteFlags.EXECUTED),
            recorded=frozenset(site for site, role in roles.items() if role & SiteFlags.RECORDED),
            records=sum(each.state.accesses for each in threads),
            same_value_stores=sum(each.state.same_values for each in threads),
            losses=tuple(text for loss, text in _LOSSES.items() if losses & loss),
        )

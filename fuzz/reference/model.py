"""Remembers every access to every byte, and compares each new one with all those before it."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import reduce
from operator import or_

from cdna.events import Effect, EventKind, Queue, Scope, Space
from engines.communication import reads_flag
from engines.sites import Sites
from fuzz.reference.grid import GridBarrier, GridBarriers, evictions
from fuzz.reference.order import HappensBefore, ReferenceAccess, caches_of, ordered
from fuzz.reference.stream import ReferenceStep
from fuzz.reference.waves import Flight, ReferenceWave


@dataclass(frozen=True, order=True)
class ReferenceConflict:
    """Two instructions that nothing orders, in the words of a finding."""

    kind: str  # "race", or "missing-wait" where a wave reads what its own write has yet to deliver
    space: str  # "lds" or "global"
    sites: tuple[int, ...]  # sorted addresses; one, if an instruction races with itself


@dataclass(frozen=True)
class _Unordered:
    conflict: ReferenceConflict
    read: tuple[int, int, int] | None  # the workgroup, wave and site of a race's read
    volatile: bool  # the two would be atomic, were they not `volatile`
    barrier: GridBarrier | None
    reads_back: bool  # the read's workgroup had stored those bytes itself, and the store is another's


@dataclass(frozen=True, eq=False)
class _Release:
    write: ReferenceAccess
    known: HappensBefore


@dataclass
class _Memory:
    """All by the address of a byte, and then by `ReferenceAccess.origin`."""

    reads: defaultdict[int, dict[object, ReferenceAccess]] = field(default_factory=lambda: defaultdict(dict))
    writes: defaultdict[int, dict[object, ReferenceAccess]] = field(default_factory=lambda: defaultdict(dict))
    # The last store, and the read-modify-writes since.
    releases: defaultdict[int, dict[object, _Release]] = field(default_factory=lambda: defaultdict(dict))

    def remember(self, access: ReferenceAccess, release: _Release) -> None:
        origin, table = access.origin, self.writes if access.writes else self.reads
        for address in access.touch.bytes:
            table[address][origin] = access
        for address in access.touch.bytes if access.writes else ():
            if access.touch.effect is Effect.STORE:
                self.releases[address].clear()
            self.releases[address][origin] = release

    def conflicting(self, access: ReferenceAccess) -> set[ReferenceAccess]:
        """Those that share a byte with it, where one of the two writes."""
        earlier: set[ReferenceAccess] = set()
        for table in (self.reads, self.writes) if access.writes else (self.writes,):
            for address in table.keys() & access.touch.bytes.keys():
                earlier.update(table[address].values())
        return earlier

    def forget(self, settled: int) -> None:
        """Drops accesses that are ordered before all that is still to come."""
        for table in (self.reads, self.writes):
            everything = set().union(*(accesses.values() for accesses in table.values()))
            gone = {each for each in everything if settled & each.bit}
            for address, accesses in list(table.items()):
                if gone.issuperset(accesses.values()):
                    del table[address]


@dataclass
class _Workgroup:
    waves: list[ReferenceWave]
    lds: _Memory = field(default_factory=_Memory)
    touched: set[int] = field(default_factory=set)  # bytes of LDS
    vector: int = 0  # its global accesses, by the path that they take
    scalar: int = 0


class ReferenceModel:
    """It takes from `sites` what is inferred from the code: polls, seeds, volatile data and consumers."""

    def __init__(self, sites: Sites, workgroups: int) -> None:
        self.bytes_touched = 0
        self._sites, self._tgsplit = sites, bool(sites.graph.kernel.descriptor.tg_split)
        self._workgroups: dict[int, _Workgroup] = {}
        self._global, self._grid = _Memory(), GridBarriers(workgroups)
        self._accesses = 0
        self._unordered: set[_Unordered] = set()
        self._stores_run: defaultdict[tuple[int, int], set[int]] = defaultdict(set)  # by workgroup and wave
        self._signals: set[int] = set()  # the sites whose write the read of a flag has seen
        self._has_global_flags = any(reads_flag(site) and site.may_touch_global for site in sites)
        self._read_back: dict[ReferenceAccess, set[int]] = {}  # bytes that the read's workgroup had stored

    @property
    def conflicts(self) -> set[ReferenceConflict]:
        """Ask after the last step, since later ones decide whether some unordered pairs matter."""
        return {each.conflict for each in self._unordered if self._matters(each)}

    def _matters(self, pair: _Unordered) -> bool:
        if pair.barrier and pair.barrier.holds:
            return False
        sites = pair.conflict.sites
        if pair.volatile and self._signals & {*sites} and not all(map(self._sites.updates.of, sites)):
            return False
        if pair.read is None:
            return True
        writes = {site for each in self._unordered if each.read is None for site in each.conflict.sites}
        if pair.reads_back and writes.isdisjoint(sites):
            return False
        consumers = self._sites.consumers.of(pair.read[2])
        return consumers is None or bool(consumers & self._stores_run[pair.read[:2]])

    def take(self, step: ReferenceStep) -> None:
        """Steps must come in causal order."""
        if step.workgroup not in self._workgroups:
            self._workgroups[step.workgroup] = _Workgroup([ReferenceWave() for _ in range(step.operand)])
        group = self._workgroups[step.workgroup]
        wave = group.waves[step.wave]
        match step.kind:
            case EventKind.WAIT:
                wave.wait(step.operand & 0xFF, step.operand >> 8)
            case EventKind.BARRIER:
                wave.at_barrier = True
                self._open_barrier(group)
            case EventKind.END:
                wave.wait(0, 0)
                wave.ended = True
                self._open_barrier(group)
                if all(each.ended for each in group.waves):
                    self._grid.end(step.workgroup, [each.known for each in group.waves])
                    del self._workgroups[step.workgroup]
            case EventKind.ACCESS:
                # In tgsplit mode no LDS is allocated, so FLAT is counted like any other vector access.
                queue = Queue.VECTOR if self._tgsplit and step.queue is Queue.FLAT else step.queue
                self._access(step, group, wave, wave.issue(queue))
            case EventKind.START:
                pass
            case _:
                self._fence(step, group, wave, wave.issue(step.queue))

    def _open_barrier(self, group: _Workgroup) -> None:
        if all(wave.at_barrier or wave.ended for wave in group.waves):
            common = HappensBefore()
            for wave in group.waves:
                common |= wave.known
            for wave in group.waves:
                wave.known |= common
                wave.at_barrier = False
            group.lds.forget(common.complete)

    def _fence(self, step: ReferenceStep, group: _Workgroup, wave: ReferenceWave, flight: Flight) -> None:
        near = group.vector | group.scalar
        l2, l1, scalar = caches_of(step, self._tgsplit)
        if step.kind is EventKind.WRITE_BACK and Scope.SC1 in step.scope:
            before = (
                wave.known.complete & near | (wave.own if self._tgsplit else wave.known.issued) & group.vector
            )
            flight.gain = HappensBefore(complete=before, published=before)
        elif step.kind is EventKind.INVALIDATE and step.scope:
            if Scope.SC1 in step.scope:
                wave.invalidate(l2, wave.known.published)
                wave.invalidate(evictions(step.workgroup), wave.own if self._tgsplit else wave.known.issued)
                self._grid.invalidated.add(step.workgroup)
            wave.invalidate(l1, wave.known.complete & near | wave.known.fresh_in(l2))
        elif step.kind is EventKind.SCALAR_INVALIDATE:
            wave.invalidate(scalar, wave.known.complete & near | wave.known.published)

    def _access(self, step: ReferenceStep, group: _Workgroup, wave: ReferenceWave, flight: Flight) -> None:
        before = wave.known
        for touch in step.touches:
            memory = group.lds if touch.space is Space.LDS else self._global
            is_first = touch.space is Space.LDS and group.touched.isdisjoint(touch.bytes)
            access = ReferenceAccess(self._accesses, step, touch, is_first and touch.effect is Effect.STORE)
            self._accesses += 1
            self.bytes_touched += len(touch.bytes)
            if touch.effect is not Effect.LOAD:
                self._stores_run[step.workgroup, step.wave].add(step.site)
            self._compare(access, memory, before)
            over = access.bit if access.bypasses_caches or not access.writes else 0
            done = HappensBefore(access.bit, access.bit, over)
            gain = done | self._acquired(access, memory)
            # LDS performs a wave's ds instructions in order.
            ahead = HappensBefore(complete=wave.ds if step.queue is Queue.DS else 0)
            memory.remember(access, _Release(access, before | done | ahead))
            wave.known |= HappensBefore(issued=access.bit)
            wave.own |= access.bit
            if touch.space is Space.LDS:
                flight.lds_gain |= gain
                wave.ds |= access.bit if step.queue is Queue.DS else 0
                group.touched.update(touch.bytes)
                continue
            flight.gain |= gain
            self._count_for_grid(access, before)
            if access.is_scalar:
                group.scalar |= access.bit
            else:
                group.vector |= access.bit

    def _count_for_grid(self, access: ReferenceAccess, known: HappensBefore) -> None:
        if access.is_atomic_instruction and access.writes:
            releases = self._global.releases[max(access.touch.bytes)].values()
            self._grid.update(access, known, reduce(or_, (each.known for each in releases)))
        elif not access.bypasses_caches and not access.is_scalar:
            self._grid.fill(access, known)

    def _compare(self, access: ReferenceAccess, memory: _Memory, known: HappensBefore) -> None:
        earlier = memory.conflicting(access)
        if not access.writes and memory is self._global and not self._has_global_flags:
            own = [each for each in earlier if each.beside(access) and _is_plain_store(each)]
            self._read_back[access] = {at for each in own for at in each.touch.bytes}
        for first in earlier:
            kind = self._conflict(first, access, known)
            if kind and not ordered(first, access, known, self._tgsplit) and not _same_value(first, access):
                sites = tuple(sorted({first.step.site, access.step.site}))
                conflict = ReferenceConflict(kind, access.touch.space.name.lower(), sites)
                reads = [each.step for each in (first, access) if not each.writes and kind == "race"]
                read = (reads[0].workgroup, reads[0].wave, reads[0].site) if reads else None
                atomic = first.atomic_towards(access) and access.atomic_towards(first)
                reads_back = self._reads_back(first, access) or self._reads_back(access, first)
                barrier = self._grid.between(first, access, known)
                self._unordered.add(_Unordered(conflict, read, atomic, barrier, reads_back))

    def _reads_back(self, read: ReferenceAccess, write: ReferenceAccess) -> bool:
        if write.touch.effect is not Effect.STORE or write.beside(read):
            return False
        dwords = {at // 4 for at in read.touch.bytes.keys() & write.touch.bytes}
        return self._read_back.get(read, set()) >= {at for at in read.touch.bytes if at // 4 in dwords}

    def _conflict(self, first: ReferenceAccess, second: ReferenceAccess, known: HappensBefore) -> str | None:
        """They share a byte, and one of them writes."""
        volatile = {first.step.site, second.step.site} <= self._sites.volatile or any(
            store.step.site in self._sites.volatile
            and store.writes
            and other.is_atomic_instruction
            and other.writes
            for store, other in ((first, second), (second, first))
        )
        if first.atomic_towards(second) and second.atomic_towards(first) and not volatile:
            return None
        if first.same_wave(second):
            if second.touch.space is Space.LDS:
                early = first.step.queue is Queue.VECTOR and second.touch.effect is not Effect.STORE
                return "missing-wait" if early else None
            if first.is_scalar or not second.is_scalar or second.writes:
                return None
            if not known.complete & first.bit:
                return "missing-wait"
        for one, other in ((first, second), (second, first)):
            if self._is_poll(one) and other.writes and not other.is_first:
                return None
            if one.step.site in self._sites.seeds and other.is_atomic_instruction:
                return None
        return "race"

    def _is_poll(self, access: ReferenceAccess) -> bool:
        return access.touch.space is Space.LDS and access.step.site in self._sites.polls

    def _acquired(self, read: ReferenceAccess, memory: _Memory) -> HappensBefore:
        """A flag whose scope is too narrow is a race itself, and its data is not blamed for that as well."""
        heard = HappensBefore()
        returns = read.touch.effect not in (Effect.STORE, Effect.UPDATE)
        if not returns or not (read.is_marked or self._is_poll(read)):
            return heard
        for release in {each for at in read.touch.bytes for each in memory.releases[at].values()}:
            if release.write.is_marked or read.touch.space is Space.LDS:
                heard |= release.known
                if read.step.site not in self._sites.volatile:
                    self._signals.add(release.write.step.site)
        return heard


def _is_plain_store(access: ReferenceAccess) -> bool:
    return access.touch.effect is Effect.STORE and not access.bypasses_caches


def _same_value(first: ReferenceAccess, second: ReferenceAccess) -> bool:
    ours, theirs = first.touch.bytes, second.touch.bytes
    stores = first.touch.effect is second.touch.effect is Effect.STORE
    return stores and all(ours[at] is not None and ours[at] == theirs[at] for at in ours.keys() & theirs)

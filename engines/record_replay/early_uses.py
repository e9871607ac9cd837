"""Finds registers that are used before their load is waited for, from the order of each wave's sites.

A probe's own wait delivers such a register in time, so the device may show nothing. But the code tells
which loads and uses could meet, and the log tells what each wave had in flight on its way past them.
Nearly all kernels have no such pair, and their events are not looked at.
"""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from msgspec import structs

from cdna.device import Launch
from cdna.events import EventKind, Queue, Space
from cdna.isa import wait_of
from cdna.isa.waitcnt import WaitRule, counted_as
from engines.checkers.missing_wait import EarlyUse
from engines.faults import findings_of
from engines.findings import Finding, Severity
from engines.gaps import Gap, GapKind
from engines.locations import mention
from engines.record_replay.routes import Route, Routes
from engines.sites import Site, Sites
from engines.waitcheck.uses import StaticEarlyUse, missing_waits

_EVENT = struct.Struct("<IB2xB6s2xQ8x")  # size, kind, parts, the workgroup and the wave, site
_PART = struct.Struct("<Q13xB10x")  # lanes, space
_STEPS_KEPT = 1 << 15


class _Flight(NamedTuple):
    load: int
    rule: WaitRule
    lanes: int | None  # some that it fills, as far as they are known; None for a scalar load
    later: int = 0  # accesses that have followed it on an in-order counter


class _Wave(NamedTuple):
    at: int | None = None  # its last site
    lanes: int = 1  # some that were on there; every wave starts with its first
    flights: frozenset[_Flight] = frozenset()


class _Hit(NamedTuple):
    load: int
    use: int
    is_certain: bool


class _Candidates:
    """The pairs of a load and a use that some path of a kernel joins with no wait."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self.pairs: dict[tuple[int, int], StaticEarlyUse] = {}
        self._uses: dict[int, dict[WaitRule, set[int]]] = defaultdict(lambda: defaultdict(set))
        for fix in missing_waits(sites.program, sites.graph):
            for use in fix.uses:
                self.pairs[use.load.address, use.address] = use
                self._uses[use.load.address][use.load.rule].add(use.address)
        self._routes = Routes(sites, {use for _, use in self.pairs})
        # Waves repeat themselves and each other, so most steps have been taken before.
        self.step = lru_cache(_STEPS_KEPT)(self._step)

    def _step(self, wave: _Wave, at: int | None, lanes: int, in_lds: bool) -> tuple[_Wave, frozenset[_Hit]]:
        """The wave goes on to a site where `lanes` are on, or to its end."""
        site = None if at is None else self.sites.at.get(at)
        route = self._routes.between(wave.at, at)
        if site is None or site.access is None or site.access.queue is Queue.SCALAR:
            lanes = 0
        if route is None:  # events are missing in between
            return _Wave(at if site else None, lanes), frozenset()
        here = lanes if route.narrows else lanes | wave.lanes
        hits = set(self._on_the_way(wave, route, lanes))
        if site is None:
            return _Wave(), frozenset(hits)
        for flight in wave.flights:
            if site.address in self._uses[flight.load][flight.rule]:
                hits.add(_Hit(flight.load, site.address, _meet(flight, here)))
        remaining = _remaining(wave.flights, site, bool(self.sites.graph.kernel.descriptor.tg_split))
        flights = frozenset((*remaining, *self._issued(site, here, lanes, in_lds)))
        return _Wave(at, here, flights), frozenset(hits)

    def _on_the_way(self, wave: _Wave, route: Route, next_lanes: int) -> Iterator[_Hit]:
        for flight in wave.flights:
            for use in route.may & self._uses[flight.load][flight.rule]:
                lanes = wave.lanes * (use not in route.narrowed) | next_lanes * (use not in route.widened)
                yield _Hit(flight.load, use, use in route.must and _meet(flight, lanes))

    def _issued(self, site: Site, on: int, accessing: int, in_lds: bool) -> Iterator[_Flight]:
        for rule in self._uses.get(site.address, ()):
            if site.access is not None and site.access.queue is Queue.SCALAR:
                yield _Flight(site.address, rule, None)
            elif rule is not WaitRule.VMCNT_ZERO:
                yield _Flight(site.address, rule, on)
            elif not in_lds:  # the LDS lanes of a FLAT load do not wait for vmcnt
                yield _Flight(site.address, rule, accessing)


def _meet(flight: _Flight, lanes: int) -> bool:
    return flight.lanes is None or bool(flight.lanes & lanes)


def _remaining(flights: Iterable[_Flight], site: Site, tgsplit: bool) -> Iterator[_Flight]:
    wait, queue = wait_of(site.instruction), counted_as(site.access.queue, tgsplit) if site.access else None
    for flight in flights:
        rule = flight.rule
        if wait is not None:
            if flight.later < rule.count(wait.vmcnt, wait.lgkmcnt):
                yield flight
        elif rule.capacity and queue in rule.queues:
            if flight.later + 1 < rule.capacity:
                yield flight._replace(later=flight.later + 1)
        else:
            yield flight


class EarlyUses:
    """Takes the events of one dispatch. `sites` is None if the kernel's code cannot be followed."""

    def __init__(self, sites: Sites | None, launch: Launch) -> None:
        self._launch, self._candidates = launch, _candidates_of(sites) if sites else None
        self._waves: dict[bytes, _Wave] = {}
        self._counts: dict[frozenset[_Hit], int] = defaultdict(int)
        self._firsts: dict[frozenset[_Hit], bytes] = {}

    def consume(self, chunk: bytes) -> None:
        """Stops at an event that is cut short, which the ordering model reports."""
        if self._candidates is None:
            return
        step, waves, start = self._candidates.step, self._waves, 0
        while start + _EVENT.size <= len(chunk):
            size, kind, parts, who, site = _EVENT.unpack_from(chunk, start)
            if not _EVENT.size + parts * _PART.size <= size <= len(chunk) - start:
                return
            lanes, space = _PART.unpack_from(chunk, start + _EVENT.size) if parts else (0, None)
            start += size
            if kind == EventKind.START:
                waves[who] = _Wave()
            elif who in waves:
                ends = kind == EventKind.END
                waves[who], hits = step(waves[who], None if ends else site, lanes, space == Space.LDS)
                if hits:
                    self._counts[hits] += 1
                    self._firsts.setdefault(hits, who)
                if ends:
                    del waves[who]

    def conclude(self, known: Iterable[Finding]) -> tuple[list[Finding], list[Gap]]:
        """The findings beyond those that the device made, and the gaps."""
        if self._candidates is None:
            return [], []
        sites, faults = self._candidates.sites, self._faults(self._candidates)
        proved = {hit.load for hit in faults if hit.is_certain}
        told = {_places(each) for each in known if each.space == "register"}
        findings, gaps = [], []
        for hit, fault in faults.items():
            (finding,) = findings_of([fault], sites.program.code, self._launch, None)
            if _places(finding) in told or (hit.load in proved and not hit.is_certain):
                continue
            findings.append(finding if hit.is_certain else _as_warning(finding))
            if not hit.is_certain and hit.load in sites.synchronizing:
                gaps.append(GapKind.HIDDEN_WAIT.gap(self._launch.kernel, address=finding.accesses[1].offset))
        return findings, gaps

    def _faults(self, candidates: _Candidates) -> dict[_Hit, EarlyUse]:
        faults: dict[_Hit, EarlyUse] = {}
        width, height, _ = self._launch.workgroups
        for hits, count in self._counts.items():
            workgroup, wave = struct.unpack("<IH", self._firsts[hits])
            for hit in sorted(hits):
                if known := faults.get(hit):
                    faults[hit] = replace(known, count=known.count + count)
                    continue
                pair = candidates.pairs[hit.load, hit.use]
                faults[hit] = EarlyUse(
                    site=hit.use,
                    workgroup=(workgroup % width, workgroup // width % height, workgroup // (width * height)),
                    wave=wave,
                    count=count,
                    origin=hit.load,
                    distance=pair.load.distance,
                    overwrites=not pair.reads,
                )
        return faults


def _candidates_of(sites: Sites) -> _Candidates | None:
    known: dict[str, _Candidates | None] = sites.program.cache("record-replay candidates")
    name = sites.graph.kernel.name
    if name not in known:
        candidates = _Candidates(sites)
        known[name] = candidates if candidates.pairs else None
    return known[name]


def _places(finding: Finding) -> tuple[int, ...]:
    return tuple(access.offset for access in finding.accesses)


def _as_warning(finding: Finding) -> Finding:
    load, use = map(mention, finding.accesses)
    message = (
        f"A wave may have reached {use} before {load} had filled its register. The log does not tell "
        "whether it took that path with the same lanes; the exact engine can."
    )
    return structs.replace(finding, severity=Severity.WARNING, message=message)

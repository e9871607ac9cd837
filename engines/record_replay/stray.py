"""Finds the logged accesses that lie in a GPU's guard zones: out of bounds, or in freed memory."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from cdna import native
from cdna.device import WAVE_SIZE, GuardZone, Launch
from cdna.events import AddressForm, Effect, Event, Part, Space
from cdna.native import Ptr, Struct, boolean, function, i64, inline, u8, u32, u64
from engines.checkers.bounds import OutOfBounds
from engines.faults import FaultExplainer
from engines.findings import Bytes, Finding, FindingKind

_EVENT, _PART = native.sizeof(Event), native.sizeof(Part)


@dataclass(frozen=True, kw_only=True)
class UseAfterFree(OutOfBounds):
    def finding(self, explainer: FaultExplainer) -> Finding:
        assert self.allocation is not None
        action, name = "write" if self.writes else "read", self.allocation.name
        return explainer.finding(
            self,
            FindingKind.OUT_OF_BOUNDS,
            f"The {action} is to {name}, which has been freed.",
            space=self.space,
            accesses=explainer.accesses(self, action),
            bytes=Bytes(buffer=name, start=self.address - self.allocation.address, size=self.size),
        )


class _Search(Struct):
    edges: Ptr[u64]  # the start and the end of each zone, rising
    zones: u64
    position: u64  # in the chunk
    # What was found.
    zone: u64
    address: u64
    site: u64
    workgroup: u32
    wave: u32
    width: u32
    writes: boolean


@inline
def _zone_within(search: _Search, start: u64, end: u64) -> u64:
    """The first zone that overlaps these addresses; the number of zones if none does."""
    low, high = u64(0), search.zones
    while low < high:
        middle = (low + high) // 2
        if search.edges[2 * middle + 1] <= start:
            low = middle + 1
        else:
            high = middle
    return low if low < search.zones and search.edges[2 * low] < end else search.zones


@inline
def _address(part: Part, lane: u64) -> u64:
    payload = native.address(part) + _PART
    if part.form == AddressForm.STRIDED:
        return part.base + u64(i64(part.stride) * i64(lane))
    if part.form == AddressForm.OFFSETS:
        return part.base + u64(native.pointer(u32, payload)[lane])
    return u64(native.pointer(u64, payload)[lane])


@inline
def _strays(search: _Search, part: Part) -> boolean:
    lowest, highest = ~u64(0), u64(0)
    for lane in range(WAVE_SIZE):
        if part.lanes >> u64(lane) & 1:
            lowest, highest = min(lowest, _address(part, lane)), max(highest, _address(part, lane))
    if _zone_within(search, lowest, highest + part.width) == search.zones:
        return False
    for lane in range(WAVE_SIZE):
        if part.lanes >> u64(lane) & 1:
            search.address = _address(part, lane)
            search.zone = _zone_within(search, search.address, search.address + part.width)
            if search.zone < search.zones:
                return True
    return False


@function
def _find_next(search: _Search, chunk: Ptr[u8], size: u64) -> boolean:
    """Goes on from `position` to the next event with a stray lane. The events must be whole and sound."""
    while search.position < size:
        event = native.at(Event, chunk + search.position)
        at = search.position + _EVENT
        search.position += event.size
        for _ in range(event.parts):
            part = native.at(Part, chunk + at)
            at += part.size
            if part.space == Space.GLOBAL and _strays(search, part):
                search.site, search.workgroup, search.wave = event.site, event.workgroup, event.wave
                search.width, search.writes = part.width, part.effect != Effect.LOAD
                return True
    return False


@cache
def _library() -> native.Library:
    return native.load_library("stray accesses", {"find_next": _find_next})


class StrayAccesses:
    """Takes the events of one dispatch. `faults` has the first at each site, with the count of them all."""

    def __init__(self, zones: Sequence[GuardZone], launch: Launch) -> None:
        self._zones, self._launch = zones, launch
        edges = b"".join(struct.pack("<QQ", each.addresses.start, each.addresses.stop) for each in zones)
        self._edges = ctypes.create_string_buffer(edges)
        self._search: Any = native.ctype(_Search)(edges=ctypes.addressof(self._edges), zones=len(zones))
        self._first: dict[int, OutOfBounds] = {}
        self._counts: dict[int, int] = {}

    @property
    def faults(self) -> list[OutOfBounds]:
        return [replace(fault, count=self._counts[site]) for site, fault in self._first.items()]

    def consume(self, chunk: bytes) -> None:
        found = self._search
        found.position = 0
        while self._zones and _library()["find_next"](found, chunk, len(chunk)):
            self._counts[found.site] = self._counts.get(found.site, 0) + 1
            if found.site not in self._first:
                zone = self._zones[found.zone]
                self._first[found.site] = (UseAfterFree if zone.freed else OutOfBounds)(
                    site=found.site,
                    workgroup=self._launch.workgroup_at(found.workgroup),
                    wave=found.wave,
                    space="global",
                    address=found.address,
                    size=found.width,
                    writes=bool(found.writes),
                    allocation=zone.allocation,
                )

"""Finds the logged accesses that lie in a GPU's guard zones: out of bounds, or in freed memory."""

import ctypes
import struct
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from cdna import native
from cdna.device import WAVE_SIZE, GuardZone, Launch
from cdna.events import AddressForm, Effect, Event, Part, Space
from cdna.native import Ptr, Struct, boolean, function, i64, inline, u8, u32, u64
from engines.checkers.bounds import OutOfBounds, is_narrow_atomic, serves_narrow_atomic
from engines.faults import FaultExplainer
from engines.findings import Bytes, Finding, FindingKind
from engines.sites import Sites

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
    overhangs: boolean  # it is an aligned dword that starts before the zone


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
    search.zone = search.zones
    for lane in range(WAVE_SIZE):
        if part.lanes >> u64(lane) & 1:
            address = _address(part, lane)
            zone = _zone_within(search, address, address + part.width)
            if zone < search.zones:
                search.address, search.zone = address, zone
                search.overhangs = part.width == 4 and address & 3 == 0 and address < search.edges[2 * zone]
                if not search.overhangs:
                    return True
    return search.zone < search.zones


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
        self._first: dict[tuple[int, bool], OutOfBounds] = {}  # by site, and whether it is an overhang
        self._counts: Counter[tuple[int, bool]] = Counter()

    def faults(self, sites: Sites) -> list[OutOfBounds]:
        """A trace does not show whether a narrow atomic changed the bytes past the end, so it is spared."""
        if not self._first:
            return []
        at = {site.address: site for site in sites}
        overhangs = {key: fault for key, fault in self._first.items() if key[1]}
        narrow = {each.address for each in overhangs.values() if is_narrow_atomic(at[each.site].instruction)}
        return [
            replace(fault, count=self._counts[key])
            for key, fault in self._first.items()
            if not (key in overhangs and serves_narrow_atomic(at[fault.site], fault.address in narrow))
        ]

    def consume(self, chunk: bytes) -> None:
        found = self._search
        found.position = 0
        while self._zones and _library()["find_next"](found, chunk, len(chunk)):
            key = found.site, bool(found.overhangs)
            self._counts[key] += 1
            if key not in self._first:
                zone = self._zones[found.zone]
                self._first[key] = (UseAfterFree if zone.freed else OutOfBounds)(
                    site=found.site,
                    workgroup=self._launch.workgroup_at(found.workgroup),
                    wave=found.wave,
                    space="global",
                    address=found.address,
                    size=found.width,
                    writes=bool(found.writes),
                    allocation=zone.allocation,
                )

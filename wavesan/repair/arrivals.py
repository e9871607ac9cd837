"""Checks on a run that all the waves of each workgroup arrive together at certain barriers."""

import ctypes
import math
from collections.abc import Collection, Mapping
from functools import cache

import numpy as np

from cdna import native
from cdna.device import Completion, Device, Launch, Module, Schedule
from cdna.events import Event, EventKind, Sink
from cdna.native import Ptr, Struct, function, u8, u64

_MULTIPLIER = 0x100000001B3


class _Arrivals(Struct):
    sites: Ptr[u64]  # the watched barriers, and then a 0
    waves: u64  # in a workgroup
    counts: Ptr[u64]  # for each wave, all the barriers that it has met
    hashes: Ptr[u64]  # for each wave, of the watched ones and of their places in that count


@function
def _consume(state: _Arrivals, chunk: Ptr[u8], size: u64) -> None:
    offset = u64(0)
    while offset < size:
        event = native.at(Event, chunk + offset)
        offset += event.size
        if event.kind == EventKind.BARRIER:
            wave, site = event.workgroup * state.waves + event.wave, state.sites
            state.counts[wave] += 1
            while site[0] != 0 and site[0] != event.site:
                site += 1
            if site[0] != 0:
                hashed = (state.hashes[wave] ^ event.site) * _MULTIPLIER
                state.hashes[wave] = (hashed ^ state.counts[wave]) * _MULTIPLIER


@cache
def _library() -> native.Library:
    return native.load_library("barrier arrivals", {"consume": _consume})


class ArrivalCheck:
    """`dispatch` is an executor's dispatcher. `sites` are the watched barriers' addresses, by object hash."""

    def __init__(self, sites: Mapping[str, Collection[int]]) -> None:
        self._sites = sites
        self.all_arrive = True

    def dispatch(self, device: Device, module: Module, launch: Launch, schedule: Schedule) -> Completion:
        sites = np.array([*self._sites.get(module.code.sha256, ()), 0], np.uint64)
        workgroups = min(math.prod(launch.workgroups), schedule.workgroups or 2**32)
        counts, hashes = np.zeros((2, workgroups, launch.waves_per_workgroup), np.uint64)
        state = native.ctype(_Arrivals)(
            sites=sites.ctypes.data,
            waves=launch.waves_per_workgroup,
            counts=counts.ctypes.data,
            hashes=hashes.ctypes.data,
        )
        sink = Sink(_library().address("consume"), ctypes.addressof(state))
        completion = device.dispatch(module, launch, schedule, observer=lambda thread: sink)
        # Waves that run different copies of the code meet at different barriers, but equally often.
        together, equally_often = ((each == each[:, :1]).all(axis=1) for each in (hashes, counts))
        self.all_arrive &= bool((together | equally_often).all())
        return completion

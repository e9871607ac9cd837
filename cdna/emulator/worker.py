"""The native state of a host thread that runs a dispatch, as Python sees it."""

import ctypes
from collections.abc import Iterator
from functools import cache
from typing import Any

from cdna import native
from cdna.emulator.core import scheduler
from cdna.emulator.core.layout import (
    FOOTPRINTS,
    EmulatorThread,
    Footprint,
    ResidentWave,
    ResidentWorkgroup,
    WaveStatus,
)
from cdna.emulator.core.reporting import BUFFER_BYTES
from cdna.emulator.observer import installed
from cdna.emulator.program import mapped
from cdna.events import Sink

_EDGES = 4096  # of ranges, fetched at once


@cache
def _core() -> native.Library:
    return installed().load_library("emulator", scheduler.EXPORTS)


class EmulatorWorker:
    """One thread's share of a dispatch. It must be closed."""

    def __init__(self, dispatch: Any, sink: Sink | None, footprint: bool) -> None:
        self._library = _core()
        self._pages, start = mapped(installed().extent.thread + BUFFER_BYTES)
        self._groups = (ctypes.c_uint64 * dispatch.capacity)()
        self._footprints = (native.ctype(Footprint) * (FOOTPRINTS * dispatch.region_count * footprint))()
        self.state = state = native.ctype(EmulatorThread).from_address(start)
        state.dispatch, state.window = ctypes.addressof(dispatch), dispatch.first_window
        state.groups = ctypes.addressof(self._groups)
        state.footprints = ctypes.addressof(self._footprints) if footprint else 0
        state.chunk = state.cursor = start + installed().extent.thread
        if sink is not None:
            state.consume, state.context = sink.consume, sink.context
        self.status = WaveStatus.OUT_OF_FUEL

    def run(self, fuel: int) -> None:
        self.status = WaveStatus(self._library["run"](self.state, fuel))

    def widen(self) -> bool:
        return bool(self._library["widen"](self.state))

    def flush(self) -> None:
        self._library["flush"](self.state)

    def close(self) -> None:
        self._library["release_groups"](self.state)
        for footprint in self._footprints:
            self._ranges(footprint)

    @property
    def current(self) -> Any:
        return native.ctype(ResidentWave).from_address(self.state.current)

    def live_waves(self) -> Iterator[tuple[int, Any]]:
        """The index of each one's workgroup, and its ResidentWave."""
        for address in self._groups[: self.state.resident]:
            group = native.ctype(ResidentWorkgroup).from_address(address)
            for index in range(group.waves):
                if group.live >> index & 1:
                    yield group.index, native.ctype(ResidentWave).from_address(group.slots[index])

    def touched(self) -> Iterator[tuple[int, int, list[range]]]:
        """The index of a region, the kind of access, and where; each is given only once."""
        for index, footprint in enumerate(self._footprints):
            if footprint.bits:
                yield *divmod(index, FOOTPRINTS), self._ranges(footprint)

    def _ranges(self, footprint: Any) -> list[range]:
        ranges: list[range] = []
        while footprint.bits:
            edges = (ctypes.c_uint64 * _EDGES)()
            count = self._library["list_ranges"](footprint, edges, _EDGES)
            ranges += map(range, edges[0:count:2], edges[1:count:2])
        return ranges

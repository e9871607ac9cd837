"""The native state of a host thread that runs a dispatch, as Python sees it."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache, partial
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
from cdna.emulator.installed import installed
from cdna.emulator.program import mapped
from cdna.events import Sink

_EDGES = 4096  # of ranges, fetched at once
_FEW_FOOTPRINTS = 64
_CONSUME = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint64)


def _copy_events(record: Callable[[bytes], None], consume: Any, context: int, chunk: int, size: int) -> None:
    record(ctypes.string_at(chunk, size))
    if consume:
        consume(context, chunk, size)


@cache
def core_library() -> native.Library:
    return installed().load_library("emulator", scheduler.EXPORTS)


class EmulatorWorker:
    """One thread's share of a dispatch. It must be closed."""

    def __init__(
        self, dispatch: Any, sink: Sink | None, footprint: bool, record: Callable[[bytes], None] | None = None
    ) -> None:
        """`record` gets a copy of each chunk of events."""
        self._library = core_library()
        self._pages, start = mapped(installed().extent.thread + BUFFER_BYTES)
        self._groups = (ctypes.c_uint64 * dispatch.capacity)()
        self.state = state = native.ctype(EmulatorThread).from_address(start)
        state.dispatch, state.window = ctypes.addressof(dispatch), dispatch.first_window
        state.leader = start
        state.groups = ctypes.addressof(self._groups)
        self.start_footprints(dispatch.region_count * footprint)
        state.chunk = state.cursor = start + installed().extent.thread
        if sink is not None:
            state.consume, state.context = sink.consume, sink.context
            state.takes_patterns = sink.takes_patterns and record is None
        if record is not None:
            self._copier = _CONSUME(partial(_copy_events, record, _CONSUME(sink.consume) if sink else None))
            state.consume = ctypes.cast(self._copier, ctypes.c_void_p).value
        self.status = WaveStatus.OUT_OF_FUEL

    def start_footprints(self, regions: int) -> None:
        """Any earlier ones must have been taken with `touched`."""
        self._footprints = (native.ctype(Footprint) * (FOOTPRINTS * regions))()
        self.state.footprints = ctypes.addressof(self._footprints) if regions else 0

    def run(self, fuel: int) -> None:
        self.status = WaveStatus(self._library["run"](self.state, fuel))

    def widen(self) -> bool:
        return bool(self._library["widen"](self.state))

    def flush(self) -> None:
        self._library["flush"](self.state)

    def close(self) -> None:
        self._library["release_groups"](self.state)
        for index in self._used_footprints():
            self._ranges(self._footprints[index])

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
        for index in self._used_footprints():
            yield *divmod(index, FOOTPRINTS), self._ranges(self._footprints[index])

    def _used_footprints(self) -> list[int]:
        """A program may have thousands of allocations, of which a kernel touches a few."""
        if len(self._footprints) <= _FEW_FOOTPRINTS:
            return [index for index, footprint in enumerate(self._footprints) if footprint.bits]
        import numpy as np  # noqa: PLC0415 (a small check starts faster)

        words = np.frombuffer(self._footprints, np.uint64).reshape(len(self._footprints), -1)
        return list(map(int, np.flatnonzero(words[:, 0] != 0)))  # `bits` comes first

    def _ranges(self, footprint: Any) -> list[range]:
        ranges: list[range] = []
        while footprint.bits:
            edges = (ctypes.c_uint64 * _EDGES)()
            count = self._library["list_ranges"](footprint, edges, _EDGES)
            ranges += map(range, edges[0:count:2], edges[1:count:2])
        return ranges

"""Drives the native expansion and sequencer: records go in, and chunks of events in causal order come out."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

from cdna import native
from cdna.device import WAVE_SIZE, Launch
from engines.record_replay import expansion, sequencer
from engines.record_replay.buffer import RecordBatch, TracedWave
from engines.record_replay.script import Script

Consumer = Callable[[bytes], None]

BACKLOG_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 16


@cache
def _library() -> native.Library:
    functions = {
        "expand": expansion.expand,
        "accept": sequencer.accept,
        "release": sequencer.release,
        "clear": sequencer.clear,
    }
    return native.load_library("replay", functions)


class CausalOrder:
    """Takes each wave's events in its own order, and gives `consumer` all waves' in causal order.

    At most `backlog` bytes of events wait for others to arrive. A wave that would exceed that is cut off.
    """

    def __init__(self, consumer: Consumer, backlog: int = BACKLOG_BYTES) -> None:
        self._consumer, self._low_water = consumer, 0
        self._output = ctypes.create_string_buffer(_CHUNK_BYTES + expansion.EVENT_BYTES_MAX)
        self.state: Any = native.ctype(sequencer.Sequencer)(
            output=ctypes.addressof(self._output), capacity=_CHUNK_BYTES, backlog_limit=backlog
        )
        weakref.finalize(self, _library()["clear"], self.state).atexit = False

    def has_piled_up(self) -> bool:
        """Whether so many more events wait than when it last said so that a wave may be holding them up."""
        backlog = self.state.backlog
        self._low_water = min(self._low_water, backlog)
        if backlog < 2 * self._low_water + self.state.backlog_limit // 64:
            return False
        self._low_water = backlog
        return True

    def accept(self, events: bytes) -> None:
        """The events must be whole and sound."""
        _library()["accept"](self.state, events, len(events))

    def release(self) -> None:
        """Hands on every event whose causes have all arrived."""
        release = _library()["release"]
        while size := release(self.state):
            self._consumer(ctypes.string_at(self._output, size))

    @property
    def is_due(self) -> bool:
        """Whether enough has been accepted to fill a chunk."""
        return bool(self.state.backlog >= _CHUNK_BYTES)

    @property
    def held(self) -> int:
        """How many events were accepted and have not been handed on, failed polls aside."""
        return int(self.state.accepted - self.state.released - self.state.collapsed)


class Replay:
    """The records of one dispatch on their way to a consumer of events."""

    def __init__(self, script: Script, launch: Launch, lds_bytes: int, order: CausalOrder) -> None:
        self._script, self._launch, self._order = script, launch, order
        self._grid = launch.workgroups
        self._output = ctypes.create_string_buffer(expansion.OUTPUT_BYTES)
        passages, lines = script.addresses
        self._state: Any = native.ctype(expansion.Expander)(
            passages=passages,
            mask=script.mask,
            lines=lines,
            sequencer=ctypes.addressof(order.state),
            output=ctypes.addressof(self._output),
            lds_bytes=lds_bytes,
        )
        self._expand = _library()["expand"]
        self.waves_started = 0
        self.is_damaged = False

    def feed(self, piece: RecordBatch) -> int:
        """Gives the bytes taken. After damage it takes none: what is missing might have ordered them."""
        if self.is_damaged or not self._introduce(piece.writer):
            self.is_damaged = True
            return 0
        self.waves_started += piece.starts
        ends = expansion.STARTS * piece.starts | expansion.ENDS * piece.ends
        ends |= expansion.UNPUBLISHED * piece.is_padded
        taken: int = self._expand(self._state, piece.records, len(piece.records), ends)
        self.is_damaged = taken < len(piece.records) and not piece.is_padded
        if self._order.is_due:
            self._order.release()
        return taken

    def _introduce(self, writer: TracedWave) -> bool:
        """Tells the native code whose records come next; False if the launch has no such wave."""
        (x, y, z), (width, height, depth), launch = writer.workgroup, self._grid, self._launch
        if x >= width or y >= height or z >= depth:
            return False
        axes = zip(writer.workgroup, launch.block, launch.grid, strict=True)
        waves = -(-math.prod(min(size, items - at * size) for at, size, items in axes) // WAVE_SIZE)
        state = self._state
        state.workgroup, state.wave, state.waves = (z * height + y) * width + x, writer.wave, waves
        state.shared_aperture, state.private_aperture = writer.shared_aperture, writer.private_aperture
        return writer.wave < waves

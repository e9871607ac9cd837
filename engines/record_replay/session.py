"""Runs patched kernels, and replays their records while they run."""

from __future__ import annotations

import math
from contextlib import closing
from dataclasses import replace
from typing import cast

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Capability, Completion, Device, GuardedDevice, Launch, Schedule
from cdna.events import Space
from engines.communication import Communication
from engines.engine import EngineOptions
from engines.faults import findings_of
from engines.footprint import with_footprint
from engines.gaps import Gap, GapKind
from engines.ordering import OrderingModel, RaceResult
from engines.patching.engine import PatchingEngine
from engines.patching.session import DispatchOutcome, ProbedSession
from engines.record_replay import layout
from engines.record_replay.buffer import MOST_CHUNKS, TraceBuffer
from engines.record_replay.early_uses import EarlyUses
from engines.record_replay.playback import count_dispatch
from engines.record_replay.probes import INSTRUMENTER
from engines.record_replay.replay import BACKLOG_BYTES, CausalOrder, Replay
from engines.record_replay.script import Script
from engines.record_replay.segments import plan_segments
from engines.record_replay.stray import StrayAccesses
from engines.record_replay.trace import Finish, FrameKind, Start, TraceWriter
from engines.sites import Sites
from patcher.probes import Instrumenter

_SPARE_CHUNKS = 128


class RecordingSession(ProbedSession):
    """`buffer_bytes` bounds the device's buffer, and `backlog_bytes` the events that wait on the host."""

    def __init__(
        self,
        instrumenter: Instrumenter,
        code: CodeObject,
        device: Device,
        options: EngineOptions,
        buffer_bytes: int = MOST_CHUNKS * layout.CHUNK_BYTES,
        backlog_bytes: int = BACKLOG_BYTES,
    ) -> None:
        super().__init__(instrumenter, code, device, options)
        self._buffer_bytes, self._backlog_bytes = buffer_bytes, backlog_bytes
        self._scripts: dict[str, Script] = {}
        self._is_in_dispatch = False
        self._trace: TraceWriter | None = None
        try:
            self._trace = TraceWriter(options.trace, self.target.original.data) if options.trace else None
        except BaseException:
            super().close()
            raise

    def dispatch(self, launch: Launch, schedule: Schedule) -> Completion:
        self._is_in_dispatch = True
        self._keep(FrameKind.START, Start(launch.kernel.name, launch.grid, launch.block, launch.lds))
        model, sites = self.builder.model(launch), self.probed_sites(launch)
        early = EarlyUses(sites, launch)
        gaps: tuple[Gap, ...]
        if sites is None:
            outcome, dropped, gaps = self.run(launch, schedule), 0, ()
        else:
            outcome, dropped, gaps = self._record(launch, schedule, sites, model, early)
        completion, gaps = outcome.completion, (*outcome.gaps, *gaps)
        if self._options.footprint and sites and not dropped and completion.footprint is None:
            completion = with_footprint(completion, model, self.device)
        races = model.finish()
        finish = Finish(
            finished=completion.finished,
            reason=completion.reason,
            wave_instructions=completion.wave_instructions,
            dropped=dropped,
            gaps=tuple(gap.text for gap in gaps),
            faults=outcome.faults,
            buffers=self._buffers(races),
            lanes_checked=Capability.EVENTS in self.device.capabilities,
        )
        self._keep(FrameKind.FINISH, finish)
        self._is_in_dispatch = False
        self.builder.add_gaps(gaps)
        count_dispatch(self.builder, self.device, launch, races, early, finish, completion)
        return completion

    def communication(self, kernel: Kernel) -> Communication:
        return self.builder.communication(kernel)

    def close(self) -> None:
        trace, self._trace = self._trace, None
        super().close()
        if trace and self._is_in_dispatch:
            trace.abandon()
        elif trace:
            trace.close()

    def _record(
        self, launch: Launch, schedule: Schedule, sites: Sites, model: OrderingModel, early: EarlyUses
    ) -> tuple[DispatchOutcome, int, tuple[Gap, ...]]:
        def consume(chunk: bytes) -> None:
            self._keep(FrameKind.EVENTS, chunk)
            model.consume(chunk)
            early.consume(chunk)
            strays.consume(chunk)
            if guarded and schedule.peers and schedule.peers.records:  # the emulator has its own events
                schedule.peers.record(chunk)

        def drain() -> bool:
            for piece in buffer.collect():
                replay.feed(piece)
            buffer.refill()
            order.release()
            if order.has_piled_up():  # a wave that idles at a barrier may not have published the one before
                buffer.salvage(replay.feed)
                order.release()
            return not buffer.is_quiet

        name = launch.kernel.name
        if name not in self._scripts:
            self._scripts[name] = Script(plan_segments(sites))
        guarded = Capability.GUARD_ZONES in self.device.capabilities
        strays = StrayAccesses(cast(GuardedDevice, self.device).guard_zones() if guarded else [], launch)
        order = CausalOrder(consume, self._backlog_bytes)
        replay = Replay(self._scripts[name], launch, self.builder.dispatch_info(launch).lds_bytes, order)
        with closing(TraceBuffer(self.device, self._chunks(launch))) as buffer:
            outcome = self.run(launch, schedule, buffer.allocation, drain)
            drain()
            if not outcome.completion.finished:  # a race may be why it hung, faulted or failed an assert
                buffer.salvage(replay.feed)
                order.release()
            refused = buffer.refused
        found = findings_of(strays.faults(sites), self.target.original, launch, self.device)
        outcome = replace(outcome, faults=(*outcome.faults, *found))
        unended = replay.waves_started - order.state.waves_ended
        if buffer.is_damaged or replay.is_damaged:
            gap = GapKind.RECORDS_OVERWRITTEN.gap(launch.kernel)
        elif refused:
            gap = GapKind.TRACE_BUFFER_FULL.gap(launch.kernel, waves=refused)
        elif outcome.completion.finished and (order.held or unended):
            gap = GapKind.UNKNOWN_ORDER.gap(launch.kernel, events=order.held)
        else:
            return outcome, 0, ()
        return outcome, max(order.held + refused, 1), (gap,)

    def _chunks(self, launch: Launch) -> int:
        """Each resident wave holds one, and the rest let waves go on while the host reads."""
        waves = math.prod(launch.workgroups) * launch.waves_per_workgroup
        return max(min(self._buffer_bytes // layout.CHUNK_BYTES, 2 * waves + _SPARE_CHUNKS), 1)

    def _buffers(self, races: RaceResult) -> tuple[tuple[int, int, str], ...]:
        addresses = (conflict.address for conflict in races.conflicts if conflict.space == Space.GLOBAL)
        found = dict.fromkeys(filter(None, map(self.device.find, addresses)))
        return tuple((each.address, each.size, each.name) for each in found)

    def _keep(self, kind: FrameKind, content: bytes | Start | Finish) -> None:
        if self._trace:
            self._trace.write(kind, content)


ENGINE = PatchingEngine(INSTRUMENTER, RecordingSession)

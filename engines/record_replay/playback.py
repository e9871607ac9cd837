"""Replays a stored trace through the same ordering model as the run that recorded it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar, cast

import msgspec

from cdna.codeobject import CodeObject, CodeObjectError
from cdna.device import Allocation, Completion, Device, Launch, Stop
from engines.checkers.lane_race.traces import between_waves, take_certain
from engines.faults import findings_of
from engines.gaps import GapKind
from engines.ordering import RaceResult
from engines.record_replay.early_uses import EarlyUses
from engines.record_replay.trace import Finish, FrameKind, Start, damaged, read_frames
from engines.result import EngineResult
from engines.result_builder import ResultBuilder

Content = TypeVar("Content", Start, Finish)

_WORKGROUPS_MAX = 1 << 32


class _Buffers:
    """All of a device that findings need: the names of addresses."""

    def __init__(self) -> None:
        self.known: list[Allocation] = []

    def find(self, address: int) -> Allocation | None:
        return next((each for each in self.known if 0 <= address - each.address < each.size), None)


def count_dispatch(
    builder: ResultBuilder,
    device: Device,
    launch: Launch,
    races: RaceResult,
    early: EarlyUses,
    finish: Finish,
    live: Completion | None = None,
) -> None:
    """Counts one dispatch, live or from a file. The caller has added `finish.gaps`."""
    findings, gaps = early.conclude(finish.faults)
    builder.add_findings((*finish.faults, *findings))
    builder.add_gaps(gaps)
    if finish.lanes_checked:
        races = between_waves(races)
    elif sites := builder.sites(launch.kernel):
        races, faults = take_certain(races, sites.graph, launch)
        builder.add_findings(findings_of(faults, sites.program.code, launch, device))
    stop = None if finish.finished else Stop.UNKNOWN
    completion = live or Completion(
        stop=stop, reason=finish.reason, wave_instructions=finish.wave_instructions
    )
    builder.add_dispatch(launch, races, completion, finish.dropped)


def replay_trace(path: Path) -> tuple[EngineResult, CodeObject]:
    """Also gives the code object that the trace holds. Raises EngineError if the trace is damaged."""
    frames = read_frames(path)
    code, buffers = _code(frames), _Buffers()
    builder = ResultBuilder(code, cast(Device, buffers))
    for kind, content in frames:
        if kind is not FrameKind.START:
            raise damaged("a dispatch has no start")
        launch = _launch(code, _decode(content, Start))
        model, early = builder.model(launch), EarlyUses(builder.sites(launch.kernel), launch)
        for kind, content in frames:
            if kind is not FrameKind.EVENTS:
                break
            model.consume(content)
            early.consume(content)
        if kind is not FrameKind.FINISH:
            raise damaged("a dispatch has no end")
        finish = _decode(content, Finish)
        if any(access.kernel != launch.kernel.name for fault in finish.faults for access in fault.accesses):
            raise damaged("a finding is about another kernel")
        buffers.known = [Allocation(*fields) for fields in finish.buffers]
        builder.add_gaps(GapKind.FROM_TRACE.gap(text=text) for text in finish.gaps)
        count_dispatch(builder, cast(Device, buffers), launch, model.finish(), early, finish)
    return builder.result(), code


def _code(frames: Iterator[tuple[FrameKind, bytes]]) -> CodeObject:
    kind, content = next(frames, (FrameKind.END, b""))
    if kind is not FrameKind.CODE:
        raise damaged("it holds no code object")
    try:
        return CodeObject(content)
    except CodeObjectError:
        raise damaged("its code object cannot be read") from None


def _decode(content: bytes, kind: type[Content]) -> Content:
    try:
        return msgspec.msgpack.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise damaged("the description of a dispatch cannot be read") from None


def _launch(code: CodeObject, start: Start) -> Launch:
    try:
        launch = Launch(code.kernel(start.kernel), start.grid, start.block, b"", start.lds)
    except KeyError:
        raise damaged("it launches a kernel that its code object lacks") from None
    if math.prod(launch.workgroups) > _WORKGROUPS_MAX:
        raise damaged("a grid is too large")
    return launch

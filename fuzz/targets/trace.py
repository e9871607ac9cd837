"""Fuzzes the trace reader and the model behind it: a trace is replayed, or is refused in one sentence.

An input is a list of frames without compression or checksums, since no mutation would get past those.
"""

from __future__ import annotations

import tempfile
from contextlib import closing, suppress
from functools import cache
from pathlib import Path
from random import Random

import msgspec

from cdna.codeobject import CodeObject, CodeObjectError
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.engine import EngineError, EngineOptions
from engines.record_replay.playback import replay_trace
from engines.record_replay.session import ENGINE
from engines.record_replay.trace import FrameKind, TraceWriter, read_frames
from fuzz.targets import objects
from fuzz.targets.programs import change_instructions
from fuzz.targets.target import require
from fuzz.targets.values import change_bytes, change_document, change_number
from quarantine.entry import FailureCase

STAGES = ("read", "judged")

_Frames = list[tuple[FrameKind, bytes]]
_EVENT_HEAD = 72  # an event's header and that of its first part
_SOURCE = """
#include <hip/hip_runtime.h>
extern "C" __global__ void k(int *p) {
  __shared__ int tile[128];
  tile[threadIdx.x] = p[threadIdx.x * threadIdx.x % 97];
  if (BARRIER) __syncthreads();
  p[128 + threadIdx.x + 128 * blockIdx.x] = tile[127 - threadIdx.x];
  __threadfence();
  if (threadIdx.x == 0 && atomicAdd(p + 500, 1) == 1) {
    __threadfence();
    p[501] = p[128];
  }
}
"""


@cache
def seeds() -> list[bytes]:
    return [_record(compile_hip(_SOURCE, defines={"BARRIER": barrier})) for barrier in (0, 1)]


def _record(code: CodeObject) -> bytes:
    with tempfile.TemporaryDirectory() as folder, closing(Emulator()) as device:
        path = Path(folder) / "trace"
        kernarg = device.allocate(4096, "p").address.to_bytes(8, "little")
        with closing(ENGINE.open(code, device, EngineOptions(trace=path))) as session:
            session.dispatch(Launch(code.kernels[0], (256, 1, 1), (128, 1, 1), kernarg), Schedule())
        return msgspec.msgpack.encode(list(read_frames(path)))


def _frames(data: bytes) -> _Frames:
    try:
        return msgspec.msgpack.decode(data, type=_Frames)
    except (msgspec.DecodeError, RecursionError):
        return []


def mutate(data: bytes, chance: Random) -> bytes:
    frames = _frames(data)
    if not frames:
        return chance.choice(seeds())
    [index] = chance.choices(range(len(frames)), [5 if kind is FrameKind.EVENTS else 1 for kind, _ in frames])
    kind, content = frames[index]
    if chance.random() < 0.05:
        frames.insert(
            chance.randrange(len(frames)), frames.pop(index) if chance.random() < 0.5 else frames[index]
        )
    elif chance.random() < 0.05:
        frames[index] = chance.choice(list(FrameKind)), change_bytes(content, chance)
    else:
        frames[index] = kind, _changed(kind, content, chance)
    return msgspec.msgpack.encode(frames)


def _changed(kind: FrameKind, content: bytes, chance: Random) -> bytes:
    with suppress(
        CodeObjectError, msgspec.MsgspecError, ValueError, TypeError, OverflowError, RecursionError
    ):
        if kind is FrameKind.EVENTS:
            return _changed_events(content, chance)
        if kind is FrameKind.CODE:
            return chance.choice((change_instructions, objects.change_descriptor))(
                CodeObject(content), chance
            )
        return msgspec.msgpack.encode(change_document(msgspec.msgpack.decode(content), chance))
    return change_bytes(content, chance)


def _changed_events(chunk: bytes, chance: Random) -> bytes:
    events, offset = [], 0
    while offset < len(chunk):
        size = max(8, int.from_bytes(chunk[offset : offset + 4], "little"))
        events.append(chunk[offset : offset + size])
        offset += size
    index = chance.randrange(len(events))
    match chance.randrange(8):
        case 0:
            del events[index]
        case 1:
            events.insert(chance.randrange(len(events)), events[index])
        case 2:
            events.insert(chance.randrange(len(events)), events.pop(index))
        case _:
            size, offset = (
                chance.choice((1, 1, 2, 4, 8)),
                chance.randrange(min(len(events[index]), _EVENT_HEAD)),
            )
            events[index] = change_number(events[index], offset - offset % size, size, chance)
    return b"".join(events)


def unpack(data: bytes) -> FailureCase:
    """The trace file itself. A few are damaged after their checksums were made."""
    frames = _frames(data)
    if not frames:
        return FailureCase(data)
    with tempfile.TemporaryDirectory() as folder:
        writer = TraceWriter(Path(folder) / "trace", frames[0][1])
        for kind, content in frames[1:]:
            writer.write(kind, content)
        writer.close()
        trace = (Path(folder) / "trace").read_bytes()
    chance = Random(trace)
    return FailureCase(change_bytes(trace, chance) if chance.random() < 0.03 else trace)


def check(case: FailureCase) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(case.data)
        file.flush()
        try:
            result, _ = replay_trace(Path(file.name))
        except EngineError as error:
            require("\n" not in str(error), "an error is one line")
            return STAGES[0]
    msgspec.json.encode(result)
    return STAGES[1]

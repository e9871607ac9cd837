"""The kinds of work that a stream or a graph can hold: each does its job and says what it touched."""

from __future__ import annotations

import struct
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from cdna.device import Completion, Launch, Stop
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.gaps import GapKind
from engines.streams import Touch, Use
from wavesan.server.flags import listens, signals
from wavesan.server.memory import Buffer, BufferAddress, MemoryKind
from wavesan.server.modules import HipModule
from wavesan.server.process import Process
from wavesan.server.streams import Origin, StreamTask, Touches, Work


@dataclass(frozen=True)
class PitchedRange:
    """One side of a copy or fill: `height` rows, `pitch` bytes apart."""

    start: BufferAddress
    width: int
    height: int = 1
    pitch: int = 0

    @classmethod
    def at(cls, process: Process, address: int, width: int, height: int = 1, pitch: int = 0) -> PitchedRange:
        if height > 1 and pitch < width:
            raise HipError(Status.InvalidPitchValue)
        if not address and width and height:
            raise HipError(Status.InvalidValue)
        return cls(process.buffers.place(address, max(height - 1, 0) * pitch + width), width, height, pitch)

    def row(self, index: int) -> BufferAddress:
        return self.start + index * self.pitch

    def add_to(self, touches: Touches, use: Use) -> Touches:
        if self.start.buffer and self.width and self.height:
            starts = (self.row(index).offset for index in range(self.height))
            _add(touches, self.start.buffer, use, (range(start, start + self.width) for start in starts))
        return touches


def _add(touches: Touches, buffer: Buffer, use: Use, spans: Iterable[range], estimated: bool = False) -> None:
    if ranges := tuple((span.start, span.stop) for span in spans if span):
        touches.setdefault(buffer, []).append(Touch(buffer.name, use, ranges, estimated))


def copy(process: Process, origin: Origin, target: PitchedRange, source: PitchedRange) -> Work:
    def run(task: StreamTask) -> Touches:
        with process.backend.selecting(task.stream.device):
            for index in range(target.height):
                process.backend.copy(target.row(index), source.row(index), target.width)
        return target.add_to(source.add_to({}, Use.READ), Use.WRITE)

    return Work(origin.name, origin, run)


def fill(process: Process, origin: Origin, target: PitchedRange, pattern: bytes) -> Work:
    if target.start.buffer is None and target.width:
        raise HipError(Status.InvalidValue)

    def run(task: StreamTask) -> Touches:
        with process.backend.selecting(task.stream.device):
            for index in range(target.height):
                process.backend.fill(target.row(index), pattern, target.width // len(pattern))
        return target.add_to({}, Use.WRITE)

    return Work(origin.name, origin, run)


def lifetime(origin: Origin, buffer: Buffer, use: Use) -> Work:
    """Allocating or freeing in stream order: every use must be ordered with it, as with a write."""
    return Work(
        origin.name, origin, lambda _: PitchedRange(BufferAddress(buffer, 0), buffer.size).add_to({}, use)
    )


def host_function(process: Process, origin: Origin, function: int, *arguments: int) -> Work:
    """It runs on a thread of its own, as under the real runtime: it may wait for the one that enqueued it."""

    def run(task: StreamTask) -> Touches:
        if not process.channel.spawn(process.host_functions.add((task, function, arguments))):
            raise HipError(Status.OutOfMemory)
        return {}

    return Work(origin.name, origin, run, on_host=True)


def kernel(process: Process, origin: Origin, module: HipModule, launch: Launch) -> Work:
    code, name = process.code(module), launch.kernel.name

    def run(task: StreamTask) -> Touches:
        backend, index = process.backend, task.stream.device
        if process.failure:
            return {}
        instance = process.instance(module, index)
        registered = [buffer for buffer in process.buffers if buffer.kind is MemoryKind.REGISTERED]
        with backend.sharing(registered), backend.selecting(index):
            completion = process.run.dispatch(
                instance.loaded, launch, process.pid, partial(_is_shared, process, launch)
            )
            touches = _touches(process, launch, completion)
            for buffer, each in touches.items():
                writes = (touch for touch in each if touch.use is not Use.READ)
                backend.retrieve(buffer, [range(*span) for touch in writes for span in touch.ranges])
        for printed in completion.printed:
            process.print(printed.text, printed.error)
        if not completion.finished:
            process.failure = Status.LaunchFailure
            if _may_wait_for_others(process, completion, touches):
                instance.undecided_hangs.add(launch.kernel.name)
                process.run.gap(GapKind.WAITS_FOR_OTHERS.gap(launch.kernel))
        return touches

    return Work(
        launch.kernel.demangled,
        origin,
        run,
        signals=partial(signals, code, name),
        listens=partial(listens, code, name),
    )


def _is_shared(process: Process, launch: Launch, completion: Completion) -> bool:
    """Whether a thread of the program may be using memory that the kernel touched."""
    return any(buffer.on_host for buffer in _touches(process, launch, completion)) and process.has_threads


def _may_wait_for_others(process: Process, completion: Completion, touches: Touches) -> bool:
    hangs = completion.stop is Stop.HANG
    return hangs and (len(process.streams) > 1 or any(buffer.on_host for buffer in touches))


def _touches(process: Process, launch: Launch, completion: Completion) -> Touches:
    touches: Touches = {}
    if completion.footprint is None:
        # Nothing says what the kernel did, so it may have written all that its arguments point into.
        words = (word for (word,) in struct.iter_unpack("<Q", launch.kernarg[: len(launch.kernarg) // 8 * 8]))
        for buffer in dict.fromkeys(process.buffers.place(word).buffer for word in words):
            if buffer:
                _add(touches, buffer, Use.WRITE, [range(buffer.size)], estimated=True)
        return touches
    for touched in completion.footprint:
        base = touched.allocation.address
        for buffer in process.buffers.within(base, base + touched.allocation.size):
            start = buffer.allocation.address - base
            for use, spans in (
                (Use.READ, touched.read),
                (Use.WRITE, touched.written),
                (Use.ATOMIC, touched.updated),
            ):
                clipped = (
                    range(max(span.start - start, 0), min(span.stop - start, buffer.size)) for span in spans
                )
                _add(touches, buffer, use, clipped)
    return touches

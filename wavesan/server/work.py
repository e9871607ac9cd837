"""The work that a stream or a graph can hold, apart from kernels. Each says what it touched."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import product

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.findings import Finding, FindingKind, Severity
from engines.streams import Touch, Use
from wavesan.server.api_misuse import Misuse
from wavesan.server.callsites import Origin
from wavesan.server.forwarded import Forwarded
from wavesan.server.memory import Buffer, BufferAddress, MemoryKind
from wavesan.server.process import Process
from wavesan.server.streams import Progress, Resume, StreamTask, Touches, Wait, Work


@dataclass(frozen=True)
class PitchedRange:
    """One side of a copy or fill: `depth` slices of `height` rows."""

    start: BufferAddress
    width: int
    height: int = 1
    pitch: int = 0  # in bytes from row to row
    depth: int = 1
    slice_pitch: int = 0

    @classmethod
    def at(
        cls,
        process: Process,
        address: int,
        width: int,
        height: int = 1,
        pitch: int = 0,
        depth: int = 1,
        rows: int = 0,
    ) -> PitchedRange:
        """`rows` is how many lie between one slice and the next."""
        if height > 1 and pitch < width:
            raise Misuse(
                Status.InvalidPitchValue, f"The pitch, {pitch:,}, is less than the width, {width:,}."
            )
        if depth > 1 and rows < height:
            raise Misuse(Status.InvalidValue, f"A slice has {rows:,} rows, and not {height:,}.")
        if not address and width * height * depth:
            raise Misuse(Status.InvalidValue, "A pointer is null.")
        size = (max(depth - 1, 0) * rows + max(height - 1, 0)) * pitch + width
        start = process.memory.buffers.place(address, size)
        if size and start.buffer is None:
            process.memory.refuse_if_freed(address)
        return cls(start, width, height, pitch, depth, rows * pitch)

    def rows(self) -> Iterator[BufferAddress]:
        for layer, row in product(range(self.depth), range(self.height * bool(self.width))):
            yield self.start + (layer * self.slice_pitch + row * self.pitch)

    def add_to(self, touches: Touches, use: Use) -> Touches:
        if self.start.buffer:
            spans = (range(row.offset, row.offset + self.width) for row in self.rows())
            add_touch(touches, self.start.buffer, use, spans)
        return touches


def add_touch(
    touches: Touches, buffer: Buffer, use: Use, spans: Iterable[range], estimated: bool = False
) -> None:
    if ranges := tuple((span.start, span.stop) for span in spans if span):
        touches.setdefault(buffer, []).append(Touch(buffer.name, use, ranges, estimated))


def copy(process: Process, origin: Origin, target: PitchedRange, source: PitchedRange) -> Work:
    def run(task: StreamTask) -> Touches:
        with process.backend.selecting(task.stream.device):
            for to, of in zip(target.rows(), source.rows(), strict=True):
                process.backend.copy(to, of, target.width)
        return target.add_to(source.add_to({}, Use.READ), Use.WRITE)

    return Work(origin.name, origin, run, "copy")


def staged_copy(process: Process, origin: Origin, target: PitchedRange, source: PitchedRange) -> Work:
    """It takes the bytes of pageable memory now, and delivers them in stream order."""
    rows = [process.backend.contents(row, source.width) for row in source.rows()]

    def run(task: StreamTask) -> Touches:
        with process.backend.selecting(task.stream.device):
            for row, data in zip(target.rows(), rows, strict=True):
                process.backend.store(row, data)
        return target.add_to({}, Use.WRITE)

    return Work(origin.name, origin, run, "copy")


def fill(process: Process, origin: Origin, target: PitchedRange, pattern: bytes) -> Work:
    if target.start.buffer is None and target.width:
        raise Misuse(Status.InvalidValue, "The memory is not any that HIP has allocated or registered.")

    def run(task: StreamTask) -> Touches:
        with process.backend.selecting(task.stream.device):
            for row in target.rows():
                process.backend.fill(row, pattern, target.width // len(pattern))
        return target.add_to({}, Use.WRITE)

    buffer = target.start.buffer
    by_cpu = buffer is not None and buffer.kind in (MemoryKind.PINNED, MemoryKind.REGISTERED)
    return Work(origin.name, origin, run, "fill", by_cpu=by_cpu)


def write_value(process: Process, origin: Origin, target: PitchedRange, value: int) -> Work:
    def run(task: StreamTask) -> Touches:
        process.backend.fill(target.start, value.to_bytes(target.width, "little"), 1)
        return target.add_to({}, Use.WRITE)

    return Work(origin.name, origin, run, "value", is_flag=True)


def wait_for_value(
    process: Process, origin: Origin, place: PitchedRange, holds: Callable[[int], bool]
) -> Work:
    buffer = place.start.buffer
    assert buffer is not None
    address = buffer.allocation.address + place.start.offset

    def is_over() -> bool:
        return holds(int.from_bytes(process.backend.contents(place.start, place.width), "little"))

    def run(task: StreamTask) -> Iterator[Progress]:
        def describe() -> Finding:
            return Finding(
                kind=FindingKind.HANG,
                severity=Severity.ERROR,
                accesses=(origin.access("waits", task.stream.name),),
                message=f"{task.title} waits for a value at byte {place.start.offset:,} of {buffer.name}.",
            )

        while task.resume is Resume.GO and not is_over():
            yield Progress({}, wait=Wait(is_over, describe, (range(address, address + place.width),)))
        if task.resume is Resume.HANG:
            process.failure = Status.LaunchFailure
        yield Progress(place.add_to({}, Use.READ) if task.resume is Resume.GO else {})

    return Work(origin.name, origin, run, "value", is_flag=True)


def lifetime(origin: Origin, buffer: Buffer, use: Use) -> Work:
    """Allocating or freeing in stream order: every use must be ordered with it, as with a write."""
    whole = PitchedRange(BufferAddress(buffer, 0), buffer.size)
    return Work(origin.name, origin, lambda _: whole.add_to({}, use), "memory")


def real_record(process: Process, origin: Origin, handle: int) -> Work | None:
    """Under a real runtime, records its event when the stream has got this far."""
    backend, event = process.backend, process.events[handle]
    if not isinstance(backend, Forwarded):
        return None

    def run(task: StreamTask) -> Touches:
        if process.events.get(handle) is event:
            with backend.selecting(task.stream.device):
                backend.record(handle)
        return {}

    return Work(origin.name, origin, run, "record")


def host_function(process: Process, origin: Origin, function: int, *arguments: int) -> Work:
    """It runs on a thread of its own, as under the real runtime: it may wait for the one that enqueued it."""

    def run(task: StreamTask) -> Touches:
        if not process.channel.spawn(process.host_functions.add((task, function, arguments))):
            raise HipError(Status.OutOfMemory)
        return {}

    return Work(origin.name, origin, run, "host")

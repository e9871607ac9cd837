"""A launch as work in a stream. It pauses when it has to wait, so that other work can run."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import cast

from msgspec.structs import replace

from cdna.device import Allocation, Completion, DeviceError, Fault, Launch, Printed, StopDispatch, Touched
from cdna.emulator.loader import LoadedModule
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.checkers.bounds import OutOfBounds
from engines.checkers.hang.checker import Hang
from engines.faults import findings_of
from engines.findings import Finding, FindingKind, Frame, Severity
from engines.gaps import GapKind
from engines.streams import Use
from engines.streams.observer import Recording, Stretch
from wavesan.execution.launch_context import LaunchContext
from wavesan.frontend.messages import TENSOR_ADDRESSES
from wavesan.server.callsites import Origin
from wavesan.server.channel import Gone, NoMemory
from wavesan.server.fiber import Abandoned, Fiber
from wavesan.server.flags import listens, signals, uses_flags
from wavesan.server.forwarded import Forwarded
from wavesan.server.memory import Buffer, BufferAddress, MemoryKind
from wavesan.server.modules import HipModule, Instance
from wavesan.server.process import Process
from wavesan.server.repeats import Attempt
from wavesan.server.streams import Progress, Resume, StreamTask, Touches, Wait, Work
from wavesan.server.work import add_touch

_MOST_EVENT_BYTES = 256 << 20  # for one launch


def kernel(process: Process, origin: Origin, module: HipModule, launch: Launch, device: int) -> Work:
    """`device` is the caller's, on which ROCm runs a graph's node."""
    code, name = process.code.read(module), launch.kernel.name
    if any(word in TENSOR_ADDRESSES and _has_memory_at(process, word) for word in _words(launch)):
        process.run.gap(
            GapKind.NOT_EMULATED.gap(what=f"the HIP kernel {launch.kernel.demangled} on torch tensors")
        )
        raise HipError(Status.NotSupported)

    def run(task: StreamTask) -> Touches | Iterator[Progress]:
        if process.failure:
            return {}
        instance = process.code.instance(module, task.stream.device)
        if isinstance(process.backend, Forwarded):
            return _KernelOnGpu(process, origin, instance, launch, task).run()
        attempt = _try_to_repeat(process, instance, launch, task.stream.device)
        if attempt and attempt.repeated:
            process.run.count_repeat(instance.loaded, launch, process.pid)
            return _touches(process, attempt.repeated.footprint or ())
        return checking_peers(task, _RunningKernel(process, origin, instance, launch, task).run(attempt))

    def checking_peers(task: StreamTask, steps: Iterator[Progress]) -> Iterator[Progress]:
        access, stream, title = process.memory.peer_access, task.stream, launch.kernel.demangled
        devices = (stream.device, device) if stream.of_graph else (stream.device,)
        for progress in steps:
            for buffer, touches in progress.touches.items() if process.run.checking else ():
                if (
                    all(access.forbids(each, buffer) for each in devices)
                    and not process.memory.opened[buffer]
                ):
                    finding = access.finding(title, origin, stream.name, devices[-1], buffer, touches[0])
                    process.system.report(finding)
            yield progress

    return Work(
        launch.kernel.demangled,
        origin,
        run,
        "kernel",
        partial(signals, code, name),
        partial(listens, code, name),
    )


def _try_to_repeat(process: Process, instance: Instance, launch: Launch, device: int) -> Attempt | None:
    """None if more than the launch's own memory could decide what it does, or what is found in it."""
    loaded, buffers = instance.loaded, _arguments(process, launch)
    if not process.repeats or any(
        each.on_host or each.is_shared or each.mapped is not None or each.device != device for each in buffers
    ):
        return None
    storages = [each.allocation for each in buffers if each.kind is MemoryKind.DEVICE]
    storages.append(cast(LoadedModule, loaded.module).image)
    key = loaded, launch.kernel.name, launch.grid, launch.block, launch.lds, launch.kernarg
    return process.repeats.begin(key, storages)


@dataclass(frozen=True)
class _Pause:
    footprint: Sequence[Touched]
    printed: Sequence[Printed]
    hang: Fault | None


class _RunningKernel:
    """It is the cdna.device.Peers of its dispatch."""

    def __init__(
        self, process: Process, origin: Origin, instance: Instance, launch: Launch, task: StreamTask
    ) -> None:
        self._process, self._origin, self._instance = process, origin, instance
        self._launch, self._task = launch, task
        self._recording = Recording(instance.loaded.module.code, launch, task.stream.device)
        self._chunks: list[bytes] = []
        self._recorded = 0
        self.records = False
        self._fiber: Fiber[_Pause, Completion] = Fiber(self._dispatch)

    def _dispatch(self) -> Completion:
        process, loaded, launch = self._process, self._instance.loaded, self._launch
        self.records = process.run.checking and uses_flags(loaded.source.code, launch.kernel.name)
        return process.run.dispatch(loaded, launch, process.pid, self._is_shared, self, self._context)

    def _context(self) -> LaunchContext:
        def frame(origin: Origin | None) -> Frame | None:
            site = origin.locate() if origin else None
            return Frame(site.function, site.file, site.line) if site and site.file else None

        def allocated_at(allocation: Allocation) -> Frame | None:
            buffer = self._process.system.allocations.named(allocation.name)
            return frame(buffer.allocated_by) if buffer else None

        return LaunchContext(frame(self._origin), allocated_at=allocated_at)

    def record(self, events: bytes) -> None:
        self._recorded += len(events)
        if self._recorded > _MOST_EVENT_BYTES:
            self._recording.lost, self._chunks = True, []
        else:
            self._chunks.append(events)

    def may_end(self, hang: Fault) -> bool:
        return isinstance(hang, Hang) and bool(hang.polled)

    def pause(self, footprint: Sequence[Touched], printed: Sequence[Printed], hang: Fault | None) -> bool:
        self._fiber.pause(_Pause(footprint, printed, hang))
        if self._task.resume is Resume.STOP:
            raise StopDispatch
        if self._task.resume is Resume.HANG:
            self._instance.reported_hangs.add(self._launch.kernel.name)
        return self._task.resume is Resume.GO

    def run(self, attempt: Attempt | None = None) -> Iterator[Progress]:
        process, progress = self._process, self._advance()
        if attempt and process.repeats and not progress.wait and self._may_be_repeated():
            process.repeats.end(attempt, self._fiber.result)
        yield progress
        while True:
            yield self._advance()

    def _may_be_repeated(self) -> bool:
        loaded, kernel = self._instance.loaded, self._launch.kernel
        return (
            not self.records
            and "dispatch_id" not in kernel.descriptor.user_sgprs
            and self._process.run.executor.has_nothing_more_to_show(loaded, self._launch)
        )

    def _advance(self) -> Progress:
        process, backend = self._process, self._process.backend
        registered = [] if process.ended else list(process.memory.buffers.registered)
        with backend.sharing(registered), backend.selecting(self._task.stream.device):
            try:
                pause = self._fiber.resume(
                    lambda: process.run.interrupted or process.run.executor.out_of_time
                )
            except Abandoned:  # the analysis of a large or unoptimized kernel does not watch the clock
                raise Gone from None
            outcome = pause or self._fiber.result
            touches = self._touches(outcome.footprint)
            process.scheduler.notice_stores(process, self._origin, touches)
            written = [
                (buffer, range(*span))
                for buffer in touches.keys() & registered
                for touch in touches[buffer]
                for span in touch.ranges
                if touch.use is not Use.READ
            ]
            for buffer, span in sorted(written, key=lambda each: -len(each[1])):  # so flags come after data
                backend.retrieve(buffer, span)
            wait = self._wait(pause.hang) if pause else None
        for printed in outcome.printed if not process.ended else ():
            process.print(printed.text, printed.error)
        if isinstance(outcome, Completion):
            process.failure = process.failure or _status(outcome)
        return Progress(touches, self._stretch(outcome) if self.records else None, wait)

    def _stretch(self, outcome: _Pause | Completion) -> Stretch | None:
        chunks, self._chunks = self._chunks, []
        return Stretch(self._recording, chunks, isinstance(outcome, Completion))

    def _wait(self, hang: Fault | None) -> Wait:
        if not isinstance(hang, Hang):
            return Wait(None, self._describe_turn)
        process, device = self._process, self._process.backend.device
        places = [(process.memory.buffers.place(span.start), span) for span in hang.polled]
        # A wave's lanes may poll several buffers at once, so a span may reach over the gaps between them.
        places += [
            (BufferAddress(buffer, 0), range(buffer.allocation.address, span.stop))
            for span in hang.polled
            for buffer in process.memory.buffers.within(span.start + 1, span.stop)
        ]
        watched = [
            (place, size, device.read(span.start, size))
            for place, span in places
            if place.buffer and (size := min(len(span), place.buffer.size - place.offset))
        ]

        def is_over() -> bool:
            with suppress(HipError, DeviceError):  # once the memory has gone, the kernel is to find that out
                return any(process.backend.contents(place, size) != seen for place, size, seen in watched)
            return True

        def describe() -> Finding:
            (finding,) = findings_of([hang], self._recording.code, self._launch, device)
            names = dict.fromkeys(place.buffer.name for place, _, _ in watched if place.buffer)
            message = (
                f"{self._task.title} waits for a store to {' or '.join(names) or 'memory'}. {finding.message}"
            )
            return replace(finding, message=message)

        return Wait(is_over, describe, hang.polled)

    def _describe_turn(self) -> Finding:
        return Finding(
            kind=FindingKind.HANG,
            severity=Severity.WARNING,
            accesses=(self._origin.access("queued", self._task.stream.name, self._launch.kernel.demangled),),
            message=f"{self._task.title} is still running.",
        )

    def _is_shared(self, completion: Completion) -> bool:
        """Whether a thread of the program may be using memory that the kernel touched."""
        return (
            any(buffer.on_host for buffer in self._touches(completion.footprint))
            and self._process.has_threads
        )

    def _touches(self, footprint: Sequence[Touched] | None) -> Touches:
        touches = _touches(self._process, footprint or ())
        if footprint is None:
            # Nothing says what the kernel did, so it may have written all that its arguments point into.
            for buffer in _arguments(self._process, self._launch):
                add_touch(touches, buffer, Use.WRITE, [range(buffer.size)], estimated=True)
        return touches


class _KernelOnGpu(_RunningKernel):
    """It runs on while it is paused, in the program's own stream, and tells what it did only at its end."""

    def run(self, attempt: Attempt | None = None) -> Iterator[Progress]:
        process, task = self._process, self._task
        backend, stream = cast(Forwarded, process.backend), task.stream
        self._recording.code = self._instance.loaded.source.originals[0]
        handle = (
            0 if stream.null else next((key for key, it in process.streams.items() if it is stream), None)
        )
        with backend.selecting(stream.device):
            handle = backend.stand_in(stream) if handle is None else handle
        process.scheduler.notice_stores(process, self._origin)
        while True:
            backend.device.stream = handle
            process.pinned.running.pop(task, None)
            progress = self._advance()
            if progress.wait:
                process.pinned.running[task] = set(_arguments(process, self._launch))
            yield progress

    def _stretch(self, outcome: _Pause | Completion) -> Stretch | None:
        if isinstance(outcome, _Pause) or not self._recorded:  # only record-replay has events
            return None
        self._recording.lost |= outcome.footprint is None or not outcome.finished
        return super()._stretch(outcome)


def _words(launch: Launch) -> Sequence[int]:
    return memoryview(launch.kernarg[: len(launch.kernarg) // 8 * 8]).cast("Q")


def _arguments(process: Process, launch: Launch) -> list[Buffer]:
    return list(dict.fromkeys(filter(None, map(process.memory.buffers.holding, _words(launch)))))


def _touches(process: Process, footprint: Sequence[Touched]) -> Touches:
    touches = Touches()
    for touched in footprint:
        base = touched.allocation.address
        uses = (Use.READ, touched.read), (Use.WRITE, touched.written), (Use.ATOMIC, touched.updated)
        for buffer in process.memory.buffers.within(base, base + touched.allocation.size):
            start, size = buffer.allocation.address - base, buffer.size
            for use, spans in uses:
                if spans:
                    clipped = (range(max(it.start - start, 0), min(it.stop - start, size)) for it in spans)
                    add_touch(touches, buffer, use, clipped)
    return touches


def _has_memory_at(process: Process, word: int) -> bool:
    """Two small integers side by side may look like a tensor's address, but the program has nothing there."""
    with suppress(NoMemory):
        return bool(process.channel.read(word, 1))
    return False


def _status(completion: Completion) -> int:
    """A GPU faults on an address that is near no allocation, and not on a small overflow."""
    if not completion.finished:
        return Status.LaunchFailure
    strays = (each for each in completion.faults if isinstance(each, OutOfBounds) and each.space == "global")
    return Status.IllegalAddress if any(each.allocation is None for each in strays) else Status.Success

"""Serves one Python process: keeps track of its tensors and streams, and runs its Triton kernels."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import assert_never

from cdna.codeobject import CodeObject, Kernel
from cdna.device import Allocation, DeviceError, Launch
from cdna.emulator import Emulator
from cdna.target import DEFAULT_TARGET, TARGETS
from engines.findings import Frame
from engines.gaps import GapKind
from engines.result import EngineResult
from wavesan.execution.executor import LoadedObject
from wavesan.execution.launch_context import ArrayInfo, LaunchContext, element_type
from wavesan.frontend import messages
from wavesan.server import repeats
from wavesan.server.modules import Instance
from wavesan.server.program_run import ProgramRun
from wavesan.server.properties import architecture, device_properties
from wavesan.server.python.device_library import device_library
from wavesan.server.python.streams import TorchStreams
from wavesan.server.python.tensors import Storages
from wavesan_support.commandline import describe_failure

_LOADED_OBJECTS = 128  # a test suite compiles thousands, and uses each for a moment
_OPERATORS = "torch's own operators ran on the CPU, so only their order on streams was checked."


class PythonProcess:
    """For one thread at a time. `attach` is called before the process's tensors are read or written."""

    def __init__(self, run: ProgramRun, pid: int, attach: Callable[[int], None] | None = None) -> None:
        self.run, self.pid, self._attach = run, pid, attach
        self._descriptor: int | None = None  # the process's own, of the file that holds its tensors
        self._emulator = Emulator()
        self._storages = Storages(self._emulator)
        self._streams = TorchStreams(self._storages)
        self._repeats = repeats.Repeats(self._emulator)
        self._loaded: dict[bytes, LoadedObject] = {}  # by their images, the latest last
        # A signal's handler may raise at any time, as pytest-timeout's does. The rest must not be lost then.
        self._events: deque[messages.Event] = deque()

    def exchange(self, events: Sequence[messages.Event], request: messages.Request) -> object:
        try:
            self._events.extend(events)
            while self._events:
                self._take(self._events.popleft())
            answer = self._answer(request)
            self.run.note_errors(lambda: EngineResult(findings=self._streams.findings()))
            return answer
        except Exception as error:
            if os.environ.get("WAVESAN_DEBUG") and not isinstance(error, DeviceError):
                raise
            cause = str(error) if isinstance(error, DeviceError) else describe_failure(error)
            self.run.result.failure = self.run.result.failure or cause
            return messages.Refusal(cause)

    def collect(self) -> None:
        """Hands the run all that has been found. The process may go on, also with another `run`."""
        while self._loaded:
            self._unload_oldest()
        if findings := self._streams.take_findings():
            self.run.result.add(EngineResult(findings=findings), "torch streams")
        self._streams.reuse.forget_uses()  # one test must not fail for what another has left running
        self._repeats = repeats.Repeats(self._emulator)

    def close(self) -> None:
        self.collect()
        self._emulator.close()

    def _take(self, event: messages.Event) -> None:
        match event:
            case messages.Operated():
                for view in event.written:
                    self._storages.write(view, event.site)
                self._streams.operator(event)
                self.run.result.note(_OPERATORS)
            case messages.Allocated(address, size, stream):
                self._free(address)
                self._streams.reuse.allocated(self._storages.add(address, size, stream))
            case messages.Freed(address):
                self._free(address)
            case messages.UsedOnStream(address, stream):
                if storage := self._storages.find(address):
                    self._streams.reuse.recorded(storage, stream)
            case messages.CacheEmptied():
                self._streams.reuse.empty_cache()
            case messages.LeftUnwritten(address, site):
                self._storages.leave_unwritten(address, site)
            case messages.Mapped(descriptor):
                self._descriptor = descriptor
            case messages.Unsupported(what):
                self.run.gap(GapKind.NOT_EMULATED.gap(what=what))
            case _:
                self._streams.order(event)

    def _free(self, address: int) -> None:
        """A signal's handler that raises may have cost an earlier event for this address."""
        if self._storages.find(address):
            self._streams.reuse.freed(self._storages.remove(address))

    def _answer(self, request: messages.Request) -> object:
        match request:
            case messages.Flush():
                return None
            case messages.DescribeGpu():
                target = TARGETS[self.run.executor.job.target or DEFAULT_TARGET]
                return messages.Gpu(
                    f"AMD Instinct {target.product}",
                    target.name,
                    architecture(target),
                    device_properties(target),
                )
            case messages.BuildDevice():
                return str(device_library(request))
            case messages.DescribeKernel(image, name):
                metadata = CodeObject(image).kernel(name).metadata
                return messages.KernelUsage(
                    metadata.vgpr_count, metadata.private_segment_fixed_size, metadata.max_flat_workgroup_size
                )
            case messages.LaunchKernel():
                return self._launch(request)
        assert_never(request)

    def _load(self, request: messages.LaunchKernel) -> LoadedObject:
        loaded = self._loaded.pop(request.image, None)
        if loaded is None:
            if len(self._loaded) >= _LOADED_OBJECTS:
                self._unload_oldest()
            loaded = self.run.open(
                self.run.add_object(CodeObject(request.image), _origin(request)), self._emulator
            )
        self._loaded[request.image] = loaded
        return loaded

    def _unload_oldest(self) -> None:
        loaded = self._loaded.pop(next(iter(self._loaded)))
        with closing(loaded.session or loaded):
            self.run.collect(Instance(loaded))

    def _launch(self, request: messages.LaunchKernel) -> messages.Launched:
        loaded, run = self._load(request), self.run
        kernel = loaded.source.code.kernel(request.name)
        width, height, depth = request.grid
        grid, block = (width * request.threads, height, depth), (request.threads, 1, 1)
        launch = Launch(kernel, grid, block, _kernarg(kernel, request.arguments), request.lds)
        if self._attach and self._descriptor is not None:
            self._attach(self._descriptor)
        with self._storages.bound(request.arguments) as storages:
            allocations = [each.allocation for each in storages]
            context = partial(_context, request, self._storages)
            arguments = tuple(_relative(each, allocations) for each in request.arguments)
            attempt = self._repeats.begin((request.image, request.grid, arguments), allocations)
            if (completion := attempt.repeated) is None:
                completion = run.dispatch(loaded, launch, self.pid, lambda _: False, context=context)
                self._repeats.end(attempt, completion)
            self._streams.kernel(request, loaded.source.code, kernel, completion.footprint or ())
        if attempt.repeated:
            run.executor.start(loaded, launch, intended=run.intended(kernel), process=self.pid)
            run.result.note(repeats.NOTE)
        printed = tuple((each.text, each.error) for each in completion.printed)
        return messages.Launched(completion.wave_instructions, printed, completion.reason)


def _context(request: messages.LaunchKernel, storages: Storages) -> LaunchContext:
    def frame(site: messages.Site | None) -> Frame | None:
        return Frame(site.function, site.file, site.line) if site and site.file else None

    def allocated_at(allocation: Allocation) -> Frame | None:
        storage = storages.find(allocation.address)
        return frame(storage.site) if storage else None

    arrays = tuple(
        ArrayInfo(int.from_bytes(value, "little"), name, element_type(tensor.dtype), tensor.shape)
        for name, value, tensor in request.arguments
        if tensor
    )
    return LaunchContext(frame(request.site), dict(request.constants), arrays, allocated_at)


def _origin(request: messages.LaunchKernel) -> str:
    return f"{request.name} (Triton)"


def _kernarg(kernel: Kernel, arguments: Sequence[messages.Argument]) -> bytes:
    parameters = kernel.explicit_args
    if [each.size for each in parameters] != [len(each.value) for each in arguments]:
        raise DeviceError(f"The arguments that Triton gave {kernel.demangled} are not those that it takes.")
    segment = bytearray(max((each.offset + each.size for each in parameters), default=0))
    for parameter, argument in zip(parameters, arguments, strict=True):
        segment[parameter.offset : parameter.offset + parameter.size] = argument.value
    return bytes(segment)


def _relative(argument: messages.Argument, storages: Sequence[Allocation]) -> Hashable:
    """An argument, with an address as the number of its storage and an offset."""
    value = int.from_bytes(argument.value, "little")
    for number, storage in enumerate(storages):
        if argument.tensor and 0 <= value - storage.address < storage.size:
            return number, value - storage.address, argument.tensor.view.run, argument.tensor.view.axes
    return argument.value

"""One HIP call in progress, and how a Python function is declared to serve it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from operator import and_
from typing import Annotated, TypeVar, get_args

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server.api_misuse import KernelFailed, Misuse
from wavesan.server.callsites import Origin
from wavesan.server.capture import require_valid
from wavesan.server.channel import CallRequest, Channel
from wavesan.server.host_threads import ThreadId
from wavesan.server.process import Process
from wavesan.server.streams import GraphNode, HipStream, StreamTask, Work
from wavesan.server.waits import Waiter

# A 32-bit argument: the upper half of its register is garbage. A plain `int` is a pointer or a size.
U32 = Annotated[int, 32]

LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
_NO_PLACE = "The pointer for its result is null."

Function = TypeVar("Function", bound=Callable[..., int | None])


@dataclass(frozen=True)
class CallHandler:
    """`function` takes the Call and the arguments, and gives the result if that is not plain success."""

    function: Callable[..., int | None]
    emulated_only: bool  # a real runtime answers this call itself

    @cached_property
    def _masks(self) -> list[int]:
        _, *parameters = inspect.signature(self.function, eval_str=True).parameters.values()
        return [2 ** (get_args(each.annotation) or (int, 64))[1] - 1 for each in parameters]

    def __call__(self, call: Call) -> int:
        return self.function(call, *map(and_, call.words, self._masks)) or 0


class Handlers(dict[str, CallHandler]):
    """The calls that one module serves."""

    def __call__(self, *names: str, emulated_only: bool = False) -> Callable[[Function], Function]:
        def register(function: Function) -> Function:
            self.update(dict.fromkeys(names, CallHandler(function, emulated_only)))
            return function

        return register


class Call:
    def __init__(self, process: Process, channel: Channel, request: CallRequest) -> None:
        self.process, self.channel, self.words = process, channel, request.words
        self.spelling, self.name = request.name, request.name.removesuffix("_spt")
        self.thread = process.threads[request.thread]
        self.caller = ThreadId(process.pid, request.thread)
        process.files.remember(request.frames)
        self.origin = Origin(self.name, request.frames, process.files)

    def give(self, layout: str, pointer: int, *values: object) -> None:
        """Writes a result where the program asked for it."""
        if not pointer:
            raise Misuse(Status.InvalidValue, _NO_PLACE)
        self.channel.pack(layout, pointer, *values)

    def require(self, condition: object, reason: str, status: Status = Status.InvalidValue) -> None:
        if not condition:
            raise Misuse(status, reason)

    def require_result(self, *pointers: int) -> None:
        """For a call that must fail before it does anything, if it could not `give`."""
        self.require(all(pointers), _NO_PLACE)

    def give_if_asked(self, layout: str, pointer: int, *values: object) -> None:
        if pointer:
            self.give(layout, pointer, *values)

    def forward(self) -> None:
        """Makes the same call in the real runtime, if there is one."""
        if status := (self.process.backend.forward(self.spelling, self.words) or 0) % 2**32:
            raise HipError(status)

    def new_handle(self) -> int:
        self.require_result(self.words[0])
        return self.process.backend.make_handle(self.spelling, self.words)

    def device(self, index: int) -> int:
        if index >= self.process.backend.devices:
            count = self.process.backend.devices
            raise Misuse(Status.InvalidDevice, f"There is no device {index} among {count}; see --gpus.")
        return index

    def stream(self, handle: int) -> HipStream:
        """The calls that end in _spt come from code compiled for a default stream for each thread."""
        timeline, device = self.process.timeline, self.thread.device
        if handle == PER_THREAD_STREAM or (handle == 0 and self.spelling != self.name):
            if device not in self.thread.streams:
                self.thread.streams[device] = timeline.new_stream(device)
            return self.thread.streams[device]
        return timeline.null_stream(device) if handle <= LEGACY_STREAM else self.process.streams[handle]

    def queue(self, handle: int) -> HipStream:
        """A stream that is to get work. A spoilt capture refuses that before it looks at the arguments."""
        stream = self.stream(handle)
        if stream.capture:
            require_valid(stream.capture)
        return stream

    def submit(self, stream: HipStream, work: Work, *, any_order: bool = False) -> StreamTask | None:
        """None if the stream is being captured."""
        timeline = self.process.timeline
        self.process.system.enqueuers.add(self.caller)
        if stream.capture:
            self.capture(stream, GraphNode(work))
            return None
        return timeline.submit_in_any_order(stream, work) if any_order else timeline.submit(stream, work)

    def capture(self, stream: HipStream, node: GraphNode) -> None:
        assert stream.capture is not None
        node.after = list(stream.capture.frontier)
        stream.capture.session.captured.append(stream.capture.graph.add(node))
        stream.capture = replace(stream.capture, frontier=(node,))

    def wait(self, tasks: Iterable[StreamTask | None]) -> None:
        """The host waits, and learns of any kernel that has failed."""
        process, awaited = self.process, [task for task in tasks if task]
        self.let_run(awaited)
        process.learn(awaited, self.origin)
        if process.failure:
            process.knows_failure = True
            raise KernelFailed(process.failure)
        for task in awaited:
            if error := task.error:
                task.error = None
                raise error
        process.timeline.note_awaited(awaited)

    def let_run(self, tasks: list[StreamTask]) -> None:
        """Returns once they are done, without the host learning of that."""
        self.process.waits.wait(self.caller, Waiter(self.origin, tasks), self.process.block)

    def wait_for_device(self, device: int | None = None) -> None:
        """With no device, for all of them."""
        self.wait(self.process.timeline.last_work(device))

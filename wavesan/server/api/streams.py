"""Streams, events and host functions."""

import time
from dataclasses import replace

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import work
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.channel import Gone
from wavesan.server.streams import HipEvent, StreamTask

serves = Handlers()

_NON_BLOCKING, _DISABLE_TIMING = 1, 2


@serves(
    "hipStreamCreate",
    "hipStreamCreateWithFlags",
    "hipStreamCreateWithPriority",
    "hipExtStreamCreateWithCUMask",
)
def create_stream(call: Call, out: int, flags: U32, priority: U32) -> None:
    flags = flags if call.name.endswith(("Flags", "Priority")) else 0
    call.process.streams[call.new_handle()] = call.process.timeline.new_stream(
        call.thread.device,
        blocking=not flags & _NON_BLOCKING,
        flags=flags,
        priority=priority if call.name.endswith("Priority") else 0,
    )


@serves("hipStreamDestroy")
def destroy_stream(call: Call, handle: int) -> None:
    """ROCm's runtime waits for the stream here."""
    stream = call.process.streams.take(handle)
    call.forward()
    call.wait([stream.last])
    call.process.timeline.streams.remove(stream)


@serves("hipStreamGetFlags", "hipStreamGetPriority", "hipStreamGetDevice", emulated_only=True)
def describe_stream(call: Call, handle: int, out: int) -> None:
    call.give("I", out, getattr(call.stream(handle), call.name.removeprefix("hipStreamGet").lower()))


@serves("hipStreamGetId", emulated_only=True)
def stream_identity(call: Call, handle: int, out: int) -> None:
    call.give("Q", out, id(call.stream(handle)))


@serves("hipGetStreamDeviceId", emulated_only=True)
def stream_device(call: Call, handle: int) -> int:
    return call.stream(handle).device


@serves("hipDeviceGetStreamPriorityRange", emulated_only=True)
def priority_range(call: Call, least: int, greatest: int) -> None:
    call.give_if_asked("i", least, 1)
    call.give_if_asked("i", greatest, -1)


def _wait_or_query(call: Call, tasks: list[StreamTask]) -> int | None:
    """A query that says "done" tells the host as much as a wait does."""
    if call.name.endswith("Query") and not all(task.done for task in tasks):
        return Status.NotReady
    call.wait(tasks)
    return (call.process.backend.forward(call.spelling, call.words) or 0) % 2**32


@serves("hipStreamSynchronize", "hipStreamQuery")
def synchronize_stream(call: Call, handle: int) -> int | None:
    stream = call.stream(handle)
    if stream.capture:
        raise HipError(Status.StreamCaptureUnsupported)
    return _wait_or_query(call, call.process.timeline.awaited_by(stream))


@serves("hipEventCreate", "hipEventCreateWithFlags")
def create_event(call: Call, out: int, flags: U32) -> None:
    call.process.events[call.new_handle()] = HipEvent(flags if call.name.endswith("Flags") else 0)


@serves("hipEventDestroy")
def destroy_event(call: Call, handle: int) -> None:
    call.process.events.take(handle)
    call.forward()


@serves("hipEventRecord", "hipEventRecordWithFlags")
def record_event(call: Call, handle: int, stream: int) -> None:
    event, queue = call.process.events[handle], call.stream(stream)
    event.capture = queue.capture
    if not queue.capture:
        event.task, event.time = call.process.timeline.submit(queue), time.monotonic()
        call.process.backend.forward("hipEventRecord", (handle, stream))


@serves("hipStreamWaitEvent")
def wait_for_event(call: Call, stream: int, handle: int) -> None:
    event, queue = call.process.events[handle], call.stream(stream)
    if event.capture and event.capture.origin.capture:  # the stream joins the capture
        own = queue.capture.frontier if queue.capture else ()
        queue.capture = replace(event.capture, frontier=tuple(dict.fromkeys((*own, *event.capture.frontier))))
    elif event.task and not queue.capture:
        call.process.timeline.submit(queue, after=[event.task])
        call.forward()


@serves("hipEventSynchronize", "hipEventQuery")
def synchronize_event(call: Call, handle: int) -> int | None:
    task = call.process.events[handle].task
    return _wait_or_query(call, [task] if task else [])


@serves("hipEventElapsedTime", emulated_only=True)
def elapsed_time(call: Call, out: int, first: int, second: int) -> int | None:
    start, stop = call.process.events[first], call.process.events[second]
    if not start.task or not stop.task or (start.flags | stop.flags) & _DISABLE_TIMING:
        raise HipError(Status.InvalidHandle)
    if not start.task.done or not stop.task.done:
        return Status.NotReady
    call.give("f", out, (stop.time - start.time) * 1000)
    return None


@serves("hipLaunchHostFunc")
def launch_host_function(call: Call, stream: int, function: int, data: int) -> None:
    if not function:
        raise HipError(Status.InvalidValue)
    call.submit(call.stream(stream), work.host_function(call.process, call.origin, function, data))


@serves("hipStreamAddCallback")
def add_callback(call: Call, stream: int, function: int, data: int) -> None:
    if not function:
        raise HipError(Status.InvalidValue)
    call.submit(call.stream(stream), work.host_function(call.process, call.origin, function, stream, 0, data))


@serves("host function")
def run_host_function(call: Call, token: int) -> None:
    """Our client makes this call from the thread that it starts for one. Other calls go on meanwhile."""
    process = call.process
    task, function, arguments = process.host_functions.take(token)
    process.turn.release()
    try:
        call.channel.call(function, arguments)
    finally:
        process.turn.acquire()
    if process.ended:
        raise Gone
    process.channel = call.channel
    process.timeline.finish(task)

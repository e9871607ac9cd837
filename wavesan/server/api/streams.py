"""Streams, events and host functions."""

import time
from collections.abc import Callable
from ctypes import c_int32
from dataclasses import replace

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from wavesan.server import capture, work
from wavesan.server.api_misuse import Misuse
from wavesan.server.call import LEGACY_STREAM, PER_THREAD_STREAM, U32, Call, Handlers
from wavesan.server.capture import refuse
from wavesan.server.channel import Gone
from wavesan.server.streams import GraphNode, HipEvent, StreamTask
from wavesan.server.waits import Waiter
from wavesan.server.work import PitchedRange

serves = Handlers()

_NON_BLOCKING = 1
_BLOCKING_SYNC, _DISABLE_TIMING, _INTERPROCESS, _RELEASES = 1, 2, 4, 0xE000_0000  # the flags of events
_EXTERNAL = 1  # hipEventWaitExternal
_HIGHEST_PRIORITY, _LOWEST_PRIORITY = -1, 1


@serves(
    "hipStreamCreate",
    "hipStreamCreateWithFlags",
    "hipStreamCreateWithPriority",
    "hipExtStreamCreateWithCUMask",
)
def create_stream(call: Call, out: int, flags: U32, priority: U32) -> None:
    flags = flags if call.name.endswith(("Flags", "Priority")) else 0
    call.require(flags <= _NON_BLOCKING, f"{flags} is neither hipStreamDefault nor hipStreamNonBlocking.")
    priority = c_int32(priority).value if call.name.endswith("Priority") else 0
    call.process.streams[call.new_handle()] = call.process.timeline.new_stream(
        call.thread.device,
        blocking=not flags & _NON_BLOCKING,
        flags=flags,
        priority=min(max(priority, _HIGHEST_PRIORITY), _LOWEST_PRIORITY),
    )


@serves("hipStreamDestroy")
def destroy_stream(call: Call, handle: int) -> None:
    """ROCm's runtime waits for the stream here."""
    call.require(handle > PER_THREAD_STREAM, "A default stream cannot be destroyed.", Status.InvalidHandle)
    stream = call.process.streams[handle]
    if stream.capture and stream.capture.origin is stream:
        capture.end(stream.capture.session, call.process.captures)
    elif stream.capture:
        stream.capture.session.streams.remove(stream)
    call.let_run([stream.last] if stream.last else [])  # its kernels need the real stream
    call.process.streams.take(handle)
    call.forward()
    call.wait([stream.last])


@serves("hipStreamGetFlags", "hipStreamGetPriority", "hipStreamGetDevice", emulated_only=True)
def describe_stream(call: Call, handle: int, out: int) -> None:
    stream, field = call.stream(handle), call.name.removeprefix("hipStreamGet").lower()
    call.require(not stream.null or field != "flags", "The null stream has no flags.")
    call.give("i", out, getattr(stream, field))


@serves("hipStreamGetId", emulated_only=True)
def stream_identity(call: Call, handle: int, out: int) -> None:
    call.give("Q", out, id(call.stream(handle)))


@serves("hipGetStreamDeviceId", emulated_only=True)
def stream_device(call: Call, handle: int) -> int:
    return call.stream(handle).device


@serves("hipDeviceGetStreamPriorityRange", emulated_only=True)
def priority_range(call: Call, least: int, greatest: int) -> None:
    call.give_if_asked("i", least, _LOWEST_PRIORITY)
    call.give_if_asked("i", greatest, _HIGHEST_PRIORITY)


def _check_during_capture(call: Call) -> None:
    capture.check_unsafe_call(
        call.origin, call.process.captures, call.caller.thread, call.thread.capture_mode
    )


def _wait_or_query(call: Call, tasks: list[StreamTask]) -> int | None:
    """A query that says "done" tells the host as much as a wait does."""
    if call.name.endswith("Query") and not all(task.done for task in tasks):
        call.process.waits.poll(call.caller, Waiter(call.origin, tasks))
        return Status.NotReady
    call.wait(tasks)
    return (call.process.backend.forward(call.spelling, call.words) or 0) % 2**32


@serves("hipStreamSynchronize", "hipStreamQuery")
def synchronize_stream(call: Call, handle: int) -> int | None:
    stream = call.stream(handle)
    if stream.capture:
        refuse(call.origin, [stream.capture.session], Status.StreamCaptureUnsupported)
    if not stream.null:
        _check_during_capture(call)
    # Only work that is enqueued in a blocking stream waits for the null stream; the host's wait does not.
    tasks = [stream.last]
    if stream.null and handle != LEGACY_STREAM:
        tasks = [*call.process.timeline.awaited_by(stream)]
        if call.name.endswith("Query") and len(tasks) > bool(stream.last):  # it leaves a barrier there
            tasks = [call.process.timeline.submit(stream)]
    return _wait_or_query(call, [task for task in tasks if task])


@serves("hipEventCreate", "hipEventCreateWithFlags")
def create_event(call: Call, out: int, flags: U32) -> None:
    flags = flags if call.name.endswith("Flags") else 0
    known = _BLOCKING_SYNC | _DISABLE_TIMING | _INTERPROCESS | _RELEASES
    call.require(not flags & ~known, f"{flags:#x} holds an unknown flag.")
    call.require((flags & _RELEASES).bit_count() < 2, "The flags ask for two kinds of release.")
    call.require(not flags & _INTERPROCESS or flags & _DISABLE_TIMING, "An IPC event must disable timing.")
    call.process.events[call.new_handle()] = HipEvent(flags)


@serves("hipEventDestroy")
def destroy_event(call: Call, handle: int) -> None:
    call.require(not handle or handle in call.process.events, "It does not exist.", Status.ContextIsDestroyed)
    call.process.events.take(handle)
    call.forward()


@serves("hipEventRecord", "hipEventRecordWithFlags")
def record_event(call: Call, handle: int, stream: int) -> None:
    event, queue = call.process.events[handle], call.stream(stream)
    event.stream, event.capture = queue, queue.capture
    if event.capture and event.capture.session.invalidated_by:
        event.capture = None
    if not event.capture:
        record = work.real_record(call.process, call.origin, handle)
        event.task, event.time = call.process.timeline.submit(queue, record), time.monotonic()


@serves("hipStreamWaitEvent")
def wait_for_event(call: Call, stream: int, handle: int, flags: U32) -> None:
    event, queue = call.process.events[handle], call.stream(stream)
    if flags:
        call.require(flags == _EXTERNAL and queue.capture, f"The flags, {flags}, are not for this stream.")
        call.capture(queue, GraphNode(awaits=event))
    elif event.capture and event.capture.session in call.process.captures:  # the stream joins the capture
        call.require(not queue.null, "The null stream cannot join a capture.", Status.InvalidHandle)
        own = queue.capture.frontier if queue.capture else ()
        queue.capture = replace(event.capture, frontier=tuple(dict.fromkeys((*own, *event.capture.frontier))))
        event.capture.session.streams.add(queue)
    elif event.stream and (theirs := event.stream.capture) and not theirs.session.invalidated_by:
        reason = "The event was recorded in a stream before its capture began."
        raise Misuse(Status.StreamCaptureIsolation, reason, ("begins capture", theirs.session.begun_by))
    else:  # even during a capture, which leaves this wait out of its graph
        call.process.timeline.submit(queue, after=[event.task] if event.task else [])
        call.forward()


@serves("hipEventSynchronize", "hipEventQuery")
def synchronize_event(call: Call, handle: int) -> int | None:
    event = call.process.events[handle]
    session = event.capture.session if event.capture else None
    if session and session in call.process.captures:
        if not session.invalidated_by:
            refuse(call.origin, [session], Status.CapturedEvent)
        if call.name.endswith("Synchronize"):
            raise HipError(Status.StreamCaptureUnsupported)
    if event.stream and not event.stream.null:
        _check_during_capture(call)
    task = event.task
    return _wait_or_query(call, [task] if task else [])


@serves("hipEventElapsedTime", emulated_only=True)
def elapsed_time(call: Call, out: int, first: int, second: int) -> int | None:
    call.require_result(out)
    start, stop = call.process.events[first], call.process.events[second]
    if not start.task or not stop.task or (start.flags | stop.flags) & _DISABLE_TIMING:
        raise Misuse(Status.InvalidHandle, "An event was never recorded, or was made without timing.")
    if not start.task.done or not stop.task.done:
        return Status.NotReady
    call.give("f", out, (stop.time - start.time) * 1000)
    return None


def _word(call: Call, pointer: int) -> PitchedRange:
    word = PitchedRange.at(call.process, pointer, int(call.name[-2:]) // 8)
    if word.start.buffer is None:
        raise Misuse(Status.InvalidValue, "The memory is not any that HIP has allocated or registered.")
    return word


@serves("hipStreamWriteValue32", "hipStreamWriteValue64", emulated_only=True)
def write_value(call: Call, stream: int, pointer: int, value: int) -> None:
    word = _word(call, pointer)
    call.submit(
        call.queue(stream), work.write_value(call.process, call.origin, word, value % 256**word.width)
    )


@serves("hipStreamWaitValue32", "hipStreamWaitValue64", emulated_only=True)
def wait_for_value(call: Call, stream: int, pointer: int, value: int, flags: U32, mask: int) -> None:
    word = _word(call, pointer)
    value, mask = value % 256**word.width, mask % 256**word.width
    conditions: list[Callable[[int], bool]] = [  # hipStreamWaitValueGte, Eq, And and Nor
        lambda seen: seen & mask >= value,
        lambda seen: seen & mask == value,
        lambda seen: seen & mask & value != 0,
        lambda seen: ~(seen | value) & mask != 0,
    ]
    if flags >= len(conditions):
        raise Misuse(Status.InvalidValue, f"{flags} is no condition to wait for.")
    call.submit(call.queue(stream), work.wait_for_value(call.process, call.origin, word, conditions[flags]))


@serves("hipLaunchHostFunc")
def launch_host_function(call: Call, stream: int, function: int, data: int) -> None:
    queue = call.queue(stream)
    call.require(function, "The function is null.")
    call.submit(queue, work.host_function(call.process, call.origin, function, data))


@serves("hipStreamAddCallback")
def add_callback(call: Call, stream: int, function: int, data: int, flags: U32) -> None:
    call.require(function and not flags, "The function is null, or the flags are not 0.")
    queue, sessions = call.stream(stream), call.process.captures
    if queue.capture:
        refuse(call.origin, [queue.capture.session], Status.StreamCaptureUnsupported)
    if queue.null and capture.holds_blocking_stream(sessions):
        refuse(call.origin, sessions, Status.StreamCaptureImplicit)
    call.submit(queue, work.host_function(call.process, call.origin, function, stream, 0, data))


@serves("host function")
def run_host_function(call: Call, token: int) -> None:
    """Our client makes this call from the thread that it starts for one. Other calls go on meanwhile."""
    process = call.process
    task, function, arguments = process.host_functions.take(token)
    process.caller = None
    process.system.turn.release()
    try:
        call.channel.call(function, arguments)
    finally:
        process.system.turn.acquire()
    if process.ended:
        raise Gone
    process.caller = call.channel
    process.scheduler.finish_host_function(task)

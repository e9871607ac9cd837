"""What ROCm's runtime forbids while a stream is being captured, after clr's hip_internal.hpp."""

import re
from collections.abc import Iterable
from typing import NoReturn

from cdna.hip.abi import Status
from wavesan.server.api_misuse import Misuse
from wavesan.server.callsites import Origin
from wavesan.server.streams import Capture, CaptureMode, CaptureSession

_ALLOCATES = re.compile(
    r"hip(Malloc(Pitch|3D|Host|Managed)?|Host(Malloc|Alloc|Free|Register|Unregister)|ExtHostAlloc|Free(Host)?"
    r"|MemAlloc(Pitch|Host))"
)
_USES_NULL_STREAM = re.compile(r"hip(Drv)?Mem(cpy|set)(?!Peer|WithStream)\w*(?<!Async)")


def check_call(origin: Origin, sessions: Iterable[CaptureSession], thread: int, mode: CaptureMode) -> None:
    """`mode` is the thread's own."""
    if _USES_NULL_STREAM.fullmatch(origin.name):
        refuse(origin, list(sessions), Status.StreamCaptureImplicit)
    elif origin.name == "hipDeviceSynchronize":
        refuse(origin, list(sessions), Status.StreamCaptureUnsupported)
    elif _ALLOCATES.fullmatch(origin.name):
        check_unsafe_call(origin, sessions, thread, mode)


def check_unsafe_call(
    origin: Origin, sessions: Iterable[CaptureSession], thread: int, mode: CaptureMode
) -> None:
    """For a call that only a relaxed capture, or a relaxed thread, allows."""
    strict = [each for each in sessions if CaptureMode.RELAXED not in (mode, each.mode)]
    if in_the_way := [
        each for each in strict if each.thread == thread or each.mode is mode is CaptureMode.GLOBAL
    ]:
        refuse(origin, in_the_way, Status.StreamCaptureUnsupported)


def end(session: CaptureSession, sessions: list[CaptureSession]) -> None:
    for stream in session.streams:
        stream.capture = None
    sessions.remove(session)


def holds_blocking_stream(sessions: Iterable[CaptureSession]) -> bool:
    return any(stream.blocking for each in sessions if not each.invalidated_by for stream in each.streams)


def refuse(origin: Origin, sessions: list[CaptureSession], status: Status) -> NoReturn:
    for session in sessions:
        session.invalidated_by = session.invalidated_by or origin
    reason = "The call is not allowed while a stream is being captured, and it spoils the capture."
    raise Misuse(status, reason, ("begins capture", sessions[0].begun_by))


def require_valid(capture: Capture) -> None:
    if culprit := capture.session.invalidated_by:
        raise Misuse(
            Status.StreamCaptureInvalidated, "An earlier call has spoilt the capture.", ("spoils it", culprit)
        )

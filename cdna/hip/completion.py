"""Waits for a kernel on a GPU, and meanwhile serves its probes and lets other work go on."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from math import inf

from cdna.device import Completion, DeviceLost, Schedule, Stop, StopDispatch
from cdna.hip.abi import Status, status_name
from cdna.hip.runtime import Runtime

_SHORTEST_REST, _LONGEST_REST = 1e-4, 2e-3  # seconds


def await_kernel(
    runtime: Runtime, stream: int, kernel: str, schedule: Schedule, serve: Callable[[], object] | None
) -> Completion:
    """If the kernel does not finish, the runtime is stopped: HIP has no other way to end a kernel."""
    deadline = time.monotonic() + (inf if schedule.seconds is None else schedule.seconds)
    stop, reason = Stop.UNKNOWN, f"wavesan failed while {kernel} was running on the GPU."
    try:
        with _serving(serve) as failures:
            rest = _SHORTEST_REST
            while (status := runtime.invoke("hipStreamQuery", [stream]) % 2**32) == Status.NotReady:
                if failures or time.monotonic() > deadline:
                    break
                if schedule.peers and rest == _LONGEST_REST:
                    schedule.peers.pause((), (), None)
                time.sleep(rest)
                rest = min(2 * rest, _LONGEST_REST)
        reason = f"The GPU failed in {kernel}: {status_name(status)}."
    except DeviceLost as error:
        return Completion(stop=stop, reason=f"{kernel} did not finish on the GPU. {error}")
    except StopDispatch:
        stop, reason = Stop.INTERRUPTED, f"{kernel} was interrupted."
    except BaseException:
        runtime.stop(reason)
        raise
    if status == Status.Success:
        return Completion()
    if status == Status.NotReady and time.monotonic() > deadline:
        stop, reason = Stop.TIME_LIMIT, f"{kernel} was still running on the GPU at the time limit."
    runtime.stop(reason)
    return Completion(stop=stop, reason=reason)


@contextmanager
def _serving(serve: Callable[[], object] | None) -> Iterator[list[BaseException]]:
    """On a thread of its own, since any HIP call may wait for a kernel whose waves wait for the host."""
    over = threading.Event()
    failures: list[BaseException] = []

    def poll(serve: Callable[[], object]) -> None:
        rest = _SHORTEST_REST
        try:
            while not over.wait(rest):
                rest = 0 if serve() else min(max(2 * rest, _SHORTEST_REST), _LONGEST_REST)
        except BaseException as error:
            failures.append(error)

    if serve is None:
        yield failures
        return
    thread = threading.Thread(target=copy_context().run, args=(poll, serve), daemon=True)
    thread.start()
    try:
        yield failures
    finally:
        over.set()
        thread.join()
    if failures:
        raise failures[0]

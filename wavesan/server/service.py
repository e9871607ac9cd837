"""Listens for the program's threads, and answers their calls one at a time."""

from __future__ import annotations

import os
import re
import shutil
import socket
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from pathlib import Path

from cdna.device import DeviceError
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.gaps import GapKind
from wavesan.recipe.model import DeviceName
from wavesan.server import capture
from wavesan.server.api import HANDLERS
from wavesan.server.api_misuse import KernelFailed
from wavesan.server.backends import Backend
from wavesan.server.call import Call
from wavesan.server.channel import CallRequest, Channel, Gone
from wavesan.server.forwarded import Forwarded
from wavesan.server.host_code import uses_result
from wavesan.server.host_threads import ThreadId
from wavesan.server.process import Process
from wavesan.server.program_run import ProgramRun
from wavesan.server.system import System
from wavesan.server.waits import TICK_SECONDS
from wavesan_support.commandline import describe_failure

LIBRARY = "libamdhip64.so"

_SONAMES = ("libhiprtc.so", *(f"{name}.{major}" for name in (LIBRARY, "libhiprtc.so") for major in (5, 6, 7)))
# Of the calls that we do not know: those that take our own handles, which a real runtime cannot have either,
# and those that it can, but whose work or order the stream checker would miss.
_OURS = re.compile("Launch|Graph|Module|Func|Symbol|Kernel|Library|Capture|Occupancy|Register|ConfigureCall")
_UNSEEN = re.compile("Memcpy|Memset|Wait|WriteValue|Signal|BatchMemOp|IpcOpenEvent")
_FAILS_AFTER_A_FAULT = re.compile(
    r"hip(?!rtc)\w*(Launch|Mem(cpy|set)|[aA]lloc$|Free|Synch|Query|Record|Wait|Create)"
)
_SEVERAL_THREADS = (
    "Several threads or processes enqueued work. What one had waited for counted for all, which can hide a "
    "race between their streams."
)
_CARRIES_ON = re.compile("Launch|Memcpy|Malloc")
_NO_STATUS = re.compile("hipGetError|hipApiName|CmdName|StreamDeviceId|hipCreateChannelDesc|GetPCH")


class Service:
    """Our library finds the server by the socket beside it, so each run has a copy in a folder of its own."""

    def __init__(self, run: ProgramRun, backend: Callable[[Callable[[], Channel]], Backend]) -> None:
        built = Path(__file__).parent / "client" / LIBRARY
        if not built.is_file():
            raise DeviceError("This installation has no libamdhip64.so; it is built on x86-64 Linux only.")
        self._run, self._backend = run, backend
        self._folder = tempfile.TemporaryDirectory(prefix="wavesan-run-")
        self.library = Path(shutil.copy(built, self._folder.name))
        for name in _SONAMES:
            self.library.with_name(name).symlink_to(LIBRARY)
        self._listener = socket.socket(socket.AF_UNIX)
        directory = os.open(self._folder.name, os.O_PATH)  # its path may be too long for a socket's address
        self._listener.bind(f"/proc/self/fd/{directory}/socket")
        os.close(directory)
        self._listener.listen(1024)
        recipe = run.executor.job.recipe
        self._system = System(recipe.device is DeviceName.EMULATOR, recipe.schedule)
        self._turn, self._closed = self._system.turn, threading.Event()
        self.exit_status: int | None = None  # of the program, if it ended by itself
        self.processes: dict[int, Process] = {}
        self._start(self._accept)
        self._start(self._tick)

    def environment(self, base: Mapping[str, str]) -> dict[str, str]:
        """IREE and Triton open the library by name, so preloading alone would not catch them."""
        environment = {
            **base,
            "TRITON_LIBHIP_PATH": str(self.library),
            "IREE_HIP_DYLIB_PATH": self._folder.name,
        }
        for name, ours in (("LD_PRELOAD", str(self.library)), ("LD_LIBRARY_PATH", self._folder.name)):
            environment[name] = ":".join(filter(None, [ours, base.get(name)]))
        return environment

    def close(self) -> None:
        """Waits for the call in progress, and hands every process's results to the run."""
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()
        self._closed.set()
        with self._turn:
            for process in self.processes.values():
                process.end()
                if self.exit_status:
                    process.failed_calls.give_up()
                for leak in process.leaks if self.exit_status == 0 else ():
                    self._system.report(leak)
            threads = self._system.enqueuers
            if len(threads) > len({each.process for each in threads}) or self._system.exported:
                self._run.result.note(_SEVERAL_THREADS)
            if (result := self._system.result()).findings or result.gaps:
                self._run.result.add(result)
            self._turn.notify_all()

    def _start(self, function: Callable[..., None], *arguments: object) -> None:
        threading.Thread(target=copy_context().run, args=(function, *arguments), daemon=True).start()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                self._start(self._serve, self._listener.accept()[0])

    def _serve(self, connection: socket.socket) -> None:
        with closing(Channel(connection)) as channel, suppress(Gone):
            while True:
                request = channel.next_request()
                self._system.waits.arriving.add(ThreadId(channel.pid, request.thread))
                with self._turn:
                    result = self._answer(self._process(channel, request), channel, request)
                    self._turn.notify_all()
                channel.answer(result)

    def _process(self, channel: Channel, request: CallRequest) -> Process:
        if request.image not in self.processes:
            self._reap(replaced=channel.pid)
            process = Process(channel, self._run, self._system, self._backend, str(self.library))
            if parent := self.processes.get(request.parent_image):
                process.code.inherit(parent.code)
            self.processes[request.image] = process
        return self.processes[request.image]

    def _reap(self, replaced: int) -> None:
        """Ends the processes that are gone, and the program that an `exec` has replaced."""
        for process in self.processes.values():
            if not process.ended and (process.pid == replaced or not process.is_running):
                process.end()

    def _answer(self, process: Process, channel: Channel, request: CallRequest) -> int:
        self._turn.wait_for(lambda: process.ended or not self._run.halted)  # it is about to be killed
        self._system.waits.arriving.discard(ThreadId(channel.pid, request.thread))
        if process.ended:
            raise Gone
        process.caller, channel.guarded, call = (
            channel,
            process.memory.guarded_view,
            Call(process, channel, request),
        )
        try:
            with process.waits.serving(call.caller):
                result = self._result_of(call)
                process.settle()
            self._run.note_errors(self._system.result)
            return result
        except Gone:
            if not (self._run.interrupted or self._run.executor.out_of_time):  # those have gaps of their own
                self._run.gap(
                    GapKind.ENDED_IN_CALL.gap(program=process.program, pid=process.pid, call=call.name)
                )
            raise
        finally:
            process.caller = None

    def _result_of(self, call: Call) -> int:
        process = call.process
        try:
            result = _perform(call)
            if call.name.startswith("hip") and call.name != "hipPeekAtLastError":
                call.thread.last_status = 0
            if _CARRIES_ON.search(call.name):
                process.failed_calls.carry_on()
            return result
        except HipError as error:
            status = error.status
            if status == Status.NotSupported:
                self._run.gap(GapKind.UNSUPPORTED_CALL.gap(program=process.program, call=call.name))
            if not call.name.startswith("__hipRegister"):
                is_read = partial(uses_result, process.instruction_at, call.origin.frames)
                process.failed_calls.add(call.caller.thread, call.origin, error, is_read)
        except Gone:
            raise
        except Exception as error:
            self._fail(call.name, error)
            status = Status.Unknown
        call.thread.last_error = call.thread.last_status = status
        return status

    def _fail(self, doing: str, error: Exception) -> None:
        if os.environ.get("WAVESAN_DEBUG"):
            raise error
        cause = str(error) if isinstance(error, DeviceError) else f"{doing}: {describe_failure(error)}"
        self._run.result.failure = self._run.result.failure or cause

    def _tick(self) -> None:
        while not self._closed.wait(TICK_SECONDS):
            with self._turn:
                try:
                    if self._system.scheduler.pending and not self._closed.is_set():
                        self._system.waits.tick()
                        self._system.settle()
                except Exception as error:
                    self._fail("Work in the background", error)


def _perform(call: Call) -> int:
    process = call.process
    handler, backend = HANDLERS.get(call.name), process.backend
    if process.knows_failure and _FAILS_AFTER_A_FAULT.match(call.name):
        raise KernelFailed(process.failure)
    if process.captures:
        capture.check_call(call.origin, process.captures, call.caller.thread, call.thread.capture_mode)
    if handler and not (handler.emulated_only and isinstance(backend, Forwarded)):
        return handler(call)
    if not isinstance(backend, Forwarded) or (not handler and _OURS.search(call.name)):
        raise HipError(Status.NotSupported)
    if not handler and _UNSEEN.search(call.name):
        call.process.run.gap(GapKind.UNSEEN_CALL.gap(program=call.process.program, call=call.name))
        call.let_run([task for task in process.pending if not task.progress])  # not yet in the runtime
        backend.expect_unseen_work()
    result = backend.forward(call.spelling, call.words)
    if not _NO_STATUS.search(call.name):
        call.thread.last_error = result % 2**32 or call.thread.last_error
    return result

"""All that the server knows about one process of the program."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from mmap import PAGESIZE
from pathlib import Path

import psutil

from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.findings import Finding
from engines.gaps import GapKind
from wavesan.server.allocations import leaks
from wavesan.server.api_misuse import FailedCalls
from wavesan.server.backends import Backend, Emulated, RemoteRuntime
from wavesan.server.callsites import Origin
from wavesan.server.channel import Channel, Gone
from wavesan.server.handles import Handles
from wavesan.server.host_binary import MappedFiles
from wavesan.server.host_code import LONGEST_INSTRUCTION
from wavesan.server.host_threads import ThreadId
from wavesan.server.modules import (
    RtcProgram,
)
from wavesan.server.process_code import ProcessCode
from wavesan.server.process_memory import ProcessMemory
from wavesan.server.program_run import ProgramRun
from wavesan.server.repeats import Repeats
from wavesan.server.streams import (
    CaptureMode,
    CaptureSession,
    GraphNode,
    HipEvent,
    HipGraph,
    HipStream,
    StreamTask,
    Touches,
)
from wavesan.server.system import System
from wavesan.server.timeline import Timeline

_GETTID = 186  # its number on x86-64


@dataclass
class HostThread:
    device: int = 0
    last_error: int = 0
    last_status: int = 0  # of its last call, even if that succeeded
    contexts: list[int] = field(default_factory=list)  # the devices that were current before
    streams: dict[int, HipStream] = field(default_factory=dict)  # its per-thread stream on each device
    capture_mode: CaptureMode = CaptureMode.GLOBAL
    # The instruction and address of its last access to a guarded page, and the scheduler's steps by then.
    last_access: tuple[int, int, int] = (0, 0, 0)


class Process:
    def __init__(
        self,
        channel: Channel,
        run: ProgramRun,
        system: System,
        backend: Callable[[Callable[[], Channel]], Backend],
        library: str,
    ) -> None:
        self.caller: Channel | None = channel  # of the thread whose call is being served
        self._assistant: Channel | None = None
        self.ended = False
        self.pid, self.run, self.system, self.library = channel.pid, run, system, library
        self.scheduler, self.waits = system.scheduler, system.waits
        self.files = MappedFiles(self.pid)
        self.program = f"process {self.pid}"
        with suppress(OSError):
            self.program = Path(f"/proc/{self.pid}/exe").readlink().name
        self._handle: psutil.Process | None = None
        with suppress(psutil.Error):
            self._handle = psutil.Process(self.pid)
        self.backend = backend(lambda: self.channel)
        self.repeats = Repeats(self.backend.device) if isinstance(self.backend, Emulated) else None
        self.libc = RemoteRuntime(lambda: self.channel, "")
        self.memory = ProcessMemory(
            lambda: self.channel, self.backend, system, self.files, run.checking, run.result.note
        )
        self.code = ProcessCode(lambda: self.channel, self.memory, run, self.program)
        self.pinned, self.guard = self.memory.pinned, self.memory.guard
        self.timeline = Timeline(self.scheduler, self, lambda: self._suffix)
        self.failed_calls = FailedCalls(system.report)
        self.captures: list[CaptureSession] = []
        self.programs: Handles[RtcProgram] = Handles(0x5800_0000)
        self.threads: defaultdict[int, HostThread] = defaultdict(HostThread)
        self.streams: Handles[HipStream] = Handles(status=Status.ContextIsDestroyed)
        self.events: Handles[HipEvent] = Handles()
        self.graphs: Handles[HipGraph] = Handles(0x5300_0000, Status.InvalidValue)
        self.executables: Handles[HipGraph] = Handles(0x5A00_0000, Status.InvalidValue)
        self.nodes: Handles[GraphNode] = Handles(0x5400_0000, Status.InvalidValue)
        self.host_functions: Handles[tuple[StreamTask, int, tuple[int, ...]]] = Handles()
        self.settings: dict[tuple[object, ...], int] = {}  # limits and attributes that only read back
        self._texts: dict[str, int] = {}
        self._instructions: dict[int, bytes] = {}
        self.failure = 0  # once a kernel has failed, every later wait does
        self.knows_failure = False  # and after such a wait, every later call
        self.leaks: list[Finding] = []  # at its end

    @property
    def channel(self) -> Channel:
        if self.ended or not (channel := self.caller or self._assistant):
            raise Gone
        return channel

    @cached_property
    def _suffix(self) -> str:
        return f" of process {self.pid}" if next(self.system.processes_with_streams) else ""

    @property
    def pending(self) -> list[StreamTask]:
        return [task for task in self.scheduler.pending if task.stream.host is self]

    @property
    def folder(self) -> Path:
        return Path(f"/proc/{self.pid}/cwd")

    @property
    def is_running(self) -> bool:
        handle = self._handle
        with suppress(psutil.Error):
            if handle and handle.is_running():
                # A process whose first thread has left shows as a zombie while the others work.
                return handle.status() != psutil.STATUS_ZOMBIE or handle.num_threads() > 1
        return False

    @property
    def has_threads(self) -> bool:
        """Whether it may have more than the one that is in a call."""
        with suppress(psutil.Error):
            return not self._handle or self._handle.num_threads() > 1 + bool(self._assistant)
        return True

    def prepare_for_background(self) -> None:
        if self._assistant is None:
            self._assistant = self.channel.new_assistant()
            thread = self._assistant.call(self._assistant.look_up("", "syscall"), [_GETTID])
            self.waits.assistants.add(ThreadId(self.pid, thread))
            self.system.in_background.append(self._update_guard)

    def watch(self, task: StreamTask, touches: Touches) -> None:
        if any(buffer.on_host for buffer in touches):
            self.pinned.watch(task.stream.name, task, touches)
            self.guard.watch(task.stream.name, task, touches)
            self.memory.registered.watch(task, touches)

    def assume_flags(self) -> None:
        self.memory.registered.assume_flags()

    def _update_guard(self) -> None:
        self.guard.apply(bool(self.scheduler.pending and self.pending))

    def settle(self) -> None:
        """Comes before the program goes on."""
        self.system.settle()
        self._update_guard()

    def block(self, seconds: float) -> None:
        """Lets other threads make calls."""
        self.settle()
        caller, self.caller = self.caller, None
        self.system.turn.wait(seconds)
        if self.ended:
            raise Gone
        self.caller = caller

    def learn(self, tasks: list[StreamTask], origin: Origin) -> None:
        """The host has waited for the tasks."""
        scheduler = self.scheduler
        scheduler.notice_stores(self, origin)
        self.guard.close()
        scheduler.learn(tasks)
        self.memory.prune()

    def instruction_at(self, address: int) -> bytes:
        if address not in self._instructions:
            data = b""
            with suppress(HipError):  # the next page may be unmapped
                data = self.channel.read(address, min(LONGEST_INSTRUCTION, -address % PAGESIZE))
                data += self.channel.read(address + len(data), LONGEST_INSTRUCTION - len(data))
            self._instructions[address] = data
        return self._instructions[address]

    def print(self, text: str, error: bool) -> None:
        """A kernel's printf goes through the program's own stdio, in order with what it prints itself."""
        stream = self.channel.look_up("", "stderr" if error else "stdout")
        line = self.libc.place(text.encode() + b"\0")
        self.libc.invoke("fputs", [line, *self.channel.unpack("P", stream)])
        self.libc.invoke("free", [line])

    def text(self, content: str) -> int:
        """The address of a C string that the program may keep."""
        if content not in self._texts:
            self._texts[content] = self.libc.place(content.encode() + b"\0")
        return self._texts[content]

    def end(self) -> None:
        """Hands in the results and frees the emulator's memory, with no help from the process."""
        if self.ended:
            return
        self.ended = True
        self._stop_work()
        self.failed_calls.end()
        if self._assistant:
            self._assistant.close()
            self.system.in_background.remove(self._update_guard)
        self.code.end()
        if (
            self.run.executor.job.recipe.leaks and not self.failure
        ):  # after which a missing free means nothing
            self.leaks = leaks(filter(self.memory.is_own, self.memory.buffers))
        self.memory.end()

    def _stop_work(self) -> None:
        scheduler = self.scheduler
        while any(task.is_busy for task in self.pending):  # the time limit and Ctrl-C end these too
            scheduler.advance(busy=True)
        if self.pending:
            self.run.gap(GapKind.WORK_NEVER_RAN.gap(program=self.program))
        if stuck := [task for task in self.pending if task.wait]:
            self.waits.give_up(stuck)
        scheduler.drop(self.pending)
        scheduler.learn(self.timeline.last_work())

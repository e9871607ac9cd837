"""All that the server knows about one process of the program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from mmap import PAGESIZE
from pathlib import Path
from typing import Generic, TypeVar

import psutil

from cdna.codeobject import CodeObject
from cdna.device import DeviceError
from cdna.emulator.memory import ARENA
from cdna.hip.abi import UNCACHED, Status
from cdna.hip.runtime import HipError
from cdna.target import TARGETS
from engines.findings import Finding
from engines.gaps import GapKind
from engines.streams import Operation, Touch
from engines.streams.observer import Placement
from engines.streams.system import SystemChecker
from wavesan.server.allocations import leaks
from wavesan.server.api_misuse import FailedCalls, Misuse
from wavesan.server.backends import Backend, Emulated, RemoteRuntime
from wavesan.server.callsites import HOST, Origin
from wavesan.server.channel import Channel, Gone
from wavesan.server.host_binary import MappedFiles
from wavesan.server.host_code import LONGEST_INSTRUCTION
from wavesan.server.host_threads import ThreadId
from wavesan.server.memory import Buffer, Buffers, Mapping, MemoryKind, PhysicalMemory
from wavesan.server.modules import (
    HipModule,
    Instance,
    ModuleSymbol,
    Read,
    RtcProgram,
    read_image,
    read_split_image,
    targets_in,
)
from wavesan.server.page_guard import PageGuard
from wavesan.server.pinned import PinnedWatch
from wavesan.server.program_run import ProgramRun
from wavesan.server.streams import (
    CaptureMode,
    CaptureSession,
    GraphNode,
    HipEvent,
    HipGraph,
    HipStream,
    StreamTask,
)
from wavesan.server.system import System
from wavesan.server.timeline import Timeline

T = TypeVar("T")

_IMAGES_ASKED = 4  # libraries register many, and the program's own come last
_GETTID = 186  # its number on x86-64


@dataclass
class HostThread:
    device: int = 0
    last_error: int = 0
    contexts: list[int] = field(default_factory=list)  # the devices that were current before
    configurations: list[tuple[int, ...]] = field(default_factory=list)  # of launches by <<<>>>
    streams: dict[int, HipStream] = field(default_factory=dict)  # its per-thread stream on each device
    capture_mode: CaptureMode = CaptureMode.GLOBAL
    # The instruction and address of its last access to a guarded page, and the scheduler's steps by then.
    last_access: tuple[int, int, int] = (0, 0, 0)


class Handles(dict[int, T], Generic[T]):
    """Objects by the number that the program holds. An unknown one is the program's error."""

    def __init__(self, first: int = 0, status: Status = Status.InvalidHandle) -> None:
        super().__init__()
        self._next, self._status = first, status

    def __missing__(self, handle: int) -> T:
        raise Misuse(
            self._status, f"The handle {handle:#x} is not one that HIP gave out, or has been destroyed."
        )

    def add(self, item: T) -> int:
        while self._next in self:
            self._next += 16
        self[self._next] = item
        self._next += 16
        return self._next - 16

    def handle_of(self, item: T) -> int:
        return next((handle for handle, each in self.items() if each is item), None) or self.add(item)

    def take(self, handle: int) -> T:
        item = self[handle]
        del self[handle]
        return item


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
        self.libc = RemoteRuntime(lambda: self.channel, "")
        self._target = self.backend.target if isinstance(self.backend, Emulated) else None
        self.pinned: PinnedWatch[StreamTask] = PinnedWatch(self.backend)
        self.guard: PageGuard[StreamTask] = PageGuard(
            lambda *change: self.channel.protect(*change), self._assume
        )
        self.timeline = Timeline(self.scheduler, self, lambda: self._suffix)
        self.failed_calls = FailedCalls(system.report)
        self.opened: Counter[Buffer] = Counter()  # through IPC handles
        self.captures: list[CaptureSession] = []
        self.programs: Handles[RtcProgram] = Handles(0x5800_0000)
        self.physical: Handles[PhysicalMemory] = Handles(0x5900_0000, Status.InvalidValue)
        self.mappings: dict[int, Mapping] = {}  # by address
        self.buffers = Buffers()
        self.freed: list[tuple[Buffer, StreamTask]] = []  # in stream order, and not yet known to the host
        self.threads: dict[int, HostThread] = {}
        self.streams: Handles[HipStream] = Handles()
        self.events: Handles[HipEvent] = Handles()
        self.modules: Handles[HipModule] = Handles(0x5100_0000)
        self._loaded: dict[HipModule, None] = {}  # a graph may keep one in use that the program has unloaded
        # A kernel is also known by the address of its host stub, and a variable by that of its shadow.
        self.kernels: Handles[ModuleSymbol] = Handles(0x5200_0000, Status.InvalidDeviceFunction)
        self.variables: Handles[ModuleSymbol] = Handles(status=Status.InvalidSymbol)
        self.graphs: Handles[HipGraph] = Handles(0x5300_0000, Status.InvalidValue)
        self.nodes: Handles[GraphNode] = Handles(0x5400_0000, Status.InvalidValue)
        self.host_functions: Handles[tuple[StreamTask, int, tuple[int, ...]]] = Handles()
        self.managed: list[tuple[ModuleSymbol, Buffer]] = []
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
    def target(self) -> str:
        return self.target_for()

    def target_for(self, *images: Read) -> str:
        """It is settled when it is first needed, as the GPU that most of the program's code is for."""
        if self._target is None:
            newest = [self._reader(module) for module in list(self.modules.values())[-_IMAGES_ASKED:]]
            self._target = self.backend.target or max(
                TARGETS,
                key=Counter(name for read in (*images, *newest) for name in targets_in(read)).__getitem__,
            )
        return self._target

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

    def inherit(self, parent: Process) -> None:
        """A forked child keeps its fat binaries, which were registered before main."""
        copies = {module: replace(module, instances={}) for module in parent.modules.values()}
        self.modules.update({handle: copies[module] for handle, module in parent.modules.items()})
        for ours, theirs in ((self.kernels, parent.kernels), (self.variables, parent.variables)):
            ours.update({key: ModuleSymbol(copies[each.module], each.name) for key, each in theirs.items()})

    def prepare_for_background(self) -> None:
        if self._assistant is None:
            self._assistant = self.channel.new_assistant()
            thread = self._assistant.call(self._assistant.look_up("", "syscall"), [_GETTID])
            self.waits.assistants.add(ThreadId(self.pid, thread))
            self.system.in_background.append(self._update_guard)

    def _update_guard(self) -> None:
        self.guard.apply(bool(self.pending))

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
        self.pinned.prune(scheduler.is_known)
        self.guard.prune(scheduler.is_known)
        for entry in [entry for entry in self.freed if scheduler.is_known(entry[1])]:
            self.freed.remove(entry)
            self.release(entry[0])

    def _assume(self, touch: Touch) -> None:
        if isinstance(checker := self.system.checker, SystemChecker):
            checker.assume(Operation(HOST, "the CPU", (touch,), is_flag=True, on_cpu=True))

    def guarded_view(self, address: int, size: int) -> memoryview | None:
        buffer = self.buffers.place(address).buffer
        if (
            buffer
            and buffer.guarded
            and isinstance(self.backend, Emulated)
            and address + size <= buffer.host + buffer.size
        ):
            return self.backend.device.view(address, size)
        return None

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

    def buffer_name(self, call: str) -> str:
        return f"{call} #{next(self.system.serials)}"

    def add_buffer(self, buffer: Buffer) -> Buffer:
        checker, backend = self.system.checker, self.backend
        self.system.allocations.add(buffer)
        if isinstance(checker, SystemChecker):
            device, uncached = (
                None if buffer.on_host else buffer.device,
                not buffer.on_host and buffer.flags == UNCACHED,
            )
            checker.place(buffer.name, Placement(buffer.allocation.address, buffer.size, device, uncached))
        can_guard = isinstance(backend, Emulated) and backend.is_remote and self.run.checking
        if can_guard and buffer.kind in (MemoryKind.PINNED, MemoryKind.MANAGED):
            self.guard.add(buffer)
        return self.buffers.add(buffer)

    def release(self, buffer: Buffer) -> None:
        self._forget(buffer)
        if buffer.kind is not MemoryKind.VARIABLE:
            self.backend.release(buffer)

    def _forget(self, buffer: Buffer) -> None:
        self.buffers.remove(buffer)
        self.pinned.forget(buffer)
        self.guard.forget(buffer)
        if buffer.holders == 1:
            self.system.checker.forget(buffer.name)
            self.system.allocations.remove(buffer)

    def refuse_if_freed(self, address: int, status: Status = Status.InvalidValue) -> None:
        """A real runtime gives addresses out again, so only the emulator's tell."""
        if (
            address in ARENA
            and isinstance(self.backend, Emulated)
            and (buffer := self.system.allocations.freed_at(address))
        ):
            related = ("free", buffer.freed_by), ("allocated", buffer.allocated_by)
            raise Misuse(status, f"{buffer.name} has been freed already.", *related)

    def _reader(self, module: HipModule) -> Read:
        return lambda at, size: self.channel.read(module.image + at, size)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """A program may ignore the error, and go on as if its kernels had run."""
        try:
            yield
        except HipError as error:
            self.run.gap(GapKind.UNLOADABLE_CODE.gap(program=self.program, cause=error))
            raise

    def code(self, module: HipModule) -> CodeObject:
        if module.code is None:
            read = self._reader(module)
            with self._loading():
                target, features = self.target_for(read), self.backend.features
                if module.split_index is not None and (library := self.files.at(module.image)):
                    code = read_split_image(read, library, module.split_index, target, features)
                else:
                    code = read_image(read, target, features)
            module.code = self.run.add_object(code, self.program)
        return module.code

    def instance(self, module: HipModule, device: int) -> Instance:
        """Loads a module on a device at its first use, which is when an engine patches it."""
        if device not in module.instances:
            with self._loading(), self.backend.selecting(device):
                loaded = self.run.open(self.code(module), self.backend.device)
                module.instances[device] = Instance(loaded)
                self._loaded[module] = None
                for symbol, buffer in self.managed:
                    if symbol.module is module:  # the device's copy of such a variable is a pointer to it
                        pointer = loaded.module.variable(symbol.name).address
                        self.backend.device.write(pointer, buffer.allocation.address.to_bytes(8, "little"))
            with suppress(HipError):  # so that the stream checker knows those that only kernels use
                for each in self.code(module).variables:
                    self.variable(ModuleSymbol(module, each.name), device)
        return module.instances[device]

    def variable(self, symbol: ModuleSymbol, device: int, status: Status = Status.InvalidSymbol) -> Buffer:
        instance = self.instance(symbol.module, device)
        if symbol.name not in instance.variables:
            try:
                allocation = instance.loaded.module.variable(symbol.name)
            except DeviceError:
                raise HipError(status) from None
            name = self.system.unique(f"{symbol.name} on device {device}" if device else symbol.name)
            allocation = replace(allocation, name=name)
            instance.variables[symbol.name] = self.add_buffer(
                Buffer(MemoryKind.VARIABLE, device, allocation, allocation.address)
            )
        return instance.variables[symbol.name]

    def unload(self, module: HipModule) -> None:
        for instance in module.instances.values():
            self.run.collect(instance, self.system.allocations.explain)
            for buffer in instance.variables.values():
                self.release(buffer)
            instance.loaded.module.unload()
        module.instances.clear()
        self._loaded.pop(module, None)
        for symbols in (self.kernels, self.variables):
            for key in [key for key, symbol in symbols.items() if symbol.module is module]:
                del symbols[key]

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
        backend = self.backend
        for module in self._loaded:
            for instance in module.instances.values():
                self.run.collect(instance, self.system.allocations.explain)
                if isinstance(backend, Emulated):
                    instance.loaded.module.unload()
            module.instances.clear()
        # After a failure, or in a buffer that another process allocated, a missing free means nothing.
        own = (each for each in self.buffers if each.allocated_by and each.allocated_by.files is self.files)
        self.leaks = leaks(own) if self.run.executor.job.recipe.leaks and not self.failure else []
        for buffer in self.buffers:
            self._forget(buffer)
            if isinstance(backend, Emulated) and buffer.kind is not MemoryKind.VARIABLE:
                backend.reclaim(buffer)

    def _stop_work(self) -> None:
        scheduler = self.scheduler
        while any(task.is_busy for task in self.pending):  # the time limit and Ctrl-C end these too
            scheduler.advance(busy=True)
        if self.pending:
            self.run.gap(GapKind.WORK_NEVER_RAN.gap(program=self.program))
        if stuck := [task for task in self.pending if task.wait]:
            self.waits.give_up(stuck)
        scheduler.drop(self.pending)
        scheduler.learn(stream.last for stream in self.timeline.streams if stream.last)

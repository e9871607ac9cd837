"""All that the server knows about one process of the program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from threading import Condition
from typing import Generic, TypeVar

import psutil

from cdna.codeobject import CodeObject
from cdna.device import DeviceError
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from engines.gaps import GapKind
from engines.streams import StreamChecker
from wavesan.server.backends import Backend, Emulated, RemoteRuntime
from wavesan.server.channel import Channel, Gone
from wavesan.server.host_binary import file_at
from wavesan.server.memory import Buffer, Buffers, MemoryKind
from wavesan.server.modules import HipModule, Instance, ModuleSymbol, read_image, read_split_image
from wavesan.server.pinned import PinnedWatch
from wavesan.server.program_run import ProgramRun
from wavesan.server.streams import GraphNode, HipEvent, HipGraph, HipStream, StreamTask
from wavesan.server.timeline import Timeline

T = TypeVar("T")


@dataclass
class HostThread:
    device: int = 0
    last_error: int = 0
    contexts: list[int] = field(default_factory=list)  # the devices that were current before
    configurations: list[tuple[int, ...]] = field(default_factory=list)  # of launches by <<<>>>
    streams: dict[int, HipStream] = field(default_factory=dict)  # its per-thread stream on each device


class Handles(dict[int, T], Generic[T]):
    """Objects by the number that the program holds. An unknown one is the program's error."""

    def __init__(self, first: int = 0, status: Status = Status.InvalidHandle) -> None:
        super().__init__()
        self._next, self._status = first, status

    def __missing__(self, handle: int) -> T:
        raise HipError(self._status)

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
        turn: Condition,
        backend: Callable[[Callable[[], Channel]], Backend],
        library: str,
    ) -> None:
        self.channel = channel  # of the thread whose turn it is
        self.pid, self.run, self.turn, self.library = channel.pid, run, turn, library
        self.program = f"process {self.pid}"
        with suppress(OSError):
            self.program = Path(f"/proc/{self.pid}/exe").readlink().name
        self._handle: psutil.Process | None = None
        with suppress(psutil.Error):
            self._handle = psutil.Process(self.pid)
        self.backend = backend(lambda: self.channel)
        self.libc = RemoteRuntime(lambda: self.channel, "")
        self.checker = StreamChecker()
        self.pinned: PinnedWatch[StreamTask] = PinnedWatch(self.backend)
        self.timeline = Timeline(self.checker, self.pinned, self._block)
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
        self.failure = 0  # once a kernel has failed, every later wait does
        self.ended = False
        self._serials = count(1)
        self._namesakes: Counter[str] = Counter()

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
            return not self._handle or self._handle.num_threads() > 1
        return True

    def inherit(self, parent: Process) -> None:
        """A forked child keeps its fat binaries, which were registered before main."""
        copies = {module: replace(module, instances={}) for module in parent.modules.values()}
        self.modules.update({handle: copies[module] for handle, module in parent.modules.items()})
        for ours, theirs in ((self.kernels, parent.kernels), (self.variables, parent.variables)):
            ours.update({key: ModuleSymbol(copies[each.module], each.name) for key, each in theirs.items()})

    def _block(self, ready: Callable[[], bool]) -> None:
        channel = self.channel
        self.turn.wait_for(lambda: self.ended or ready())
        if self.ended:
            raise Gone
        self.channel = channel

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
        return f"{call} #{next(self._serials)}"

    def release(self, buffer: Buffer) -> None:
        self.buffers.remove(buffer)
        self.pinned.forget(buffer)
        self.checker.forget(buffer.name)
        if buffer.kind is not MemoryKind.VARIABLE:
            self.backend.release(buffer)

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

            def read(at: int, size: int) -> bytes:
                return self.channel.read(module.image + at, size)

            with self._loading():
                target, features = self.backend.target, self.backend.features
                if module.split_index is not None and (library := file_at(self.pid, module.image)):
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
            name = f"{symbol.name} on device {device}" if device else symbol.name
            self._namesakes[name] += 1  # modules may each have a variable of one name
            if self._namesakes[name] > 1:
                name += f" #{self._namesakes[name]}"
            allocation = replace(allocation, name=name)
            instance.variables[symbol.name] = self.buffers.add(
                Buffer(MemoryKind.VARIABLE, device, allocation, allocation.address)
            )
        return instance.variables[symbol.name]

    def unload(self, module: HipModule) -> None:
        for instance in module.instances.values():
            self.run.collect(instance)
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
        backend = self.backend
        for module in self._loaded:
            for instance in module.instances.values():
                self.run.collect(instance)
                if isinstance(backend, Emulated):
                    instance.loaded.module.unload()
            module.instances.clear()
        for buffer in self.buffers:
            self.pinned.forget(buffer)
            if isinstance(backend, Emulated) and buffer.kind is not MemoryKind.VARIABLE:
                backend.reclaim(buffer)
        if (streams := self.checker.evidence()).findings:
            self.run.result.add(streams)
        if any(stream.last and not stream.last.done for stream in self.timeline.streams):
            self.run.gap(GapKind.WORK_NEVER_RAN.gap(program=self.program))

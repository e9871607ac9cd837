"""The code of one process: its modules, their kernels and variables, and their instances on each device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

from cdna.codeobject import CodeObject
from cdna.device import DeviceError
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.target import TARGETS
from engines.gaps import GapKind
from wavesan.server.backends import Emulated
from wavesan.server.channel import Channel
from wavesan.server.handles import Handles
from wavesan.server.memory import Buffer, MemoryKind
from wavesan.server.modules import (
    HipModule,
    Instance,
    ModuleSymbol,
    Read,
    read_image,
    read_split_image,
    targets_in,
)
from wavesan.server.process_memory import ProcessMemory
from wavesan.server.program_run import ProgramRun

_IMAGES_ASKED = 4  # libraries register many, and the program's own come last


class ProcessCode:
    def __init__(
        self, channel: Callable[[], Channel], memory: ProcessMemory, run: ProgramRun, program: str
    ) -> None:
        self._channel, self._memory, self._run, self._program = channel, memory, run, program
        self._backend, self._system = memory.backend, memory.system
        self.modules: Handles[HipModule] = Handles(0x5100_0000)
        self._loaded: dict[HipModule, None] = {}  # a graph may keep one in use that the program has unloaded
        # A kernel is also known by the address of its host stub, and a variable by that of its shadow.
        self.kernels: Handles[ModuleSymbol] = Handles(0x5200_0000, Status.InvalidDeviceFunction)
        self.variables: Handles[ModuleSymbol] = Handles(status=Status.InvalidSymbol)
        self.managed: list[tuple[ModuleSymbol, Buffer]] = []
        self._target = self._backend.target if isinstance(self._backend, Emulated) else None

    @property
    def target(self) -> str:
        return self.target_for()

    def target_for(self, *images: Read) -> str:
        """It is settled when it is first needed, as the GPU that most of the program's code is for."""
        if self._target is None:
            newest = [self._reader(module) for module in list(self.modules.values())[-_IMAGES_ASKED:]]
            self._target = self._backend.target or max(
                TARGETS,
                key=Counter(name for read in (*images, *newest) for name in targets_in(read)).__getitem__,
            )
        return self._target

    def inherit(self, parent: ProcessCode) -> None:
        """A forked child keeps its fat binaries, which were registered before main."""
        copies = {module: replace(module, instances={}) for module in parent.modules.values()}
        self.modules.update({handle: copies[module] for handle, module in parent.modules.items()})
        for ours, theirs in ((self.kernels, parent.kernels), (self.variables, parent.variables)):
            ours.update({key: ModuleSymbol(copies[each.module], each.name) for key, each in theirs.items()})

    def _reader(self, module: HipModule) -> Read:
        return lambda at, size: self._channel().read(module.image + at, size)

    @contextmanager
    def _loading(self) -> Iterator[None]:
        """A program may ignore the error, and go on as if its kernels had run."""
        try:
            yield
        except HipError as error:
            self._run.gap(GapKind.UNLOADABLE_CODE.gap(program=self._program, cause=error))
            raise

    def read(self, module: HipModule) -> CodeObject:
        if module.code is None:
            read = self._reader(module)
            with self._loading():
                target, features = self.target_for(read), self._backend.features
                if module.split_index is not None and (library := self._memory.files.at(module.image)):
                    code = read_split_image(read, library, module.split_index, target, features)
                else:
                    code = read_image(read, target, features)
            module.code = self._run.add_object(code, self._program)
        return module.code

    def instance(self, module: HipModule, device: int) -> Instance:
        """Loads a module on a device at its first use, which is when an engine patches it."""
        if device not in module.instances:
            with self._loading(), self._backend.selecting(device):
                loaded = self._run.open(self.read(module), self._backend.device)
                module.instances[device] = Instance(loaded)
                self._loaded[module] = None
                for symbol, buffer in self.managed:
                    if symbol.module is module:  # the device's copy of such a variable is a pointer to it
                        pointer = loaded.module.variable(symbol.name).address
                        self._backend.device.write(pointer, buffer.allocation.address.to_bytes(8, "little"))
            with suppress(HipError):  # so that the stream checker knows those that only kernels use
                for each in self.read(module).variables:
                    self.variable(ModuleSymbol(module, each.name), device)
        return module.instances[device]

    def variable(self, symbol: ModuleSymbol, device: int, status: Status = Status.InvalidSymbol) -> Buffer:
        instance = self.instance(symbol.module, device)
        if symbol.name not in instance.variables:
            try:
                allocation = instance.loaded.module.variable(symbol.name)
            except DeviceError:
                raise HipError(status) from None
            name = self._system.unique(f"{symbol.name} on device {device}" if device else symbol.name)
            allocation = replace(allocation, name=name)
            instance.variables[symbol.name] = self._memory.add(
                Buffer(MemoryKind.VARIABLE, device, allocation, allocation.address)
            )
        return instance.variables[symbol.name]

    def unload(self, module: HipModule) -> None:
        for instance in module.instances.values():
            self._run.collect(instance, self._system.allocations.explain)
            for buffer in instance.variables.values():
                self._memory.release(buffer)
            instance.loaded.module.unload()
        module.instances.clear()
        self._loaded.pop(module, None)
        for symbols in (self.kernels, self.variables):
            for key in [key for key, symbol in symbols.items() if symbol.module is module]:
                del symbols[key]

    def end(self) -> None:
        """Hands in the engines' results."""
        backend = self._backend
        for module in self._loaded:
            for instance in module.instances.values():
                self._run.collect(instance, self._system.allocations.explain)
                if isinstance(backend, Emulated):
                    instance.loaded.module.unload()
            module.instances.clear()

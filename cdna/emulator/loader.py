"""Puts a code object into device memory, as the HSA loader does."""

from collections.abc import Container, Set
from functools import cached_property

from cdna import isa
from cdna.codeobject import CodeObject, Kernel, elf
from cdna.device import Allocation, DeviceError
from cdna.emulator.memory import AllocationPart, DeviceMemory
from cdna.emulator.program import PreparedKernel

_WIDEST_ACCESS = 16  # compilers read a variable in whole aligned units


class LoadedModule:
    def __init__(self, memory: DeviceMemory, code: CodeObject, base: int | None = None) -> None:
        """With `base`, someone else has loaded the object at that address, and owns that memory."""
        if code.target not in isa.TARGETS:
            raise DeviceError(f"The emulator runs {' and '.join(isa.TARGETS)}, not {code.target}.")
        self.code = code
        self.memory = memory
        self.loaded = True
        self._programs: dict[str, PreparedKernel] = {}
        self._owns_image = base is None
        if base is None:
            self._load()
        else:
            self.image = Allocation(base, code.image_size, "the code object")

    def _load(self) -> None:
        code, memory = self.code, self.memory
        block = memory.allocate(code.image_size + _WIDEST_ACCESS, "the code object")
        self.image = block.allocation
        view = memory.view(self.image.address, self.image.size)
        segments = sorted((each for each in code.segments if each.loaded), key=lambda each: each.address)
        sections = []
        for segment, limit in zip(
            segments, [*(each.address for each in segments[1:]), len(view)], strict=True
        ):
            stored = memoryview(code.data)[segment.offset : segment.offset + segment.file_size]
            view[segment.address : segment.address + len(stored)] = stored
            end = min(segment.end + -segment.end % _WIDEST_ACCESS, limit)
            sections.append(
                AllocationPart(
                    self.image.address + segment.address, self.image.address + end, segment.writable
                )
            )
        block.sections = tuple(sections)
        memory.changed(block)
        self._relocate(view)

    def _relocate(self, view: memoryview) -> None:
        for relocation in self.code.relocations:
            symbol, value = relocation.symbol, relocation.addend
            if relocation.type == elf.R_AMDGPU_RELATIVE64:
                value += self.image.address
            elif symbol is not None:  # an undefined one is null, which is reported if a kernel follows it
                value += symbol.address + (self.image.address if symbol.defined else 0)
            if relocation.type == elf.R_AMDGPU_ABS32_HI:
                value >>= 32
            size = elf.RELOCATION_BYTES[relocation.type]
            view[relocation.address : relocation.address + size] = (value % 256**size).to_bytes(
                size, "little"
            )

    def variable(self, name: str) -> Allocation:
        symbol = self.code.symbol(name)
        if symbol is None or symbol.type == elf.STT_FUNC:
            raise DeviceError(f"The code object has no variable named {name!r}.")
        return Allocation(self.image.address + symbol.address, symbol.size, name)

    @cached_property
    def _variables(self) -> list[Allocation]:
        symbols = (each for each in self.code.symbols if each.defined and each.type == elf.STT_OBJECT)
        return [Allocation(self.image.address + each.address, each.size, each.name) for each in symbols]

    def variable_at(self, address: int) -> Allocation | None:
        return next((each for each in self._variables if 0 <= address - each.address < each.size), None)

    def program(
        self, kernel: Kernel, switch_at: Set[int] | None, probes: Container[int] | None
    ) -> PreparedKernel:
        """The kernel's prepared code, which is kept for its next dispatch."""
        known = self._programs.get(kernel.name)
        if known is None or not (_same(known.switch_at, switch_at) and _same(known.probes, probes)):
            known = self._programs[kernel.name] = PreparedKernel(self.code, kernel, switch_at, probes)
        return known

    def unload(self) -> None:
        if self.loaded:
            self.loaded = False
            self._programs.clear()
            if self._owns_image:
                self.memory.free(self.image)


def _same(first: object, second: object) -> bool:
    return first is second or first == second

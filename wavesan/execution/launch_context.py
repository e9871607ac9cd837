"""What the user's source calls the things in a launch: its arrays, their elements, and the launch itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from math import prod

from msgspec import structs

from cdna.codeobject import CodeObject, Kernel
from cdna.codeobject.shared_arrays import shared_layout
from cdna.device import Allocation, Device, Launch
from engines.findings import Bytes, Elements, Finding, Frame, LaunchSite
from wavesan.execution.signature import parameters
from wavesan.launch.elements import ElementType, find_type
from wavesan.launch.layout import POINTER_SIZE


@dataclass(frozen=True)
class ArrayInfo:
    """The memory that one pointer argument leads to. What nobody knows is left empty."""

    address: int
    name: str = ""
    element: ElementType | None = None
    shape: tuple[int, ...] = ()


@dataclass(frozen=True)
class LaunchContext:
    """What a front end knows of a launch beyond what its code object tells."""

    site: Frame | None = None
    constants: Mapping[str, str] = field(default_factory=dict)
    arrays: tuple[ArrayInfo, ...] = ()
    allocated_at: Callable[[Allocation], Frame | None] = lambda allocation: None


def element_type(name: str) -> ElementType | None:
    element = find_type(name)
    return element if element and element.bits >= 8 else None


class LaunchNames:
    """Make it while the launch's memory is still allocated."""

    def __init__(self, code: CodeObject, launch: Launch, device: Device, context: LaunchContext) -> None:
        self._code, self._launch, self._context = code, launch, context
        self._arrays: dict[str, tuple[Allocation, list[ArrayInfo], Frame | None]] = {}
        given = {each.address: each for each in reversed(context.arrays)}
        for array in (*_arguments(code, code.kernel(launch.kernel.name), launch.kernarg), *context.arrays):
            if allocation := device.find(array.address):
                known = given.get(array.address, array)
                array = replace(known, name=known.name or array.name, element=known.element or array.element)
                entry = allocation, list[ArrayInfo](), context.allocated_at(allocation)
                self._arrays.setdefault(allocation.name, entry)[1].append(array)

    def array_in(self, allocation: Allocation, offset: int = 0) -> ArrayInfo:
        """Of the arguments that point into an allocation, the nearest at or before an offset."""
        arrays = self._arrays[allocation.name][1] if allocation.name in self._arrays else []
        before = [each for each in arrays if each.address <= allocation.address + offset]
        array = max(before or arrays, key=lambda it: it.address, default=ArrayInfo(allocation.address))
        return replace(array, name=array.name or allocation.name)

    def annotated(self, finding: Finding) -> Finding:
        site, memory = self._context.site, finding.bytes
        if memory and memory.elements is None:
            elements = self._in_lds(memory) if finding.space == "lds" else self._in_global(memory)
            memory = structs.replace(memory, elements=elements)
        launch = LaunchSite(
            file=site.file if site else None,
            line=site.line if site else None,
            grid=self._launch.workgroups,
            block=self._launch.block,
            constants=dict(self._context.constants),
        )
        return structs.replace(finding, bytes=memory, launch=launch)

    def _in_global(self, memory: Bytes) -> Elements | None:
        if memory.buffer not in self._arrays:
            return None
        allocation, _, allocated_at = self._arrays[memory.buffer]
        array = self.array_in(allocation, memory.start)
        size, before = array.element.size() if array.element else 1, array.address - allocation.address
        shape = array.shape or ((allocation.size - before) // size,)
        kind = f"{array.element.dtype if array.element else 'bytes'}[{', '.join(map(str, shape))}]"
        name = array.name if array.element else f"((char *){array.name})"
        start = memory.start - before
        return _elements(name, kind, (prod(shape),), range(start, start + memory.size), size, allocated_at)

    def _in_lds(self, memory: Bytes) -> Elements | None:
        layout = shared_layout(self._code, self._launch.kernel.name)
        named = (each for each in layout.arrays if each.name == memory.buffer)
        array = layout.at(memory.start) if memory.buffer is None else next(named, None)
        if array is None:
            return None
        start = memory.start - array.start * (memory.buffer is None)
        span, total = range(start, start + memory.size), array.size or self._launch.lds
        numbers = array.numbers
        element = element_type(numbers.scalar) if numbers else None
        if numbers is None or element is None:
            return _elements(f"((char *){array.name})", f"__shared__, {total:,} bytes", (total,), span, 1)
        size = element.size(numbers.lanes)
        shape = tuple(each or total // size for each in numbers.shape)
        lanes = numbers.lanes if numbers.lanes > 1 else ""
        kind = f"__shared__ {numbers.scalar}{lanes}" + "".join(f"[{each}]" for each in shape)
        return _elements(array.name, kind, shape, span, size)


def _elements(
    name: str, kind: str, shape: tuple[int, ...], span: range, size: int, allocated_at: Frame | None = None
) -> Elements:
    first, last = span.start // size, (span.stop - 1) // size
    names = dict.fromkeys(name + "".join(f"[{each}]" for each in _indices(it, shape)) for it in (first, last))
    return Elements(
        name=" to ".join(names),
        type=kind,
        first=first,
        last=last,
        count=prod(shape),
        allocated_at=allocated_at,
    )


def _indices(flat: int, shape: tuple[int, ...]) -> Iterable[int]:
    inner: list[int] = []
    for length in reversed(shape[1:]):
        flat, index = divmod(flat, length)
        inner.insert(0, index)
    return [flat, *inner] if shape else []


def _arguments(code: CodeObject, kernel: Kernel, kernarg: bytes) -> Iterator[ArrayInfo]:
    for argument, parameter in zip(kernel.explicit_args, parameters(code, kernel), strict=True):
        if argument.value_kind == "global_buffer":
            address = int.from_bytes(kernarg[argument.offset : argument.offset + POINTER_SIZE], "little")
            yield ArrayInfo(address, parameter.name, element_type(parameter.pointee))

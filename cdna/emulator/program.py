"""A kernel's reachable code as linked steps, prepared before it runs and whenever it jumps somewhere new."""

import ctypes
import mmap
from collections.abc import Container, Iterable, Set
from typing import Any

from cdna import isa, native
from cdna.codeobject import CodeObject, Kernel
from cdna.device import DeviceError
from cdna.emulator.core.layout import Action, FaultKind, Step
from cdna.emulator.handlers import load_handlers
from cdna.emulator.observer import KernelCode, observers
from cdna.emulator.registers import RegisterFile
from cdna.emulator.semantics import Semantics, semantics_of
from cdna.emulator.steps import record, stop_record
from cdna.isa import Flow, Instruction, access_of
from cdna.isa.memory import MemoryOperation, Queue, Scope
from cdna.isa.waitcnt import counted_as

_STEP_BYTES = native.sizeof(Step)
_FALLS_THROUGH = (Flow.NEXT, Flow.BRANCH, Flow.CALL, Flow.INDIRECT_CALL)


def mapped(size: int) -> tuple[mmap.mmap, int]:
    """Zeroed pages that cost nothing until they are touched, and their address."""
    pages = mmap.mmap(-1, max(size, 1), flags=mmap.MAP_PRIVATE | mmap.MAP_ANON)
    return pages, ctypes.addressof(ctypes.c_char.from_buffer(pages))


class PreparedKernel:
    def __init__(
        self, code: CodeObject, kernel: Kernel, switch_at: Set[int] | None, probes: Container[int] | None
    ) -> None:
        self.switch_at, self.probes = switch_at, probes
        self.file = RegisterFile.of(kernel.descriptor)
        self._tgsplit = bool(kernel.descriptor.tg_split)
        self.instructions: dict[int, Instruction] = {}
        self.code = KernelCode(code, kernel, self.file, self.instructions)
        self.communicates = False  # its workgroups may, so they must share one thread
        self._reader = _Reader(code, kernel)
        self._pages, self.table = mapped(2 * code.image_size + 8)
        self._steps = memoryview(self._pages)[: code.image_size // 4 * 8].cast("Q")
        self._batches: list[mmap.mmap] = []
        self._tags: dict[int, Any] = {}  # by site
        self.exits: dict[int, int] = {}  # from a site to where it would leave the code
        self.entry = self.step_at(self._reader.start, self._reader.start)

    def step_at(self, address: int, source: int) -> int:
        """The step for an address that the instruction at `source` goes to."""
        if not self._reader.holds(address):
            return self._exit(source, address)
        if address not in self.instructions:
            self._prepare(self._reader.explore(address, self.instructions))
        return self._steps[address // 4]

    def _allocate(self, records: list[bytes]) -> Any:
        pages, start = mapped(len(records) * _STEP_BYTES)
        pages.write(b"".join(records))
        self._batches.append(pages)
        return (native.ctype(Step) * len(records)).from_address(start)

    def _exit(self, source: int, address: int) -> int:
        (step,) = self._allocate([stop_record(FaultKind.RAN_OFF)])
        step.site = source
        self.exits[source] = address
        return ctypes.addressof(step)

    def _prepare(self, found: dict[int, Instruction]) -> None:
        placed = [(address, each, semantics_of(each)) for address, each in sorted(found.items())]
        handlers = load_handlers(
            semantics.variant for *_, semantics in placed if semantics and semantics.variant
        )
        lacking = stop_record(FaultKind.MISSING)
        steps = self._allocate([record(each, how, self.file) if how else lacking for _, each, how in placed])
        self.instructions |= found
        self.communicates |= any(map(_communicates, set(found.values())))
        for index, (address, _, _) in enumerate(placed):
            self._steps[address // 4] = ctypes.addressof(steps) + index * _STEP_BYTES
        for step, (address, instruction, semantics) in zip(steps, placed, strict=True):
            step.site = address
            if semantics is not None:
                step.handler = handlers[semantics.variant] if semantics.variant else 0
                self._link(step, address, instruction, semantics)
        own = (
            {site: each for site, each in found.items() if site not in self.probes} if self.probes else found
        )
        for observer in observers():
            for site, tag in observer.select(self.code, own).items():
                step = native.ctype(Step).from_address(self._steps[site // 4])
                tags = self._tags.setdefault(site, (ctypes.c_uint64 * len(observers()))())
                tags[observer.handle.index], step.tags = tag, ctypes.addressof(tags)
                step.slow_path |= observer.handle.tag_bit

    def _link(self, step: Any, address: int, instruction: Instruction, semantics: Semantics) -> None:
        if _falls_through(instruction, semantics):
            following = address + instruction.size
            if following in self.instructions and following not in self._reader.other_kernels:
                step.next = self._steps[following // 4]
            else:
                step.next = self._exit(address, following)
        if (target := instruction.branch_target(address)) is not None:
            step.target = self.step_at(target, address)
        step.queue = counted_as(step.queue, self._tgsplit)
        if self.switch_at is not None:
            step.switches = address in self.switch_at
        if self.probes is not None and address in self.probes:
            step.probe = True
            if semantics.action is Action.SLEEP and not step.switches:
                step.action = Action.ALU


class _Reader:
    """Decodes what a kernel can reach through direct branches."""

    def __init__(self, code: CodeObject, kernel: Kernel) -> None:
        self._code, self._target = code, isa.TARGETS[code.target]
        self.start = kernel.preload_entry or kernel.entry
        self.other_kernels = {each.entry for each in code.kernels} - {kernel.entry}

    def holds(self, address: int) -> bool:
        return any(address in span and address + 4 <= span.stop for span in self._code.code_ranges)

    def explore(self, start: int, known: Container[int]) -> dict[int, Instruction]:
        found: dict[int, Instruction] = {}
        waiting = [start]
        while waiting:
            address = waiting.pop()
            if address in found or address in known or not self.holds(address):
                continue
            span = next(span for span in self._code.code_ranges if address in span)
            shift = self._code.file_offset(span.start, len(span)) - span.start
            text = memoryview(self._code.data)[: span.stop + shift]
            while address + 4 <= span.stop and address not in found and address not in known:
                instruction = found[address] = isa.decode(self._target, text, address + shift)
                if instruction.displacement is not None:
                    waiting.append(address + instruction.size + instruction.displacement)
                address += instruction.size
                if (
                    not _falls_through(instruction, semantics_of(instruction))
                    or address in self.other_kernels
                ):
                    break
        return found


def _falls_through(instruction: Instruction, semantics: Semantics | None) -> bool:
    return instruction.flow in _FALLS_THROUGH or (semantics is not None and semantics.action is Action.ALU)


def _communicates(instruction: Instruction) -> bool:
    if instruction.flow in (Flow.INDIRECT_CALL, Flow.INDIRECT_JUMP):  # to code that we have not seen yet
        return True
    access = access_of(instruction)
    if access is None or access.queue is Queue.DS:
        return False
    if access.operation in (MemoryOperation.LOAD, MemoryOperation.STORE):
        return Scope.SC1 in access.scope
    return not instruction.mnemonic.startswith(("s_memtime", "s_memrealtime"))


def name_of(instruction: Instruction) -> str:
    return instruction.mnemonic if instruction.valid else f"the invalid word 0x{instruction.raw[::-1].hex()}"


def missing(code: CodeObject, kernels: Iterable[Kernel] | None = None) -> tuple[str, ...]:
    """The names of the instructions that the kernels, or the object's device functions, need and we lack."""
    if code.target not in isa.TARGETS:
        raise DeviceError(f"The emulator runs {' and '.join(isa.TARGETS)}, not {code.target}.")
    if not code.kernels:
        return ()
    reader = _Reader(code, code.kernels[0])
    reader.other_kernels.add(code.kernels[0].entry)
    starts = [
        kernel.preload_entry or kernel.entry for kernel in (code.kernels if kernels is None else kernels)
    ]
    starts += [each.address for each in code.functions if each.address not in reader.other_kernels]
    seen: set[Instruction] = set()
    for start in starts:
        seen.update(reader.explore(start, ()).values())
    return tuple(sorted({name_of(each) for each in seen if semantics_of(each) is None}))

"""A kernel's reachable code as linked steps, prepared before it runs and whenever it jumps somewhere new."""

import ctypes
import mmap
from array import array
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Set
from typing import Any, Literal

from cdna import isa, native
from cdna.codeobject import CodeObject, Kernel
from cdna.device import DeviceError
from cdna.emulator.core.layout import Action, FaultKind, Step
from cdna.emulator.installed import observers
from cdna.emulator.observer import KernelCode
from cdna.emulator.registers import RegisterFile
from cdna.emulator.semantics import semantics_of
from cdna.emulator.steps import stop_record
from cdna.emulator.unlinked import UnlinkedStep, load_handlers_of, unlinked_step
from cdna.isa import Instruction
from cdna.isa.waitcnt import counted_as

_STEP_BYTES = native.sizeof(Step)
_READ_AHEAD, _LONGEST_INSTRUCTION = 512, 16  # bytes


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
        self.communicates = False  # its workgroups may, through global memory
        self.calls_host = False  # it may, by a message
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
        return self.known_step(address)

    def known_step(self, site: int) -> int:
        return self._steps[site // 4]

    def _allocate(self, records: list[bytes]) -> tuple[memoryview, int]:
        """The bytes of new steps, and their address."""
        size = len(records) * _STEP_BYTES
        pages, start = mapped(size)
        pages.write(b"".join(records))
        self._batches.append(pages)
        return memoryview(pages)[:size], start

    def _exit(self, source: int, address: int) -> int:
        _, start = self._allocate([stop_record(FaultKind.RAN_OFF)])
        native.ctype(Step).from_address(start).site = source
        self.exits[source] = address
        return start

    def _prepare(self, found: dict[int, Instruction]) -> None:
        """It fills in a field of all the steps at once, since most steps run only a few times."""
        sites, table = sorted(found), self._steps
        unlinked = [unlinked_step(found[site]) for site in sites]
        load_handlers_of(unlinked)
        memory, start = self._allocate([each.record(self.file) for each in unlinked])
        steps = (native.ctype(Step) * len(sites)).from_address(start)
        self.instructions |= found
        self.communicates |= any(each.communicates for each in unlinked)
        self.calls_host |= any(each.calls_host for each in unlinked)
        for site, address in zip(sites, range(start, start + len(memory), _STEP_BYTES), strict=True):
            table[site // 4] = address
        _fill(memory, "site", "Q", sites)
        _fill(memory, "handler", "Q", [each.handler or 0 for each in unlinked])
        _fill(memory, "next", "Q", self._following(sites, unlinked))
        if self.switch_at is not None:
            _fill(memory, "switches", "B", map(self.switch_at.__contains__, sites))
        own = found
        if self.probes is not None:
            own = {site: each for site, each in found.items() if site not in self.probes}
            _fill(memory, "probe", "B", [site not in own for site in sites])
        for index, each in enumerate(unlinked):
            if each.jumps and (target := found[sites[index]].branch_target(sites[index])) is not None:
                steps[index].target = self.step_at(target, sites[index])
            elif each.sleeps and steps[index].probe and not steps[index].switches:
                steps[index].action = Action.ALU
        for step in steps if self._tgsplit else ():
            step.queue = counted_as(step.queue, self._tgsplit)
        for observer in observers():
            for site, tag in observer.select(self.code, own).items():
                step = native.ctype(Step).from_address(self._steps[site // 4])
                tags = self._tags.setdefault(site, (ctypes.c_uint64 * len(observers()))())
                tags[observer.handle.index], step.tags = tag, ctypes.addressof(tags)
                step.slow_path |= observer.handle.tag_bit

    def _following(self, sites: list[int], unlinked: list[UnlinkedStep]) -> Iterator[int]:
        """The step that each one falls through to, or 0."""
        known, table, other_kernels = self.instructions, self._steps, self._reader.other_kernels
        for site, each in zip(sites, unlinked, strict=True):
            following = site + known[site].size
            if not (each.falls_through and each.semantics):
                yield 0
            elif following in known and following not in other_kernels:
                yield table[following // 4]
            else:
                yield self._exit(site, following)


def _fill(steps: memoryview, field: str, kind: Literal["B", "Q"], values: Iterable[int]) -> None:
    """Sets one field of consecutive steps."""
    column = array(kind, values)
    first, stride = native.offsetof(Step, field) // column.itemsize, _STEP_BYTES // column.itemsize
    steps.cast(kind)[first::stride] = column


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
        decoded: dict[int, Instruction] = {}  # also what lies a little further on, and may be no code at all
        waiting = [start]
        while waiting:
            address = waiting.pop()
            if address in found or address in known or not self.holds(address):
                continue
            span = next(span for span in self._code.code_ranges if address in span)
            last = span.stop - 4
            while address <= last and address not in found and address not in known:
                if address not in decoded:
                    decoded |= self._decode(address, span)
                instruction = found[address] = decoded[address]
                address += instruction.size
                if instruction.displacement is not None:
                    waiting.append(address + instruction.displacement)
                if not unlinked_step(instruction).falls_through or address in self.other_kernels:
                    break
        return found

    def _decode(self, start: int, span: range) -> dict[int, Instruction]:
        """Some instructions from `start` on. None is cut short, unless by the end of the code."""
        offset = self._code.file_offset(span.start, len(span)) + start - span.start
        size = min(_READ_AHEAD + _LONGEST_INSTRUCTION, span.stop - start)
        listing = isa.decode_range(self._target, self._code.data[offset : offset + size], start)
        whole = bisect_left(listing.addresses, start + _READ_AHEAD)
        return dict(zip(listing.addresses[:whole], listing.instructions, strict=False))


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

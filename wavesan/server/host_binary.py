"""Reads host programs and libraries: their functions, and whether they can launch a kernel at all.

lief can crash or stall on a damaged file, so it runs in a bounded worker.
"""

from __future__ import annotations

import re
import struct
from bisect import bisect_right
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from wavesan_support.bounded import Limits, call

# Libraries that launch nothing unless the program asks them to by name.
_INERT = re.compile(
    r"(libc|libm|libdl|librt|libpthread|libgcc_s|libstdc\+\+|libc\+\+|libc\+\+abi|libunwind|libatomic"
    r"|ld-linux-x86-64|libamdhip64|libhiprtc)\.so"
)
# Imports that launch, that find a function or a program at run time, or that make code to run.
_WAYS_OUT = re.compile(
    r"(?i:launch)|GetProcAddress|GetDriverEntryPoint|^hsa_|^_*(dl|libc_dl|f?exec|posix_spawn|system|popen"
    r"|wordexp|syscall|v?fork|clone|(pkey_)?mprotect|mmap)"
)
_ENDS = ("ret", "jmp", "hlt", "ud2", "call")  # a call that ends a function never returns
_PADDING = ("nop", "int3")
_OPERAND = re.compile(r"(?:rip ([+-]) )?\b(0x[0-9a-f]+|\d+)\b")
_LIMITS = Limits(seconds=60)


@dataclass(frozen=True)
class HostSymbols:
    segments: tuple[tuple[range, int], ...] = ()  # file offsets, and the address at which they are loaded
    functions: tuple[tuple[range, str], ...] = ()  # addresses, and the mangled name
    has_lines: bool = False

    def address_of(self, offset: int) -> int:
        return next((base + offset - span.start for span, base in self.segments if offset in span), offset)

    def function_at(self, address: int) -> str:
        return next((name for span, name in self.functions if address in span), "")


@dataclass(frozen=True)
class MappedFile:
    path: Path
    offset: int  # of the address that was asked about
    rest: int  # the bytes that are mapped from that address on


class MappedFiles:
    """The files that a process has mapped. What it has seen outlives the process."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._spans: dict[range, tuple[Path, int]] = {}
        self._known: dict[int, MappedFile | None] = {}

    def remember(self, return_addresses: Iterable[int]) -> None:
        for address in return_addresses:
            if address - 1 not in self._known:
                self.at(address - 1)

    def at(self, address: int) -> MappedFile | None:
        if address not in self._known:
            self._known[address] = self._find(address) or self._find_anew(address)
        return self._known[address]

    def _find(self, address: int) -> MappedFile | None:
        for span, (path, offset) in self._spans.items():
            if address in span:
                return MappedFile(path, address - span.start + offset, span.stop - address)
        return None

    def _find_anew(self, address: int) -> MappedFile | None:
        with suppress(OSError):
            lines = Path(f"/proc/{self._pid}/maps").read_text(errors="surrogateescape").splitlines()
            self._spans = {
                range(*(int(bound, 16) for bound in span.split("-"))): (Path(path[0]), int(offset, 16))
                for span, _, offset, _, _, *path in (line.split(maxsplit=5) for line in lines)
                if path and path[0].startswith("/")
            } or self._spans
        return self._find(address)


def read_symbols(binary: Path) -> HostSymbols:
    """A file that cannot be read has none."""
    return call(partial(_read_symbols, str(binary)), _LIMITS).value or HostSymbols()


def _parse(path: str) -> Any:
    import lief  # noqa: PLC0415 (slow to load, and only the worker needs it)

    lief.logging.disable()
    return lief.ELF.parse(path)


def _read_symbols(path: str) -> HostSymbols:
    elf = _parse(path)
    loaded = (each for each in elf.segments if each.type.name == "LOAD")
    symbols = elf.symtab_symbols if len(elf.symtab_symbols) else elf.dynamic_symbols
    return HostSymbols(
        tuple(
            (range(each.file_offset, each.file_offset + each.physical_size), each.virtual_address)
            for each in loaded
        ),
        tuple((range(each.value, each.value + each.size), each.name) for each in symbols if each.is_function),
        elf.has_section(".debug_line"),
    )


def cannot_launch(program: Path) -> bool:
    """True only where that is certain."""
    status = program.stat()
    return _cannot_launch(program, status.st_size, status.st_mtime_ns)


@lru_cache(maxsize=64)
def _cannot_launch(program: Path, *version: int) -> bool:
    return call(partial(_analyse, str(program)), _LIMITS).value is True


@dataclass
class _Unit:
    """A function, a PLT entry, or code that no symbol describes."""

    start: int
    code: bytes
    name: str = ""
    mentions: set[int] = field(default_factory=set)  # every address in its instructions
    traps: bool = False  # it calls the kernel itself, or holds bytes that are no instruction


def _analyse(path: str) -> bool:
    elf = _parse(path)
    if elf is None or not elf.has_interpreter or not all(_INERT.match(name) for name in elf.libraries):
        return False
    if elf.header.machine_type.name != "X86_64":
        return False
    loaded = [section for section in elf.sections if section.has(section.FLAGS.ALLOC)]
    code = [section for section in loaded if section.has(section.FLAGS.EXECINSTR)]
    units = sorted((unit for section in code for unit in _units(elf, section)), key=lambda unit: unit.start)
    if not units:
        return False
    _disassemble(units)
    reached = _reach(units, _roots(elf, [section for section in loaded if section not in code], units))
    if any(unit.traps for unit in reached):
        return False
    return all(_is_dead(slots, elf, units, reached) for slots in _ways_out(elf))


def _units(elf: Any, section: Any) -> list[_Unit]:
    start, data = section.virtual_address, bytes(section.content)
    if section.name.startswith(".plt"):
        size = section.entry_size or 16
        return [_Unit(start + at, data[at : at + size], "plt") for at in range(0, len(data), size)]
    functions = [
        each for each in elf.symtab_symbols if each.is_function and 0 <= each.value - start < len(data)
    ]
    cuts = {start: ""} | {each.value + each.size: "" for each in functions}
    cuts |= {each.value: each.name for each in functions}
    edges = [*sorted(edge for edge in cuts if edge < start + len(data)), start + len(data)]
    return [_Unit(low, data[low - start : high - start], cuts[low]) for low, high in pairwise(edges)]


def _disassemble(units: list[_Unit]) -> None:
    import capstone  # noqa: PLC0415 (slow to load, and only the worker needs it)

    machine = capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)
    for unit in units:
        end, last = unit.start, "ret"
        for address, size, mnemonic, operands in machine.disasm_lite(unit.code, unit.start):
            end = address + size
            last = last if mnemonic in _PADDING else mnemonic.split()[-1]
            unit.traps |= mnemonic in ("syscall", "sysenter", "int")
            for sign, number in _OPERAND.findall(operands):
                unit.mentions.add(end + int(sign + number, 0) if sign else int(number, 0))
        unit.traps |= any(unit.code[end - unit.start :])
        if last not in _ENDS:
            unit.mentions.add(unit.start + len(unit.code))


def _roots(elf: Any, data: list[Any], units: list[_Unit]) -> set[int]:
    """Wherever control can come from outside the code: the entry, exports, and pointers in data."""
    roots = {elf.entrypoint, *(symbol.value for symbol in elf.dynamic_symbols)}
    roots |= {relocation.addend for relocation in elf.relocations}
    for section in data:
        if not section.name.startswith((".got", ".rela")):
            content = bytes(section.content)[-section.virtual_address % 8 :]
            roots.update(word for (word,) in struct.iter_unpack("<Q", content[: len(content) // 8 * 8]))
    # Exception tables lead into a function's cold part, and anything may lead into unnamed code.
    return roots | {unit.start for unit in units if not unit.name or ".cold" in unit.name}


def _reach(units: list[_Unit], roots: set[int]) -> list[_Unit]:
    starts = [unit.start for unit in units]
    reached: dict[int, _Unit] = {}
    pending = list(roots)
    while pending:
        address = pending.pop()
        unit = units[bisect_right(starts, address) - 1]
        if 0 <= address - unit.start < len(unit.code) and unit.start not in reached:
            reached[unit.start] = unit
            pending += unit.mentions
    return list(reached.values())


def _ways_out(elf: Any) -> list[set[int]]:
    """For each import that might lead to a launch, the addresses where the loader puts it."""
    slots: dict[str, set[int]] = {
        each.name: set() for each in elf.imported_symbols if _WAYS_OUT.search(each.name)
    }
    for relocation in elf.relocations:
        if relocation.has_symbol and relocation.symbol.name in slots:
            slots[relocation.symbol.name].add(relocation.address)
    return list(slots.values())


def _is_dead(slots: set[int], elf: Any, units: list[_Unit], reached: list[_Unit]) -> bool:
    """Whether we see how an import is used, and see that none of those uses can run."""
    if not slots or not all(elf.section_from_virtual_address(slot).name.startswith(".got") for slot in slots):
        return False
    stubs = {unit.start for unit in units if unit.name == "plt" and unit.mentions & slots}
    # A use that we cannot see, as in the large code model, is one that might run.
    seen = any(unit.name != "plt" and unit.mentions & (slots | stubs) for unit in units)
    return seen and not any(unit.mentions & slots for unit in reached)

"""One linked code object and its kernels."""

from __future__ import annotations

import hashlib
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from mmap import mmap

from cdna.codeobject import elf, layout, limits, names
from cdna.codeobject.descriptor import DESCRIPTOR_SIZE, PRELOAD_PROLOGUE, Descriptor
from cdna.codeobject.elf import Note, Relocation, Section, Segment, Symbol
from cdna.codeobject.errors import Malformed
from cdna.codeobject.lines import LineTable, SourceFrame
from cdna.codeobject.metadata import KernelArgument, KernelMetadata, metadata_notes, read_kernels
from cdna.codeobject.regions import CHUNK
from cdna.codeobject.tables import Tables
from cdna.target import target_name

# The hardware keeps only the upper bits of a kernel's address.
ENTRY_ALIGNMENT = 256


@dataclass(frozen=True)
class FunctionRange:
    """A range of code that starts at a function symbol or a kernel's entry."""

    name: str
    address: int
    size: int  # if not `sized`, up to the next function or the end of the code, padding included
    sized: bool  # whether a symbol states the size

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Kernel:
    name: str  # mangled
    entry: int
    descriptor_address: int
    descriptor: Descriptor = field(repr=False, hash=False)
    metadata: KernelMetadata = field(repr=False, hash=False)
    has_metadata: bool = True  # if not, `metadata` is made up from the descriptor and lists no arguments

    def __hash__(self) -> int:
        """Caches hash a kernel at each launch, and its metadata is long."""
        return hash((self.name, self.entry))

    @cached_property
    def demangled(self) -> str:
        return names.demangle(self.name)

    @property
    def preload_entry(self) -> int | None:
        """Where firmware that preloads arguments starts the kernel; None if it preloads none."""
        return self.entry + PRELOAD_PROLOGUE if self.descriptor.kernarg_preload_length else None

    @property
    def explicit_args(self) -> tuple[KernelArgument, ...]:
        return self.metadata.explicit_args

    @property
    def hidden_args(self) -> tuple[KernelArgument, ...]:
        return self.metadata.hidden_args

    @property
    def kernarg_size(self) -> int:
        """Bytes of arguments, hidden ones included. Hand-written kernels understate one source or another."""
        ends = (argument.offset + argument.size for argument in self.metadata.args)
        return max(self.metadata.kernarg_segment_size, *ends, 0)

    def matches(self, glob: str) -> bool:
        return names.matches(self.name, glob)


class CodeObject:
    """A code object whose structure has been checked. All addresses are ELF virtual addresses.

    Raises Malformed or Unsupported. What a descriptor claims about the code is not checked here.
    """

    def __init__(self, data: bytes) -> None:
        limits.enforce("size of the code object in bytes", len(data), limits.OBJECT_BYTES)
        # A read-only mapping serves as bytes do, and lets processes share one copy of a large object.
        self.data = data = data if isinstance(data, mmap) else bytes(data)
        self.header = layout.read_header(data)
        layout.check_header(self.header)
        self.target: str = target_name(self.header.e_flags)
        self.abi_version: int = self.header.ei_abiversion + layout.ABI_VERSION_BIAS
        self.segments: tuple[Segment, ...] = layout.read_segments(data, self.header)
        self.sections: tuple[Section, ...] = layout.read_sections(data, self.header, self.segments)
        tables = Tables(data, self.segments, self.sections)
        self.dynamic: dict[int, int] = tables.dynamic()
        exported = tables.dynamic_symbols(self.dynamic)
        # .dynsym and then .symtab, without their null entries; an exported symbol is in both.
        self.symbols: tuple[Symbol, ...] = (*exported[1:], *tables.static_symbols()[1:])
        self.relocations: tuple[Relocation, ...] = tuple(tables.relocations(self.dynamic, exported))
        self.notes: tuple[Note, ...] = tuple(tables.notes())
        self._symbols = {symbol.name: symbol for symbol in reversed(self.symbols) if symbol.defined}
        self._kernels = self._read_kernels()
        self.kernels: tuple[Kernel, ...] = tuple(self._kernels.values())

    def __reduce__(self) -> tuple[type[CodeObject], tuple[bytes]]:
        return CodeObject, (self.data,)

    def __repr__(self) -> str:
        return f"<CodeObject {self.sha256[:12]} {self.target}, {len(self.kernels)} kernels>"

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, len(self.data), CHUNK):  # so that a mapping need not become resident
            digest.update(self.data[start : start + CHUNK])
        return digest.hexdigest()

    @property
    def image_size(self) -> int:
        """The end of the last loaded segment."""
        return max(segment.end for segment in self.segments if segment.loaded)

    @cached_property
    def code_ranges(self) -> tuple[range, ...]:
        """The executable sections, or the executable segments if there is no section table."""
        if self.sections:
            spans = [(each.address, each.end) for each in self.sections if each.executable and each.allocated]
        else:
            loads = (each for each in self.segments if each.loaded and each.executable)
            spans = [(each.address, each.address + each.file_size) for each in loads]
        return tuple(range(*span) for span in sorted(spans))

    def read(self, address: int, size: int) -> bytes:
        """Loaded bytes, before relocation. Raises Malformed unless one segment holds them all."""
        if not size:  # the linker makes no segment for code that is empty
            return b""
        segment = layout.segment_at(self.segments, address, size)
        if segment is None:
            raise Malformed(f"address {address:#x}", "lies in no loaded segment")
        start = address - segment.address
        stored = min(start + size, segment.file_size)
        return self.data[segment.offset + start : segment.offset + stored].ljust(size, b"\0")

    def file_offset(self, address: int, size: int = 1) -> int:
        return layout.file_offset(self.segments, address, size, "an address")

    def section(self, name: str) -> Section | None:
        return next((section for section in self.sections if section.name == name), None)

    def section_data(self, section: Section) -> bytes:
        return self.data[section.offset : section.offset + section.file_size]

    def symbol(self, name: str) -> Symbol | None:
        """The defined symbol of that name; an exported one first."""
        return self._symbols.get(name)

    def kernel(self, name: str) -> Kernel:
        """The kernel with exactly that mangled name. Raises KeyError."""
        return self._kernels[name]

    def select(self, globs: Iterable[str]) -> tuple[Kernel, ...]:
        """The kernels that fit any of the globs, by mangled or demangled name; all, if there is no glob."""
        wanted = set(globs)
        if not wanted:
            return self.kernels
        patterns = wanted - self._kernels.keys()
        return tuple(
            kernel for kernel in self.kernels if kernel.name in wanted or any(map(kernel.matches, patterns))
        )

    @cached_property
    def variables(self) -> tuple[elf.Symbol, ...]:
        """The symbols of device variables. Kernel descriptors are objects too, and are left out."""
        objects = (each for each in self.symbols if each.defined and each.type == elf.STT_OBJECT)
        return tuple(each for each in objects if each.size and not each.name.endswith(".kd"))

    @cached_property
    def functions(self) -> tuple[FunctionRange, ...]:
        """Kernels and device functions by address, one for each address."""
        kernels = sorted(self.kernels, key=self.is_empty)
        starts = {kernel.entry: (kernel.name, 0) for kernel in reversed(kernels)}
        for symbol in self.symbols:
            if (
                symbol.type == elf.STT_FUNC
                and symbol.defined
                and self._code_range(symbol.address) is not None
            ):
                name, size = starts.get(symbol.address, (symbol.name, 0))
                starts[symbol.address] = name, max(size, symbol.size)
        addresses = sorted(starts)
        functions = []
        for address, following in zip(addresses, [*addresses[1:], self.image_size], strict=False):
            name, size = starts[address]
            span = self._code_range(address)
            assert span is not None
            available = span.stop - address
            functions.append(
                FunctionRange(name, address, min(size or following - address, available), bool(size))
            )
        return tuple(functions)

    @cached_property
    def is_compiled(self) -> bool:
        """Whether clang compiled it, so that the sizes of its functions can be trusted."""
        comment = self.section(".comment")
        return comment is not None and b"clang version" in self.section_data(comment)

    def is_empty(self, kernel: Kernel) -> bool:
        """Whether a compiler gave the kernel no code at all, so that its entry is that of the next function.

        That is what becomes of an unreachable body, such as rocPRIM's instances for other targets.
        """
        if not kernel.has_metadata or kernel.metadata.vgpr_count:
            return False
        sizes = self._function_sizes.get(kernel.entry, {})
        if kernel.preload_entry:
            return sizes.get(kernel.name) == PRELOAD_PROLOGUE
        return sizes.get(kernel.name) == 0 and any(sizes.values())

    @cached_property
    def _function_sizes(self) -> dict[int, dict[str, int]]:
        """By address, and then by the name of the symbol."""
        sizes: dict[int, dict[str, int]] = {}
        for symbol in self.symbols:
            if symbol.type == elf.STT_FUNC and symbol.defined:
                sizes.setdefault(symbol.address, {})[symbol.name] = symbol.size
        return sizes

    def function_at(self, address: int) -> FunctionRange | None:
        index = bisect_right(self.functions, address, key=lambda function: function.address) - 1
        if index < 0:
            return None
        function = self.functions[index]
        return function if address < function.end or address == function.address else None

    def frames(self, address: int) -> tuple[SourceFrame, ...]:
        """An instruction's source position, then each call that it was inlined at; none without DWARF."""
        return self._lines.frames(address) if self.has_lines else ()

    @cached_property
    def has_lines(self) -> bool:
        return self.section(".debug_line") is not None

    @cached_property
    def _lines(self) -> LineTable:
        return LineTable(self.data)

    def _code_range(self, address: int) -> range | None:
        """The code around an address. An empty kernel may start at the very end."""
        index = bisect_right(self.code_ranges, address, key=lambda span: span.start) - 1
        return self.code_ranges[index] if index >= 0 and address <= self.code_ranges[index].stop else None

    def _read_kernels(self) -> dict[str, Kernel]:
        notes = metadata_notes(self.notes)
        entries = [entry for note in notes for entry in read_kernels(note)]
        limits.enforce("number of kernels", len(entries), limits.KERNELS)
        kernels: dict[str, Kernel] = {}
        for entry in entries:
            symbol = self.symbol(entry.symbol)
            if symbol is None or not symbol.dynamic:
                raise Malformed(f".symbol of kernel {entry.name!r}", "names no exported descriptor")
            kernel = self._read_kernel(entry.name, symbol, entry)
            # A template instantiated in two linked units is listed by both.
            if kernels.setdefault(entry.name, kernel).descriptor_address != symbol.address:
                raise Malformed(f".name {entry.name!r}", "is given to two kernels")
        listed = {entry.symbol for entry in entries}
        for symbol in self._symbols.values():
            # HSA launches by descriptor alone, so one that the metadata omits is a kernel all the same.
            exported = symbol.dynamic and symbol.type == elf.STT_OBJECT
            if exported and symbol.name.endswith(".kd") and symbol.name not in listed:
                name = symbol.name.removesuffix(".kd")
                if name in kernels:
                    raise Malformed(f".name {name!r}", "is given to two kernels")
                kernels[name] = self._read_kernel(name, symbol, None)
        return kernels

    def _read_kernel(self, name: str, symbol: Symbol, metadata: KernelMetadata | None) -> Kernel:
        where = f"the descriptor of {name!r}"
        offset = layout.file_offset(self.segments, symbol.address, DESCRIPTOR_SIZE, where)
        if symbol.address % DESCRIPTOR_SIZE:
            raise Malformed(where, f"is not aligned to {DESCRIPTOR_SIZE} bytes")
        descriptor = Descriptor.decode(self.data[offset : offset + DESCRIPTOR_SIZE])
        entry = symbol.address + descriptor.kernel_code_entry_byte_offset
        if self._code_range(entry) is None:
            raise Malformed(f"kernel_code_entry_byte_offset of {name!r}", "points outside the code")
        if entry % ENTRY_ALIGNMENT:
            raise Malformed(f"the entry of {name!r}", f"is not aligned to {ENTRY_ALIGNMENT} bytes")
        enabled = sum(map(len, descriptor.user_sgprs.values()))
        if descriptor.user_sgpr_count < enabled:
            raise Malformed(
                f"user_sgpr_count of {name!r}", f"is less than the {enabled} user SGPRs that are enabled"
            )
        if metadata is not None:
            return Kernel(name, entry, symbol.address, descriptor, metadata)
        implied = KernelMetadata(
            name,
            symbol.name,
            min(descriptor.kernarg_size, limits.KERNARG_BYTES),
            group_segment_fixed_size=descriptor.group_segment_fixed_size,
            private_segment_fixed_size=descriptor.private_segment_fixed_size,
        )
        return Kernel(name, entry, symbol.address, descriptor, implied, has_metadata=False)

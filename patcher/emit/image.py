"""Writes the patched ELF file by appending to the original, in which no address moves.

    original | the ABI's table (no file bytes) | copied code | new headers and loaded tables | the rest

Only the ELF header, descriptors and the dynamic table are changed in place.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from msgspec import structs

from cdna.codeobject import CodeObject, Descriptor, Kernel, Note, Section, Segment, elf
from cdna.codeobject.metadata import KERNELS_KEY, decode_document, encode_document, metadata_notes
from patcher import abi, manifest
from patcher.emit import symbols
from patcher.emit.symbols import SymbolPlace
from patcher.refusals import CannotPatch, Reason
from patcher.spool import chunks, edited

TEXT_SECTION = ".wavesan.text"
TABLE_SECTION = ".wavesan.bss"

_PAGE = 0x1000
_CODE_ALIGNMENT = 256
_NEW_SEGMENTS = 3


@dataclass(frozen=True)
class KernelImage:
    """What the file must say about one copied kernel."""

    kernel: Kernel
    entry: int
    end: int
    descriptor: Descriptor
    metadata: Mapping[str, int]  # counts that its metadata must reach

    @property
    def placed_descriptor(self) -> Descriptor:
        distance = self.entry - self.kernel.descriptor_address
        return self.descriptor.replaced(kernel_code_entry_byte_offset=distance)

    def as_read(self) -> Kernel:
        """The kernel as a reader of the file should find it."""
        old = self.kernel.metadata
        counts = {key[1:]: max(count, getattr(old, key[1:])) for key, count in self.metadata.items()}
        metadata = structs.replace(old, **counts)
        return replace(self.kernel, entry=self.entry, descriptor=self.placed_descriptor, metadata=metadata)


@dataclass(frozen=True)
class Additions:
    text: Iterable[bytes | bytearray]  # in parts, for `text_address`; it is read once
    text_size: int
    kernels: Sequence[KernelImage]
    has_table: bool
    relocations: Sequence[tuple[int, int]]  # (file offset of an entry, another address to apply it at)


def table_address(code: CodeObject) -> int:
    return _aligned(code.image_size, _PAGE)


def text_address(code: CodeObject) -> int:
    return table_address(code) + _aligned(abi.TABLE_SIZE, _PAGE)


def obstacle(code: CodeObject) -> CannotPatch | None:
    """Why the file cannot be extended, if it cannot."""
    if not code.sections:
        return CannotPatch(Reason.NO_SECTIONS)
    if len(code.sections) + _NEW_SEGMENTS >= elf.SHN_LORESERVE:
        return CannotPatch(Reason.TOO_MANY_SECTIONS)
    if text_address(code) >= 1 << 30:
        return CannotPatch(Reason.NO_ADDRESSES)
    count = 1 + sum(symbol.dynamic for symbol in code.symbols)
    (dynamic,) = (segment for segment in code.segments if segment.type == elf.PT_DYNAMIC)
    # Sections that have no bytes in the file may still claim loaded ones.
    changed = [("ELF header", each.address, elf.HEADER.size) for each in code.segments if _loads_header(each)]
    changed.append(("dynamic table", dynamic.address, dynamic.file_size))
    for section in code.sections:
        start = max(section.offset, dynamic.offset)
        in_file = start < min(section.offset + section.file_size, dynamic.offset + dynamic.file_size)
        claimed = ["dynamic table"] * in_file
        for what, address, size in changed if section.allocated else ():
            claimed += [what] * (max(section.address, address) < min(section.end, address + size))
        if claimed and section.type != elf.SHT_DYNAMIC:
            return CannotPatch(Reason.SECTION_OVERLAP, part=claimed[0], section=section.name)
        hashed = section.type in (elf.SHT_HASH, elf.SHT_GNU_HASH)
        if hashed and not symbols.is_extensible(section.type, code.section_data(section), count):
            return CannotPatch(Reason.HASH_TABLE, section=section.name)
    if code.symbol(abi.TABLE_SYMBOL):
        return CannotPatch(Reason.SYMBOL_TAKEN, symbol=abi.TABLE_SYMBOL)
    return None


def _loads_header(segment: Segment) -> bool:
    return segment.loaded and segment.offset < elf.HEADER.size and segment.file_size > 0


def write_image(code: CodeObject, additions: Additions, about: manifest.Manifest) -> bytes:
    """The whole file. The manifest's `undo` is filled in here."""
    return b"".join(image_parts(code, additions, about))


def image_parts(
    code: CodeObject, additions: Additions, about: manifest.Manifest
) -> Iterator[bytes | bytearray]:
    """The same, without all of the new code in memory at once."""
    return _Writer(code, additions).write(about)


class _Writer:
    def __init__(self, code: CodeObject, additions: Additions) -> None:
        self.code = code
        self.additions = additions
        # The file is the original with `edits` made, `gap`, the new code, and `tail`.
        self.edits: list[tuple[int, bytes]] = []
        self.gap = self.tail = bytearray()
        self.tail_offset = len(code.data)
        self.sections = list(code.sections)
        self.segments = list(code.segments)
        self.undo = [(0, code.data[: elf.HEADER.size])]

    def write(self, about: manifest.Manifest) -> Iterator[bytes | bytearray]:
        table = self._add_table()
        moved = self._add_text()
        self._write_descriptors()
        headers = self._add_loaded_tables(moved, table)
        for section in self._of_type(elf.SHT_SYMTAB):
            last = section.size // elf.SYMBOL.size
            for index, content in self._symbol_tables(section, moved, table, last).items():
                self._append(self.sections[index], content)
        about = structs.replace(about, undo=tuple(self.undo))
        # A mutant's own manifest stays in the bytes that `undo` gives back.
        holder = self.code.section(manifest.SECTION) or self._new(manifest.SECTION, elf.SHT_PROGBITS, 0, 1)
        self._append(holder, about.encode())
        self._write_headers(headers)
        return chain(chunks(self.code.data, self.edits), [self.gap], self.additions.text, [self.tail])

    def _add_table(self) -> SymbolPlace | None:
        if not self.additions.has_table:
            return None
        address, size, offset = table_address(self.code), abi.TABLE_SIZE, self._pad(_PAGE)
        section = self._new(TABLE_SECTION, elf.SHT_NOBITS, elf.SHF_ALLOC | elf.SHF_WRITE, 64)
        self.sections[section.index] = structs.replace(section, address=address, offset=offset, size=size)
        self._load(Segment(elf.PT_LOAD, elf.PF_R | elf.PF_W, offset, address, 0, size, _PAGE))
        return SymbolPlace(section.index, address, size)

    def _add_text(self) -> dict[str, SymbolPlace]:
        """Returns where each kernel's function symbol goes."""
        size, address = self.additions.text_size, text_address(self.code)
        offset = self._pad(_PAGE)
        flags = elf.SHF_ALLOC | elf.SHF_EXECINSTR
        section = self._new(TEXT_SECTION, elf.SHT_PROGBITS, flags, _CODE_ALIGNMENT)
        self.sections[section.index] = structs.replace(section, address=address, offset=offset, size=size)
        self.tail, self.tail_offset = bytearray(), offset + size
        self._load(Segment(elf.PT_LOAD, elf.PF_R | elf.PF_X, offset, address, size, size, _PAGE))
        # Pointers keep their values, so a symbol that a relocation reads stays where it is.
        pointed_to = {each.symbol.name for each in self.code.relocations if each.symbol}
        return {
            image.kernel.name: SymbolPlace(section.index, image.entry, image.end - image.entry)
            for image in self.additions.kernels
            if image.kernel.name not in pointed_to
        }

    def _write_descriptors(self) -> None:
        for image in self.additions.kernels:
            offset = self.code.file_offset(image.kernel.descriptor_address)
            self._overwrite(offset, image.placed_descriptor.encode())

    def _add_loaded_tables(self, moved: Mapping[str, SymbolPlace], table: SymbolPlace | None) -> int:
        """One read-only segment. Returns the file offset of the room left for the program headers."""
        start = self._pad(8)
        last = max(segment.end for segment in self.segments if segment.loaded)
        bias = _aligned(last, _PAGE) + start % _PAGE - start
        self.tail += bytes((len(self.segments) + 1) * elf.SEGMENT.size)
        self._move_notes(bias)
        (exported,) = self._of_type(elf.SHT_DYNSYM)
        tables: dict[int, bytes] = {}
        count = inserted = exported.size // elf.SYMBOL.size
        for section in self._of_type(elf.SHT_GNU_HASH) if table else ():
            content = self._content(section)
            tables[section.index], inserted = symbols.extend_gnu_hash(content, count, abi.TABLE_SYMBOL)
        for section in self._of_type(elf.SHT_HASH) if table else ():
            tables[section.index] = symbols.extend_sysv_hash(
                self._content(section), inserted, abi.TABLE_SYMBOL
            )
        tables |= self._symbol_tables(exported, moved, table, inserted) | self._relocation_tables(inserted)
        for index, content in tables.items():
            self._append(self.sections[index], content, bias)
        self._point_dynamic_table(exported.link, [self.sections[index] for index in tables])
        size = self._end - start
        self._load(Segment(elf.PT_LOAD, elf.PF_R, start, start + bias, size, size, _PAGE))
        self._move_segment(elf.PT_PHDR, start, len(self.segments) * elf.SEGMENT.size, bias)
        return start

    def _move_notes(self, bias: int) -> None:
        start = self._pad(4)
        counts = {image.kernel.name: image.metadata for image in self.additions.kernels}
        for section in self._of_type(elf.SHT_NOTE):
            end = section.offset + section.size
            notes = [
                self._note(each, counts) for each in self.code.notes if section.offset < each.offset <= end
            ]
            self._append(structs.replace(section, align=4, flags=elf.SHF_ALLOC), b"".join(notes), bias)
        extra = [segment for segment in self.segments if segment.type == elf.PT_NOTE][1:]
        self.segments = [segment for segment in self.segments if segment not in extra]
        self._move_segment(elf.PT_NOTE, start, self._end - start, bias)

    def _note(self, note: Note, counts: Mapping[str, Mapping[str, int]]) -> bytes:
        content = note.data
        if metadata_notes([note]):
            document = decode_document(note)
            for entry in document[KERNELS_KEY]:
                for key, count in counts.get(entry[".name"], {}).items():
                    if count > entry.get(key, 0):
                        entry[key] = count
            content = encode_document(document)
        owner = note.owner.encode() + b"\0"
        parts = (part.ljust(_aligned(len(part), 4), b"\0") for part in (owner, content))
        return elf.NOTE.pack(len(owner), len(content), note.type) + b"".join(parts)

    def _symbol_tables(
        self, section: Section, moved: Mapping[str, SymbolPlace], table: SymbolPlace | None, index: int
    ) -> dict[int, bytes]:
        """The new contents of a symbol table and of its strings, by section. `index` is the new symbol's."""
        places = {
            (symbol.offset - section.offset) // elf.SYMBOL.size: moved[symbol.name]
            for symbol in self.code.symbols
            if symbol.name in moved
            and symbol.defined
            and symbol.type != elf.STT_OBJECT
            and symbol.dynamic == (section.type == elf.SHT_DYNSYM)
        }
        strings = self._content(self.sections[section.link])
        rows = symbols.moved_symbols(self._content(section), places)
        if table:
            rows, strings = symbols.with_variable(rows, strings, index, abi.TABLE_SYMBOL, table)
        return {section.index: rows, section.link: strings}

    def _relocation_tables(self, inserted: int) -> dict[int, bytes]:
        """Symbols from the index `inserted` on have moved up by one."""
        if not self.code.relocations:
            return {}
        (section,) = (each for each in self._of_type(elf.SHT_RELA) if each.allocated and each.size)
        rows = list(elf.RELA.iter_unpack(self._content(section)))
        for offset, address in self.additions.relocations:
            rows.append((address, *elf.RELA.unpack_from(self.code.data, offset)[1:]))
        entries = (
            elf.RELA.pack(at, kind, symbol + (symbol >= inserted), add) for at, kind, symbol, add in rows
        )
        return {section.index: b"".join(entries)}

    def _point_dynamic_table(self, strings: int, moved: Sequence[Section]) -> None:
        tags = {elf.SHT_DYNSYM: elf.DT_SYMTAB, elf.SHT_HASH: elf.DT_HASH, elf.SHT_GNU_HASH: elf.DT_GNU_HASH}
        values = {elf.DT_STRTAB: self.sections[strings].address, elf.DT_STRSZ: self.sections[strings].size}
        for section in moved:
            if section.type in tags:
                values[tags[section.type]] = section.address
            elif section.type == elf.SHT_RELA:
                values |= {elf.DT_RELA: section.address, elf.DT_RELASZ: section.size}
        (dynamic,) = (segment for segment in self.segments if segment.type == elf.PT_DYNAMIC)
        size = dynamic.file_size - dynamic.file_size % elf.DYNAMIC.size
        rows = elf.DYNAMIC.iter_unpack(self.code.data[dynamic.offset : dynamic.offset + size])
        table = b"".join(elf.DYNAMIC.pack(tag, values.get(tag, value)) for tag, value in rows)
        self._overwrite(dynamic.offset, table)

    def _write_headers(self, program_headers: int) -> None:
        header = self.code.header
        names = self._content(self.sections[header.e_shstrndx])
        starts = []
        for section in self.sections:
            name = section.name.encode() + b"\0"
            if name not in names:
                names += name
            starts.append(names.index(name))
        self._append(self.sections[header.e_shstrndx], names)
        section_headers = self._pad(8)
        for start, each in zip(starts, self.sections, strict=True):
            place = (each.address, each.offset, each.size, each.link, each.info)
            self.tail += elf.SECTION.pack(start, each.type, each.flags, *place, each.align, each.entry_size)
        for index, segment in enumerate(self.segments):
            span = (segment.offset, segment.address, segment.address, segment.file_size, segment.memory_size)
            at = program_headers + index * elf.SEGMENT.size
            elf.SEGMENT.pack_into(
                self.tail, at - self.tail_offset, segment.type, segment.flags, *span, segment.align
            )
        header = header._replace(
            e_phoff=program_headers,
            e_phnum=len(self.segments),
            e_shoff=section_headers,
            e_shnum=len(self.sections),
        )
        self.edits.append((0, elf.HEADER.pack(*header)))

    def _of_type(self, kind: int) -> list[Section]:
        return [section for section in self.code.sections if section.type == kind]

    def _content(self, section: Section) -> bytes:
        if section.offset < self.tail_offset:
            return bytes(
                edited(self.code.data, range(section.offset, section.offset + section.size), self.edits)
            )
        start = section.offset - self.tail_offset
        return bytes(self.tail[start : start + section.size])

    def _new(self, name: str, kind: int, flags: int, align: int) -> Section:
        self.sections.append(Section(len(self.sections), name, kind, flags, 0, 0, 0, 0, 0, align, 0))
        return self.sections[-1]

    def _append(self, section: Section, content: bytes, bias: int | None = None) -> None:
        """Moves a section to the file's end. `bias` is a loaded one's address less its offset."""
        offset = self._pad(max(1, section.align))
        address = 0 if bias is None else offset + bias
        self.sections[section.index] = structs.replace(
            section, address=address, offset=offset, size=len(content)
        )
        self.tail += content

    def _load(self, segment: Segment) -> None:
        # The ROCm loader sizes the image by the last PT_LOAD, so they must rise.
        last = max(index for index, each in enumerate(self.segments) if each.loaded)
        self.segments.insert(last + 1, segment)

    def _move_segment(self, kind: int, offset: int, size: int, bias: int) -> None:
        for index, segment in enumerate(self.segments):
            if segment.type == kind:
                self.segments[index] = Segment(
                    kind, elf.PF_R, offset, offset + bias, size, size, segment.align
                )

    def _overwrite(self, offset: int, content: bytes) -> None:
        self.undo.append((offset, self.code.data[offset : offset + len(content)]))
        self.edits.append((offset, content))

    @property
    def _end(self) -> int:
        return self.tail_offset + len(self.tail)

    def _pad(self, alignment: int) -> int:
        self.tail += bytes(-self._end % alignment)
        return self._end


def _aligned(value: int, alignment: int) -> int:
    return value + -value % alignment

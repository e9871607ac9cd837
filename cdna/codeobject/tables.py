"""Reads and checks an ELF file's dynamic table, symbols, relocations and notes."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cdna.codeobject import elf, limits
from cdna.codeobject.elf import Note, Relocation, Section, Segment, Symbol
from cdna.codeobject.errors import Malformed, Unsupported
from cdna.codeobject.layout import file_offset, segment_at, string_at

# Sections that the dynamic table points to as well. Loaders differ in which of the two they believe.
_DYNAMIC_SECTIONS = {
    elf.SHT_DYNSYM: (elf.DT_SYMTAB, "DT_SYMTAB"),
    elf.SHT_HASH: (elf.DT_HASH, "DT_HASH"),
    elf.SHT_GNU_HASH: (elf.DT_GNU_HASH, "DT_GNU_HASH"),
}


@dataclass(frozen=True)
class Tables:
    """The tables of a file whose segments and sections have been checked."""

    data: bytes
    segments: Sequence[Segment]
    sections: Sequence[Section]

    def dynamic(self) -> dict[int, int]:
        found = [segment for segment in self.segments if segment.type == elf.PT_DYNAMIC]
        if len(found) != 1:
            raise Malformed("the program header table", f"has {len(found)} PT_DYNAMIC segments, not 1")
        segment = found[0]
        if file_offset(self.segments, segment.address, segment.file_size, "PT_DYNAMIC") != segment.offset:
            raise Malformed("p_offset of PT_DYNAMIC", "disagrees with its p_vaddr")
        size = segment.file_size - segment.file_size % elf.DYNAMIC.size
        tags: dict[int, int] = {}
        for tag, value in elf.DYNAMIC.iter_unpack(self.data[segment.offset : segment.offset + size]):
            if tag == elf.DT_NULL:
                self._check_dynamic(tags, segment)
                return tags
            tags[tag] = value
        raise Malformed("the dynamic table", "does not end with DT_NULL")

    def _check_dynamic(self, tags: dict[int, int], segment: Segment) -> None:
        if not {elf.DT_SYMTAB, elf.DT_STRTAB, elf.DT_STRSZ} <= tags.keys():
            raise Malformed("the dynamic table", "lacks DT_SYMTAB, DT_STRTAB or DT_STRSZ")
        if tags.get(elf.DT_SYMENT, elf.SYMBOL.size) != elf.SYMBOL.size:
            raise Malformed("DT_SYMENT", f"is not {elf.SYMBOL.size}")
        if elf.DT_REL in tags or elf.DT_RELR in tags:
            raise Unsupported("The object has REL or RELR relocations; only RELA ones are supported.")
        for section in self.sections:
            if section.type == elf.SHT_DYNAMIC and section.offset != segment.offset:
                raise Malformed("PT_DYNAMIC", f"disagrees with section {section.name!r}")
            if section.type in _DYNAMIC_SECTIONS:
                tag, name = _DYNAMIC_SECTIONS[section.type]
                if tags.get(tag) != section.address or not section.allocated:
                    raise Malformed(name, f"disagrees with section {section.name!r}")
        for kind, (tag, name) in _DYNAMIC_SECTIONS.items() if self.sections else ():
            if tag in tags and all(section.type != kind for section in self.sections):
                raise Malformed(name, "points to a table that has no section of its type")

    def _loaded(self, address: int, size: int, field: str) -> bytes:
        offset = file_offset(self.segments, address, size, field)
        return self.data[offset : offset + size]

    def _word(self, address: int, field: str) -> int:
        return int.from_bytes(self._loaded(address, 4, field), "little")

    def _only(self, kind: int, name: str) -> Section | None:
        found = [section for section in self.sections if section.type == kind]
        if len(found) > 1:
            raise Malformed("the section header table", f"has more than one {name} section")
        return found[0] if found else None

    def dynamic_symbols(self, tags: dict[int, int]) -> list[Symbol]:
        """The whole table, with its null entry, so that relocations can index it."""
        strings = self._loaded(tags[elf.DT_STRTAB], tags[elf.DT_STRSZ], "DT_STRTAB")
        section = self._only(elf.SHT_DYNSYM, "SHT_DYNSYM")
        count = self._hashed_symbols(tags)
        self._check_hash_sections(count)
        if section is not None:
            names = self.sections[section.link]
            if (names.address, names.size) != (tags[elf.DT_STRTAB], len(strings)):
                raise Malformed("DT_STRTAB or DT_STRSZ", f"disagrees with section {names.name!r}")
            if elf.DT_HASH in tags and count != section.size // elf.SYMBOL.size:
                raise Malformed("nchain of DT_HASH", f"disagrees with section {section.name!r}")
            count = section.size // elf.SYMBOL.size
        offset = file_offset(self.segments, tags[elf.DT_SYMTAB], count * elf.SYMBOL.size, "DT_SYMTAB")
        symbols = self._symbols(offset, count, strings, dynamic=True)
        if elf.DT_GNU_HASH in tags:
            first = self._word(tags[elf.DT_GNU_HASH] + 4, "DT_GNU_HASH")
            if not 0 < first <= count or any(each.defined and each.binding for each in symbols[:first]):
                raise Malformed("symoffset of DT_GNU_HASH", "is not where the exported symbols start")
        return symbols

    def _check_hash_sections(self, count: int) -> None:
        for kind, name in ((elf.SHT_HASH, "SHT_HASH"), (elf.SHT_GNU_HASH, "SHT_GNU_HASH")):
            if section := self._only(kind, name):
                buckets, first, blooms = (self._word(section.address + at, name) for at in (0, 4, 8))
                words = (
                    2 + buckets + count if kind == elf.SHT_HASH else 4 + 2 * blooms + buckets + count - first
                )
                if section.size < max(4 * words, 12):
                    raise Malformed(f"sh_size of section {section.name!r}", "is less than its hash table")

    def _hashed_symbols(self, tags: dict[int, int]) -> int:
        """How many dynamic symbols the hash table covers."""
        if elf.DT_HASH in tags:
            buckets, chains = (self._word(tags[elf.DT_HASH] + at, "DT_HASH") for at in (0, 4))
            file_offset(self.segments, tags[elf.DT_HASH], 4 * (2 + buckets + chains), "DT_HASH")
            return chains
        if elf.DT_GNU_HASH not in tags:
            raise Malformed("the dynamic table", "has neither DT_HASH nor DT_GNU_HASH")
        table = tags[elf.DT_GNU_HASH]
        buckets, first, blooms = (self._word(table + at, "DT_GNU_HASH") for at in (0, 4, 8))
        start = table + 16 + 8 * blooms
        last = max(memoryview(self._loaded(start, 4 * buckets, "DT_GNU_HASH")).cast("I"), default=0)
        if last < first:
            return first
        # The low bit of a chain's word marks its end.
        while not self._word(start + 4 * (buckets + last - first), "DT_GNU_HASH") & 1:
            last += 1
        return last + 1

    def static_symbols(self) -> list[Symbol]:
        section = self._only(elf.SHT_SYMTAB, "SHT_SYMTAB")
        if section is None:
            return []
        names = self.sections[section.link]
        strings = self.data[names.offset : names.offset + names.size]
        return self._symbols(section.offset, section.size // elf.SYMBOL.size, strings, dynamic=False)

    def _symbols(self, offset: int, count: int, strings: bytes, *, dynamic: bool) -> list[Symbol]:
        limits.enforce("number of symbols", count, limits.SYMBOLS)
        table = ".dynsym" if dynamic else ".symtab"
        name_field = f"st_name of a symbol in {table}"
        # Names may share bytes, so a small table could otherwise ask for gigabytes of them.
        name_budget = 16 * len(strings) + 256 * count
        symbols = []
        for row in elf.SYMBOL.iter_unpack(self.data[offset : offset + count * elf.SYMBOL.size]):
            name_offset, info, other, section, address, size = row
            name = string_at(strings, name_offset, name_field)
            name_budget -= len(name)
            if name_budget < 0:
                raise Malformed(name_field, "overlaps the other names far more than a linker would make it")
            symbol = Symbol(name, address, size, info & 15, info >> 4, other & 3, section, dynamic, offset)
            if elf.SHN_UNDEF < section < elf.SHN_LORESERVE:
                self._check_symbol(symbol, table)
            symbols.append(symbol)
            offset += elf.SYMBOL.size
        return symbols

    def _check_symbol(self, symbol: Symbol, table: str) -> None:
        if self.sections and symbol.section >= len(self.sections):
            raise Malformed(f"st_shndx of {symbol.name!r} in {table}", "names no section")
        if symbol.type not in (elf.STT_FUNC, elf.STT_OBJECT):
            return
        if self.sections:
            section = self.sections[symbol.section]
            inside = not section.allocated or section.address <= symbol.address <= section.end - symbol.size
        else:
            inside = segment_at(self.segments, symbol.address, symbol.size) is not None
        if not inside:
            raise Malformed(f"st_value or st_size of {symbol.name!r} in {table}", "leaves its section")

    def relocations(self, tags: dict[int, int], symbols: Sequence[Symbol]) -> Iterator[Relocation]:
        address, size = tags.get(elf.DT_RELA, 0), tags.get(elf.DT_RELASZ, 0)
        listed = [
            each for each in self.sections if each.type == elf.SHT_RELA and each.allocated and each.size
        ]
        if self.sections and [(each.address, each.size) for each in listed] != [(address, size)] * bool(size):
            raise Malformed("DT_RELA or DT_RELASZ", "disagrees with the relocation sections")
        if not size:
            return
        if size % elf.RELA.size or tags.get(elf.DT_RELAENT) != elf.RELA.size:
            raise Malformed("DT_RELASZ or DT_RELAENT", "does not fit RELA entries")
        offset = file_offset(self.segments, address, size, "DT_RELA")
        limits.enforce("number of relocations", size // elf.RELA.size, limits.RELOCATIONS)
        for index, row in enumerate(elf.RELA.iter_unpack(self.data[offset : offset + size])):
            place, kind, symbol, addend = row
            if kind not in elf.RELOCATION_BYTES:
                raise Malformed(f"the type of relocation {index}", f"is {kind}, which no loader applies")
            if symbol >= len(symbols):
                raise Malformed(f"the symbol of relocation {index}", "is not in .dynsym")
            if kind and segment_at(self.segments, place, elf.RELOCATION_BYTES[kind]) is None:
                raise Malformed(f"r_offset of relocation {index}", "lies in no loaded segment")
            entry = offset + index * elf.RELA.size
            yield Relocation(place, kind, symbols[symbol] if symbol else None, addend, entry)

    def notes(self) -> list[Note]:
        """The notes of the note sections, or of the PT_NOTE segments if there is no section table."""
        spans = {(each.offset, each.file_size) for each in self.segments if each.type == elf.PT_NOTE}
        loaded = {note.offset: note for span in spans for note in self._notes(*span)}
        spans = {(each.offset, each.size) for each in self.sections if each.type == elf.SHT_NOTE}
        found = (
            {note.offset: note for span in spans for note in self._notes(*span)} if self.sections else loaded
        )
        if not loaded.keys() <= found.keys():
            raise Malformed("PT_NOTE", "holds a note that is in no note section")
        return [found[offset] for offset in sorted(found)]

    def _notes(self, offset: int, size: int) -> Iterator[Note]:
        end = offset + size
        while offset < end:
            if offset + elf.NOTE.size > end:
                raise Malformed(f"the note at {offset:#x}", "is cut short")
            name_size, data_size, kind = elf.NOTE.unpack_from(self.data, offset)
            name = offset + elf.NOTE.size
            start = name + _padded(name_size)
            if start + data_size > end:
                raise Malformed(f"n_namesz or n_descsz of the note at {offset:#x}", "leaves its section")
            owner = self.data[name : name + name_size].rstrip(b"\0").decode(errors="replace")
            if name_size or data_size or kind:
                yield Note(owner, kind, self.data[start : start + data_size], start)
            offset = start + _padded(data_size)


def _padded(size: int) -> int:
    return size + 3 & ~3

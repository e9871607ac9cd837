"""Checks the patched file with pyelftools, a reader that shares no code with its writer."""

from __future__ import annotations

import io
from collections.abc import Iterator
from functools import cache
from itertools import pairwise
from typing import IO, Any

from elftools.elf.elffile import ELFFile
from elftools.elf.hash import ELFHashSection, GNUHashSection, GNUHashTable
from elftools.elf.structs import ELFStructs

from cdna.codeobject import CodeObject, elf
from patcher.validate.problems import Problem, ValidationCheck

_LOOKUPS = 16  # symbols, spread over the table, that each hash table must find


def check_structure(code: CodeObject) -> Iterator[Problem]:
    try:
        faults = [*_segments(code), *_second_opinion(code)]
    except Exception as error:  # pyelftools raises whatever a damaged field leads it into.
        faults = [f"pyelftools cannot read the file ({type(error).__name__}: {error})."]
    return (Problem(ValidationCheck.STRUCTURE, fault) for fault in faults)


def _segments(code: CodeObject) -> Iterator[str]:
    loads = [segment for segment in code.segments if segment.loaded]
    if any(first.end > second.address for first, second in pairwise(loads)):
        yield "The loaded segments overlap, or are not in the order of their addresses."
    for segment in loads:
        if segment.align > 1 and (segment.address - segment.offset) % segment.align:
            yield f"The segment at {segment.address:#x} is not aligned in the file as it is in memory."
    for section in code.sections:
        if not section.allocated or not section.size:
            continue
        holder = next(
            (each for each in loads if each.address <= section.address <= each.end - section.size), None
        )
        if holder is None:
            yield f"No segment loads section {section.name}."
        elif section.file_size and section.offset - holder.offset != section.address - holder.address:
            yield f"Section {section.name} and its segment disagree on which bytes are loaded."
        elif section.executable and not holder.executable:
            yield f"The code in {section.name} is loaded as not executable."


class _Slices(io.RawIOBase):
    """Reads a mapping, of which BytesIO would make a copy."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = data, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, len(self._data))[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        part = self._data[self._position : self._position + len(buffer)]
        buffer[: len(part)] = part
        self._position += len(part)
        return len(part)


def _stream(data: bytes) -> IO[bytes]:
    return io.BytesIO(data) if type(data) is bytes else io.BufferedReader(_Slices(data))


class _Structs(ELFStructs):
    """pyelftools' layouts, which are the same for all that `CodeObject` accepts, and slow to make."""

    def __init__(self) -> None:
        super().__init__(little_endian=True, elfclass=64)
        super().create_basic_structs()
        super().create_advanced_structs("ET_DYN", "EM_AMDGPU")

    def create_basic_structs(self) -> None: ...

    def create_advanced_structs(self, *kind: Any, **named: Any) -> None: ...


_structs = cache(_Structs)


class _File(ELFFile):
    """It keeps to the shared layouts, and reads each section's header once."""

    structs: Any = property(lambda self: _structs(), lambda self, fresh: None)

    def __init__(self, stream: IO[bytes]) -> None:
        self._headers: dict[int, Any] = {}
        super().__init__(stream)

    def _get_section_header(self, n: int) -> Any:
        if n not in self._headers:
            self._headers[n] = super()._get_section_header(n)
        return self._headers[n]


def _second_opinion(code: CodeObject) -> Iterator[str]:
    file = _File(_stream(code.data))
    theirs = [(each["p_offset"], each["p_vaddr"], each["p_memsz"]) for each in file.iter_segments()]
    if theirs != [(each.offset, each.address, each.memory_size) for each in code.segments]:
        yield "pyelftools reads other segments."
    sections = list(file.iter_sections())
    places = [(each.name, each["sh_offset"], each["sh_addr"], each["sh_size"]) for each in sections]
    if places[1:] != [(each.name, each.offset, each.address, each.size) for each in code.sections[1:]]:
        yield "pyelftools reads other sections."
    tags = {elf.SHT_DYNSYM: elf.DT_SYMTAB, elf.SHT_HASH: elf.DT_HASH, elf.SHT_GNU_HASH: elf.DT_GNU_HASH}
    for ours in code.sections:
        if ours.type in tags and code.dynamic.get(tags[ours.type]) != ours.address:
            yield f"The dynamic table does not point at {ours.name}."
    exported = [symbol for symbol in code.symbols if symbol.dynamic and symbol.defined and symbol.binding]
    sample = exported[:: -(len(exported) // _LOOKUPS + 1)]
    for section in sections:
        if isinstance(section, ELFHashSection | GNUHashSection):
            table: ELFHashSection | GNUHashTable = section
            if isinstance(section, GNUHashSection):
                # pyelftools loses its place in a chain if it reads a symbol from the same stream, as it does
                # when two names differ only in their last bit.
                symbols: Any = _File(_stream(code.data)).get_section(section["sh_link"])
                table = GNUHashTable(file, section["sh_offset"], symbols)
            for symbol in sample:
                found = table.get_symbol(symbol.name)
                if found is None or found["st_value"] != symbol.address:
                    yield f"A loader that looks {symbol.name} up in {section.name} does not find it."

"""Reads and checks an ELF file's header, segments and sections."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise

from cdna.codeobject import elf, limits
from cdna.codeobject.elf import Header, Section, Segment
from cdna.codeobject.errors import Malformed, Unsupported
from cdna.target import TARGETS, target_name

_ENTRY_SIZES = {
    elf.SHT_SYMTAB: elf.SYMBOL.size,
    elf.SHT_DYNSYM: elf.SYMBOL.size,
    elf.SHT_RELA: elf.RELA.size,
    elf.SHT_DYNAMIC: elf.DYNAMIC.size,
}
_LINKS_TO_STRINGS = (elf.SHT_SYMTAB, elf.SHT_DYNSYM, elf.SHT_DYNAMIC)
_LARGEST_ALIGNMENT = 1 << 30
ABI_VERSIONS = range(4, 7)
ABI_VERSION_BIAS = 2  # EI_ABIVERSION 2 means code object version 4


def within(field: str, offset: int, size: int, total: int) -> None:
    if offset + size > total:
        raise Malformed(field, f"reaches byte {offset + size:,} of {total:,}, as in a truncated file")


def string_at(table: bytes, offset: int, field: str) -> str:
    end = table.find(0, offset, offset + limits.NAME_BYTES)
    if end < 0:
        raise Malformed(field, "is not a string in its string table")
    try:
        return table[offset:end].decode()
    except UnicodeDecodeError:
        raise Malformed(field, "is not UTF-8") from None


def read_header(data: bytes) -> Header:
    """The header of any 64-bit little-endian ELF file."""
    if not data:
        raise Malformed("the ELF header", "is missing, since the file is empty")
    if not elf.MAGIC.startswith(data[:4]):
        raise Malformed("the ELF magic number", "is missing")
    within("the ELF header", 0, elf.HEADER.size, len(data))
    header = Header._make(elf.HEADER.unpack_from(data))
    _expect(header, ei_class=2, ei_data=1, ei_version=1)
    return header


def check_header(header: Header) -> None:
    """Accepts only a linked code object of a supported target and ABI."""
    if header.e_machine != elf.EM_AMDGPU and header.ei_osabi != elf.ELFOSABI_AMDGPU_HSA:
        raise Unsupported(f"The file is an ELF file for machine {header.e_machine}, not for an AMD GPU.")
    _expect(header, e_machine=elf.EM_AMDGPU)
    target = target_name(header.e_flags)
    if target not in TARGETS:
        raise Unsupported(f"The object is for {target}; only {' and '.join(TARGETS)} are supported.", target)
    if header.ei_osabi != elf.ELFOSABI_AMDGPU_HSA:
        raise Unsupported(f"The object is for OS ABI {header.ei_osabi}, not for amdhsa.", target)
    version = header.ei_abiversion + ABI_VERSION_BIAS
    if version not in ABI_VERSIONS:
        raise Unsupported(f"The code object version is {version}; only 4 to 6 are supported.", target)
    if header.e_type == elf.ET_REL:
        raise Unsupported("The object is not linked yet; link it with `ld.lld -shared`.", target)
    _expect(header, e_type=elf.ET_DYN, e_version=1, e_ehsize=elf.HEADER.size, e_phentsize=elf.SEGMENT.size)


def _expect(header: Header, **values: int) -> None:
    for name, wanted in values.items():
        if getattr(header, name) != wanted:
            raise Malformed(name, f"is {getattr(header, name)}, not {wanted}")


def _check_alignment(field: str, align: int) -> None:
    if align & align - 1 or align > _LARGEST_ALIGNMENT:
        raise Malformed(field, f"is {align:#x}, which is no usable alignment")


def read_segments(data: bytes, header: Header) -> tuple[Segment, ...]:
    size = header.e_phnum * elf.SEGMENT.size
    within("the program header table (e_phoff, e_phnum)", header.e_phoff, size, len(data))
    if header.e_phoff < elf.HEADER.size:
        raise Malformed("e_phoff", "points into the ELF header")
    limits.enforce("number of segments", header.e_phnum, limits.SEGMENTS)
    segments = []
    for index, row in enumerate(elf.SEGMENT.iter_unpack(data[header.e_phoff : header.e_phoff + size])):
        kind, flags, offset, address, _, file_size, memory_size, align = row
        segment = Segment(kind, flags, offset, address, file_size, memory_size, align)
        _check_segment(f"segment {index}", segment, len(data))
        segments.append(segment)
    loads = sorted((each for each in segments if each.loaded), key=lambda each: (each.address, each.end))
    if not loads:
        raise Malformed("the program header table", "has no PT_LOAD segment")
    for before, after in pairwise(loads):
        if before.end > after.address:
            raise Malformed(f"p_vaddr {after.address:#x}", "lies inside another segment")
    if loads[-1].end > limits.IMAGE_BYTES:
        raise Malformed("p_vaddr plus p_memsz", f"is {loads[-1].end:#x}, beyond any loadable image")
    return tuple(segments)


def _check_segment(name: str, segment: Segment, total: int) -> None:
    within(f"{name} (p_offset, p_filesz)", segment.offset, segment.file_size, total)
    _check_alignment(f"p_align of {name}", segment.align)
    if not segment.loaded:
        return
    if segment.file_size > segment.memory_size:
        raise Malformed(f"p_filesz of {name}", "exceeds its p_memsz")
    if segment.align and (segment.address - segment.offset) % segment.align:
        raise Malformed(f"p_vaddr of {name}", "and its p_offset differ modulo p_align")


def segment_at(segments: Sequence[Segment], address: int, size: int) -> Segment | None:
    """The loaded segment that holds all of a range."""
    for segment in segments:
        if segment.type == elf.PT_LOAD and segment.address <= address <= segment.end - size:
            return segment
    return None


def file_offset(segments: Sequence[Segment], address: int, size: int, field: str) -> int:
    segment = segment_at(segments, address, size)
    if segment is None or address + size > segment.address + segment.file_size:
        raise Malformed(field, f"points to {address:#x}, outside the loaded bytes")
    return segment.offset + address - segment.address


def read_sections(data: bytes, header: Header, segments: Sequence[Segment]) -> tuple[Section, ...]:
    """No sections, if the table was stripped."""
    if header.e_shoff == 0 and header.e_shnum == 0:
        return ()
    _expect(header, e_shentsize=elf.SECTION.size)
    size = header.e_shnum * elf.SECTION.size
    within("the section header table (e_shoff, e_shnum)", header.e_shoff, size, len(data))
    rows = list(elf.SECTION.iter_unpack(data[header.e_shoff : header.e_shoff + size]))
    if header.e_shstrndx >= len(rows) or rows[header.e_shstrndx][1] != elf.SHT_STRTAB:
        raise Malformed("e_shstrndx", "does not name a string table")
    if any(rows[0]):
        raise Malformed("section 0", "is not the null section")
    names_offset, names_size = rows[header.e_shstrndx][4:6]
    within("the section name table (sh_offset, sh_size)", names_offset, names_size, len(data))
    names = data[names_offset : names_offset + names_size]
    sections = tuple(
        Section(index, string_at(names, row[0], f"sh_name of section {index}"), *row[1:])
        for index, row in enumerate(rows)
    )
    for section in sections[1:]:
        _check_section(section, sections, len(data))
        if section.allocated and section.size:
            _check_mapping(section, segments)
    _check_overlaps(header, sections)
    return sections


def _label(section: Section) -> str:
    return f"section {section.index} ({section.name!r})"


def _check_section(section: Section, sections: Sequence[Section], total: int) -> None:
    name = _label(section)
    within(
        f"{name} (sh_offset, sh_size)", section.offset if section.file_size else 0, section.file_size, total
    )
    _check_alignment(f"sh_addralign of {name}", section.align)
    if section.link >= len(sections):
        raise Malformed(f"sh_link of {name}", "names no section")
    if section.type in _LINKS_TO_STRINGS and sections[section.link].type != elf.SHT_STRTAB:
        raise Malformed(f"sh_link of {name}", "does not name a string table")
    entry_size = _ENTRY_SIZES.get(section.type)
    if entry_size and section.entry_size != entry_size:
        raise Malformed(f"sh_entsize of {name}", f"is {section.entry_size}, not {entry_size}")
    if entry_size and section.size % entry_size:
        raise Malformed(f"sh_size of {name}", "is not a whole number of entries")
    if section.allocated and section.flags & elf.SHF_COMPRESSED:
        raise Malformed(f"sh_flags of {name}", "says that loaded bytes are compressed")


def _check_mapping(section: Section, segments: Sequence[Segment]) -> None:
    name = _label(section)
    segment = segment_at(segments, section.address, section.size)
    if segment is None:
        raise Malformed(f"sh_addr of {name}", "lies in no loaded segment")
    if section.file_size and section.offset != file_offset(segments, section.address, section.size, name):
        raise Malformed(f"sh_offset of {name}", "disagrees with its segment")
    if section.executable and not (segment.executable and section.file_size):
        raise Malformed(f"sh_flags of {name}", "says code, but no executable bytes are loaded there")


def _check_overlaps(header: Header, sections: Sequence[Section]) -> None:
    spans = [
        (0, elf.HEADER.size, "the ELF header"),
        (header.e_phoff, header.e_phnum * elf.SEGMENT.size, "the program header table"),
        (header.e_shoff, header.e_shnum * elf.SECTION.size, "the section header table"),
        *((each.offset, each.file_size, _label(each)) for each in sections if each.file_size),
    ]
    for (start, size, name), (following, _, other) in pairwise(sorted(spans)):
        if start + size > following:
            raise Malformed(other, f"overlaps {name} in the file")

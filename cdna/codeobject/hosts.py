"""Finds the device code in host programs and in IREE modules."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from struct import Struct

from cdna.codeobject import bundles, elf, layout, limits
from cdna.codeobject.compression import Inflater
from cdna.codeobject.errors import CodeObjectError, Malformed, Unsupported
from cdna.codeobject.kpack import REFERENCE_SECTION
from cdna.codeobject.regions import CHUNK, Region

_NAME_BYTES = 64
_ZIP_LENGTHS = Struct("<26xHH")  # of the name and the extra field, in a member's own header
_LENGTH_BYTES = 4
_AMDGPU_ELF = re.compile(rb"\x7fELF\x02\x01\x01\x40.{10}\xe0\x00", re.DOTALL)
_AMDGPU_ELF_BYTES = 20
# The start of a linked code object, and of a compressed bundle that states its size.
_SIGNATURES = (b"\x7fELF\x02\x01\x01\x40", b"CCOB\x02\x00", b"CCOB\x03\x00")
_SIGNATURE_BYTES = max(map(len, _SIGNATURES))


def data_sections(file: Region, header: elf.Header) -> Iterator[tuple[str, Region]]:
    """The sections of a host binary that may hold device code, with their names."""
    if not header.e_shoff:
        return
    if header.e_shentsize != elf.SECTION.size:
        raise Malformed("e_shentsize", f"is {header.e_shentsize}, not {elf.SECTION.size}")
    field = "the section header table (e_shoff, e_shnum)"
    # A file with very many sections keeps their count, and the index of their names, in section 0.
    first = elf.SECTION.unpack(file.read(header.e_shoff, elf.SECTION.size, field))
    count = header.e_shnum or first[5]
    names_index = first[6] if header.e_shstrndx == elf.SHN_XINDEX else header.e_shstrndx
    table = file.part(header.e_shoff, count * elf.SECTION.size, field)
    limits.enforce("number of sections", count, limits.SYMBOLS)
    rows = list(elf.SECTION.iter_unpack(table.head(table.size)))
    if names_index >= count:
        raise Malformed("e_shstrndx", "names no section")
    names = file.part(rows[names_index][4], rows[names_index][5], "the section name table")
    for at, kind, flags, _, offset, size, *_ in rows:
        raw = names.rest(at).head(_NAME_BYTES) if at < names.size else b""
        name = raw.partition(b"\0")[0].decode(errors="replace")
        is_data = kind == elf.SHT_PROGBITS and flags & (elf.SHF_ALLOC | elf.SHF_EXECINSTR) == elf.SHF_ALLOC
        if kind != elf.SHT_NOBITS and (is_data or name in (".hip_fatbin", REFERENCE_SECTION)):
            yield name, file.part(offset, size, f"section {name!r} (sh_offset, sh_size)")


def embedded_code(section: Region, inflater: Inflater) -> Iterator[tuple[int, Region | bundles.Bundle]]:
    """The code objects and compressed bundles that a program keeps as plain data, with their offsets.

    Nothing lists them, so bytes that only start like one are passed over. The objects of a bundle that is
    not compressed are found one by one.
    """
    end = 0
    for offset in _signatures(section):
        rest = section.rest(offset)
        with suppress(CodeObjectError):
            if offset >= end:
                found = (
                    bundles.read_bundle(rest, inflater)
                    if bundles.is_bundle(rest.head(4))
                    else _object_at(rest)
                )
                end = offset + (found.size or 0)
                yield offset, found


def _signatures(section: Region) -> Iterator[int]:
    for start in range(0, section.size, CHUNK):
        data = section.rest(start).head(CHUNK + _SIGNATURE_BYTES)
        found = [match.start() for each in _SIGNATURES for match in re.finditer(re.escape(each), data)]
        yield from (start + at for at in sorted(found) if at < CHUNK)


def _object_at(region: Region) -> Region:
    """The object ends with the last of its section table and its sections."""
    header = layout.read_header(region.head(elf.HEADER.size))
    field = "an embedded code object"
    if (header.e_machine, header.e_type) != (elf.EM_AMDGPU, elf.ET_DYN):
        raise Malformed(field, "is not linked for an AMD GPU")
    table = region.read(header.e_shoff, header.e_shnum * elf.SECTION.size, field)
    rows = list(elf.SECTION.iter_unpack(table))
    if header.e_shstrndx >= len(rows) or rows[header.e_shstrndx][1] != elf.SHT_STRTAB:
        raise Malformed(field, "has no section table")
    ends = [row[4] + row[5] for row in rows if row[1] != elf.SHT_NOBITS]
    return region.part(0, max([header.e_shoff + len(table), *ends]), field)


def vmfb_objects(file: Region) -> Iterator[tuple[str, Region]]:
    """Each code object of a module, with the name of its executable."""
    if file.head(2) != b"PK":
        layout.within(
            "the module's FlatBuffer", _LENGTH_BYTES, int.from_bytes(file.head(4), "little"), file.size
        )
        yield from (("module", found) for found in _embedded(file))
        return
    try:
        members = zipfile.ZipFile(_Seekable(file)).infolist()
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError, OverflowError) as error:
        raise Malformed("the ZIP directory of the module", f"cannot be read ({error})") from None
    end = 0
    for member in sorted(members, key=lambda member: member.header_offset):
        if not member.filename.endswith("hsaco_fb.fb"):
            continue
        name = f"ZIP member {member.filename!r}"
        if member.compress_type != zipfile.ZIP_STORED:
            raise Unsupported(f"The {name} is compressed, which IREE does not do.")
        if member.header_offset < end:
            raise Malformed(name, "overlaps another")
        lengths = _ZIP_LENGTHS.unpack(file.read(member.header_offset, _ZIP_LENGTHS.size, name))
        start = member.header_offset + _ZIP_LENGTHS.size + sum(lengths)
        end = start + member.file_size
        found = list(_embedded(file.part(start, member.file_size, name)))
        if not found:
            raise Malformed(name, "holds no code object")
        yield from ((member.filename.removesuffix(".fb"), each) for each in found)


def _embedded(region: Region) -> Iterator[Region]:
    """Code objects stored as FlatBuffer strings, which follow their length."""
    offset = _LENGTH_BYTES
    while offset < region.size:
        match = _AMDGPU_ELF.search(region.rest(offset).head(CHUNK + _AMDGPU_ELF_BYTES))
        if match is None:
            offset += CHUNK
            continue
        offset += match.start()
        field = "the length before an embedded code object"
        size = int.from_bytes(region.read(offset - _LENGTH_BYTES, _LENGTH_BYTES, field), "little")
        if size < elf.HEADER.size:
            raise Malformed(field, "is less than an ELF header")
        yield region.part(offset, size, field)
        offset += size


class _Seekable(io.RawIOBase):
    """A region as the file that zipfile wants."""

    def __init__(self, region: Region) -> None:
        self._region = region
        self._position = 0

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._region.size)[whence]
        if position < 0:
            raise OSError("seek before the start")
        self._position = position
        return position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        wanted = limits.METADATA_BYTES if size is None or size < 0 else min(size, limits.METADATA_BYTES)
        data = self._region.rest(min(self._position, self._region.size)).head(wanted)
        self._position += len(data)
        return data

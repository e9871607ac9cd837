"""The records of a 64-bit little-endian ELF file: their layouts, constants and decoded forms."""

from __future__ import annotations

from dataclasses import dataclass
from struct import Struct
from typing import NamedTuple

import msgspec

MAGIC = b"\x7fELF"

HEADER = Struct("<4sBBBBB7xHHIQQQIHHHHHH")
SEGMENT = Struct("<IIQQQQQQ")
SECTION = Struct("<IIQQQQIIQQ")
SYMBOL = Struct("<IBBHQQ")
RELA = Struct("<QIIq")  # r_info is split into its type and its symbol
DYNAMIC = Struct("<qQ")
NOTE = Struct("<III")

ET_REL, ET_DYN = 1, 3
EM_AMDGPU = 224
ELFOSABI_AMDGPU_HSA = 64
PT_LOAD, PT_DYNAMIC, PT_NOTE, PT_PHDR = 1, 2, 4, 6
PF_X, PF_W, PF_R = 1, 2, 4
SHT_NULL, SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_RELA, SHT_HASH, SHT_DYNAMIC = range(7)
SHT_NOTE, SHT_NOBITS, SHT_REL, SHT_DYNSYM, SHT_RELR, SHT_GNU_HASH = 7, 8, 9, 11, 19, 0x6FFFFFF6
SHF_WRITE, SHF_ALLOC, SHF_EXECINSTR, SHF_COMPRESSED = 1, 2, 4, 0x800
SHN_UNDEF, SHN_LORESERVE, SHN_ABS, SHN_XINDEX = 0, 0xFF00, 0xFFF1, 0xFFFF
STT_NOTYPE, STT_OBJECT, STT_FUNC = 0, 1, 2
STB_LOCAL, STB_GLOBAL, STB_WEAK = 0, 1, 2
DT_NULL, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_RELAENT = 0, 4, 5, 6, 7, 8, 9
DT_STRSZ, DT_SYMENT, DT_REL, DT_RELR, DT_GNU_HASH = 10, 11, 17, 36, 0x6FFFFEF5
NT_AMDGPU_METADATA = 32

R_AMDGPU_NONE, R_AMDGPU_ABS32_LO, R_AMDGPU_ABS32_HI, R_AMDGPU_ABS64 = 0, 1, 2, 3
R_AMDGPU_ABS32, R_AMDGPU_RELATIVE64 = 6, 13
# The relocations that a loader applies, and how many bytes each writes.
RELOCATION_BYTES = {
    R_AMDGPU_NONE: 0,
    R_AMDGPU_ABS32_LO: 4,
    R_AMDGPU_ABS32_HI: 4,
    R_AMDGPU_ABS64: 8,
    R_AMDGPU_ABS32: 4,
    R_AMDGPU_RELATIVE64: 8,
}


class Header(NamedTuple):
    magic: bytes
    ei_class: int
    ei_data: int
    ei_version: int
    ei_osabi: int
    ei_abiversion: int
    e_type: int
    e_machine: int
    e_version: int
    e_entry: int
    e_phoff: int
    e_shoff: int
    e_flags: int
    e_ehsize: int
    e_phentsize: int
    e_phnum: int
    e_shentsize: int
    e_shnum: int
    e_shstrndx: int


class Segment(msgspec.Struct, frozen=True, gc=False):
    type: int
    flags: int
    offset: int
    address: int
    file_size: int
    memory_size: int
    align: int

    @property
    def loaded(self) -> bool:
        return self.type == PT_LOAD

    @property
    def executable(self) -> bool:
        return bool(self.flags & PF_X)

    @property
    def writable(self) -> bool:
        return bool(self.flags & PF_W)

    @property
    def end(self) -> int:
        return self.address + self.memory_size


class Section(msgspec.Struct, frozen=True, gc=False):
    index: int
    name: str
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    align: int
    entry_size: int

    @property
    def allocated(self) -> bool:
        return bool(self.flags & SHF_ALLOC)

    @property
    def executable(self) -> bool:
        return bool(self.flags & SHF_EXECINSTR)

    @property
    def file_size(self) -> int:
        return 0 if self.type in (SHT_NOBITS, SHT_NULL) else self.size

    @property
    def end(self) -> int:
        return self.address + self.size


class Symbol(NamedTuple):
    name: str
    address: int
    size: int
    type: int
    binding: int
    visibility: int
    section: int
    dynamic: bool  # from .dynsym, which a loader reads, and not from .symtab
    offset: int  # of this table entry in the file

    @property
    def defined(self) -> bool:
        """Whether `address` is a place in this object."""
        return SHN_UNDEF < self.section < SHN_LORESERVE


@dataclass(frozen=True, slots=True)
class Relocation:
    """A dynamic relocation: what a loader writes at `address`."""

    address: int
    type: int
    symbol: Symbol | None
    addend: int
    offset: int  # of this table entry in the file


@dataclass(frozen=True, slots=True)
class Note:
    owner: str
    type: int
    data: bytes
    offset: int  # of `data` in the file

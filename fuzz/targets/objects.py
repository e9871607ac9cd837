"""Changes one field of a code object: in an ELF table, in a descriptor or in the metadata."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace
from random import Random
from struct import Struct, calcsize

from cdna.codeobject import CodeObject, elf
from cdna.codeobject.descriptor import LAYOUT
from cdna.codeobject.metadata import KERNELS_KEY, decode_document, encode_document, metadata_notes
from fuzz.targets.values import change_bytes, change_document, change_number, near, overwrite

_FILLER = "~"


def change_field(data: bytes, start: int, record: Struct, chance: Random) -> bytes:
    sizes = [calcsize(f"<{code}") for code in re.findall(r"\d*[a-zA-Z]", record.format)]
    index = chance.randrange(len(sizes))
    return change_number(data, start + sum(sizes[:index]), sizes[index], chance)


def change_elf(code: CodeObject, chance: Random) -> bytes:
    header = code.header
    dynamic = next(segment.offset for segment in code.segments if segment.type == elf.PT_DYNAMIC)
    tables = [
        (elf.HEADER, [0]),
        (elf.SEGMENT, [header.e_phoff + index * elf.SEGMENT.size for index in range(len(code.segments))]),
        (elf.SECTION, [header.e_shoff + each.index * elf.SECTION.size for each in code.sections]),
        (elf.SYMBOL, [each.offset for each in code.symbols]),
        (elf.SYMBOL, [each.offset for each in code.symbols if each.dynamic]),
        (elf.RELA, [each.offset for each in code.relocations]),
        (elf.DYNAMIC, [dynamic + index * elf.DYNAMIC.size for index in range(len(code.dynamic) + 1)]),
        (
            elf.NOTE,
            [
                each.offset
                for each in code.sections
                if each.type in (elf.SHT_NOTE, elf.SHT_HASH, elf.SHT_GNU_HASH)
            ],
        ),
    ]
    record, starts = chance.choice([table for table in tables if table[1]])
    return change_field(code.data, chance.choice(starts), record, chance)


def change_section(code: CodeObject, chance: Random) -> bytes:
    """Bytes of any section, such as DWARF or a string table, in place."""
    filled = [section for section in code.sections if section.file_size]
    if not filled:
        return code.data
    section = chance.choice(filled)
    content = change_bytes(code.section_data(section), chance)
    return overwrite(code.data, section.offset, content[: section.size])


def change_descriptor(code: CodeObject, chance: Random) -> bytes:
    if not code.kernels:
        return code.data
    kernel = chance.choice(code.kernels)
    descriptor = kernel.descriptor
    name = chance.choice(list(LAYOUT))
    match chance.randrange(4):
        case 0:
            vgprs, agprs = chance.choice((16, 32, 64, 128, 252, 256)), chance.choice((0, 4, 64, 256))
            descriptor = descriptor.with_registers(
                vgprs=vgprs, agprs=agprs, sgprs=chance.choice((32, 96, 108))
            )
        case 1:
            size = chance.choice((0, 4, 60, 4092, 4096, 8192, 1 << 17))
            descriptor = replace(
                descriptor, private_segment_fixed_size=size, enable_private_segment=int(size > 0)
            )
        case _ if name == "kernel_code_entry_byte_offset":
            entry = chance.choice(code.kernels).entry + 256 * chance.randint(-1, 1)
            descriptor = replace(descriptor, **{name: entry - kernel.descriptor_address})
        case _:
            descriptor = replace(
                descriptor, **{name: near(getattr(descriptor, name), LAYOUT[name][1], chance)}
            )
            if name.startswith(("enable_sgpr", "kernarg_preload")) and chance.random() < 0.8:
                count = sum(map(len, descriptor.user_sgprs.values()))
                descriptor = replace(descriptor, user_sgpr_count=min(count, 31))
    return overwrite(code.data, code.file_offset(kernel.descriptor_address), descriptor.encode())


def change_metadata(code: CodeObject, chance: Random) -> bytes:
    """The note keeps its size, so that nothing else has to move."""
    notes = metadata_notes(code.notes)
    if not notes:
        return code.data
    note = chance.choice(notes)
    # What is left out here makes room for values that are longer than before.
    document = {KERNELS_KEY: change_document(decode_document(note)[KERNELS_KEY], chance)}
    with suppress(TypeError, ValueError, OverflowError):
        space = len(note.data) - len(encode_document(document | {_FILLER: ""}))
        for length in range(space, max(space - 5, -1), -1):
            content = encode_document(document | {_FILLER: " " * length})
            if len(content) == len(note.data):
                return overwrite(code.data, note.offset, content)
    return code.data

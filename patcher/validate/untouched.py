"""Checks that everything outside the copied kernels is as it was."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterator
from typing import Any

from cdna.codeobject import DESCRIPTOR_SIZE, CodeObject, Relocation, elf
from cdna.codeobject.layout import segment_at
from cdna.codeobject.metadata import KERNELS_KEY, decode_document, metadata_notes
from patcher.manifest import Manifest
from patcher.validate.problems import Problem, ValidationCheck

# What a loader reads and no kernel does. These may move, so they are compared by meaning.
_LOADER_TABLES = (
    *(elf.SHT_NOTE, elf.SHT_DYNSYM, elf.SHT_STRTAB, elf.SHT_HASH, elf.SHT_GNU_HASH),
    *(elf.SHT_DYNAMIC, elf.SHT_RELA),
)
_CHUNK = 1 << 20
# `resources` holds these against the descriptor.
_COUNTS = (".sgpr_count", ".vgpr_count", ".agpr_count", ".private_segment_fixed_size")


def check_untouched(original: CodeObject, patched: CodeObject, manifest: Manifest) -> Iterator[Problem]:
    copied = {claim.name for claim in manifest.kernels}
    faults = [*_contents(original, patched, copied), *_symbols(original, patched, copied)]
    headers = [each.header for each in (original, patched)]
    if len({(header.e_flags, header.ei_osabi, header.ei_abiversion) for header in headers}) != 1:
        faults.append("The ELF header names another target or ABI.")
    if _notes(original, copied) != _notes(patched, copied):
        faults.append("The notes differ in more than the patched kernels' counts of registers and scratch.")
    for kernel in original.kernels:
        if patched.kernel(kernel.name).descriptor_address != kernel.descriptor_address:
            faults.append(f"The descriptor of {kernel.name} has moved.")
    yield from (Problem(ValidationCheck.UNTOUCHED, fault) for fault in faults)
    yield from _relocations(original, patched, manifest)


def _contents(original: CodeObject, patched: CodeObject, copied: set[str]) -> Iterator[str]:
    loads = {(each.address, each.memory_size, each.flags) for each in patched.segments if each.loaded}
    for segment in original.segments:
        if segment.loaded and (segment.address, segment.memory_size, segment.flags) not in loads:
            yield f"The segment at {segment.address:#x} has moved, or changed its size or its permissions."
            return
    descriptors = sorted(original.kernel(name).descriptor_address for name in copied)
    for section in original.sections:
        if not section.allocated or not section.size or section.type in _LOADER_TABLES:
            continue
        if any(
            segment_at(each.segments, section.address, section.size) is None for each in (original, patched)
        ):
            yield f"Section {section.name} is not loaded."
            continue
        own = descriptors[bisect_left(descriptors, section.address) : bisect_left(descriptors, section.end)]
        for start in range(section.address, section.end, _CHUNK):
            size = min(_CHUNK, section.end - start)
            old, new = original.read(start, size), bytearray(patched.read(start, size))
            for address in own:
                if start - DESCRIPTOR_SIZE < address < start + size:
                    span = slice(max(0, address - start), address - start + DESCRIPTOR_SIZE)
                    new[span] = old[span]
            if old != new:
                offset = next(index for index in range(size) if old[index] != new[index])
                yield f"The byte at {start + offset:#x}, in {section.name}, has changed."
                break


def _symbols(original: CodeObject, patched: CodeObject, copied: set[str]) -> Iterator[str]:
    present = {(each.name, each.dynamic, each.type, each.address, each.size) for each in patched.symbols}
    starts = {entry[:4] for entry in present}
    for symbol in original.symbols:
        identity = symbol.name, symbol.dynamic, symbol.type
        follows = symbol.name in copied and (*identity, patched.kernel(symbol.name).entry) in starts
        if not follows and (*identity, symbol.address, symbol.size) not in present:
            yield f"Symbol {symbol.name} is gone, or names other bytes."


def _notes(code: CodeObject, copied: set[str]) -> list[Any]:
    contents: list[Any] = []
    for note in code.notes:
        if not metadata_notes([note]):
            contents.append((note.owner, note.type, note.data))
            continue
        document = decode_document(note)
        for entry in document[KERNELS_KEY]:
            for key in _COUNTS if entry[".name"] in copied else ():
                entry.pop(key, None)
        contents.append(document)
    return contents


def _relocations(original: CodeObject, patched: CodeObject, manifest: Manifest) -> Iterator[Problem]:
    """Each is kept, and one that writes into an instruction is repeated for each copy of it."""
    kept = Counter(_meaning(each, each.address) for each in original.relocations)
    repeated: Counter[tuple[object, ...]] = Counter()
    in_code = [
        each for each in original.relocations if any(each.address in at for at in original.code_ranges)
    ]
    for claim in manifest.kernels if in_code else ():
        for relocation in in_code:
            index = bisect_right(claim.originals, relocation.address) - 1
            offset = relocation.address - claim.originals[index]
            if index >= 0 and offset < claim.afters[index] - claim.places[index]:
                repeated[_meaning(relocation, claim.places[index] + offset)] += 1
    found = Counter(_meaning(each, each.address) for each in patched.relocations)
    if kept - found or found - kept - repeated:
        yield Problem(ValidationCheck.UNTOUCHED, "A dynamic relocation was added, dropped or changed.")
    elif repeated - found:
        yield Problem(
            ValidationCheck.ADDRESSES, "A copied instruction lacks the relocation that fills in its literal."
        )


def _meaning(relocation: Relocation, address: int) -> tuple[object, ...]:
    symbol = relocation.symbol
    return address, relocation.type, relocation.addend, symbol and (symbol.name, symbol.address)

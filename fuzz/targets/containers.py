"""Fuzzes the readers of files: only typed errors come out, and a rebuilt bundle holds what it held."""

from __future__ import annotations

import io
import zipfile
from contextlib import suppress
from dataclasses import replace
from random import Random

from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObject, CodeObjectError, bundles, elf
from cdna.codeobject.compression import ZLIB, ZSTD, Compression, write_compressed
from cdna.codeobject.containers import Container, ContainerKind, load_bytes
from cdna.codeobject.regions import Region
from cdna.toolchain import compile_hip
from fuzz.targets import objects
from fuzz.targets.target import require
from fuzz.targets.values import change_bytes, change_number, overwrite
from quarantine.entry import FailureCase

STAGES = ("recognised", "listed", "read an object")

_PACKINGS = (None, Compression(1, ZLIB), Compression(1, ZSTD), Compression(2, ZSTD), Compression(3, ZSTD))
_OBJECT_CHANGES = (objects.change_elf, objects.change_elf, objects.change_section, objects.change_metadata)
_TABLE_BYTES = 240
_SOURCE = """
__attribute__((device)) int count, *where = &count;
static __attribute__((device)) void put(int *p) { p[1] = *where; }
template <class T> __attribute__((global)) void fill(T *p) { put(p); }
template __attribute__((global)) void fill<int>(int *);
"""


def seeds() -> list[bytes]:
    small, older = (AsmKernel("", args=("ptr",)).build(target).data for target in ("gfx950", "gfx942"))
    contents = {"host-x86_64-unknown-linux-gnu-": b"", "hipv4-amdgcn-amd-amdhsa--gfx950": small}
    contents["hipv4-amdgcn-amd-amdhsa--gfx942:xnack-"] = older
    entries = [bundles.Entry(name, Region.of_bytes(data)) for name, data in contents.items()]
    packed = [_bundle(entries, packing) for packing in _PACKINGS]
    flat = bytes(8) + b"IREE" + len(small).to_bytes(4, "little") + small
    with io.BytesIO() as module:
        with zipfile.ZipFile(module, "w") as archive:
            archive.writestr(zipfile.ZipInfo("f_rocm_hsaco_fb.fb"), flat)
        zipped = module.getvalue()
    header = elf.Header._make(elf.HEADER.unpack_from(small))._replace(e_shoff=0, e_shnum=0, e_shstrndx=0)
    compiled = [compile_hip(_SOURCE, flags=[flag]).data for flag in ("-gdwarf-4", "-gdwarf-5")]
    return [
        *packed,
        _host(packed[1:]),
        flat,
        zipped,
        *compiled,
        overwrite(small, 0, elf.HEADER.pack(*header)),
    ]


def _bundle(entries: list[bundles.Entry], packing: Compression | None) -> bytes:
    out = io.BytesIO()
    bundles.write_bundle(out, entries, packing)
    return out.getvalue()


def _host(packed: list[bytes]) -> bytes:
    """The least of an x86-64 library: a header, a section table, its names and `.hip_fatbin`."""
    names = b"\0.hip_fatbin\0"
    fatbin = b"".join(data + bytes(-len(data) % bundles.ALIGNMENT) for data in packed)
    start = elf.HEADER.size + 3 * elf.SECTION.size
    header = elf.HEADER.pack(elf.MAGIC, 2, 1, 1, 0, 0, elf.ET_DYN, 62, 1, 0, 0, 64, 0, 64, 56, 0, 64, 3, 1)
    table = bytes(elf.SECTION.size) + elf.SECTION.pack(0, elf.SHT_STRTAB, 0, 0, start, len(names), 0, 0, 1, 0)
    table += elf.SECTION.pack(1, elf.SHT_PROGBITS, 0, 0, start + len(names), len(fatbin), 0, 0, 1, 0)
    return header + table + names + fatbin


def mutate(data: bytes, chance: Random) -> bytes:
    with suppress(CodeObjectError):
        container = load_bytes(data)
        if container.members and chance.random() < 0.85:
            return _change_inside(container, data, chance)
    # Every format here keeps its tables at its start or at its end.
    size = chance.choice((1, 2, 4, 8))
    offset = chance.randrange(_TABLE_BYTES)
    if chance.random() < 0.3:
        return change_bytes(data, chance)
    return change_number(data, chance.choice((offset - offset % size, len(data) - offset)), size, chance)


def _change_inside(container: Container, data: bytes, chance: Random) -> bytes:
    """A change below a checksum, or to a member."""
    member = chance.choice(container.members)
    changed = chance.choice(_OBJECT_CHANGES)(CodeObject(member.data()), chance)
    if container.bundle is None:
        return changed if container.kind is ContainerKind.OBJECT else data.replace(member.data(), changed)
    entries = [
        replace(each, content=Region.of_bytes(changed)) if each.content is member.content else each
        for each in container.bundle.entries
    ]
    packing = chance.choice(_PACKINGS)
    if packing is None or chance.random() < 0.5:
        return _bundle(entries, packing)
    plain = change_number(
        _bundle(entries, None), chance.randrange(_TABLE_BYTES), chance.choice((1, 8)), chance
    )
    out = io.BytesIO()
    write_compressed(out, [plain], len(plain), packing)
    return out.getvalue()


def unpack(data: bytes) -> FailureCase:
    return FailureCase(data)


def check(case: FailureCase) -> str:
    stage = 0
    with suppress(CodeObjectError):
        container = load_bytes(case.data)
        stage = 1
        for member in container.members:
            with suppress(CodeObjectError):
                code = member.code()
                stage = 2
                _use(code)
        container.pick()
        if container.bundle is not None:
            _rebuild(container)
    return STAGES[stage]


def _use(code: CodeObject) -> None:
    """What has been accepted must then serve every question without an error of any kind."""
    try:
        for function in code.functions:
            require(
                len(code.read(function.address, function.size)) == function.size, "a function can be read"
            )
        for kernel in code.kernels:
            require(code.function_at(kernel.entry), "every kernel is a function")
            require(kernel in code.select([kernel.demangled]), "a kernel is found by its demangled name")
            require(
                code.read(kernel.descriptor_address, 64) == kernel.descriptor.encode(), "descriptors encode"
            )
            code.frames(kernel.entry)
    except CodeObjectError as error:
        require(False, "an object that was accepted can be used", str(error))


def _rebuild(container: Container) -> None:
    out = io.BytesIO()
    container.rebuild(out, {})
    before = [(member.label, member.sha256) for member in container.members]
    try:
        after = [(member.label, member.sha256) for member in load_bytes(out.getvalue()).members]
    except CodeObjectError:
        after = None
    require(after == before, "a rebuilt bundle holds what it held")

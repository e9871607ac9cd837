"""The code that a process has loaded, and the engine's session on each object that it uses."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass, field

from cdna.codeobject import CodeObject, CodeObjectError, Kernel, bundles, kpack, limits
from cdna.codeobject.compression import Inflater
from cdna.codeobject.regions import Region
from cdna.hip.abi import Status
from cdna.hip.runtime import HipError
from cdna.target import target_name
from wavesan.execution.executor import LoadedObject
from wavesan.server.host_binary import MappedFile
from wavesan.server.memory import Buffer

Read = Callable[[int, int], bytes]

_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")  # e_phoff, e_shoff, and each table's entry size and count
_SEGMENT_EXTENT = struct.Struct("<8xQ16xQ")
_SECTION_EXTENT = struct.Struct("<4xI16xQQ")
_SHT_NOBITS = 8
_ELF_MACHINE = 48  # the first byte of e_flags
_GENERIC = "gfx9-4-generic"  # gfx942 and gfx950
_LONGEST_REFERENCE = 8192


@dataclass(eq=False)
class Instance:
    """A module on one device."""

    loaded: LoadedObject
    variables: dict[str, Buffer] = field(default_factory=dict)
    reported_hangs: set[str] = field(default_factory=set)  # kernels whose hang the scheduler has explained


@dataclass(eq=False)
class HipModule:
    """A fat binary is read from the program only when it is first used, since libraries register many."""

    image: int
    code: CodeObject | None = None
    split_index: int | None = None  # of a HIPK wrapper: which of its library's modules it is
    instances: dict[int, Instance] = field(default_factory=dict)


@dataclass(eq=False)
class RtcProgram:
    name: str
    source: str
    headers: dict[str, str]
    lowered: dict[str, str] = field(default_factory=dict)  # each name expression's symbol, once compiled
    log: str = ""
    code: bytes = b""


@dataclass(frozen=True)
class ModuleSymbol:
    """A kernel or a variable."""

    module: HipModule
    name: str


def kernel_of(code: CodeObject, name: str, status: Status) -> Kernel:
    try:
        return code.kernel(name)
    except KeyError:
        raise HipError(status) from None


def best_entry(entries: Iterable[bundles.Entry], target: str, features: Set[str]) -> bundles.Entry | None:
    """A bundle may hold a target several times, with and without features such as xnack."""

    def misfit(entry: bundles.Entry) -> tuple[int, bool, int]:
        needed = set(entry.id.split(":")[1:])
        return len(needed - features), _GENERIC in entry.id, -len(needed)

    return min(
        (entry for entry in entries if entry.target == target or _GENERIC in entry.id),
        key=misfit,
        default=None,
    )


def targets_in(read: Read) -> set[str]:
    """The GPUs that an image was built for, as far as that can be told."""
    with suppress(CodeObjectError, HipError):
        head = read(0, _ELF_MACHINE + 1)
        if bundles.is_bundle(head):
            return {
                each.target
                for each in bundles.read_bundle(Region(read, 0, limits.FILE_BYTES), Inflater()).entries
            }
        return {target_name(head[_ELF_MACHINE])}
    return set()


def _for_target(data: bytes, target: str) -> CodeObject:
    """Generic code is valid on each GPU of its family, so it is relabelled as that GPU's."""
    if len(data) > _ELF_MACHINE + 4 and target_name(data[_ELF_MACHINE]) == _GENERIC:
        machine = next(number for number in range(256) if target_name(number) == target)
        flags = bytes(
            [machine, *data[_ELF_MACHINE + 1 : _ELF_MACHINE + 3], 0]
        )  # the last is the generic version
        data = data[:_ELF_MACHINE] + flags + data[_ELF_MACHINE + 4 :]
    return CodeObject(data)


def read_image(read: Read, target: str, features: Set[str]) -> CodeObject:
    """The target's object in an ELF image or a bundle, neither of which comes with its size."""
    try:
        head = read(0, len(bundles.MAGIC))
        if bundles.is_bundle(head):
            entries = bundles.read_bundle(Region(read, 0, limits.FILE_BYTES), Inflater()).entries
            entry = best_entry(entries, target, features)
            code = _for_target(entry.content.head(entry.content.size), target) if entry else None
        else:
            code = _for_target(read(0, _elf_size(read)) if head.startswith(b"\x7fELF") else head, target)
    except CodeObjectError as error:
        raise HipError(Status.InvalidImage, str(error)) from None
    if code is None or code.target != target:
        raise HipError(Status.NoBinaryForGpu, f"The program has no code for the device, a {target}.")
    return code


def read_split_image(
    read: Read, library: MappedFile, index: int, target: str, features: Set[str]
) -> CodeObject:
    """ROCm's packaging moves a library's code into kpack archives, and leaves a reference in its place."""
    start = read(0, min(library.rest, _LONGEST_REFERENCE))
    if bundles.is_bundle(start):
        return read_image(read, target, features)
    try:
        found = kpack.module_objects(start, library.path, index)
        entries = [bundles.Entry(f"hip-{label.rpartition(' ')[2]}", content) for label, _, content in found]
    except CodeObjectError as error:
        raise HipError(Status.InvalidImage, str(error)) from None
    if entry := best_entry(entries, target, features):
        return read_image(lambda at, size: entry.content.read(at, size, "the object"), target, features)
    raise HipError(Status.NoBinaryForGpu, f"The archives of {library.path.name} have no code for a {target}.")


def _elf_size(read: Read) -> int:
    segments, sections, *shapes = _ELF_TABLES.unpack(read(0, _ELF_TABLES.size))
    segment_size, segment_count, section_size, section_count = shapes
    ends = [segments + segment_size * segment_count, sections + section_size * section_count]
    limits.enforce("size of the code object in bytes", max(ends), limits.OBJECT_BYTES)
    for index in range(segment_count):
        ends.append(sum(_SEGMENT_EXTENT.unpack(read(segments + index * segment_size, _SEGMENT_EXTENT.size))))
    for index in range(section_count):
        kind, start, size = _SECTION_EXTENT.unpack(
            read(sections + index * section_size, _SECTION_EXTENT.size)
        )
        ends.append(0 if kind == _SHT_NOBITS else start + size)
    limits.enforce("size of the code object in bytes", max(ends), limits.OBJECT_BYTES)
    return int(max(ends))

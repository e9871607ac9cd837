"""Any file that holds code objects: a bare one, an offload bundle, a host binary, or an archive."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from cdna.codeobject import bundles, elf, kpack, layout, limits
from cdna.codeobject.code import CodeObject
from cdna.codeobject.compression import Inflater
from cdna.codeobject.errors import Malformed, NoSuchObject, Unsupported
from cdna.codeobject.regions import Region
from cdna.target import TARGETS, target_name

_EM_CUDA = 190
_BITCODE = b"BC\xc0\xde"


class ContainerKind(StrEnum):
    OBJECT = "object"
    BUNDLE = "bundle"
    HOST = "host"
    VMFB = "vmfb"
    KPACK = "kpack"

    @property
    def gives_folder(self) -> bool:
        """Whether its patched objects are written to a folder, and not to a file of the same kind."""
        return self not in (ContainerKind.OBJECT, ContainerKind.BUNDLE)


@dataclass(frozen=True)
class Member:
    """One code object in a file. Its bytes stay on disk until they are asked for."""

    index: int
    label: (
        str  # a bundle entry's id, or an executable's or a library's name, or a place; "" for a bare object
    )
    target: str
    content: Region = field(repr=False, compare=False)

    @property
    def size(self) -> int:
        return self.content.size

    @property
    def supported(self) -> bool:
        return self.target in TARGETS

    @cached_property
    def sha256(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.content.chunks():
            digest.update(chunk)
        return digest.hexdigest()

    def data(self, join: Callable[[Iterator[bytes]], bytes] | None = None) -> bytes:
        """`join` makes one of the chunks, for a caller that wants a mapping."""
        limits.enforce("size of the code object in bytes", self.size, limits.OBJECT_BYTES)
        return join(self.content.chunks()) if join else self.content.head(self.size)

    def code(self, join: Callable[[Iterator[bytes]], bytes] | None = None) -> CodeObject:
        """Reads and checks the object anew; keep the result if you need it twice."""
        data = self.data(join)
        if data[: len(_BITCODE)] == _BITCODE:
            raise Unsupported(f"The entry for {self.target} is LLVM bitcode, not machine code.", self.target)
        code = CodeObject(data)
        if code.target != self.target:
            raise Malformed(f"bundle entry {self.label!r}", f"holds an object for {code.target}")
        return code


@dataclass(frozen=True)
class Container:
    kind: ContainerKind
    members: tuple[Member, ...]  # of all targets
    content: Region = field(repr=False)
    bundle: bundles.Bundle | None = field(default=None, repr=False)  # if the file is one

    def pick(self, target: str | None = None, object_hash: str | None = None) -> tuple[Member, ...]:
        """The members that `--target` and `--object` choose: at least one, all for a supported target.

        With neither, they are those for gfx950, or for gfx942 if there is none. The rest count as skipped.
        Raises Unsupported if the file has none for a supported target, and NoSuchObject on a wrong choice.
        """
        if target is not None and target not in TARGETS:
            raise NoSuchObject(f"The target must be {' or '.join(TARGETS)}, not {target!r}.")
        usable = [member for member in self.members if member.supported]
        if not usable:
            raise self._nothing_usable()
        if target is None and object_hash is None:
            target = next(name for name in TARGETS if any(member.target == name for member in usable))
        chosen = tuple(member for member in usable if target in (None, member.target))
        if not chosen:
            raise NoSuchObject(f"The file has no object for {target}, only for {self._targets()}.")
        if object_hash is None:
            return chosen
        chosen = tuple(member for member in chosen if member.sha256.startswith(object_hash.strip().lower()))
        hashes = {member.sha256 for member in chosen}
        if len(hashes) != 1:
            amount = "More than one" if hashes else "No"
            raise NoSuchObject(
                f"{amount} supported object has a hash that starts with {object_hash!r}; "
                "`patcher inspect` lists them."
            )
        return chosen

    def rebuild(self, out: BinaryIO, replacements: Mapping[int, Region]) -> None:
        """Writes this bundle, compressed as it was, with new contents for the members of those indexes."""
        assert self.bundle is not None, "only a bundle can be rebuilt"
        indexes = iter(range(len(self.members)))
        entries = [
            replace(entry, content=replacements.get(next(indexes), entry.content))
            if _is_device(entry)
            else entry
            for entry in self.bundle.entries
        ]
        bundles.write_bundle(out, entries, self.bundle.compression)

    def _targets(self) -> str:
        return ", ".join(dict.fromkeys(member.target for member in self.members))

    def _nothing_usable(self) -> Unsupported:
        if not self.members:
            what = {
                ContainerKind.HOST: "a host binary with no .hip_fatbin section and no embedded code object",
                ContainerKind.KPACK: "an empty kpack archive",
                ContainerKind.VMFB: "an archive with no HIP executable",
            }
            return Unsupported(f"The file is {what.get(self.kind, 'a bundle with no device code')}.")
        what_for = "The object is" if self.kind is ContainerKind.OBJECT else "The file has only objects"
        message = f"{what_for} for {self._targets()}; only {' and '.join(TARGETS)} are supported."
        return Unsupported(message, self.members[0].target)


def load(path: Path) -> Container:
    """Lists a file's objects without reading them. Raises a CodeObjectError."""
    return _open(Region.of_file(path), path)


def load_bytes(data: bytes) -> Container:
    return _open(Region.of_bytes(data), None)


def _open(file: Region, path: Path | None) -> Container:
    head = file.head(elf.HEADER.size)
    if bundles.is_bundle(head):
        bundle = bundles.read_bundle(file, Inflater())
        return Container(ContainerKind.BUNDLE, _members(_device_entries(bundle)), file, bundle)
    if head.startswith(b"PK\x03\x04") or head[8:12] == b"IREE":
        return Container(ContainerKind.VMFB, _members(_vmfb_entries(file)), file)
    if head.startswith(kpack.MAGIC):
        return Container(ContainerKind.KPACK, _members(kpack.archive_objects(file)), file)
    if head.startswith(b"!<arch>\n"):
        raise Unsupported("The file is a static library; take out its objects with `ar x` first.")
    header = layout.read_header(head)
    if header.e_machine == elf.EM_AMDGPU or header.ei_osabi == elf.ELFOSABI_AMDGPU_HSA:
        return Container(ContainerKind.OBJECT, (Member(0, "", target_name(header.e_flags), file),), file)
    if header.e_machine == _EM_CUDA:
        return Container(ContainerKind.OBJECT, (Member(0, "", "an NVIDIA GPU", file),), file)
    return Container(ContainerKind.HOST, _members(_host_entries(file, header, path)), file)


_Found = Iterator[tuple[str, str, Region]]


def _members(found: _Found) -> tuple[Member, ...]:
    members = tuple(Member(index, *each) for index, each in enumerate(islice(found, limits.OBJECTS + 1)))
    limits.enforce("number of objects", len(members), limits.OBJECTS)
    return members


def _is_device(entry: bundles.Entry) -> bool:
    return not entry.host and entry.content.size > 0


def _device_entries(bundle: bundles.Bundle) -> _Found:
    return ((entry.id, entry.target, entry.content) for entry in bundle.entries if _is_device(entry))


def _host_entries(file: Region, header: elf.Header, path: Path | None) -> _Found:
    from cdna.codeobject.hosts import data_sections, embedded_code  # noqa: PLC0415 (start-up time: it loads zipfile)

    inflater = Inflater()
    sections = list(data_sections(file, header))
    is_split = any(name == kpack.REFERENCE_SECTION for name, _ in sections)
    for name, section in sections:
        if name == kpack.REFERENCE_SECTION:
            yield from kpack.referenced_objects(section, path)
        elif name != ".hip_fatbin":
            for offset, found in embedded_code(section, inflater):
                if isinstance(found, bundles.Bundle):
                    yield from _device_entries(found)
                else:
                    yield f"{name}+{offset:#x}", _target_of(found), found
        elif not is_split:  # splitting leaves only scraps in the section
            for bundle in bundles.read_bundles(section, inflater):
                yield from _device_entries(bundle)


def _target_of(content: Region) -> str:
    return target_name(layout.read_header(content.head(elf.HEADER.size)).e_flags)


def _vmfb_entries(file: Region) -> _Found:
    from cdna.codeobject.hosts import vmfb_objects  # noqa: PLC0415 (start-up time: it loads zipfile)

    for name, content in vmfb_objects(file):
        yield name, _target_of(content), content

"""Reads ROCm's kpack archives, which hold the device code that was split out of host libraries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from struct import Struct
from typing import Annotated, TypeVar

import msgspec

from cdna.codeobject import limits
from cdna.codeobject.errors import Malformed, Unsupported
from cdna.codeobject.regions import Region

MAGIC = b"KPAK"
REFERENCE_SECTION = ".rocm_kpack_ref"  # of a host library, which names its archives there

_HEADER = Struct("<4sIQ")  # the magic, the version, and the offset of the table of contents
_LENGTH = Struct("<I")
_FRAME_HEADER_BYTES = 18
_ANY_TARGET = "@GFXARCH@"

_Size = Annotated[int, msgspec.Meta(ge=0)]
_Found = Iterator[tuple[str, str, Region]]
T = TypeVar("T")


class _Entry(msgspec.Struct):
    ordinal: _Size


class _Blob(msgspec.Struct):
    offset: _Size
    size: _Size


class _Contents(msgspec.Struct):
    toc: dict[str, dict[str, _Entry]]  # by the library, such as "lib/librocrand.so.1#0", and by target
    compression_scheme: str = "none"
    blobs: list[_Blob] = []
    zstd_offset: _Size = 0
    zstd_size: _Size = 0


class _Reference(msgspec.Struct):
    kernel_name: str  # the library's name in the archives
    kpack_search_paths: list[str]


def archive_objects(file: Region) -> _Found:
    """Each code object, with a label and its target. The label is its library's name and its target id."""
    _, version, offset = _HEADER.unpack(file.read(0, _HEADER.size, "the kpack header"))
    if version != 1:
        raise Unsupported(f"The kpack archive has version {version}; only 1 is supported.")
    field = "the kpack table of contents"
    contents = _decode(file.part(offset, max(0, file.size - offset), field), _Contents, field)
    if contents.compression_scheme == "none":
        stored = [file.part(each.offset, each.size, "a kpack blob") for each in contents.blobs]
    elif contents.compression_scheme == "zstd-per-kernel":
        stored = list(_frames(file.part(contents.zstd_offset, contents.zstd_size, "zstd_offset")))
    else:
        raise Unsupported(
            f"The kpack archive is compressed in an unknown way ({contents.compression_scheme!r})."
        )
    for library, targets in contents.toc.items():
        for target, entry in targets.items():
            if entry.ordinal >= len(stored):
                raise Malformed(f"the ordinal of {library!r}", "names no blob")
            target_id = target.removeprefix("amdgcn-amd-amdhsa--")
            yield f"{library} {target_id}", target_id.partition(":")[0], stored[entry.ordinal]


def referenced_objects(section: Region, library: Path | None) -> _Found:
    """A split library's objects, from the archives that it names relative to itself."""
    reference = _decode(section, _Reference, f"section {REFERENCE_SECTION!r}")
    paths = reference.kpack_search_paths
    archives = {path for pattern in paths if library for path in _matching(library.resolve().parent, pattern)}
    if not archives:
        raise Unsupported(
            f"The library's device code is in a kpack archive, which is not at {' or '.join(paths)!r} "
            "beside it; name the archive instead."
        )
    for path in sorted(archives):
        found = archive_objects(Region.of_file(path))
        yield from (
            each for each in found if each[0].rpartition(" ")[0].partition("#")[0] == reference.kernel_name
        )


def module_objects(start: bytes, library: Path, index: int) -> _Found:
    """The objects of one HIPK wrapper. `start` begins with its reference, whose size nothing states."""
    for size in range(len(start) + 1):
        with suppress(Malformed):
            _decode(reference := Region.of_bytes(start[:size]), _Reference, "the reference")
            break
    found = referenced_objects(reference, library)
    return (each for each in found if each[0].rpartition(" ")[0].partition("#")[2] in (str(index), ""))


def _matching(folder: Path, pattern: str) -> Iterator[Path]:
    path = folder / pattern.replace("\0", "")
    before, is_pattern, after = path.name.partition(_ANY_TARGET)
    try:
        candidates = list(path.parent.iterdir())
    except OSError:
        return
    for each in candidates:
        if each.name == before or (is_pattern and each.name.startswith(before) and each.name.endswith(after)):
            yield each.resolve()


def _decode(region: Region, kind: type[T], field: str) -> T:
    limits.enforce(f"size of {field} in bytes", region.size, limits.METADATA_BYTES)
    try:
        return msgspec.msgpack.decode(region.head(region.size), type=kind)
    except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
        raise Malformed(field, f"cannot be read ({error})") from None


def _frames(blob: Region) -> Iterator[Region]:
    """The blob is a count, and then each zstd frame after its length. Gives the frames decompressed."""
    import zstandard  # noqa: PLC0415 (start-up: most files are not compressed)

    field = "a compressed object of the kpack archive"

    @lru_cache(maxsize=1)
    def inflated(frame: Region) -> bytes:
        try:
            return zstandard.ZstdDecompressor().decompress(frame.head(frame.size))
        except zstandard.ZstdError as error:
            raise Malformed(field, f"does not decompress ({error})") from None

    def reader(frame: Region) -> Callable[[int, int], bytes]:
        return lambda offset, size: inflated(frame)[offset : offset + size]

    [count] = _LENGTH.unpack(blob.read(0, _LENGTH.size, field))
    limits.enforce("number of objects", count, limits.OBJECTS)
    position = _LENGTH.size
    for _ in range(count):
        [length] = _LENGTH.unpack(blob.read(position, _LENGTH.size, field))
        frame = blob.part(position + _LENGTH.size, length, field)
        position += _LENGTH.size + length
        try:
            size = zstandard.frame_content_size(frame.head(_FRAME_HEADER_BYTES))
        except zstandard.ZstdError:
            size = -1
        if size < 0:
            raise Malformed(field, "does not state its size")
        limits.enforce("size of the code object in bytes", size, limits.OBJECT_BYTES)
        yield Region(reader(frame), 0, size)

"""Compressed offload bundles (CCOB), streamed so that memory does not grow with their size."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from struct import Struct
from typing import BinaryIO, cast

from cdna.codeobject import limits
from cdna.codeobject.errors import Malformed, Unsupported
from cdna.codeobject.regions import CHUNK, Region

MAGIC = b"CCOB"
ZLIB, ZSTD = 0, 1

_PREFIX = Struct("<4sHH")
# By version: the total size (not in version 1), the decompressed size, and the start of its MD5.
_SIZES = {1: Struct("<I8s"), 2: Struct("<II8s"), 3: Struct("<QQ8s")}
_LARGEST_WINDOW = 1 << 30
_FIELD = "the compressed bundle"


@dataclass(frozen=True)
class Compression:
    version: int
    method: int


@dataclass(frozen=True, eq=False)
class Compressed:
    compression: Compression
    stored: Region  # with its header; in version 1, all that follows it too
    payload: Region
    size: int
    checksum: bytes


def read_compressed(region: Region) -> Compressed:
    _, version, method = _PREFIX.unpack(region.read(0, _PREFIX.size, "the CCOB header"))
    if version not in _SIZES or method not in (ZLIB, ZSTD):
        raise Unsupported(f"The bundle is compressed in an unknown way (version {version}, method {method}).")
    sizes = _SIZES[version]
    *total, size, checksum = sizes.unpack(region.read(_PREFIX.size, sizes.size, "the CCOB header"))
    stored = region.part(0, total[0], "the total size in the CCOB header") if total else region
    start = _PREFIX.size + sizes.size
    if stored.size < start:
        raise Malformed("the total size in the CCOB header", "is less than the header")
    limits.enforce("decompressed size of the bundle in bytes", size, limits.BUNDLE_BYTES)
    return Compressed(Compression(version, method), stored, stored.rest(start), size, checksum)


class Inflater:
    """Reads inside a file's compressed bundles. It keeps one stream open, so reading in order is linear."""

    def __init__(self) -> None:
        self._bundle: Compressed | None = None
        self._stream: Iterator[bytes] = iter(())
        self._position = 0  # of `_chunk`
        self._chunk = b""
        self._verified: set[Compressed] = set()

    def region(self, bundle: Compressed, *, verified: bool) -> Region:
        """The decompressed bundle. If `verified`, the first read checks all of it against its checksum."""
        return Region(partial(self._fetch, bundle, verified), 0, bundle.size)

    def _fetch(self, bundle: Compressed, verified: bool, offset: int, size: int) -> bytes:
        if verified and bundle not in self._verified:
            _verify(bundle)
            self._verified.add(bundle)
        if bundle is not self._bundle or offset < self._position:
            self._bundle, self._stream, self._position, self._chunk = bundle, _inflate(bundle), 0, b""
        parts = []
        while True:
            parts.append(self._chunk[max(0, offset - self._position) : offset + size - self._position])
            if self._position + len(self._chunk) >= offset + size:
                break
            self._position += len(self._chunk)
            self._chunk = b""
            self._chunk = next(self._stream, b"")
            if not self._chunk:
                break
        return b"".join(parts)


def _verify(bundle: Compressed) -> None:
    digest = hashlib.md5(usedforsecurity=False)
    size = 0
    for chunk in _inflate(bundle):
        digest.update(chunk)
        size += len(chunk)
    if size != bundle.size:
        raise Malformed(_FIELD, f"holds {size:,} bytes, not the {bundle.size:,} that its header states")
    if digest.digest()[:8] != bundle.checksum:
        raise Malformed("the hash in the CCOB header", "does not match the data")


def _inflate(bundle: Compressed) -> Iterator[bytes]:
    """Chunks that are never empty, and never go beyond the stated size."""
    import zstandard  # noqa: PLC0415 (start-up time: few inputs are compressed)

    left = bundle.size
    try:
        for chunk in (
            _unzlib(bundle.payload) if bundle.compression.method == ZLIB else _unzstd(bundle.payload)
        ):
            left -= len(chunk)
            if left < 0:
                raise Malformed(_FIELD, "holds more bytes than its header states")
            if chunk:
                yield chunk
    except (zlib.error, zstandard.ZstdError) as error:
        raise Malformed(_FIELD, f"does not decompress ({error})") from None


def _unzlib(payload: Region) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    for pending in payload.chunks():
        while not stream.eof and (chunk := stream.decompress(pending, CHUNK)):
            pending = stream.unconsumed_tail
            yield chunk
        if stream.eof:
            return


class _Reader:
    def __init__(self, region: Region) -> None:
        self._region = region

    def read(self, size: int) -> bytes:
        data = self._region.head(size)
        self._region = self._region.rest(len(data))
        return data


def _unzstd(payload: Region) -> Iterator[bytes]:
    import zstandard  # noqa: PLC0415 (start-up time: few inputs are compressed)

    decompressor = zstandard.ZstdDecompressor(max_window_size=_LARGEST_WINDOW)
    return decompressor.read_to_iter(cast(BinaryIO, _Reader(payload)), write_size=CHUNK // 8)


def write_compressed(out: BinaryIO, chunks: Iterable[bytes], size: int, like: Compression) -> None:
    """Keeps the version and the method, since a runtime may know no others, unless the size outgrows them."""
    import zstandard  # noqa: PLC0415 (start-up time: few inputs are compressed)

    version = like.version if size < 1 << 31 else 3
    start = out.tell()
    out.write(bytes(_PREFIX.size + _SIZES[version].size))
    digest = hashlib.md5(usedforsecurity=False)
    # Objects for different targets resemble each other, at distances that the default window does not span.
    tuning = zstandard.ZstdCompressionParameters.from_level(
        3, source_size=size, enable_ldm=True, window_log=27
    )
    zstd = zstandard.ZstdCompressor(compression_params=tuning)
    stream = zlib.compressobj() if like.method == ZLIB else zstd.compressobj(size)
    for chunk in chunks:
        digest.update(chunk)
        out.write(stream.compress(chunk))
    out.write(stream.flush())
    end = out.tell()
    total = (end - start,) if version > 1 else ()
    out.seek(start)
    out.write(
        _PREFIX.pack(MAGIC, version, like.method) + _SIZES[version].pack(*total, size, digest.digest()[:8])
    )
    out.seek(end)

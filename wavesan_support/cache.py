"""The disk cache: results that can be made again, kept between runs under one cap on their total size.

Any number of processes may share it without locks. An entry appears by one rename and carries a checksum,
so a reader gets all of it or a miss. A cache that cannot be read or written only costs time.
"""

import hashlib
import os
from contextlib import suppress
from enum import StrEnum
from pathlib import Path

from wavesan_support.files import write_atomically

CAP_BYTES = 2 << 30
_BLOCK_BYTES = 4096  # the least that a file takes on disk
_CHECKSUM_BYTES = 32


def cache_folder(topic: str) -> Path:
    """A folder under `$WAVESAN_CACHE`, or else under the XDG cache folder. It may not exist yet."""
    if chosen := os.environ.get("WAVESAN_CACHE"):
        return Path(chosen) / topic
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "wavesan" / topic


class DiskCache(StrEnum):
    """The folders that share the cap. Nothing outside them is ever evicted."""

    NATIVE = "native"  # host code compiled by LLVM
    HANDLERS = "handlers"  # which native objects hold which of the emulator's handlers
    TOOLCHAIN = "toolchain"  # code objects compiled by clang
    SOURCES = "sources"  # source text that those objects' line tables point to
    PATCHED = "patched"  # validated results of the patcher
    IMPORTS = "imports"  # the files that a module imports

    def fetch(self, key: str) -> bytes | None:
        path = cache_folder(self) / key
        try:
            with path.open("rb", buffering=0) as file:
                checksum, data = file.read(_CHECKSUM_BYTES), file.readall()
        except OSError:
            return None
        _mark_used(path)
        return data if checksum == hashlib.sha256(data).digest() else None

    def keep(self, key: str, data: bytes) -> None:
        if len(data) <= CAP_BYTES // 2:  # a larger entry would push out nearly everything else
            with suppress(OSError):
                _write(cache_folder(self) / key, hashlib.sha256(data).digest() + data)

    def as_file(self, name: str, data: bytes) -> Path:
        """A plain file with this name and these contents, for other programs to read. Raises OSError."""
        path = cache_folder(self) / hashlib.sha256(data).hexdigest()[:32] / name
        _mark_used(path)
        with suppress(OSError):
            if path.read_bytes() == data:
                return path
        _write(path, data)
        return path


def _mark_used(path: Path) -> None:
    with suppress(OSError):
        os.utime(path)


def _write(path: Path, data: bytes) -> None:
    write_atomically(path, data)
    # Listing the cache is slow, so it happens at random, on average once for each 1/64 of the cap written.
    if int.from_bytes(os.urandom(8)) % (CAP_BYTES // 64) < len(data) + _BLOCK_BYTES:
        _evict()


def _evict() -> None:
    """Removes the least recently used files until the rest fit the cap.

    Processes that evict at the same time count from the newest file, so they choose the same old ones.
    """
    files = []
    for cache in DiskCache:
        for path in cache_folder(cache).rglob("*"):
            with suppress(OSError):
                if path.is_file():
                    files.append((path.stat(), path, cache))
    total = 0
    for status, path, cache in sorted(files, key=lambda each: -each[0].st_mtime_ns):
        total += status.st_size + -status.st_size % _BLOCK_BYTES
        with suppress(OSError):
            if total > CAP_BYTES and path.stat().st_mtime_ns == status.st_mtime_ns:
                path.unlink()
                if path.parent != cache_folder(cache):
                    path.parent.rmdir()

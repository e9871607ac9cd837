"""Validated results on disk, by the input, the request and the version of the code that made them."""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import msgspec

from patcher.outcome import KernelOutcome, Outcome, PatchRequest, Result
from wavesan_support.cache import cache_folder
from wavesan_support.files import write_atomically

_CAP = 1 << 30
_ROOT = Path(__file__).parent.parent
_OURS = ("patcher", "cdna/codeobject", "cdna/isa", "cdna/flow")
_IMPORTED = time.time_ns()

_Record = tuple[Outcome, str, tuple[KernelOutcome, ...], bytes]


def key(data: bytes, request: PatchRequest) -> str | None:
    """None if the source files cannot vouch for the code that is running. The engine must be a value."""
    module = sys.modules[type(request.engine).__module__.partition(".")[0]]
    places = getattr(module, "__path__", None) or [getattr(module, "__file__", None)]
    if None in places:
        return None
    folders = sorted({*map(str, places), *(str(_ROOT / each) for each in _OURS)})
    files = sorted(file for folder in folders for file in _files(folder))
    if any(_IMPORTED < changed <= time.time_ns() for _, _, changed in files):
        return None
    digest = hashlib.sha256(data)
    digest.update(pickle.dumps((replace(request, seconds=None), len(data))) + repr(files).encode())
    return digest.hexdigest()


def _files(place: str) -> Iterator[tuple[str, int, int]]:
    try:
        with os.scandir(place) as entries:
            paths = [entry.path for entry in entries if entry.name != "__pycache__"]
    except NotADirectoryError:
        status = Path(place).stat()
        yield place, status.st_size, status.st_mtime_ns
    except OSError:
        return
    else:
        for path in paths:
            yield from _files(path)


def fetch(name: str) -> Result | None:
    path = cache_folder("patched") / name
    try:
        stored = memoryview(path.read_bytes())
        if stored[:32] != hashlib.sha256(stored[32:]).digest():
            return None
        outcome, reason, kernels, data = msgspec.msgpack.decode(stored[32:], type=_Record)
    except (OSError, msgspec.MsgspecError):
        return None
    with suppress(OSError):
        path.touch()
    return Result(outcome, reason, kernels, data=data)


def keep(name: str, result: Result) -> None:
    """Stores a committed result, and drops those unused for longest once the cache outgrows its cap."""
    body = msgspec.msgpack.encode((result.outcome, result.reason, result.kernels, result.data))
    folder = cache_folder("patched")
    with suppress(OSError):  # without a cache, patching is only slower
        write_atomically(folder / name, hashlib.sha256(body).digest() + body)
        # Listing a large cache costs more than patching a small object, so it is done now and then.
        if len(body) < _CAP // 1024 and not name.startswith("00"):
            return
        total = 0
        for path in sorted(folder.iterdir(), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > _CAP:
                path.unlink()

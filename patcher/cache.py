"""Caches validated results by the input, the request and the source of the code that made them."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from dataclasses import replace
from types import FunctionType
from typing import Any

import msgspec

from patcher.outcome import KernelOutcome, Outcome, PatchRequest, Result
from wavesan_support.cache import DiskCache
from wavesan_support.sources import hash_sources

_Record = tuple[Outcome, str, tuple[KernelOutcome, ...], bytes]


def key(data: bytes, request: PatchRequest) -> str | None:
    """None if the source files may differ from the code that is running. The engine must be a value."""
    modules = {"patcher.worker"}

    class Pickler(pickle.Pickler):
        """Notes the module of every class and function that the request holds."""

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, type | FunctionType):
                modules.add(value.__module__)
            return NotImplemented

    pickled = io.BytesIO()
    Pickler(pickled).dump((replace(request, seconds=None), len(data)))
    sources = hash_sources(*(name for name in modules if name.split(".")[0] not in sys.stdlib_module_names))
    digest = hashlib.sha256(data)
    digest.update(pickled.getvalue() + sources.digest.encode())
    return digest.hexdigest() if sources.is_current else None


def fetch(name: str) -> Result | None:
    if stored := DiskCache.PATCHED.fetch(name):
        outcome, reason, kernels, data = msgspec.msgpack.decode(stored, type=_Record)
        return Result(outcome, reason, kernels, data=data)
    return None


def keep(name: str, result: Result) -> None:
    record = (result.outcome, result.reason, result.kernels, result.data)
    DiskCache.PATCHED.keep(name, msgspec.msgpack.encode(record))

"""Compiles sets of functions, keeps the objects on disk, and makes them callable."""

from __future__ import annotations

import ctypes
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from cdna.native.builder import IrModule
from cdna.native.host import SCALARS, PointerArgument
from cdna.native.machine import machine
from cdna.native.types import Number
from wavesan_support.cache import DiskCache
from wavesan_support.sources import hash_sources

Functions = Mapping[str, Any]
Exports = dict[str, list[str]]  # for each function: its symbol, its result's type, its parameters' types

_PLACEHOLDER = "\0"  # in symbols, until the hash of the code is known
_hash_sources = cache(hash_sources)
_listener: ContextVar[Callable[[], None] | None] = ContextVar("listener", default=None)


class Library:
    """Native functions, by name."""

    def __init__(self, code: bytes, exports: Exports) -> None:
        addresses = machine().link(code, [symbol for symbol, *_ in exports.values()])
        self._addresses = dict(zip(exports, addresses, strict=True))
        self._exports = exports
        self._callables: dict[str, Callable[..., Any]] = {}

    def address(self, name: str) -> int:
        return self._addresses[name]

    def __getitem__(self, name: str) -> Callable[..., Any]:
        if name not in self._callables:
            _, result, *parameters = self._exports[name]
            call: Any = ctypes.CFUNCTYPE(None)(self._addresses[name])
            call.restype = ctypes.c_uint64 if result == "pointer" else SCALARS.get(result)
            call.argtypes = [PointerArgument if each == "pointer" else SCALARS[each] for each in parameters]
            self._callables[name] = call
        return self._callables[name]


@contextmanager
def on_compile(callback: Callable[[], None]) -> Iterator[None]:
    """Inside this block, `callback` is called before each library that the cache lacks is compiled."""
    token = _listener.set(callback)
    try:
        yield
    finally:
        _listener.reset(token)


def load_library(
    name: str, functions: Functions | Callable[[], Functions], sources: Sequence[str] = ()
) -> Library:
    """The compiled functions. Their code must depend only on `name` and on the source of some modules.

    Those are the modules that define `functions`, any further modules or packages in `sources`, and all
    that they import.
    """
    makers = [functions] if callable(functions) else [each.body for each in functions.values()]
    with machine().lock:
        source = _hash_sources(__package__, *sources, *sorted({each.__module__ for each in makers}))
        key = _digest(f"{name} {source.digest}") if source.is_current else None
        entry = _fetch(key) if key else None
        if entry is None:
            entry = _build(name, functions() if callable(functions) else functions)
            if key:
                _keep(key, *entry)
        return Library(*entry)


def _build(name: str, functions: Functions) -> tuple[bytes, Exports]:
    module = IrModule()
    for index, target in enumerate(functions.values()):
        target.define(module, f'@"{target.body.__name__}.{index}.{_PLACEHOLDER}"')
    key = _digest(f"{_hash_sources(machine.__module__).digest} {module.text()}")
    exports: Exports = {}
    for index, (export, target) in enumerate(functions.items()):
        parameters, result = target.signature
        types = [
            repr(of) if isinstance(of, Number | None) else "pointer" for of in (result, *parameters.values())
        ]
        exports[export] = [f"{target.body.__name__}.{index}.{key}", *types]
    if entry := _fetch(key):
        return entry[0], exports
    if listener := _listener.get():
        listener()
    code = machine().compile(name, module.text().replace(_PLACEHOLDER, key))
    _keep(key, code, {})
    return code, exports


def _digest(text: str) -> str:
    return hashlib.sha256(f"{machine().identity} {text}".encode()).hexdigest()[:32]


def _fetch(key: str) -> tuple[bytes, Exports] | None:
    exports, _, code = (DiskCache.NATIVE.fetch(key) or b"").partition(b"\n")
    return (code, json.loads(exports)) if exports else None


def _keep(key: str, code: bytes, exports: Exports) -> None:
    DiskCache.NATIVE.keep(key, json.dumps(exports).encode() + b"\n" + code)

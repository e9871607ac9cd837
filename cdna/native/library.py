"""Compiles sets of functions, keeps the objects on disk, and makes them callable."""

from __future__ import annotations

import ctypes
import hashlib
import importlib.util
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from typing import Any

from cdna.native.builder import IrModule
from cdna.native.host import SCALARS, PointerArgument
from cdna.native.machine import machine
from cdna.native.types import Number
from wavesan_support.cache import cache_folder

Functions = Mapping[str, Any]
Exports = dict[str, list[str]]  # for each function: its symbol, its result's type, its parameters' types

# A file changed after this moment may differ from the module that Python has loaded.
_STARTED = time.time() - 10
_PLACEHOLDER = "\0"  # in symbols, until the hash of the code is known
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
    name: str, functions: Functions | Callable[[], Functions], sources: Sequence[str]
) -> Library:
    """The compiled functions. `name` and the modules or packages in `sources` must determine their code."""
    with machine().lock:
        prints = [_fingerprint(source) for source in (__package__, *sources)]
        key = None if None in prints else _digest(f"{name} {prints}")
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
    key = _digest(f"{_fingerprint(machine.__module__)} {module.text()}")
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


@cache
def _fingerprint(source: str) -> str | None:
    """A hash of a module's or a package's files; None if they cannot vouch for the loaded code."""
    spec = getattr(sys.modules.get(source), "__spec__", None)
    if spec is None and source not in sys.modules:
        spec = importlib.util.find_spec(source)
    if spec is None or spec.origin is None:
        return None
    origin = Path(spec.origin)
    files = sorted(origin.parent.rglob("*")) if spec.submodule_search_locations else [origin]
    total = hashlib.sha256()
    for file in files:
        if "__pycache__" not in file.parts and file.is_file():
            if _STARTED < file.stat().st_mtime < time.time():
                return None
            total.update(file.read_bytes())
    return total.hexdigest()


def _fetch(key: str) -> tuple[bytes, Exports] | None:
    try:
        checksum, _, rest = (cache_folder("native") / key).read_bytes().partition(b"\n")
    except OSError:
        return None
    if checksum != hashlib.sha256(rest).hexdigest().encode():
        return None
    exports, _, code = rest.partition(b"\n")
    return code, json.loads(exports)


def _keep(key: str, code: bytes, exports: Exports) -> None:
    rest = json.dumps(exports).encode() + b"\n" + code
    with suppress(OSError):  # a cache that cannot be written only costs time
        folder = cache_folder("native")
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(rest).hexdigest().encode() + b"\n" + rest)
        Path(file.name).replace(folder / key)

"""Hashes the source of some modules and of all that they import, as a key for what that code produces."""

import hashlib
import importlib.util
import json
import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from wavesan_support.cache import DiskCache

PACKAGES = ("wavesan_support", "quarantine", "cdna", "patcher", "engines", "wavesan", "fuzz")

# A file changed after this moment may differ from the module that Python has loaded.
_STARTED = time.time_ns() - 10 * 10**9
# A pattern is many times faster than a parser. It may also match in a string, which only adds a file.
_IMPORT = r"(?:\bfrom +([\w.]+) +)?\bimport +(\([^)]*\)|.*)"


class SourceHash(NamedTuple):
    digest: str  # depends on the files' contents, and not on where they are
    is_current: bool  # whether those files are surely the code that this process runs


def hash_sources(*modules: str) -> SourceHash:
    """Covers the modules, every module of a package among them, and the data files beside them.

    Imports are followed through wavesan and through the given modules' own top-level packages, including
    those inside functions. The list of files is cached, so a later call costs one `stat` for each.
    """
    roots = {name: _locate(name) for name in sorted(set(modules))}
    key = hashlib.sha256(f"{__file__} {roots}".encode()).hexdigest()[:32]
    digest, newest, stamps = json.loads(DiskCache.IMPORTS.fetch(key) or '["", 0, {}]')
    if not digest or any(_stamp(path) != stamp for path, stamp in stamps.items()):
        digest, newest, stamps = scanned = _scan(list(roots))
        if newest < _STARTED:  # or else a second change within one tick of the clock could go unseen
            DiskCache.IMPORTS.keep(key, json.dumps(scanned).encode())
    return SourceHash(digest, None not in roots.values() and newest < _STARTED)


def _scan(pending: list[str]) -> tuple[str, int, dict[str, list[int]]]:
    """The digest, the time of the last change, and the stamp of each file and folder that was read."""
    followed = {*PACKAGES, *(name.partition(".")[0] for name in pending)}
    pending = [module for name in pending for module in _with_submodules(name)]
    contents: dict[str, bytes] = {}
    stamps: dict[str, list[int]] = {}
    changed = [0]

    def read(name: str, path: Path) -> None:
        stamps[str(path)] = _stamp(path)
        contents[name] = path.read_bytes()
        changed.append(path.stat().st_mtime_ns)

    while pending:
        name = pending.pop()
        if name in contents or name.partition(".")[0] not in followed or not (path := _locate(name)):
            continue
        read(name, path)
        package = name if path.stem == "__init__" else name.rpartition(".")[0]
        pending += _imports(contents[name].decode(errors="replace"), package)
        if package and str(path.parent) not in stamps:
            stamps[str(path.parent)] = _stamp(path.parent)
            for file in path.parent.glob("[!.]*"):
                if file.suffix not in (".py", ".pyc", ".so") and file.is_file():
                    read(f"{package}/{file.name}", file)
    digest = hashlib.sha256()
    for name, data in sorted(contents.items()):
        digest.update(f"{name} {len(data)} ".encode() + data)
    return digest.hexdigest(), max(each for each in changed if each <= time.time_ns()), stamps


def _imports(text: str, package: str) -> Iterator[str]:
    for source, listed in re.findall(_IMPORT, re.sub(r"#.*|\\\n", " ", text)):
        names = re.findall(r"[\w.*]+", re.sub(r"\bas +\w+", "", listed))
        if not source:
            yield from names
        else:
            with suppress(ImportError):  # a relative import that leaves the package
                source = importlib.util.resolve_name(source, package)
            yield from (f"{source}.{name}" if _locate(f"{source}.{name}") else source for name in names)


def _with_submodules(name: str) -> Iterator[str]:
    yield name
    if (path := _locate(name)) and path.stem == "__init__":
        for file in path.parent.rglob("*.py"):
            parts = file.relative_to(path.parent).with_suffix("").parts
            yield ".".join((name, *parts)).removesuffix(".__init__")


def _locate(name: str) -> Path | None:
    """A module's file, found without importing it."""
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
        return Path(file) if file and Path(file).is_file() else None
    top, *rest = name.split(".")
    folders = getattr(sys.modules.get(top), "__path__", ())
    if top and top not in sys.modules:
        folders = getattr(importlib.util.find_spec(top), "submodule_search_locations", None) or ()
    bases = [Path(folder, *rest) for folder in folders]
    files = (file for base in bases for file in (base / "__init__.py", Path(f"{base}.py")))
    return next((file for file in files if file.is_file()), None)


def _stamp(path: str | Path) -> list[int]:
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path for each file would triple the cost of a warm start)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]

"""Finds the native code of handler variants: linked already, in a cached pack, or compiled as a new pack.

A pack is one object file, with all the variants that some kernel needed and no earlier pack held. A
catalogue lists the packs, so each variant is compiled once and a warm start loads only a few files.
"""

import hashlib
import os
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any, NoReturn

from cdna import native
from cdna.emulator.handler import HandlerVariant
from cdna.emulator.installed import installed
from wavesan_support.cache import DiskCache

_WITH_HOOKS = "cdna.emulator.core"

_Pack = tuple[str, ...]  # the keys of its variants, sorted

_loaded: dict[HandlerVariant, int] = {}


class _Stale(Exception):
    """The cache no longer holds a pack that the catalogue lists."""


def load_handlers(variants: Iterable[HandlerVariant]) -> dict[HandlerVariant, int]:
    """The address of each variant's code."""
    wanted = dict.fromkeys(variants)
    families: dict[str, list[HandlerVariant]] = {}
    for variant in wanted:
        if variant not in _loaded:
            package = ".".join(variant.make.__module__.split(".")[:3])
            families.setdefault(package, []).append(variant)
    for package, members in families.items():
        _loaded.update(_packs(package).load(members))
    return {variant: _loaded[variant] for variant in wanted}


def cached_handlers(variants: Collection[HandlerVariant]) -> dict[HandlerVariant, int]:
    """`load_handlers`, for those of some handlers with hooks that need not be compiled."""
    return load_handlers(_packs(_WITH_HOOKS).cached(variants))


class _Packs:
    """The packs of one package. Linked code lasts as long as the process, and so does this."""

    def __init__(self, package: str) -> None:
        self._package = package
        self._addresses: dict[str, int] = {}

    def load(self, variants: list[HandlerVariant]) -> dict[HandlerVariant, int]:
        wanted = {_digest(variant.name): variant for variant in variants}
        if wanted.keys() - self._addresses.keys():
            self._link_cached(set(wanted))
        if lacking := tuple(sorted(wanted.keys() - self._addresses.keys())):
            self._link(lacking, lambda: {key: wanted[key].make(*wanted[key].arguments) for key in lacking})
            self._write_catalogue([*self._read_catalogue(), lacking])
        return {variant: self._addresses[key] for key, variant in wanted.items()}

    def cached(self, variants: Collection[HandlerVariant]) -> list[HandlerVariant]:
        wanted = {_digest(variant.name): variant for variant in variants}
        if wanted.keys() - self._addresses.keys():
            self._link_cached(set(wanted))
        return [variant for key, variant in wanted.items() if key in self._addresses]

    def _link_cached(self, keys: set[str]) -> None:
        packs, stale = self._read_catalogue(), set()
        while packs and (lacking := keys - self._addresses.keys()):
            best = max(packs, key=lambda pack: len(lacking.intersection(pack)))
            if lacking.isdisjoint(best):
                break
            packs.remove(best)
            try:
                self._link(best, _refuse)
            except _Stale:
                stale.add(best)
        if stale:
            self._write_catalogue([pack for pack in self._read_catalogue() if pack not in stale])

    def _link(self, pack: _Pack, functions: Any) -> None:
        name = f"{self._package}.{_digest(' '.join(pack))}"
        if self._package == _WITH_HOOKS:
            library = installed().load_library(name, functions, self._package)
        else:
            library = native.load_library(name, functions, sources=[self._package])
        self._addresses |= {key: library.address(key) for key in pack}

    @property
    def _catalogue(self) -> str:
        # Two installations that shared one would keep dropping each other's packs.
        owner = _digest(f"{__file__} {os.environ.get('WAVESAN_CPU')} {installed().names}")
        return f"{self._package}.{owner}.v2"

    def _read_catalogue(self) -> list[_Pack]:
        text = (DiskCache.HANDLERS.fetch(self._catalogue) or b"").decode()
        return [tuple(line.split()) for line in text.splitlines()]

    def _write_catalogue(self, packs: list[_Pack]) -> None:
        text = "".join(" ".join(pack) + "\n" for pack in dict.fromkeys(packs))
        DiskCache.HANDLERS.keep(self._catalogue, text.encode())


@cache
def _packs(package: str) -> _Packs:
    return _Packs(package)


def _refuse() -> NoReturn:
    raise _Stale


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]

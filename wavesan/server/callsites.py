"""Finds the line of the program that made a call, from its return addresses."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from cdna.codeobject import names
from cdna.codeobject.lines import LineTable
from engines.streams import CallSite
from wavesan.server.host_binary import HostSymbols, file_at, read_symbols

_LARGEST_WITH_LINES = 64 << 20  # pyelftools would take minutes over more


def locate(pid: int, frames: Sequence[int]) -> CallSite:
    """The innermost caller that is the program's own: no launch stub, and no wrapper from HIP's headers."""
    sites = [site for address in frames for site in _sites_at(pid, address - 1)]
    own = (
        site
        for site in sites
        if "__device_stub__" not in site.function and "/include/hip/" not in (site.file or "")
    )
    return next(own, sites[0] if sites else CallSite(frames[0] if frames else 0))


def _sites_at(pid: int, at: int) -> list[CallSite]:
    mapped = file_at(pid, at)
    if mapped is None:
        return []
    path, (symbols, lines) = mapped.path, _read(mapped.path)
    address = symbols.address_of(mapped.offset)
    function = names.demangle(symbols.function_at(address))
    return [
        CallSite(address, names.demangle(frame.function) or function, frame.file, frame.line or None)
        for frame in (lines.frames(address) if lines else ())
    ] or [CallSite(address, f"{function} in {path.name}" if function else path.name)]


@lru_cache(maxsize=16)
def _read(path: Path) -> tuple[HostSymbols, LineTable | None]:
    """A binary that cannot be read only costs the names."""
    symbols = read_symbols(path)
    with suppress(Exception):  # pyelftools raises anything on a damaged file
        if symbols.has_lines and path.stat().st_size <= _LARGEST_WITH_LINES:
            return symbols, LineTable(path.read_bytes())
    return symbols, None

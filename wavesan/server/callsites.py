"""Finds the line of the program that made a call, from its return addresses."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from cdna.codeobject import names
from cdna.codeobject.lines import LineTable
from engines.findings import Access
from engines.locations import is_library_file
from engines.streams import CallSite
from engines.streams.checker import describe_call
from wavesan.server.host_binary import HostSymbols, MappedFile, MappedFiles, read_symbols

# Threads and processes synchronize in ways that HIP never sees, so what one knows, all are taken to know.
HOST = "the host"

_LARGEST_WITH_LINES = 64 << 20  # pyelftools would take minutes over more


@dataclass(frozen=True)
class Origin:
    """The call that asked for something."""

    name: str
    frames: tuple[int, ...]  # return addresses, innermost first
    files: MappedFiles

    def locate(self) -> CallSite:
        """The innermost caller that is the program's own: no launch stub, and no library's wrapper."""
        sites = [site for address in self.frames for site in _sites_in(self.files.at(address - 1))]
        own = [
            site
            for site in sites
            if "__device_stub__" not in site.function and not is_library_file(site.file)
        ]
        with_lines = [site for site in own if site.file]
        return next(iter(with_lines or own or sites), CallSite(self.frames[0] if self.frames else 0))

    def access(self, action: str, actor: str, name: str = "") -> Access:
        return describe_call(self.locate(), name or self.name, action, actor)


def _sites_in(mapped: MappedFile | None) -> list[CallSite]:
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

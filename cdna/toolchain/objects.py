"""Compiles a HIP or assembly file to a code object, cached by what the compiler read."""

from __future__ import annotations

import codecs
import hashlib
import json
import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from cdna.codeobject import CodeObject
from cdna.target import DEFAULT_TARGET
from cdna.toolchain import device_code, sdk, shared_layout
from cdna.toolchain.compiler import (
    PRELUDE,
    SEARCH_VARIABLES,
    Toolchain,
    ToolchainError,
    pinned_toolchain,
    zig,
)
from wavesan_support.cache import DiskCache

HIP_SUFFIXES = (".hip", ".cu", ".cpp", ".cc")
ASSEMBLY_SUFFIXES = (".s", ".S", ".asm")

_CACHE_VERSION = 8
_SECONDS = 600
_HIP_OPTIONS = ("-O2", "-gline-tables-only", "-std=c++20", "-fuse-cuid=none")
_ASSEMBLER_INCLUDE = re.compile(rb'^\s*\.(?:include|incbin)\s+"([^"]+)"', re.MULTILINE)
_NAMED_FILE = re.compile(rb'(?:include(?:_next)?|incbin)\s*\(?\s*["<]([^">\n]+)')
_CONFIGURES = re.compile(
    rf"^\s*#\s*(?:define|undef)\s+{device_code.CONFIGURING_MACRO}\w*(?![\w(])(?<!_H)(?<!_H_)".encode(),
    re.MULTILINE,
)

Defines = Mapping[str, object]


def compile_file(
    source: Path, *, target: str = DEFAULT_TARGET, defines: Defines | None = None, flags: Sequence[str] = ()
) -> CodeObject:
    """Builds a .hip or .s file at -O2, with line tables. `flags` go to clang last, so they override.

    Assembly goes through the C preprocessor if it has `#if`, `#define` or `#include` lines.
    """
    return CodeObject(build(source, target=target, defines=defines, flags=flags))


def compile_hip(
    text: str, *, target: str = DEFAULT_TARGET, defines: Defines | None = None, flags: Sequence[str] = ()
) -> CodeObject:
    """Builds HIP source text, which may include <hip/hip_runtime.h>."""
    return compile_file(_as_file(text, "kernel.hip"), target=target, defines=defines, flags=flags)


def assemble(
    text: str, *, target: str = DEFAULT_TARGET, defines: Defines | None = None, flags: Sequence[str] = ()
) -> CodeObject:
    """Builds a whole assembly file's text. `cdna.asmkernel` writes the boilerplate around a few lines."""
    return compile_file(_as_file(text, "kernel.s"), target=target, defines=defines, flags=flags)


def build(
    source: Path,
    *,
    target: str = DEFAULT_TARGET,
    defines: Defines | None = None,
    flags: Sequence[str] = (),
    toolchain: Toolchain | None = None,
) -> bytes:
    """Like `compile_file`, but gives the linker's output unread, whatever its target or its faults."""
    options = (*(f"-D{name}={_macro(value)}" for name, value in (defines or {}).items()), *flags)
    return _build(source, target, options, toolchain)[0]


def inputs(
    source: Path,
    *,
    target: str = DEFAULT_TARGET,
    flags: Sequence[str] = (),
    toolchain: Toolchain | None = None,
) -> list[Path]:
    """The files that a build of the source reads, apart from those of the pinned toolchain."""
    return [
        Path(path) for path, digest in _build(source, target, tuple(flags), toolchain)[1].items() if digest
    ]


def _build(
    source: Path, target: str, options: tuple[str, ...], toolchain: Toolchain | None
) -> tuple[bytes, dict[str, str | None]]:
    """The object, and the digest of each path that the compiler read or might have: None if it is absent."""
    if source.suffix not in HIP_SUFFIXES + ASSEMBLY_SUFFIXES:
        raise ToolchainError(f"{source} is neither HIP (.hip) nor assembly (.s).")
    try:
        text = source.read_bytes()
    except OSError as error:
        raise ToolchainError(f"Cannot read {source}: {error.strerror}.") from None
    source = source.absolute()
    tools = replace(toolchain or pinned_toolchain(), folder=source.parent, seconds=_SECONDS)
    job = _Job(tools, source, text, target, options)
    head, _, data = (DiskCache.TOOLCHAIN.fetch(job.key()) or b"{}").partition(b"\n")
    files: dict[str, str | None] = json.loads(head)
    if data and all(_file_digest(Path(path)) == digest for path, digest in files.items()):
        return data, files
    try:
        with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
            data, included = job.run(Path(folder))
    except ToolchainError as error:
        raise ToolchainError(f"{source.name} does not build: {error}.", error.log) from None
    files = {str(path): _file_digest(path) for path in sorted(included | job.alternatives(included))}
    DiskCache.TOOLCHAIN.keep(job.key(), json.dumps(files).encode() + b"\n" + data)
    return data, files


def _macro(value: object) -> object:
    return int(value) if isinstance(value, bool) else value


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _as_file(text: str, name: str) -> Path:
    """Keeps source text in the cache, where the object's line table will point."""
    try:
        return DiskCache.SOURCES.as_file(name, text.encode())
    except OSError as error:
        raise ToolchainError(f"Cannot write {error.filename}: {error.strerror}; set WAVESAN_CACHE.") from None


def _contents(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


def _file_digest(path: Path) -> str | None:
    data = _contents(path)
    return None if data is None else _digest(data)


@dataclass(frozen=True)
class _Job:
    tools: Toolchain
    source: Path
    text: bytes
    target: str
    options: tuple[str, ...]

    def key(self) -> str:
        recipe = _CACHE_VERSION, self.tools.identity, str(self.source), self.target, self.options
        return _digest(repr(recipe).encode() + self.text)

    def run(self, work: Path) -> tuple[bytes, set[Path]]:
        """The linked object, and the files that went into it."""
        rules, listing = work / "d", work / "kernel.s"
        # The driver drops -MD from a device-only compilation, so these go straight to the front end.
        front_end = ("-dependency-file", str(rules), "-MT", "object", "-sys-header-deps")
        dependencies = [word for option in front_end for word in ("-Xclang", option)]
        if self.source.suffix in HIP_SUFFIXES:
            self._compile(listing, rules, dependencies)
        else:
            self._assemble(listing, dependencies)
        included = self._make_includes(rules) | self._assembler_includes(listing)
        return listing.with_suffix(".co").read_bytes(), included

    def _compile(self, listing: Path, rules: Path, dependencies: list[str]) -> None:
        flags = device_code.device_flags(self.tools, self.target, self.options)
        options = *_HIP_OPTIONS, *self.options
        rest = *dependencies, *shared_layout.FLAGS, "-S", "-o", str(listing), str(self.source)
        header = device_code.RUNTIME_HEADER
        plain = _CONFIGURES.search(self.text) or any((each / header).exists() for each in self._searched())
        log = device_code.run_with_header(self.tools, None if plain else header, flags, options, *rest)
        if not plain and any(
            _CONFIGURES.search(_contents(each) or b"") for each in self._make_includes(rules)
        ):
            log = device_code.run_with_header(self.tools, None, flags, options, *rest)
        device_code.link_listing(self.tools, listing, log, self.target, self.options)

    def _assemble(self, listing: Path, dependencies: list[str]) -> None:
        listing.write_bytes(self.text.removeprefix(codecs.BOM_UTF8))
        lines = () if re.search(rb"^\s*\.(loc|file)\s", self.text, re.MULTILINE) else ("-g",)
        if re.search(rb"^\s*#(if|ifdef|ifndef|define|include)\b", self.text, re.MULTILINE):
            language = ("-x", "assembler-with-cpp", *dependencies)
        else:
            symbols = (f"-Wa,-defsym,{each[2:]}" for each in self.options if re.fullmatch(r"-D\w+=\d+", each))
            language = ("-x", "assembler", *symbols)
        # The assembler, unlike the compiler, stumbles on a byte order mark.
        marked = self.text.startswith(codecs.BOM_UTF8)
        source = (
            ("-I.", f"-fdebug-prefix-map={listing}={self.source}", str(listing))
            if marked
            else (str(self.source),)
        )
        unlinked = listing.with_suffix(".o")
        assembler = "-target", "amdgcn-amd-amdhsa", f"-mcpu={self.target}", "-c", "-o", str(unlinked)
        self.tools.run("clang", *assembler, *lines, *language, *self.options, *source)
        device_code.link(self.tools, unlinked)

    def _searched(self) -> list[Path]:
        """The user's own folders on the include path."""
        named = re.findall(r"(?:^|\0)-(?:I|iquote|isystem|idirafter)\0?([^\0]+)", "\0".join(self.options))
        for variable in SEARCH_VARIABLES:
            named += os.environ[variable].split(os.pathsep) if os.environ.get(variable) else []
        return [self.source.parent / folder for folder in named]

    def alternatives(self, included: set[Path]) -> set[Path]:
        """Where a new file would shadow one that was included, or answer a `__has_include`."""
        folders = {*self._searched(), *(path.parent for path in included), self.source.parent}
        texts = (_contents(path) or b"" for path in {*included, self.source})
        names = {os.fsdecode(name) for text in texts for name in _NAMED_FILE.findall(text)}
        for folder in folders:  # those that a macro named
            names.update(str(path.relative_to(folder)) for path in included if path.is_relative_to(folder))
        return {folder / name for folder in folders for name in names if not (folder / name).exists()}

    def _make_includes(self, rules: Path) -> set[Path]:
        if not rules.exists() and self.source.suffix in ASSEMBLY_SUFFIXES:
            return set()
        text = rules.read_text(errors="surrogateescape").replace("\\\n", " ").replace("$$", "$")
        words = re.findall(r"(?:\\[ #]|\S)+", text.partition(":")[2])
        paths = {self.source.parent / re.sub(r"\\([ #])", r"\1", word) for word in words}
        # The key covers the toolchain's own files.
        own = tuple(f"{each}/" for each in (sdk.sdk_folder(), zig().parent, PRELUDE.parent, self.tools.rocm))
        return {
            path
            for path in paths
            if not str(path).startswith(own)
            and path.suffix not in (".pch", ".bc")
            and path.name != "precompiled.h"
        }

    def _assembler_includes(self, listing: Path) -> set[Path]:
        folders = [self.source.parent, *self._searched()]
        found: set[Path] = set()
        pending = [listing]
        while pending:
            for name in _ASSEMBLER_INCLUDE.findall(pending.pop().read_bytes()):
                paths = {folder / name.decode(errors="surrogateescape") for folder in folders} - found
                pending.extend(path for path in paths if path.is_file())
                found.update(pending)
        return found

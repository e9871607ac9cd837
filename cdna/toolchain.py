"""Compiles HIP and assembly to code objects with the clang in the ziglang wheel, cached by content."""

from __future__ import annotations

import codecs
import hashlib
import importlib.util
import json
import re
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from cdna.codeobject import DEFAULT_TARGET, CodeObject
from wavesan_support.cache import DiskCache

HIP_SUFFIXES = (".hip", ".cu", ".cpp", ".cc")
ASSEMBLY_SUFFIXES = (".s", ".S", ".asm")
# Holds a small <hip/hip_runtime.h>, so that device code builds without ROCm.
INCLUDE = Path(__file__).parent / "include"

_CACHE_VERSION = 5
_SECONDS = 600
_HIP_FLAGS = ("-x", "hip", "--offload-device-only", "--no-gpu-bundle-output", "-nogpulib", "-nogpuinc")
# In the order in which each header's #include_next expects the others.
_LIBRARY_FOLDERS = (
    *("libcxx/include", "libcxxabi/include", "include"),
    *(
        f"libc/include/{each}"
        for each in ("x86_64-linux-musl", "generic-musl", "x86-linux-any", "any-linux-any")
    ),
)
# What libc++'s build would have written to __config_site.
_LIBCXX_SETTINGS = (
    *(
        "ABI_VERSION=1",
        "ABI_NAMESPACE=__1",
        "PSTL_BACKEND_SERIAL",
        "HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE",
    ),
    *("ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE", "HAS_THREADS", "HAS_MONOTONIC_CLOCK"),
    *("HAS_MUSL_LIBC", "HAS_FILESYSTEM", "HAS_RANDOM_DEVICE", "HAS_LOCALIZATION", "HAS_UNICODE"),
    "HAS_WIDE_CHARACTERS",
)
_ASSEMBLER_INCLUDE = re.compile(rb'^\s*\.(?:include|incbin)\s+"([^"]+)"', re.MULTILINE)

Defines = Mapping[str, object]


class ToolchainError(Exception):
    """The source does not build. The message is the first error; `log` is all that the tool printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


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
    source: Path, *, target: str = DEFAULT_TARGET, defines: Defines | None = None, flags: Sequence[str] = ()
) -> bytes:
    """Like `compile_file`, but gives the linker's output unread, whatever its target or its faults."""
    if source.suffix not in HIP_SUFFIXES + ASSEMBLY_SUFFIXES:
        raise ToolchainError(f"{source} is neither HIP (.hip) nor assembly (.s).")
    try:
        text = source.read_bytes()
    except OSError as error:
        raise ToolchainError(f"Cannot read {source}: {error.strerror}.") from None
    options = (*(f"-D{name}={_macro(value)}" for name, value in (defines or {}).items()), *flags)
    job = _Job(source.absolute(), text, target, options)
    cached = _read_cached(job.key())
    if cached is not None:
        return cached
    with tempfile.TemporaryDirectory(prefix="wavesan-") as folder:
        data, included = job.run(Path(folder))
    with suppress(OSError):  # an included file has gone already
        includes = {str(path): _digest(path.read_bytes()) for path in included}
        DiskCache.TOOLCHAIN.keep(job.key(), json.dumps(includes).encode() + b"\n" + data)
    return data


def zig() -> Path:
    """The program that is clang and ld.lld, by its first argument."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise ToolchainError("Compiling needs the ziglang package; install it with `pip install ziglang`.")
    return Path(spec.origin).with_name("zig")


def _header_flags() -> list[str]:
    """Ours, and the C and C++ libraries that come with zig, so that a build is the same on every host."""
    library = zig().parent / "lib"
    folders = [INCLUDE, *(library / each for each in _LIBRARY_FOLDERS)]
    settings = [f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS]
    return ["-nostdinc", *(f"-isystem{folder}" for folder in folders), *settings]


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


def _read_cached(key: str) -> bytes | None:
    """The stored object, if every file that it includes is unchanged."""
    head, _, data = (DiskCache.TOOLCHAIN.fetch(key) or b"{}").partition(b"\n")
    with suppress(OSError):
        if data and all(_digest(Path(path).read_bytes()) == was for path, was in json.loads(head).items()):
            return data
    return None


@dataclass(frozen=True)
class _Job:
    source: Path
    text: bytes
    target: str
    options: tuple[str, ...]

    def key(self) -> str:
        tool = zig().stat()
        recipe = (_CACHE_VERSION, tool.st_size, tool.st_mtime_ns, str(self.source), self.target, self.options)
        return _digest(repr(recipe).encode() + self.text)

    def run(self, work: Path) -> tuple[bytes, set[Path]]:
        """The linked object, and the files that went into it."""
        rules, listing, unlinked, linked = (
            work / name for name in ("d", "kernel.s", "kernel.o", "kernel.co")
        )
        # The driver drops -MD from a device-only compilation, so these go straight to the front end.
        front_end = ("-dependency-file", str(rules), "-MT", "object", "-sys-header-deps")
        dependencies = [word for option in front_end for word in ("-Xclang", option)]
        assembler = (
            "clang",
            "-target",
            "amdgcn-amd-amdhsa",
            f"-mcpu={self.target}",
            "-c",
            "-o",
            str(unlinked),
        )
        if self.source.suffix in HIP_SUFFIXES:
            self._call(
                *("clang", *_HIP_FLAGS, f"--offload-arch={self.target}", "-O2", "-gline-tables-only"),
                *("-std=c++20", "-fuse-cuid=none", *_header_flags(), *dependencies, *self.options),
                *("-S", "-o", str(listing), str(self.source)),
            )
            versions = [option for option in self.options if option.startswith("-mcode-object-version")]
            self._call(*assembler, *versions, str(listing))
        else:
            listing.write_bytes(self.text.removeprefix(codecs.BOM_UTF8))
            lines = () if re.search(rb"^\s*\.(loc|file)\s", self.text, re.MULTILINE) else ("-g",)
            if re.search(rb"^\s*#(if|ifdef|ifndef|define|include)\b", self.text, re.MULTILINE):
                language = ("-x", "assembler-with-cpp", *dependencies)
            else:
                symbols = (
                    f"-Wa,-defsym,{each[2:]}" for each in self.options if re.fullmatch(r"-D\w+=\d+", each)
                )
                language = ("-x", "assembler", *symbols)
            # The assembler, unlike the compiler, stumbles on a byte order mark.
            marked = self.text.startswith(codecs.BOM_UTF8)
            source = (
                ("-I.", f"-fdebug-prefix-map={listing}={self.source}", str(listing))
                if marked
                else (str(self.source),)
            )
            self._call(*assembler, *lines, *language, *self.options, *source)
        self._call("ld.lld", "-shared", "--no-undefined", "--threads=1", str(unlinked), "-o", str(linked))
        return linked.read_bytes(), self._make_includes(rules) | self._assembler_includes(listing)

    def _make_includes(self, rules: Path) -> set[Path]:
        if not rules.exists() and self.source.suffix in ASSEMBLY_SUFFIXES:
            return set()
        text = rules.read_text(errors="surrogateescape").replace("\\\n", " ").replace("$$", "$")
        words = re.findall(r"(?:\\[ #]|\S)+", text.partition(":")[2])
        return {self.source.parent / re.sub(r"\\([ #])", r"\1", word) for word in words}

    def _assembler_includes(self, listing: Path) -> set[Path]:
        folders = [
            self.source.parent,
            *(self.source.parent / each[2:] for each in self.options if each[:2] == "-I"),
        ]
        found: set[Path] = set()
        pending = [listing]
        while pending:
            for name in _ASSEMBLER_INCLUDE.findall(pending.pop().read_bytes()):
                paths = {folder / name.decode(errors="surrogateescape") for folder in folders} - found
                pending.extend(path for path in paths if path.is_file())
                found.update(pending)
        return found

    def _call(self, *arguments: str) -> None:
        try:
            done = subprocess.run(
                [zig(), *arguments],
                cwd=self.source.parent,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_SECONDS,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ToolchainError(f"{self.source.name} did not build within {_SECONDS} seconds.") from None
        except OSError as error:
            raise ToolchainError(f"Cannot run the compiler: {error.strerror}.") from None
        if done.returncode:
            log = done.stderr.decode(errors="replace")
            errors = [line for line in log.splitlines() if "error:" in line] or [f"exit {done.returncode}"]
            first = errors[0].replace(f"{self.source.parent}/", "").rstrip(".")
            raise ToolchainError(f"{self.source.name} does not build: {first}.", log)

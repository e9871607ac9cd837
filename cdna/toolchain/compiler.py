"""Finds clang, its linker, HIP's headers and the device libraries, and runs them."""

from __future__ import annotations

import hashlib
import importlib.util
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from cdna.toolchain import sdk
from wavesan_support.cache import DiskCache, cache_folder
from wavesan_support.files import staging
from wavesan_support.wheels import WheelUnavailable

PRELUDE = Path(__file__).with_name("prelude.h")
SEARCH_VARIABLES = ("CPATH", "CPLUS_INCLUDE_PATH", "C_INCLUDE_PATH")

# HIP 6.2 needs the first, which clang no longer defines. The second is HIP 7's default.
_HIP_MACROS = ("-D__AMDGCN_WAVEFRONT_SIZE=64", "-DHIP_ENABLE_WARP_SYNC_BUILTINS=", "-D__HIP_PLATFORM_AMD__")
# What libc++'s build would have written to __config_site.
_LIBCXX_SETTINGS = (
    *("ABI_VERSION=1", "ABI_NAMESPACE=__1", "PSTL_BACKEND_SERIAL"),
    *("HARDENING_MODE=_LIBCPP_HARDENING_MODE_NONE", "HAS_THREADS", "HAS_MONOTONIC_CLOCK"),
    *("ASSERTION_SEMANTIC_DEFAULT=_LIBCPP_ASSERTION_SEMANTIC_IGNORE", "HAS_FILESYSTEM"),
    *("HAS_RANDOM_DEVICE", "HAS_LOCALIZATION", "HAS_UNICODE", "HAS_WIDE_CHARACTERS"),
)
_C_FOLDERS = {
    "musl": ("x86_64-linux-musl", "generic-musl", "x86-linux-any", "any-linux-any"),
    "gnu": ("x86-linux-gnu", "generic-glibc", "x86-linux-any", "any-linux-any"),
}
GLIBC_MINOR = 28  # of the glibc that programs are built for on a host with no C++ library


class ToolchainError(Exception):
    """The source does not build. The message is the first error; `log` is all that the tool printed."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = log


def zig() -> Path:
    """The program that is clang and ld.lld, by its first argument."""
    spec = importlib.util.find_spec("ziglang")
    if spec is None or spec.origin is None:
        raise ToolchainError("Compiling needs the ziglang package; install it with `pip install ziglang`.")
    return Path(spec.origin).with_name("zig")


@dataclass(frozen=True)
class Toolchain:
    """An installed ROCm, or else ziglang's clang with the parts in `sdk`."""

    rocm: Path | None = None
    # "musl" or "gnu" for ziglang's own libc++ over that C library, or None for the host's libraries.
    libc: str | None = "musl"
    folder: Path | None = None  # where the tools run
    seconds: float | None = None

    @property
    def identity(self) -> tuple[object, ...]:
        """Changes whenever the same command might give other output."""
        program = self.rocm / "llvm/bin/clang++" if self.rocm else zig()
        status = program.stat()
        parts = sdk.HIP.folder, sdk.CLANG.folder, PRELUDE.read_bytes()
        searched = [os.environ.get(name) for name in SEARCH_VARIABLES]
        return str(program), status.st_size, status.st_mtime_ns, self.libc, *parts, *searched

    def command(self, tool: str) -> list[str]:
        """`tool` is "clang" or "ld.lld"."""
        return [str(self.rocm / "llvm/bin" / tool)] if self.rocm else [str(zig()), tool]

    def run(self, tool: str, *arguments: str) -> str:
        """Gives what the tool wrote to standard error."""
        try:
            done = subprocess.run(
                [*self.command(tool), *arguments],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                timeout=self.seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise ToolchainError(f"it took over {self.seconds:.0f} seconds") from None
        except OSError as error:
            raise ToolchainError(f"the compiler cannot be run ({error.strerror})") from None
        log = done.stdout.decode(errors="replace")
        if not done.returncode:
            return log
        if not self.rocm and sdk.lacks_library(log):
            _fetch(sdk.LIBRARIES)
            return self.run(tool, *arguments)
        errors = [line for line in log.splitlines() if "error:" in line] or [f"exit {done.returncode}"]
        raise ToolchainError(errors[0].replace(f"{self.folder}/", "").rstrip("."), log)

    def hip_flags(self) -> list[str]:
        """For either side of a HIP source."""
        if self.rocm:
            return ["-x", "hip", f"--rocm-path={self.rocm}"]
        wrappers = _fetch(sdk.CLANG) / "include/cuda_wrappers"
        own = ["-x", "hip", "-nogpulib", "-nogpuinc", f"-isystem{wrappers}", "-include", str(PRELUDE)]
        # A lane may pass an unset variable to a shuffle. HIP 7's headers say so, and HIP 6.2's do not.
        own += ["-Xclang", "-no-enable-noundef-analysis"]
        # HIP 6.2 marks its statuses [[nodiscard]], and has literals and templates that clang now warns of.
        return [*own, *self.host_flags(), "-Wno-unused-value", "-Wno-unused-result"]

    def host_flags(self, cplusplus: bool = True) -> list[str]:
        """For plain C or C++, which may include HIP's API."""
        if self.rocm:
            return ["-D__HIP_PLATFORM_AMD__", f"-isystem{self.rocm}/include"]
        clang, library = _fetch(sdk.CLANG), zig().parent / "lib"
        folders = [_fetch(sdk.HIP) / "include", sdk.LIBRARIES.folder / "include"]
        flags = [f"--target=x86_64-linux-{self.libc or 'gnu'}", "-resource-dir", str(clang), *_HIP_MACROS]
        if self.libc:  # in the order in which each header's #include_next expects the others
            folders += [library / "libcxx/include", library / "libcxxabi/include"] * cplusplus
            folders += [
                clang / "include",
                *(library / "libc/include" / name for name in _C_FOLDERS[self.libc]),
            ]
            flags += ["-nostdinc", *(f"-D_LIBCPP_{setting}" for setting in _LIBCXX_SETTINGS)]
            flags.append(
                "-D_LIBCPP_HAS_MUSL_LIBC" if self.libc == "musl" else f"-D__GLIBC_MINOR__={GLIBC_MINOR}"
            )
        return [*flags, *(f"-isystem{folder}" for folder in folders)]

    def device_libraries(self, target: str, options: Sequence[str]) -> list[str]:
        """The flags that link ocml and ockl, which an installed ROCm's clang finds for itself."""
        if self.rocm:
            return []
        folder = _fetch(sdk.HIP) / "lib"
        files = folder / "ocml.bc", folder / "ockl.bc", self._library_settings(target, options)
        return [
            word for file in files for word in ("-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(file))
        ]

    def _library_settings(self, target: str, options: Sequence[str]) -> Path:
        """The constants that ROCm keeps in its oclc_*.bc files."""
        processor = re.match(r"gfx(\d+)([\da-f])([\da-f])\b|gfx(\d+)(?:-(\d))?-generic", target)
        if processor is None:
            raise ToolchainError(f"{target} is not the name of an AMD GPU")
        major, minor, step = int(processor[1] or processor[4]), processor[2] or processor[5], processor[3]
        version = major * 1000 + int(minor or "0", 16) * 100 + int(step or "0", 16)
        fast = "-ffast-math" in options
        wide = major < 10 or "-mwavefrontsize64" in options
        versions = [each.partition("=")[2] for each in options if each.startswith("-mcode-object-version=")]
        constants = {
            # These libraries are older than gfx950, for which they would use a barrier that it lacks.
            "ISA_version": ("i32", 9402 if 9400 <= version < 10000 else version),
            "ABI_version": ("i32", 100 * int(versions[-1]) if versions and versions[-1].isdigit() else 600),
            "wavefrontsize64": ("i8", wide),
            "wavefrontsize_log2": ("i32", 5 + wide),
            "unsafe_math_opt": ("i8", fast or "-funsafe-math-optimizations" in options),
            "finite_only_opt": ("i8", fast or "-ffinite-math-only" in options),
            "correctly_rounded_sqrt32": ("i8", "-fno-hip-fp32-correctly-rounded-divide-sqrt" not in options),
        }
        text = 'target triple = "amdgcn-amd-amdhsa"\n' + "".join(
            f"@__oclc_{name} = linkonce_odr hidden addrspace(4) constant {kind} {int(value)}\n"
            for name, (kind, value) in constants.items()
        )

        def make(file: Path) -> None:
            file.with_suffix(".ll").write_text(text)
            options = "--target=amdgcn-amd-amdhsa", "-nogpulib", "-c", "-emit-llvm", "-o", str(file)
            self.run("clang", *options, str(file.with_suffix(".ll")))

        return self.cached_file(text, ".bc", make)

    def precompiled(self, header: str, flags: Sequence[str]) -> list[str]:
        """Flags that stand for `#include <header>` at the start of a source that is built with `flags`."""

        def make(file: Path) -> None:
            source = DiskCache.SOURCES.as_file("precompiled.h", f"#include <{header}>\n".encode())
            emit = "-Xclang", "-emit-pch", "-Xclang", "-fno-pch-timestamp", "-fpch-instantiate-templates"
            self.run("clang", *flags, *emit, "-S", "-o", str(file), str(source))

        return ["-Xclang", "-include-pch", "-Xclang", str(self.cached_file((header, *flags), ".pch", make))]

    def cached_file(self, key: object, suffix: str, make: Callable[[Path], None]) -> Path:
        """A file in the cache, for the tools to read."""
        folder = cache_folder(DiskCache.TOOLCHAIN).absolute()
        file = folder / (hashlib.sha256(repr((key, self.identity)).encode()).hexdigest() + suffix)
        try:
            if not file.exists():
                folder.mkdir(parents=True, exist_ok=True)
                with staging(folder) as scratch:
                    make(scratch / file.name)
                    (scratch / file.name).replace(file)
            os.utime(file)
        except OSError as error:
            raise ToolchainError(
                f"{folder} cannot be written ({error.strerror}); set WAVESAN_CACHE"
            ) from None
        return file


def _fetch(part: sdk.SdkPart) -> Path:
    try:
        return part.fetch()
    except WheelUnavailable as error:
        raise ToolchainError(str(error).rstrip(".")) from None


def pinned_toolchain() -> Toolchain:
    """It builds the same code on every host."""
    return Toolchain()


def find_toolchain() -> Toolchain:
    """The ROCm that `$ROCM_PATH` names, or the one in its usual place. An empty variable means none."""
    hipcc = shutil.which("hipcc")
    places = [*([Path(hipcc).resolve().parents[1]] if hipcc else []), Path("/opt/rocm")]
    if "ROCM_PATH" in os.environ:
        places = [Path(each).absolute() for each in [os.environ["ROCM_PATH"]] if each]
    for place in places:
        if (place / "llvm/bin/clang++").exists() and (place / "include/hip/hip_runtime.h").exists():
            return replace(pinned_toolchain(), rocm=place)
    return pinned_toolchain()

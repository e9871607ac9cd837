"""Runs the steps of a build: each target's device code, the fat binary, the host code, the link."""

from __future__ import annotations

import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path

from cdna.codeobject import bundles
from cdna.codeobject.regions import Region
from cdna.target import DEFAULT_TARGET
from cdna.toolchain import Toolchain, ToolchainError, device_code, find_toolchain, sdk, shared_layout, zig
from cdna.toolchain.compiler import GLIBC_MINOR
from wavesan.cc import relocatable
from wavesan.cc.flags import Build, Source, parse
from wavesan.cc.rocm_folder import rocm_folder

_GPU_NODES = Path("/sys/class/kfd/kfd/topology/nodes")
# The precompiled header stands for the start of a source, so only the system's headers may come before it.
_STARTS_WITH_RUNTIME = re.compile(
    rb"(?:[ \t]*(?:#\s*include\s*<[\w./]+>|#\s*pragma once|[^#\s]|(?=\n)).*\n)*?"
    rb'\s*#\s*include\s*[<"]hip/hip_runtime\.h'
)


def run(arguments: Sequence[str]) -> int:
    """Gives the exit status. Diagnostics go to standard error, as a compiler's do."""
    try:
        toolchain = replace(find_toolchain(), libc=None if shutil.which("c++") else "gnu")
        if "--print-rocm-path" in arguments:
            print(rocm_folder(toolchain))
            return 0
        with tempfile.TemporaryDirectory(prefix="wavesan-cc-") as folder:
            return _Driver(toolchain, parse(arguments), Path(folder)).run()
    except ToolchainError as error:
        sys.stderr.write(error.log or f"wavesan cc: error: {error}\n")
    except OSError as error:
        print(f"wavesan cc: error: {error.filename}: {error.strerror}", file=sys.stderr)
    return 1


def _local_targets() -> list[str]:
    """This machine's GPUs, as the kernel's driver lists them."""
    found = []
    for file in _GPU_NODES.glob("*/properties"):
        with suppress(OSError):
            for number in map(int, re.findall(r"gfx_target_version ([1-9]\d*)", file.read_text())):
                found.append(f"gfx{number // 10000}{number // 100 % 100:x}{number % 100:x}")
    return found


class _Driver:
    def __init__(self, toolchain: Toolchain, build: Build, scratch: Path) -> None:
        self._tools, self._build, self._scratch, self._serials = toolchain, build, scratch, count()
        named = [[each] if each != "native" else [] for each in build.targets or ["native"]]
        self._targets = list(
            dict.fromkeys(name for each in named for name in each or _local_targets() or [DEFAULT_TARGET])
        )

    def run(self) -> int:
        build = self._build
        if "-v" in build.options or "--version" in build.options:  # CMake looks for this line
            print(
                f"Found HIP installation: {rocm_folder(self._tools)}, version {sdk.HIP_VERSION}",
                file=sys.stderr,
            )
        if not build.has_input:
            return subprocess.call([*self._tools.command("clang"), "-Qunused-arguments", *build.options])
        for source in build.sources:
            if (
                build.output
                and build.output.is_file()  # build systems try a flag on /dev/null, and send the result there
                and source.path.exists()
                and build.output.samefile(source.path)
            ):
                raise ToolchainError(f"the output {build.output} would overwrite an input")
        if build.gives_text:
            return max(map(self._as_text, build.sources), default=1)
        if not (build.compile_only or build.device_only):
            return self._link()
        if build.output and len(build.sources) > 1:
            raise ToolchainError("-o cannot name the output of several sources")
        for source in build.sources:
            if build.device_only:
                objects = self._device_code(source)
                made = self._bundle(objects) if build.bundled else objects[self._targets[0]]
                shutil.copyfile(made, build.output or f"{source.path.stem}.hsaco")
            else:
                self._compile(source, build.output or Path(f"{source.path.stem}.o"))
        return 0

    def _file(self, suffix: str) -> Path:
        return self._scratch / f"{next(self._serials)}{suffix}"

    def _options(self, source: Source) -> list[str]:
        options = [*self._build.options, "-Qunused-arguments"]
        if source.language == "c":
            return [each for each in options if not re.match(r"-std=\w+\+\+", each)]
        if source.language != "hip":
            return options
        identity = hashlib.sha256(repr((source.path.absolute(), options)).encode()).hexdigest()[:16]
        chosen = any(re.match("-cuid=|-fuse-cuid=none", each) for each in options)
        return [*options, *["-fgpu-rdc"] * self._build.relocatable, *[f"-cuid={identity}"] * (not chosen)]

    def _host_flags(self, source: Source) -> list[str]:
        if source.language == "hip":
            return [*self._tools.hip_flags(), "--offload-host-only", f"--offload-arch={self._targets[0]}"]
        return ["-x", source.language, *self._tools.host_flags(cplusplus=source.language != "c")]

    def _header(self, source: Source) -> str | None:
        """The header that may be precompiled for a source."""
        plain = self._build.relocatable or any(
            re.match("-include|-imacros|-v$", each) for each in self._build.options
        )
        if plain or source.language != "hip" or not source.path.is_file():
            return None
        starts = _STARTS_WITH_RUNTIME.match(source.path.read_bytes().replace(b"\r", b""))
        return device_code.RUNTIME_HEADER if starts else None

    def _as_text(self, source: Source) -> int:
        build, options = self._build, self._options(source)
        flags = self._host_flags(source)
        if build.device_only:
            flags = device_code.device_flags(self._tools, self._targets[0], options)
        output = ["-c"] * build.compile_only + (["-o", str(build.output)] if build.output else [])
        return subprocess.call(
            [*self._tools.command("clang"), *flags, *options, *build.host_options, *output, source.path]
        )

    def _device_code(self, source: Source) -> dict[str, Path]:
        """For each target a code object, or with -fgpu-rdc its bitcode."""
        made, options = {}, self._options(source)
        for target in self._targets:
            flags, output = device_code.device_flags(self._tools, target, options), self._file(".s")
            form = ("-c", "-emit-llvm") if self._build.relocatable else ("-S", *shared_layout.FLAGS)
            rest = *form, "-o", str(output), str(source.path)
            log = device_code.run_with_header(self._tools, self._header(source), flags, options, *rest)
            if not self._build.relocatable:
                if self._build.saves_assembly:
                    shutil.copyfile(output, f"{source.path.stem}-hip-amdgcn-amd-amdhsa-{target}.s")
                log = device_code.link_listing(self._tools, output, log, target, options)
            sys.stderr.write(log)
            made[target] = output if self._build.relocatable else output.with_suffix(".co")
        return made

    def _bundle(self, objects: dict[str, Path]) -> Path:
        entries = [bundles.Entry("host-x86_64-unknown-linux-gnu-", Region.of_bytes(b""))]
        for target, file in objects.items():
            entries.append(
                bundles.Entry(f"hipv4-amdgcn-amd-amdhsa--{target}", Region.of_bytes(file.read_bytes()))
            )
        bundle = self._file(".hipfb")
        with bundle.open("wb") as out:
            bundles.write_bundle(out, entries)
        return bundle

    def _compile(self, source: Source, output: Path) -> Path:
        build, embedded = self._build, []
        if source.language == "hip" and not build.host_only:
            objects = self._device_code(source)
            if build.relocatable:
                header = self._file(".h")
                header.write_text(
                    relocatable.carrier({each: file.read_bytes() for each, file in objects.items()})
                )
                embedded = ["-Xclang", "-include", "-Xclang", str(header)]
            else:
                embedded = ["-Xclang", "-fcuda-include-gpubinary", "-Xclang", str(self._bundle(objects))]
        # A list of dependencies must not name a file of the cache.
        precompiled = None if build.host_options else self._header(source)
        rest = *build.host_options, *embedded, "-c", "-o", str(output), str(source.path)
        flags, options = self._host_flags(source), self._options(source)
        sys.stderr.write(device_code.run_with_header(self._tools, precompiled, flags, options, *rest))
        return output

    def _link(self) -> int:
        build = self._build
        words = [
            str(self._compile(each, self._file(".o"))) if isinstance(each, Source) else each
            for each in build.linked
        ]
        if build.relocatable:
            words += self._link_device_code(words)
        output = build.output or Path("a.out")
        if build.archive:
            if output.is_file():
                output.unlink()
            return subprocess.call(
                [zig(), "ar", "rcs", output, *(each for each in words if each.endswith(".o"))]
            )
        linker = (
            ["c++"]
            if shutil.which("c++")
            else [str(zig()), "c++", "-target", f"x86_64-linux-gnu.2.{GLIBC_MINOR}"]
        )
        libraries = rocm_folder(self._tools) / "lib"
        runtime = [
            f"-L{libraries}",
            "-lamdhip64",
            "-pthread",
            *[f"-Wl,-rpath,{libraries}"] * bool(self._tools.rocm),
        ]
        return subprocess.call([*linker, *words, *runtime, "-o", output])

    def _link_device_code(self, words: list[str]) -> list[str]:
        folders = [Path(each[2:]) for each in words if each.startswith("-L")]
        files = [Path(each) for each in words if each.endswith((".o", ".a"))]
        files += [
            folder / f"lib{each[2:]}.a" for each in words if each.startswith("-l") for folder in folders
        ]
        carried, objects = relocatable.Carried(filter(Path.is_file, files)), {}
        levels = [each for each in self._build.options if each.startswith("-O")]
        for target, modules in carried.bitcode.items():
            first, *others = paths = [self._file(".bc") for _ in modules]
            for path, module in zip(paths, modules, strict=True):
                path.write_bytes(module)
            merged = [
                word for each in others for word in ("-Xclang", "-mlink-bitcode-file", "-Xclang", str(each))
            ]
            listing, flags = (
                self._file(".s"),
                ["--target=amdgcn-amd-amdhsa", f"-mcpu={target}", "-nogpulib", *levels],
            )
            flags += ["-mllvm", "-amdgpu-internalize-symbols", *shared_layout.FLAGS, *merged]
            log = self._tools.run("clang", *flags, "-S", "-o", str(listing), str(first))
            sys.stderr.write(device_code.link_listing(self._tools, listing, log, target, self._build.options))
            objects[target] = listing.with_suffix(".co")
        if not objects:
            return []
        assembly, linked = self._file(".s"), str(self._file(".o"))
        assembly.write_text(carried.definitions(self._bundle(objects)))
        self._tools.run("clang", "--target=x86_64-linux-gnu", "-c", str(assembly), "-o", linked)
        return [linked]

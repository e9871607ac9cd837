"""Sorts hipcc's command line into what each step of a build needs."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from cdna.toolchain import ToolchainError

_TAKES_A_VALUE = frozenset(
    (
        *(
            "-o",
            "-x",
            "-I",
            "-D",
            "-U",
            "-L",
            "-l",
            "-z",
            "-u",
            "-T",
            "-MF",
            "-MT",
            "-MQ",
            "-mllvm",
            "-target",
        ),
        *("-include", "-imacros", "-isystem", "-iquote", "-idirafter", "-isysroot", "--sysroot", "-Xclang"),
        *("-Xlinker", "-Xassembler", "-Xpreprocessor", "-Xarch_device", "-Xarch_host", "-Xoffload-linker"),
        *("--offload-arch", "--rocm-path", "--hip-path"),
    )
)
_JOINED = ("-I", "-D", "-U", "-L", "-l", "-x", "-o", "--offload-arch", "--rocm-path", "--hip-path")
_TARGET = re.compile(r"--(?:offload-arch|amdgpu-target|cuda-gpu-arch)=(.*)")
_LINKER = re.compile(
    r"-l|-L|-Wl,|-Xlinker|-[zuT]$|-shared|-static|-rdynamic|-(no-)?pie$|-s$|-fuse-ld|-nostdlib$"
)
_BOTH = re.compile(r"-pthread$|-v$|--sysroot|--coverage")
_HOST = re.compile(r"-M[DFTQP]|-MMD|-Wp,-M|-fsanitize|-fopenmp")
# These choose how hipcc finds its parts, or how it stores its output.
_IGNORED = re.compile(
    r"--hip-link|--(hip|rocm|hip-device-lib|rocm-device-lib)-path|--?(rt|unwind)lib=|--driver-mode"
    r"|--(no-)?offload-(compress|new-driver)|-parallel-jobs|--offload-jobs|-Xoffload-linker|-fno-gpu-rdc"
)
_LANGUAGES = {".hip": "hip", ".cu": "hip", ".cpp": "hip", ".cc": "hip", ".cxx": "hip", ".C": "hip", ".c": "c"}
_LANGUAGES |= {".s": "assembler", ".S": "assembler-with-cpp"}
_TEXT_MODES = ("-E", "-M", "-MM", "-S", "-fsyntax-only", "-emit-llvm", "-###")


@dataclass(frozen=True)
class Source:
    path: Path
    language: str


@dataclass
class Build:
    output: Path | None = None
    targets: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)  # for the compiler, on both sides
    host_options: list[str] = field(default_factory=list)
    linked: list[Source | str] = field(default_factory=list)  # sources, other files and flags, in their order
    compile_only: bool = False
    gives_text: bool = False  # it preprocesses, checks or stops at assembly or LLVM IR
    device_only: bool = False
    host_only: bool = False
    bundled: bool = True
    relocatable: bool = False  # -fgpu-rdc
    archive: bool = False
    saves_assembly: bool = False  # --save-temps

    @property
    def sources(self) -> list[Source]:
        return [each for each in self.linked if isinstance(each, Source)]

    @property
    def has_input(self) -> bool:
        return any(isinstance(each, Source) or not each.startswith("-") for each in self.linked)


def parse(arguments: Sequence[str]) -> Build:
    build, language = Build(), "none"
    appended = (os.environ.get(f"HIPCC_{step}_FLAGS_APPEND", "") for step in ("COMPILE", "LINK"))
    for words in _options([*arguments, *shlex.split(" ".join(appended))]):
        flag = words[0]
        if flag == "-" or not flag.startswith("-"):
            known = _LANGUAGES.get(Path(flag).suffix)
            is_binary = re.search(r"\.(o|a|so[.\d]*)$", flag)
            chosen = known if language == "none" or is_binary else language
            build.linked.append(Source(Path(flag), chosen) if chosen else flag)
        elif flag.startswith("-x"):
            language = "hip" if flag == "-xcu" else flag[2:]
        elif flag.startswith("-o"):
            build.output = Path(flag[2:])
        elif target := _TARGET.fullmatch(flag):
            build.targets += target[1].split(",")
        elif not _IGNORED.match(flag) and not _set_mode(build, flag):
            if _LINKER.match(flag) or _BOTH.match(flag):
                build.linked += words
            if not _LINKER.match(flag):
                (build.host_options if _HOST.match(flag) else build.options).extend(words)
    # hipcc optimizes by default. Line tables change no code, and give every finding its line.
    defaults = ["-O3"] * all(not each.startswith("-O") for each in build.options)
    build.options[:0] = [*defaults, "-gline-tables-only"]
    return build


def _set_mode(build: Build, flag: str) -> bool:
    """Whether the flag is one that only the driver acts on."""
    build.gives_text |= flag in _TEXT_MODES
    match flag.partition("=")[0]:
        case "--save-temps" | "-save-temps":
            build.saves_assembly = True
        case "-c":
            build.compile_only = True
        case "--genco" | "--offload-device-only" | "--cuda-device-only":
            build.device_only = True
        case "--offload-host-only" | "--cuda-host-only":
            build.host_only = True
        case "--no-gpu-bundle-output":
            build.bundled = False
        case "-fgpu-rdc":
            build.relocatable = True
        case "--emit-static-lib":
            build.archive = True
        case _:
            return False
    return True


def _options(arguments: Sequence[str]) -> Iterator[list[str]]:
    """Each option with its value, which is joined to it where clang allows that."""
    words = _expand(arguments)
    for word in words:
        value = next(words, None) if word in _TAKES_A_VALUE else ""
        if value is None:
            raise ToolchainError(f"{word} needs a value")
        if word not in _TAKES_A_VALUE:
            yield [word]
        else:
            yield [word + "=" * word.startswith("--") + value] if word in _JOINED else [word, value]


def _expand(arguments: Sequence[str]) -> Iterator[str]:
    """Build systems put long command lines in response files."""
    for word in arguments:
        if word.startswith("@") and Path(word[1:]).is_file():
            yield from shlex.split(Path(word[1:]).read_text(errors="surrogateescape"))
        else:
            yield word

"""hiprtc, served by the toolchain of `wavesan cc`. Its calls give their own kind of status."""

import re
import struct
from enum import IntEnum
from pathlib import Path, PurePosixPath

from cdna import toolchain
from cdna.codeobject import CodeObject
from wavesan.server.call import U32, Call, Handlers
from wavesan.server.modules import RtcProgram
from wavesan_support.cache import DiskCache

serves = Handlers()

_NAMES = "__wavesan_names"
_TARGET = re.compile(r"--(?:gpu-architecture|offload-arch)=(.*)")


class Result(IntEnum):
    """hiprtcResult, as far as we give it."""

    SUCCESS = 0
    ERROR_INVALID_INPUT = 3
    ERROR_INVALID_PROGRAM = 4
    ERROR_COMPILATION = 6
    ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8
    ERROR_NAME_EXPRESSION_NOT_VALID = 10


def _texts(call: Call, array: int, count: int) -> list[str]:
    return [call.channel.text(each) for each in call.channel.unpack(f"{count}P", array)]


@serves("hiprtcVersion")
def version(call: Call, major: int, minor: int) -> None:
    call.give("i", major, 9)
    call.give("i", minor, 0)


@serves("hiprtcGetErrorString")
def error_text(call: Call, result: U32) -> int:
    known = result in list(Result)
    return call.process.text(f"HIPRTC_{Result(result).name}" if known else "Invalid HIPRTC error code")


@serves("hiprtcCreateProgram")
def create(call: Call, out: int, source: int, name: int, count: U32, headers: int, names: int) -> int:
    if not out or not source or count >> 31:
        return Result.ERROR_INVALID_INPUT
    files = dict(zip(_texts(call, names, count), _texts(call, headers, count), strict=True))
    program = RtcProgram(call.channel.text(name) if name else "", call.channel.text(source), files)
    call.give("P", out, call.process.programs.add(program))
    return Result.SUCCESS


@serves("hiprtcDestroyProgram")
def destroy(call: Call, pointer: int) -> int:
    handle: int = call.channel.unpack("P", pointer)[0] if pointer else 0
    return Result.SUCCESS if call.process.programs.pop(handle, None) else Result.ERROR_INVALID_PROGRAM


@serves("hiprtcAddNameExpression")
def add_name(call: Call, handle: int, expression: int) -> int:
    program = call.process.programs.get(handle)
    if program is None or program.code:
        return Result.ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION if program else Result.ERROR_INVALID_PROGRAM
    program.lowered[call.channel.text(expression)] = ""
    return Result.SUCCESS


@serves("hiprtcCompileProgram")
def compile_program(call: Call, handle: int, count: U32, options: int) -> int:
    program = call.process.programs.get(handle)
    if program is None:
        return Result.ERROR_INVALID_PROGRAM
    try:
        program.code = _build(
            program, _texts(call, options, count), call.process.code.target, call.process.folder.resolve()
        )
    except toolchain.ToolchainError as error:
        program.log = error.log or str(error)
        return Result.ERROR_COMPILATION
    if program.lowered:
        program.lowered = dict(zip(program.lowered, _symbols(CodeObject(program.code)), strict=True))
    return Result.SUCCESS


def _build(program: RtcProgram, options: list[str], target: str, folder: Path) -> bytes:
    flags = ["-O3", "-std=c++17", "-include", "hip/hip_runtime.h"]
    for name, text in program.headers.items():
        parts = PurePosixPath(name).parts
        if not parts or parts[0] == "/" or ".." in parts:
            raise toolchain.ToolchainError(f"A header's name must be a relative path, unlike {name!r}.")
        flags.append(f"-I{DiskCache.SOURCES.as_file(name, _encode(text)).parents[len(parts) - 1]}")
    for before, option in zip(["", *options], options, strict=False):
        if named := _TARGET.fullmatch(option):
            target = named[1]
        elif before == "-I" or (option.startswith("-I") and option != "-I"):
            flags.append(f"-I{folder / option.removeprefix('-I')}")
        elif option != "-I":
            flags.append(option)
    # Naming a template instantiates it, and the relocations of this table then give the symbols.
    addresses = ", ".join(f"(void *)({each})" for each in program.lowered)
    table = f'\nextern "C" {{ __device__ __attribute__((used)) void *{_NAMES}[] = {{{addresses}}}; }}\n'
    name = PurePosixPath(program.name).name or "kernel"
    name += "" if name.endswith(toolchain.HIP_SUFFIXES) else ".hip"
    source = DiskCache.SOURCES.as_file(name, _encode(program.source + table * bool(addresses)))
    return toolchain.build(source, target=target, flags=flags, toolchain=toolchain.find_toolchain())


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def _symbols(code: CodeObject) -> list[str]:
    table = code.symbol(_NAMES)
    assert table is not None
    named = {each.address: each.name for each in code.symbols if each.size}
    found = {
        each.address: each.symbol.name if each.symbol and each.symbol.name else named.get(each.addend, "")
        for each in code.relocations
    }
    return [
        found.get(at, "") for at in range(table.address, table.address + table.size, struct.calcsize("P"))
    ]


@serves("hiprtcGetLoweredName")
def lowered_name(call: Call, handle: int, expression: int, out: int) -> int:
    program = call.process.programs.get(handle)
    if program is None or not (name := program.lowered.get(call.channel.text(expression))):
        return Result.ERROR_NAME_EXPRESSION_NOT_VALID if program else Result.ERROR_INVALID_PROGRAM
    call.give("P", out, call.process.text(name))
    return Result.SUCCESS


@serves("hiprtcGetCode", "hiprtcGetCodeSize", "hiprtcGetProgramLog", "hiprtcGetProgramLogSize")
def output(call: Call, handle: int, out: int) -> int:
    program = call.process.programs.get(handle)
    if program is None or not out:
        return Result.ERROR_INVALID_INPUT if program else Result.ERROR_INVALID_PROGRAM
    data = program.code if "Code" in call.name else _encode(program.log) + b"\0" * bool(program.log)
    call.channel.write(out, struct.pack("N", len(data)) if call.name.endswith("Size") else data)
    return Result.SUCCESS

"""Guesses a first launch from a kernel's metadata, as a command line or as a recipe."""

import os
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

from cdna.codeobject import CodeObject, Kernel, KernelArgument, names
from wavesan.errors import UsageError, counted
from wavesan.execution.input_file import InputFile, is_source
from wavesan.launch import steps, triton_cache
from wavesan.launch.elements import TYPES, ElementType, Family, find_type
from wavesan.launch.layout import describe
from wavesan.launch.lds import needs_dynamic_lds
from wavesan.recipe.job import Job
from wavesan.recipe.model import VERSION
from wavesan.recipe.tomlfile import toml_value
from wavesan.report.wording import printable

_ELEMENTS = 65536
_BLOCK = 256
_LDS = 16384
_SCALAR = 64
_KERNELS_SHOWN = 4
_KERNELS_NAMED = 20
_C_TYPES = {
    "char": "i8", "signed char": "i8", "unsigned char": "u8", "uchar": "u8", "short": "i16",
    "unsigned short": "u16", "ushort": "u16", "unsigned int": "u32", "long": "i64", "long long": "i64",
    "unsigned long": "u64", "unsigned long long": "u64", "ulong": "u64", "_Float16": "f16", "__half": "f16",
    "__bf16": "bf16", "__hip_bfloat16": "bf16", "hip_bfloat16": "bf16", "std::bfloat16_t": "bf16",
}  # fmt: skip


@dataclass(frozen=True)
class _Guess:
    kernel: Kernel
    glob: str
    block: tuple[int, ...]
    lds: int | None
    arguments: list[tuple[KernelArgument, str]]


def no_launch(job: Job, file: InputFile) -> UsageError:
    """Says that a launch is needed, with the arguments of the kernels and a command line for each."""
    found = [
        (source.code, kernel) for source, kernels in file.select(job.recipe.kernels) for kernel in kernels
    ]
    if not found:
        return UsageError(f"{file.path} has no kernels.")
    lines = ["No launch was given; a kernel needs --grid, --block and one --arg for each argument."]
    described = []
    for code, kernel in found[:_KERNELS_SHOWN]:
        guess = _guess(file, code, kernel)
        command = shlex.join(_command(job, file, guess, _ambiguous(found, code, kernel)))
        lines += ["", f"{kernel.demangled} takes {counted(len(guess.arguments), 'argument')}:"]
        lines += [
            f"  {index:2}  {_remark(parameter)}" for index, (parameter, _) in enumerate(guess.arguments)
        ]
        lines += ["Start from this, with your own types and sizes:", f"  {command}"]
        arguments = [
            {"name": each.name, "offset": each.offset, "size": each.size, "kind": each.value_kind}
            for each, _ in guess.arguments
        ]
        described.append({"name": kernel.name, "arguments": arguments, "command": command})
    if rest := found[_KERNELS_SHOWN:]:
        lines += ["", f"--kernel GLOB picks among {counted(len(rest), 'more kernel')}, such as:"]
        lines += [f"  {kernel.demangled[:160]}" for _, kernel in rest[:_KERNELS_NAMED]]
    return UsageError("\n".join(lines), {"kernels": described})


def starter_recipe(job: Job, file: InputFile, folder: Path | None) -> str:
    """A recipe for the first kernel that fits. Its paths lead from `folder`, or else are absolute."""

    def reach(path: Path) -> str:
        return str(path.absolute()) if folder is None else os.path.relpath(path.resolve(), folder.resolve())

    found = [
        (source.code, kernel) for source, kernels in file.select(job.recipe.kernels) for kernel in kernels
    ]
    if not found:
        raise UsageError(f"{file.path} has no kernels.")
    code, kernel = found[0]
    guess = _guess(file, code, kernel)
    keys = {
        "version": VERSION,
        "source" if is_source(file.path) else "object": reach(file.path),
        "object_hash": job.recipe.object_hash or _ambiguous(found, code, kernel),
        "target": job.target,
        "defines": job.recipe.defines,
        "include": [reach(Path(each)) for each in job.recipe.include],
        "expect": {"verdict": "pass", "dispatches": 1},
    }
    lines = ["# A start, from the kernel's metadata: sizes and values are guesses, and so are most types."]
    lines += [f"{key} = {toml_value(value)}" for key, value in keys.items() if value]
    lines += ["", "[[launch]]", f"kernel = {toml_value(guess.glob)}", "grid = [1]  # in workgroups"]
    lines.append(f"block = {toml_value(guess.block)}")
    if guess.lds is not None:
        lines.append(f"lds = {guess.lds}  # dynamic LDS, in bytes")
    arguments = [
        f"  {toml_value(text)},  # {printable(_remark(parameter))}" for parameter, text in guess.arguments
    ]
    lines += ["args = [", *arguments, "]"]
    if others := found[1:]:
        lines += ["", f"# `wavesan init --kernel GLOB` picks among {counted(len(others), 'more kernel')}:"]
        lines += [f"#   {printable(other.demangled[:160])}" for _, other in others[:_KERNELS_NAMED]]
    return "\n".join(lines) + "\n"


def _ambiguous(found: list[tuple[CodeObject, Kernel]], code: CodeObject, kernel: Kernel) -> str:
    """The object's hash, if the kernel's name alone does not pick it."""
    return code.sha256[:12] if sum(other.name == kernel.name for _, other in found) > 1 else ""


def _command(job: Job, file: InputFile, guess: _Guess, object_hash: str) -> list[str]:
    words = ["wavesan", "check", str(file.path)]
    options = [
        *(("-D", define) for define in job.recipe.defines),
        *(("-I", folder) for folder in job.recipe.include),
        ("--target", job.target),
        ("--object", job.recipe.object_hash or object_hash),
        ("--kernel", guess.glob),
        ("--grid", "1"),
        ("--block", ",".join(map(str, guess.block))),
        ("--lds", None if guess.lds is None else str(guess.lds)),
        *(("--arg", text) for _, text in guess.arguments),
    ]
    return words + [word for flag, value in options if value for word in (flag, value)]


def _guess(file: InputFile, code: CodeObject, kernel: Kernel) -> _Guess:
    parameters = kernel.explicit_args
    block: tuple[int, ...] = steps.required_block(kernel) or (min(_BLOCK, steps.largest_block(kernel)),)
    if triton := triton_cache.triton_launch(file.path, kernel):
        block, lds = triton.block[:1], triton.shared
        parameters = parameters[: -triton_cache.EXTRA_ARGUMENTS]
    elif needs_dynamic_lds(code, kernel):
        lds = _LDS
    else:
        lds = None
    declared = _declared_types(kernel)
    if len(declared) != len(parameters):
        declared = [parameter.type_name for parameter in parameters]
    arguments = [
        (each, _argument(each, _element(name))) for each, name in zip(parameters, declared, strict=True)
    ]
    # Hand-written kernels list their padding, which placed arguments leave zero.
    meant = [(each, text) for each, text in arguments if not re.fullmatch(r"_*pad(ding)?_?\d*", each.name)]
    if 0 < len(meant) < len(arguments):
        arguments = [(each, f"{each.offset}:{text}") for each, text in meant]
    short = names.qualified_name(kernel.name)
    return _Guess(kernel, short if code.select([short]) == (kernel,) else kernel.name, block, lds, arguments)


def _declared_types(kernel: Kernel) -> list[str]:
    """The parameter types in a C++ name. HIP's metadata has none."""
    signature = kernel.demangled
    while (flatter := re.sub(r"<[^<>]*>", "", signature)) != signature:
        signature = flatter
    parameters = re.search(r"\(([^()]*)\)$", signature)
    return parameters[1].split(",") if parameters else []


def _element(type_name: str) -> ElementType | None:
    plain = " ".join(re.sub(r"\b(const|volatile|restrict|AS\d)\b|[*&]", " ", type_name).split())
    return find_type(_C_TYPES.get(plain, plain))


def _argument(parameter: KernelArgument, element: ElementType | None) -> str:
    if parameter.pointer:
        return f"{element.name if element else 'f32'}[{_ELEMENTS}]"
    if element is None or element.size() != parameter.size:
        element = TYPES.get(f"i{8 * parameter.size}")
    if element is None:
        return "{0:u8=0}" if parameter.size else "{}"
    small = element.family is Family.FLOAT or parameter.size == 1
    return f"{element.name}={0 if parameter.value_kind != 'by_value' else 1 if small else _SCALAR}"


def _remark(parameter: KernelArgument) -> str:
    name = f"{parameter.name}: " if parameter.name else ""
    return f"{name}{describe(parameter)}, at offset {parameter.offset}"

"""Finds the names and types of a kernel's parameters, which clang leaves out of the code object."""

import re
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from cdna.codeobject import CodeObject, Kernel, names
from wavesan.report.context import source_lines

_LINES_AROUND = 40  # that a declaration may take
_QUALIFIERS = re.compile(r"\b(?:const|volatile|__restrict(?:__)?)\b")
_C_TYPES = {
    "signed char": "i8",
    "char": "i8",
    "unsigned char": "u8",
    "bool": "u8",
    "short": "i16",
    "unsigned short": "u16",
    "int": "i32",
    "unsigned": "u32",
    "unsigned int": "u32",
    "uint": "u32",
    "long": "i64",
    "long long": "i64",
    "unsigned long": "u64",
    "unsigned long long": "u64",
    "size_t": "u64",
    "_Float16": "f16",
    "__half": "f16",
    "__hip_bfloat16": "bf16",
    "hip_bfloat16": "bf16",
}


class Parameter(NamedTuple):
    name: str
    pointee: str  # the type that it points to, in a spelling that `--arg` may know


@lru_cache(maxsize=256)
def parameters(code: CodeObject, kernel: Kernel) -> list[Parameter]:
    """One for each explicit argument. Names come from the source file that the line table points to."""
    arguments = kernel.explicit_args
    declared, mangled = (
        found if len(found) == len(arguments) else []
        for found in (_declared(code, kernel), _listed(kernel.demangled, kernel.demangled.rfind("(")))
    )
    result = []
    for argument, text, kind in zip_longest(arguments, declared, mangled, fillvalue=""):
        parts = re.fullmatch(r"(.*[\s*&>])(\w+)\s*((?:\[\w*\])?)", text.partition("=")[0].strip(), re.DOTALL)
        kind = kind or (parts[1] + "*" * bool(parts[3]) if parts else "")
        pointee = " ".join(_QUALIFIERS.sub("", kind).split()).removesuffix("*").strip()
        name = parts[2] if parts else getattr(argument, "name", "").removesuffix(".coerce")
        result.append(Parameter(name, _C_TYPES.get(pointee, pointee.removesuffix("_t"))))
    return result


def _declared(code: CodeObject, kernel: Kernel) -> list[str]:
    frames = code.frames(kernel.entry)
    if not frames or not frames[-1].file or frames[-1].file.endswith((".py", ".s")):
        return []
    lines = source_lines(frames[-1].file)
    line = frames[-1].line
    before, after = (
        re.sub(r"//.*|/\*[\s\S]*?\*/", "", "\n".join(part) + "\n")
        for part in (lines[max(line - _LINES_AROUND, 0) : line], lines[line : line + _LINES_AROUND])
    )
    name = re.escape(names.qualified_name(kernel.name).rpartition("::")[2])
    starts = [match.end() - 1 for match in re.finditer(rf"\b{name}\s*\(", before)]
    return _listed(before + after, starts[-1]) if starts else []


def _listed(text: str, start: int) -> list[str]:
    """The items of the list whose opening parenthesis is at `start`."""
    items, depth = [""], 0
    for character in text[start + 1 :] if start >= 0 else "":
        depth += (character in "(<[{") - (character in ")>]}")
        if depth < 0:
            return [item.strip() for item in items if item.strip()]
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return []

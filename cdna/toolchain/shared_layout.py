"""Records where clang puts each `__shared__` array, in a section that is not loaded.

clang gives these arrays no symbol and no DWARF location. So the real compile prints its IR just before it
lays them out, and a second, tiny module with the same arrays and the same calls is compiled to ask for their
addresses. The code itself is untouched.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cdna.codeobject.shared_arrays import SECTION
from cdna.toolchain.compiler import Toolchain, ToolchainError
from cdna.toolchain.pointer_sets import GLOBAL, PointerSets

FLAGS = ("-mllvm", "-print-before=amdgpu-lower-module-lds")

_DUMP = re.compile(r"^(?:; )?\*\*\* IR Dump Before .*\n", re.MULTILINE)
_LAST_LINE = re.compile(r".*^(?:!\d+ = |attributes #|}$)[^\n]*\n", re.MULTILINE | re.DOTALL)
_ARRAY = re.compile(
    rf"^({GLOBAL}) = (.*?)addrspace\(3\) global (.*?)(?: undef| poison)?(?:, comdat[^,]*)?(, align \d+)",
    re.MULTILINE,
)
_FUNCTION = re.compile(rf"^define ([^@\n]*)({GLOBAL})\((.*)\{{\n((?:.*\n)*?)}}$", re.MULTILINE)
# The address is moved to s20, and then a comment names the kernel, the array and its size.
_ANSWER = re.compile(r"s_movk?_[bi]32 s20, (\w+)\n(?:(?!.*\bs20\b).*\n)*?\s*; wavesan (\d+) (\d+) (\w+)")


@dataclass
class _Function:
    is_kernel: bool
    mentions: list[str]


def split_log(log: str) -> tuple[str, str]:
    """What clang said to the user, and the module that FLAGS made it print."""
    before, *dumps = _DUMP.split(log)
    module = _LAST_LINE.match(dumps[-1]) if dumps else None
    return (before + dumps[-1][module.end() :], module[0]) if module else (log, "")


def section(toolchain: Toolchain, module: str, processor: Sequence[str], scratch: Path) -> str:
    """Assembly for the section; nothing if the module has no arrays, or their places cannot be found."""
    arrays = {match[1]: match for match in _ARRAY.finditer(module)}
    if not arrays:
        return ""
    sets = PointerSets(module, [(match[2], match[3], match[4]) for match in _FUNCTION.finditer(module)])
    functions = {
        match[2]: _Function("amdgpu_kernel" in match[1], list(dict.fromkeys(re.findall(GLOBAL, match[4]))))
        for match in _FUNCTION.finditer(module)
    }
    kernels = [name for name, function in functions.items() if function.is_kernel]
    reached = {kernel: _reach(functions, kernel) for kernel in kernels}
    if any(name in sets.indirect_callers for names in reached.values() for name in names):
        return ""  # any function may then be called, which changes the layout
    scratch.write_text("".join(_skeleton(module, arrays, functions, reached)))
    try:
        options = "-nogpulib", "-O1", "-Xclang", "-disable-llvm-passes", "-S", "-o", "-"
        listing = toolchain.run("clang", *processor, *options, str(scratch))
    except ToolchainError:
        return ""
    names = list(arrays)
    record: dict[str, dict[str, list[Any]]] = {}
    numbers = {root: number for number, root in enumerate(dict.fromkeys(map(sets.find, names)))}
    for start, index, array, size in _ANSWER.findall(listing):
        kernel, name = kernels[int(index)], names[int(array)]
        if kernel not in record:
            record[kernel] = {"arrays": [], "lines": _lines(sets, reached[kernel], numbers)}
        entry = _plain(name), int(start, 0), int(size, 0), numbers[sets.find(name)], arrays[name][3]
        record[kernel]["arrays"].append(entry)
    text = json.dumps({_plain(kernel): layout for kernel, layout in record.items()}, separators=(",", ":"))
    return f'\n.section {SECTION},"",@progbits\n.ascii {json.dumps(text)}\n'


def _plain(name: str) -> str:
    return name[1:].strip('"')


def _reach(functions: dict[str, _Function], kernel: str) -> list[str]:
    """The functions and globals that a kernel can get to."""
    found = [kernel]
    for name in found:
        found += [
            each for each in (functions[name].mentions if name in functions else ()) if each not in found
        ]
    return found


def _lines(sets: PointerSets, reached: list[str], numbers: dict[str, int]) -> list[tuple[int, int]]:
    accesses = (access for name in reached for access in sets.accesses.get(name, ()))
    return sorted(
        {(line, numbers[root]) for line, value in accesses if (root := sets.find(value)) in numbers}
    )


def _skeleton(
    module: str,
    arrays: dict[str, re.Match[str]],
    functions: dict[str, _Function],
    reached: dict[str, list[str]],
) -> Iterator[str]:
    yield from re.findall(r"^(?:target datalayout|%\S+ = type|%\"[^\"]*\" = type).*\n", module, re.MULTILINE)
    for name, match in arrays.items():
        external = "external" in match[2]
        yield f"{name} = {'external' if external else 'internal'} addrspace(3) global {match[3]}"
        yield f"{'' if external else ' poison'}{match[4]}\n"
    indices, kernels = {name: index for index, name in enumerate(arrays)}, list(reached)
    needed = {name for names in reached.values() if indices.keys() & names for name in names}
    for name, function in functions.items():
        if name not in needed:
            continue
        yield f"define {'amdgpu_kernel' if function.is_kernel else 'internal'} void {name}() {{\n"
        for each in function.mentions:
            if each in arrays:
                yield f"store volatile i8 0, ptr addrspace(3) {each}\n"
            elif each in functions and not functions[each].is_kernel:
                yield f"call void {each}()\n"
        for each in reached.get(name, ()):
            if each in arrays:
                end = f"getelementptr ({arrays[each][3]}, ptr addrspace(3) null, i32 1)"
                question = f'"; wavesan {kernels.index(name)} {indices[each]} $1", "{{s20}},n"'
                yield f"%start{indices[each]} = ptrtoint ptr addrspace(3) {each} to i32\n"
                operands = f"i32 %start{indices[each]}, i32 ptrtoint (ptr addrspace(3) {end} to i32)"
                yield f"call void asm sideeffect {question}({operands})\n"
        yield "ret void\n}\n"

"""Turns an instruction's address into what a finding says about it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import dropwhile

from cdna.codeobject import CodeObject, Kernel, Malformed
from cdna.device import Dim3
from cdna.isa import TARGETS, Instruction, decode
from engines.findings import Access, Frame
from patcher.manifest import Manifest, read_manifest

_LONGEST_INSTRUCTION = 16
_LIBRARY_FILE = re.compile(
    r"include/(hip|c\+\+|cuda_wrappers)/|/__clang_(hip|cuda)_|/libcxx/include/|/device-libs/"
)


def is_library_file(file: str | None) -> bool:
    """Whether it is a header of HIP, clang or C++, so that the line which matters is the caller's."""
    return file is not None and _LIBRARY_FILE.search(file) is not None


@lru_cache(maxsize=4)
def manifest_of(code: CodeObject) -> Manifest | None:
    return read_manifest(code.data)


def instruction_at(code: CodeObject, address: int) -> Instruction | None:
    """None where the object has no code."""
    for span in code.code_ranges:
        if address in span and span.stop - address >= 4:
            try:
                data = code.read(address, min(_LONGEST_INSTRUCTION, span.stop - address))
            except Malformed:
                return None
            return decode(TARGETS[code.target], data)
    return None


def describe(
    code: CodeObject,
    kernel: Kernel,
    address: int,
    action: str = "",
    workgroup: Dim3 | None = None,
    wave: int | None = None,
) -> Access:
    """In a patched object or a mutant, the offset and the line are those of its original."""
    instruction, manifest = instruction_at(code, address), manifest_of(code)
    offset = manifest.original_of(address) if manifest else address
    frames = code.frames(offset)
    frames = tuple(dropwhile(lambda frame: is_library_file(frame.file), frames)) or frames
    return Access(
        kernel=kernel.name,
        offset=offset,
        instruction=instruction.text if instruction else "(outside the code)",
        file=frames[0].file if frames else None,
        line=frames[0].line or None if frames else None,
        inlined_at=tuple(Frame(frame.function, frame.file, frame.line or None) for frame in frames[1:]),
        workgroup=workgroup,
        wave=wave,
        action=action,
    )


def address_of(code: CodeObject, access: Access) -> int:
    """The inverse of `describe`: where an access's instruction lies in a patched or edited object."""
    group = list(instructions_for(code, access.kernel, access.offset))
    return next((at for at, text in group if text == access.instruction), group[0][0])


def instructions_for(code: CodeObject, kernel: str, original: int) -> Iterator[tuple[int, str]]:
    """The address and text of each instruction that stands for one of the original's."""
    manifest = manifest_of(code)
    copy = manifest.kernel(kernel) if manifest else None
    if copy is None or original not in copy.originals:
        yield original, ""
        return
    index = copy.index(original)
    address = copy.starts[index]
    while address < copy.afters[index] and (instruction := instruction_at(code, address)):
        yield address, instruction.text
        address += instruction.size


def mention(access: Access) -> str:
    """An instruction, as a message names it: its mnemonic, and its line or else its address."""
    mnemonic = access.instruction.partition(" ")[0]
    if access.file and access.line:
        return f"the {mnemonic} at {access.file.rpartition('/')[2]}:{access.line}"
    return f"the {mnemonic} at {access.offset:#x}"

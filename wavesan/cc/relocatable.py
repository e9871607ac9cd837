"""`-fgpu-rdc`: device code travels in host objects as bitcode, and is compiled when they are linked."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

_MARK = "wavesan device bitcode 1 "
_RECORD = re.compile(re.escape(_MARK).encode() + rb"([-\w:+]+) ([\da-f]+)\0")
_SYMBOL = re.compile(rb"__hip_(fatbin|gpubin_handle)_[\da-f]+(?=\0)")


def carrier(bitcode: dict[str, bytes]) -> str:
    """A header that puts each target's bitcode in a section which the host's linker drops."""
    records = "".join(f'.asciz "{_MARK}{target} {data.hex()}"\n' for target, data in bitcode.items())
    assembly = f'.pushsection .wavesan.rdc,"e"\n{records}.popsection'
    return f"asm({json.dumps(assembly)});\n"


class Carried:
    """What some objects and archives hold."""

    def __init__(self, files: Iterable[Path]) -> None:
        self.bitcode: dict[str, list[bytes]] = {}
        self._symbols: dict[str, bool] = {}  # whether each one names the fat binary, or else its handle
        for file in files:
            data = file.read_bytes()
            records = _RECORD.findall(data)
            for target, text in records:
                self.bitcode.setdefault(target.decode(), []).append(bytes.fromhex(text.decode()))
            for match in _SYMBOL.finditer(data) if records else ():
                self._symbols[match[0].decode()] = match[1] == b"fatbin"

    def definitions(self, bundle: Path) -> str:
        """Assembly that gives every object the one fat binary and its one handle."""

        def labels(of_binary: bool) -> Iterator[str]:
            names = (name for name, kind in self._symbols.items() if kind == of_binary)
            return (f".globl {name}\n.hidden {name}\n{name}:" for name in names)

        binary = (
            '.section .hip_fatbin,"a"',
            ".p2align 12",
            *labels(True),
            f".incbin {json.dumps(str(bundle))}",
        )
        handle = ".bss", ".p2align 3", *labels(False), ".zero 8"
        return "\n".join([*binary, *handle, '.section .note.GNU-stack,""', ""])

"""The executable bytes of an object, decoded on demand into interned bodies, and the pointers into them."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, compress
from typing import Any

from cdna import isa
from cdna.codeobject import CodeObject, Relocation, elf
from cdna.flow.graph import Body, FlowError, Obstacle
from cdna.isa import Encoding, Flow, Instruction, Unit
from cdna.isa.effects import UNITS

# Up to the first word that looks like a branch, s_endpgm, s_setpc, s_swappc or s_call. This only chooses
# the key under which a body is cached: the decoder says what the instructions are.
_UP_TO_A_TRANSFER = re.compile(
    rb"(?:...[^\xba\xbe\xbf])*+(?:....(?:...[^\xba\xbe\xbf])*+)*?"
    rb"(?:..[\x81\x82\x84-\x89]\xbf|.[\x1d\x1e].\xbe|..[\x80-\xff]\xba)",
    re.DOTALL,
)
_STOPS = frozenset(each for each, unit in UNITS.items() if unit not in (Unit.SALU, Unit.VALU)) | {
    Encoding.SOPP
}
# Reading a member from its enum is slow.
_NEXT, _MFMA = Flow.NEXT, Encoding.MFMA


class Text:
    def __init__(self, code: CodeObject) -> None:
        self.code = code
        self._target = isa.TARGETS[code.target]
        self._ranges = code.code_ranges
        self._starts = [span.start for span in self._ranges]
        self._bytes = [code_view(code, span) for span in self._ranges]
        self.decoded = 0  # the bytes of all the bodies that were made
        self._bodies: dict[bytes, Body] = {}
        self._caches: defaultdict[str, dict[Any, Any]] = defaultdict(dict)

    def __contains__(self, address: int) -> bool:
        index = bisect_right(self._starts, address) - 1
        return index >= 0 and address < self._ranges[index].stop

    def body(self, address: int, limit: int) -> Body:
        """Instructions from an address in the code, up to a transfer or the one that reaches `limit`."""
        index = bisect_right(self._starts, address) - 1
        code, base = self._bytes[index], self._starts[index]
        start, stop = address - base, limit - base
        found = _UP_TO_A_TRANSFER.match(code, start, stop)
        chunk = code[start : found.end() if found else stop].tobytes()
        known = self._bodies.get(chunk)
        if known is not None:
            return known
        instructions = isa.decode_all(self._target, chunk)
        for position, instruction in enumerate(instructions):
            if instruction.flow is not _NEXT:
                if position + 1 == len(instructions) and instruction.valid:
                    return self._add(chunk, instructions)
                del instructions[position + 1 :]
                break
        if not instructions or not instructions[-1].valid:
            # The chunk may have cut the last instruction short.
            del instructions[-1:]
            offset = sum(instruction.size for instruction in instructions)
            instructions.append(isa.decode(self._target, code, start + offset))
            if not instructions[-1].valid:
                if not offset:
                    message = f"The bytes at {address:#x} are no {self._target} instruction."
                    raise FlowError(Obstacle.UNDECODABLE, address, message)
                instructions.pop()
        return self.intern(instructions)

    def intern(self, instructions: Sequence[Instruction]) -> Body:
        raw = b"".join([instruction.raw for instruction in instructions])
        return self._bodies.get(raw) or self._add(raw, instructions)

    def _add(self, raw: bytes, instructions: Sequence[Instruction]) -> Body:
        self.decoded += len(raw)
        return self._bodies.setdefault(raw, _body(raw, instructions))

    def trim(self) -> None:
        """Forgets the bodies, and all that was cached by body."""
        self._bodies = {}
        self._caches.clear()

    def cache(self, name: str) -> dict[Any, Any]:
        """A dictionary for one analysis's results by body, which lasts until `trim`."""
        return self._caches[name]

    @cached_property
    def pointers(self) -> dict[int, int]:
        """Where the loader writes the address of something in this object, and that address."""
        pointed = ((relocation.address, _pointee(relocation)) for relocation in self.code.relocations)
        return {address: pointee for address, pointee in pointed if pointee is not None}

    @cached_property
    def callable(self) -> frozenset[int]:
        """Where a pointer from memory may lead: to a device function, or to code whose address is stored."""
        named = {function.address for function in self.code.functions}
        stored = set(self.pointers.values())
        kernels = {kernel.entry for kernel in self.code.kernels}
        return frozenset(address for address in (named | stored) - kernels if address in self)


def code_view(code: CodeObject, span: range) -> memoryview:
    """One of an object's `code_ranges`, without a copy."""
    start = code.file_offset(span.start, len(span)) if span else 0
    return memoryview(code.data)[start : start + len(span)]


def _pointee(relocation: Relocation) -> int | None:
    if relocation.type == elf.R_AMDGPU_RELATIVE64:
        return relocation.addend
    symbol = relocation.symbol
    if relocation.type == elf.R_AMDGPU_ABS64 and symbol is not None and symbol.defined:
        return symbol.address + relocation.addend
    return None


def _body(raw: bytes, instructions: Sequence[Instruction]) -> Body:
    reads = writes = 0
    for instruction in instructions:
        reads |= instruction.reads
        writes |= instruction.writes
    sizes = bytes([instruction.size for instruction in instructions])
    encodings = [instruction.encoding for instruction in instructions]
    stops = tuple(compress(range(len(sizes)), map(_STOPS.__contains__, encodings)))
    offsets = tuple(accumulate(sizes[:-1], initial=0))
    return Body(raw, tuple(instructions), offsets, sizes, stops, _MFMA in encodings, reads, writes)

"""Finds the relocations in a kernel's code, which must be repeated for its copy."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable, Iterator

from cdna.codeobject import DESCRIPTOR_SIZE, CodeObject, Relocation, elf
from cdna.flow import Graph
from cdna.isa import File
from patcher.manifest import KernelMap
from patcher.refusals import CannotPatch, Reason

_WORD = 4


class Relocations:
    def __init__(self, code: CodeObject) -> None:
        written = [(each, _written(each)) for each in code.relocations if elf.RELOCATION_BYTES[each.type]]
        self._in_code = [
            each for each, span in written if any(_overlap(span, text) for text in code.code_ranges)
        ]
        # Descriptors are aligned to their size.
        self._slots = {at - at % DESCRIPTOR_SIZE for _, span in written for at in (span[0], span[-1])}

    def check(self, graph: Graph) -> None:
        """Raises CannotPatch if the loader changes more of a kernel than the literals of its instructions."""
        if graph.kernel.descriptor_address in self._slots:
            raise CannotPatch(Reason.RELOCATED_DESCRIPTOR)
        for relocation in self._in_code:
            span = _written(relocation)
            reached = any(_overlap(span, range(block.address, block.end)) for block in graph.blocks)
            if reached and not _is_literal(graph, span):
                raise CannotPatch(Reason.RELOCATED_CODE, span.start)

    def for_copies(self, maps: Iterable[KernelMap]) -> Iterator[tuple[int, int]]:
        """The file offset of each entry to repeat, with the address to repeat it at."""
        for kernel in maps if self._in_code else ():
            for relocation in self._in_code:
                index = bisect_right(kernel.originals, relocation.address) - 1
                place = kernel.places[index] + relocation.address - kernel.originals[index]
                if index >= 0 and place < kernel.afters[index]:
                    yield relocation.offset, place


def _written(relocation: Relocation) -> range:
    return range(relocation.address, relocation.address + elf.RELOCATION_BYTES[relocation.type])


def _overlap(first: range, second: range) -> bool:
    return max(first.start, second.start) < min(first.stop, second.stop)


def _is_literal(graph: Graph, span: range) -> bool:
    try:
        block, position = graph.locate(span.start - _WORD)
    except KeyError:
        return False
    operands = block.body.instructions[position].operands
    return len(span) == _WORD and any(operand.file is File.LITERAL for operand in operands)

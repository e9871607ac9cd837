"""A code object as the analyses see it, with the caches that its kernels share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

from cdna.codeobject import CodeObject, Kernel, Relocation, elf
from cdna.flow.descent import Descent
from cdna.flow.graph import Graph
from cdna.flow.liveness import Liveness
from cdna.flow.modes import Modes
from cdna.flow.outstanding import Outstanding
from cdna.flow.text import Text

Analysis = TypeVar("Analysis")


class Program:
    """Make one for each code object, and keep it while you work on that object's kernels."""

    def __init__(self, code: CodeObject) -> None:
        self.code = code
        self.text = Text(code)
        self._graphs: dict[str, Graph] = {}
        self._analyses: dict[tuple[object, Graph], Any] = {}
        self._caches: defaultdict[str, dict[Any, Any]] = defaultdict(dict)

    def graph(self, kernel: Kernel) -> Graph:
        """All the code that a kernel can reach. Raises FlowError."""
        if kernel.name not in self._graphs:
            self._graphs[kernel.name] = Descent(self, kernel).graph()
        return self._graphs[kernel.name]

    def modes(self, graph: Graph) -> Modes:
        return self._analysis(Modes, graph)

    def liveness(self, graph: Graph) -> Liveness:
        return self._analysis(Liveness, graph)

    def outstanding(self, graph: Graph) -> Outstanding:
        return self._analysis(Outstanding, graph)

    def _analysis(self, kind: Callable[[Program, Graph], Analysis], graph: Graph) -> Analysis:
        if (kind, graph) not in self._analyses:
            self._analyses[kind, graph] = kind(self, graph)
        analysis: Analysis = self._analyses[kind, graph]
        return analysis

    def cache(self, name: str) -> dict[Any, Any]:
        """A dictionary for one analysis's results by body, which lasts as long as the program."""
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
        return frozenset(address for address in (named | stored) - kernels if address in self.text)


def _pointee(relocation: Relocation) -> int | None:
    if relocation.type == elf.R_AMDGPU_RELATIVE64:
        return relocation.addend
    symbol = relocation.symbol
    if relocation.type == elf.R_AMDGPU_ABS64 and symbol is not None and symbol.defined:
        return symbol.address + relocation.addend
    return None

"""The entry point to a code object's graphs and analyses, each of which is computed once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from cdna.codeobject import CodeObject, Kernel
from cdna.flow.descent import Descent
from cdna.flow.graph import FlowError, Graph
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
        self._analyses: defaultdict[Graph, dict[object, Any]] = defaultdict(dict)
        self.cache = self.text.cache

    def graph(self, kernel: Kernel) -> Graph:
        """All the code that a kernel can reach. Raises FlowError."""
        if kernel.name not in self._graphs:
            try:
                self._graphs[kernel.name] = Descent(self.text, kernel).graph()
            except FlowError:
                # A compiler puts nothing where its source says `unreachable`, not even s_endpgm.
                if not self.code.is_compiled:
                    raise
                self._graphs[kernel.name] = Descent(self.text, kernel, stops_at_ends=True).graph()
        return self._graphs[kernel.name]

    def forget(self, kernel: Kernel) -> None:
        """Frees a kernel's graph and analyses. They are made again if they are asked for."""
        if graph := self._graphs.pop(kernel.name, None):
            self._analyses.pop(graph, None)

    def trim(self) -> None:
        """Frees all graphs, and what they share."""
        self._graphs.clear()
        self._analyses.clear()
        self.text.trim()

    def modes(self, graph: Graph) -> Modes:
        return self._analysis(Modes, graph)

    def liveness(self, graph: Graph) -> Liveness:
        return self._analysis(Liveness, graph, self.text, self.modes(graph))

    def outstanding(self, graph: Graph) -> Outstanding:
        return self._analysis(Outstanding, graph, self.text, self.modes(graph))

    def _analysis(self, kind: Callable[..., Analysis], graph: Graph, *inputs: object) -> Analysis:
        known = self._analyses[graph]
        if kind not in known:
            known[kind] = kind(graph, *inputs)
        analysis: Analysis = known[kind]
        return analysis

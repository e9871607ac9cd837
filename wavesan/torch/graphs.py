"""torch.cuda.CUDAGraph: work is put off while it is captured, and is done and checked at each replay."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from wavesan.frontend.client import Client


def install(client: Client) -> None:
    class CUDAGraph:
        def __init__(self, keep_graph: bool = False) -> None:
            self._work: list[tuple[int, Callable[[], object]]] = []

        def capture_begin(self, *args: Any, **options: Any) -> None:
            self._work = client.captured = []

        def capture_end(self) -> None:
            client.captured = None
            if len({stream for stream, _ in self._work}) > 1:
                client.unsupported("a CUDA graph that is captured from several streams")

        def replay(self) -> None:
            with torch._C._AutoDispatchBelowADInplaceOrView():
                for _, work in self._work:
                    work()

        def reset(self) -> None:
            self._work = []

        def pool(self) -> tuple[int, int]:
            return 0, 0

        def instantiate(self) -> None:
            """There is nothing to prepare."""

        def register_generator_state(self, generator: torch.Generator) -> None:
            """A replay draws from any generator as it stands."""

    graphs = torch.cuda.graphs
    torch.cuda.CUDAGraph = graphs.CUDAGraph = CUDAGraph
    torch._C._cuda_isCurrentStreamCapturing = lambda: client.captured is not None
    graphs._cuda_isCurrentStreamCapturing = torch._C._cuda_isCurrentStreamCapturing
    torch._C._host_emptyCache = lambda: None
    graphs._graph_pool_handle = lambda: (0, 0)

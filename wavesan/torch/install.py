"""Gives the torch of this process its `cuda` device, and names what that device cannot do."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.imports import after_import
from wavesan.frontend.messages import DescribeGpu
from wavesan.torch import cuda, graphs, inductor
from wavesan.torch.native import NativeDevice
from wavesan.torch.operators import Operators

_operators: list[Operators] = []  # torch drops its kernels when their owner is collected


def install(client: Client) -> None:
    gpu = client.ask(DescribeGpu())
    native = NativeDevice(client, gpu.properties["totalGlobalMem"])
    client.device = native
    cuda.install(gpu, native)
    _operators.append(Operators(client, native, torch.cuda.default_generators[0]))
    graphs.install(client)
    inductor.install()
    after_import("torch.utils.cpp_extension", lambda module: _refuse_extensions(module, client))
    _refuse_collectives(client)


def _refuse_extensions(module: Any, client: Client) -> None:
    """An extension for the CPU alone is built as ever."""
    build = module._jit_compile

    @wraps(build)
    def build_for_cpu(name: str, sources: list[str], *args: Any, **options: Any) -> Any:
        if options.get("with_cuda") or any(str(each).endswith((".cu", ".cuh", ".hip")) for each in sources):
            client.unsupported(f"the C++ extension {name}, which needs ROCm and a torch that is built for it")
        return build(name, sources, *args, **options)

    module._jit_compile = build_for_cpu


def _refuse_collectives(client: Client) -> None:
    def refusing(start: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(start)
        def start_on_cpu(backend: str | None = None, *args: Any, **options: Any) -> Any:
            if "nccl" in str(backend).lower():
                client.unsupported("the nccl backend of torch.distributed, which needs real GPUs")
            return start(backend, *args, **options)

        return start_on_cpu

    if torch.distributed.is_available():
        torch.distributed.init_process_group = refusing(torch.distributed.init_process_group)

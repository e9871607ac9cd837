"""Stands in for ROCm's tools that describe the GPU, and makes a gap of what only a real ROCm can give."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.imports import after_import
from wavesan.frontend.messages import Gpu
from wavesan.frontend.missing import missing_part

_TOOLS = Path(__file__).resolve().with_name("tools")
_LIBRARIES = {  # functions of torch._C, and what they stand for
    "getCurrentBlasHandle": "a handle for hipBLAS, a part of ROCm",
    "getCurrentSolverHandle": "a handle for hipSOLVER, a part of ROCm",
    "jiterator_compile_and_launch_kernel": "torch's jiterator, which needs a torch that is built for ROCm",
    "memorySnapshot": "a snapshot of torch's caching allocator",
}


def install(client: Client, gpu: Gpu) -> None:
    _offer_tools(gpu)
    after_import("torch.utils.cpp_extension", lambda module: _refuse_extensions(module, client))
    for name, what in _LIBRARIES.items():
        setattr(torch._C, f"_cuda_{name}", lambda *args, what=what: client.unsupported(what))
    sys.excepthook = _naming_rocm(sys.excepthook, client)


def _offer_tools(gpu: Gpu) -> None:
    """Libraries such as aiter ask these programs, and not torch, which GPU there is."""
    os.environ.update(
        WAVESAN_GPU_TARGET=gpu.target,
        WAVESAN_GPU_NAME=gpu.name,
        WAVESAN_GPU_ARCHITECTURE=gpu.architecture,
        WAVESAN_GPU_COMPUTE_UNITS=str(gpu.properties["multiProcessorCount"]),
        WAVESAN_GPU_WAVE_SIZE=str(gpu.properties["warpSize"]),
        WAVESAN_HIP_VERSION=torch.version.hip,
    )
    first, last = str(_TOOLS), str(_TOOLS / "fallback")
    others = [each for each in os.get_exec_path() if each not in (first, last)]
    os.environ["PATH"] = os.pathsep.join([first, *others, last])


def _refuse_extensions(module: Any, client: Client) -> None:
    """An extension for the CPU alone is built as ever."""
    build = module._jit_compile

    @wraps(build)
    def build_for_cpu(name: str, sources: list[str], *args: Any, **options: Any) -> Any:
        files = [sources] if isinstance(sources, str) else sources
        if options.get("with_cuda") or any(str(each).endswith((".cu", ".cuh", ".hip")) for each in files):
            client.unsupported(f"the C++ extension {name}, which needs ROCm and a torch that is built for it")
        return build(name, sources, *args, **options)

    module._jit_compile = build_for_cpu


def _naming_rocm(hook: Callable[..., Any], client: Client) -> Callable[..., Any]:
    """A library that looks for ROCm and does without it loses nothing. One that dies of it is named."""

    def name_and_print(kind: type[BaseException], error: BaseException, stack: Any) -> Any:
        if what := missing_part(error):
            with suppress(RuntimeError):
                client.unsupported(what)
        return hook(kind, error, stack)

    return name_and_print

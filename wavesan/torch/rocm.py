"""Names what a program wants that only a real ROCm can give, and makes it a gap."""

from __future__ import annotations

import re
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from typing import Any

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.imports import after_import

# Other packages say that one of these is missing only in the text of their errors.
_PART_OF_ROCM = re.compile(
    r"\b(rocminfo|hipcc|hipconfig|rocm-smi|amd-smi|ROCM_HOME|ROCM_PATH"
    r"|lib(?:hip|roc|hsa|amd_|rccl|MIOpen|torch_hip|c10_hip)[\w-]*\.so)"
)


def install(client: Client) -> None:
    after_import("torch.utils.cpp_extension", lambda module: _refuse_extensions(module, client))
    if torch.distributed.is_available():
        torch.distributed.init_process_group = _refusing_nccl(torch.distributed.init_process_group, client)
    sys.excepthook = _naming_rocm(sys.excepthook, client)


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


def _refusing_nccl(start: Callable[..., Any], client: Client) -> Callable[..., Any]:
    @wraps(start)
    def start_on_cpu(backend: str | None = None, *args: Any, **options: Any) -> Any:
        if "nccl" in str(backend).lower():
            client.unsupported("the nccl backend of torch.distributed, which needs real GPUs")
        return start(backend, *args, **options)

    return start_on_cpu


def _naming_rocm(hook: Callable[..., Any], client: Client) -> Callable[..., Any]:
    """A library that looks for ROCm and does without it loses nothing. One that dies of it is named."""

    def name_and_print(kind: type[BaseException], error: BaseException, stack: Any) -> Any:
        if part := _PART_OF_ROCM.search("".join(traceback.format_exception_only(kind, error))):
            with suppress(RuntimeError):
                client.unsupported(f"{part[0]}, a part of ROCm that this program needs")
        return hook(kind, error, stack)

    return name_and_print

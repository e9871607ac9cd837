"""Gives the torch of this process its `cuda` device."""

from __future__ import annotations

import os
from importlib import import_module

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.imports import after_import
from wavesan.frontend.messages import DescribeGpu
from wavesan.torch import cuda, graphs, inductor, memory, rocm
from wavesan.torch.native import NativeDevice
from wavesan.torch.operators import Operators

_HELION = {
    "AUTOTUNE_EFFORT": "none",  # a kernel runs with its own configurations, or else with the default one
    "SKIP_CACHE": "1",  # a stored choice would spare the other configurations their check
    # Another process cannot share the device's tensors.
    "AUTOTUNE_BENCHMARK_SUBPROCESS": "0",
    "AUTOTUNE_PRECOMPILE": "",
}
_kernels: list[object] = []  # torch drops its kernels when their owner is collected


def install(client: Client) -> None:
    gpu = client.ask(DescribeGpu())
    native = NativeDevice(client, gpu.properties["totalGlobalMem"])
    client.device = native
    cuda.install(gpu, native)
    memory.install(client, native)
    operators = Operators(client, native, torch.cuda.default_generators[0])
    _kernels.append(operators)
    if torch.distributed.is_available():
        _kernels.append(import_module("wavesan.torch.collectives").Collectives(operators))
    graphs.install(client)
    inductor.install()
    rocm.install(client, gpu)
    after_import("helion", _configure_helion)


def _configure_helion(module: object) -> None:
    for name, value in _HELION.items():
        os.environ.setdefault(f"HELION_{name}", value)

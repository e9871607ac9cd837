"""Gives the torch of this process its `cuda` device."""

from __future__ import annotations

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.messages import DescribeGpu
from wavesan.torch import cuda, graphs, inductor, rocm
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
    rocm.install(client)

"""Shows device tensors to a CPU kernel, and makes device tensors of what it returns."""

from __future__ import annotations

from typing import Any

import torch

from wavesan.frontend.client import Client, view_of
from wavesan.frontend.messages import View
from wavesan.torch.native import NativeDevice

OTHER_LAYOUTS = "sparse, quantized or nested tensors on the GPU"
_CPU = torch.device("cpu")


class Call:
    """The tensors of one call of an operator."""

    def __init__(self, native: NativeDevice) -> None:
        self._native = native
        self._aliases: dict[int, torch.Tensor] = {}  # by the id of the device tensor
        self._originals: dict[int, torch.Tensor] = {}  # by the id of the alias
        self.read: list[torch.Tensor] = []
        self.written: list[torch.Tensor] = []
        self.cpu_tensors: list[torch.Tensor] = []

    def on_cpu(self, value: Any, written: bool) -> Any:
        if isinstance(value, torch.Tensor):
            if not value.is_cuda:
                self.cpu_tensors.append(value)
                return value
            (self.written if written else self.read).append(value)
            if id(value) not in self._aliases:
                alias = self._aliases[id(value)] = self._native.alias(value)
                self._originals[id(alias)] = value
            return self._aliases[id(value)]
        if isinstance(value, list | tuple):
            return [self.on_cpu(each, written) for each in value]
        if isinstance(value, torch.Generator):
            return None
        return _CPU if isinstance(value, torch.device) else value

    def follow_resizes(self) -> None:
        """An `out` argument may have been given another shape, or other memory."""
        for tensor in self.written:
            alias = self._aliases[id(tensor)]
            if alias.data_ptr() != tensor.data_ptr() and alias.numel():
                tensor.resize_(alias.shape)
                self._native.alias(tensor).copy_(alias)
            elif (alias.shape, alias.stride()) != (tensor.shape, tensor.stride()):
                tensor.as_strided_(alias.shape, alias.stride())

    def on_device(self, result: Any, client: Client) -> Any:
        if isinstance(result, list | tuple):
            moved = [self.on_device(each, client) for each in result]
            return moved if isinstance(result, list) else tuple(moved)
        if not isinstance(result, torch.Tensor) or result.is_cuda:
            return result
        if id(result) in self._originals:
            return self._originals[id(result)]
        if any(result is each for each in self.cpu_tensors):
            return result
        if result.layout != torch.strided or result.is_quantized or result.is_nested:
            client.unsupported(OTHER_LAYOUTS)
        self.written.append(self._native.move(result))
        return result


def tensor_view(tensor: torch.Tensor) -> View:
    return view_of(tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.element_size())

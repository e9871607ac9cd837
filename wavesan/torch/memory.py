"""The ways to device memory that do not go through an operator: storages, pools and the old tensor types."""

from __future__ import annotations

from collections.abc import Callable
from itertools import count
from typing import Any

import torch

from wavesan.frontend.client import Client
from wavesan.frontend.messages import CacheEmptied
from wavesan.torch.native import NativeDevice

_TYPES = ("Bool", "Byte", "Char", "Short", "Int", "Long", "BFloat16", "Half", "Float", "Double")
_pools = count(1)
_raw: dict[int, torch.Tensor] = {}  # what caching_allocator_alloc has given out, by its address


def install(client: Client, native: NativeDevice) -> None:
    def resize(storage: torch.UntypedStorage, size: int) -> torch.UntypedStorage:
        if storage.device.type != "cuda" or not storage.resizable() or size < 0:
            return torch._C.StorageBase.resize_(storage, size)
        native.resize(storage, size)
        return storage

    torch.UntypedStorage.__new__, torch.UntypedStorage.resize_ = staticmethod(_new_storage), resize
    torch._C._cuda_emptyCache = lambda: client.tell(CacheEmptied())
    torch._C._cuda_cudaCachingAllocator_raw_alloc = _allocate_raw
    torch._C._cuda_cudaCachingAllocator_raw_delete = _raw.__delitem__
    torch.cuda.MemPool = torch.cuda.memory.MemPool = MemPool
    for name in ("beginAllocateCurrentThreadToPool", "endAllocateToPool", "releasePool"):
        # No memory passes from one pool to another.
        setattr(torch.cuda.memory, f"_cuda_{name}", lambda device, pool: client.tell(CacheEmptied()))
    for name in (f"{each}Tensor" for each in _TYPES):
        setattr(
            torch.cuda, name, _TensorType(f"torch.cuda.{name}", (), {"_torchs": getattr(torch.cuda, name)})
        )
    torch._C._set_default_tensor_type = _with_device_types(torch._C._set_default_tensor_type)


class MemPool:
    def __init__(self, *args: object, **options: object) -> None:
        self.id = 0, next(_pools)


def _new_storage(kind: type, *args: Any, **options: Any) -> Any:
    """A CPU build's own constructor knows no `cuda`, and loading and copying tensors need it."""
    if torch.device(options.get("device") or "cpu").type != "cuda":
        return torch._C.StorageBase.__new__(kind, *args, **options)
    size = args[0] if args else 0
    make = torch.empty if isinstance(size, int) else torch.tensor
    return make(size, dtype=torch.uint8, device=options["device"]).untyped_storage()


def _allocate_raw(size: int, stream: int) -> int:
    with torch.cuda.stream(torch.cuda.ExternalStream(stream)):
        tensor = torch.empty(size, dtype=torch.uint8, device="cuda")
    _raw[tensor.data_ptr()] = tensor
    return int(tensor.data_ptr())


class _TensorType(type):
    """torch.cuda.FloatTensor and its kin. A CPU build has them too, but refuses to call them."""

    _torchs: Any

    def __call__(cls, *args: Any, **options: Any) -> torch.Tensor:
        return torch.empty(0, dtype=cls.dtype, device="cuda").new(*args, **options)

    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, cls._torchs)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls._torchs, name)


def _with_device_types(set_for_cpu: Callable[[Any], None]) -> Callable[[Any], None]:
    """Wraps torch._C._set_default_tensor_type."""
    on_device = False

    def set_default(kind: Any) -> None:
        nonlocal on_device
        if isinstance(kind, _TensorType):
            torch.set_default_dtype(kind.dtype)
        else:
            set_for_cpu(kind)
        if on_device != isinstance(kind, _TensorType):
            on_device = not on_device
            torch.set_default_device("cuda" if on_device else None)

    return set_default

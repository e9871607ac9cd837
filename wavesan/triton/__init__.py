"""Launches `@triton.jit` kernels on the emulator, in this process, with NumPy arrays or CPU tensors."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavesan.triton.emulation import Emulation, emulate
    from wavesan.triton.tensors import Tensor, tensor

__all__ = ["Emulation", "Tensor", "emulate", "tensor"]


def __getattr__(name: str) -> object:
    # Late, since `wavesan run` imports the driver into environments that lack wavesan's dependencies.
    if name in __all__:
        return getattr(
            import_module(f"{__name__}.{'tensors' if name.lower() == 'tensor' else 'emulation'}"), name
        )
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

"""Makes torch.compile's kernels go through Triton's driver, and has each of their configurations run once."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from wavesan.frontend.imports import after_import


def install() -> None:
    torch._C._dynamo.guards._empty_strided_cuda = _empty_strided
    after_import("torch._inductor.compile_fx", _without_graphs)
    after_import("torch._inductor.config", _configure)
    after_import("torch._inductor.runtime.cache_dir_utils", _separate_cache)
    after_import("torch._inductor.runtime.benchmarking", _replace_benchmarks)


def _empty_strided(size: tuple[int, ...], stride: tuple[int, ...], dtype: torch.dtype) -> torch.Tensor:
    return torch.empty_strided(size, stride, dtype=dtype, device="cuda")


def _configure(config: Any) -> None:
    """An assignment holds only for its own thread, and autograd compiles on others. So these are defaults."""
    settings: dict[str, object] = {
        "use_static_cuda_launcher": False,  # it calls HIP itself
        "autotune_local_cache": False,  # a stored choice would spare the other configurations their check
        "shape_padding": False,  # it would time torch's products on the CPU
    }
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        settings["compile_threads"] = 1  # workers take longer to start than a test's kernels to compile
    for name, value in settings.items():
        config._config[name].default = value


def _without_graphs(module: Any) -> None:
    """They would launch the same kernels, and need the insides of a GPU's allocator."""
    module.cudagraphify = lambda model, *args, **options: model


def _separate_cache(module: Any) -> None:
    """What is compiled and chosen for the emulator must never be used on a GPU."""
    folder = Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or module.default_cache_dir())
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(folder if folder.name == "wavesan" else folder / "wavesan")


def _replace_benchmarks(module: Any) -> None:
    def benchmark_gpu(self: object, call: Callable[[], object], *args: object, **options: Any) -> Any:
        from triton.runtime import driver  # noqa: PLC0415 (torch.compile on the CPU needs no Triton)

        return driver.active.get_benchmarker()(call, quantiles=options.get("quantiles"))

    for kind in vars(module).values():
        if isinstance(kind, type) and issubclass(kind, module.Benchmarker):
            for name in ("benchmark_gpu", "benchmark_gpu_with_cuda_graph"):
                setattr(kind, name, benchmark_gpu)

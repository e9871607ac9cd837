"""A Triton driver whose GPU is the emulator. It runs inside the program: see wavesan.frontend."""

from __future__ import annotations

import dataclasses
import hashlib
import inspect
import os
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial, wraps
from importlib import import_module
from itertools import count
from math import prod
from typing import Any

import triton
from triton.backends import backends
from triton.backends.amd.driver import HIPDriver
from triton.compiler import ASTSource
from triton.runtime import _allocation, driver
from triton.runtime.autotuner import Autotuner

from wavesan.frontend import messages
from wavesan.frontend.client import Client, call_site
from wavesan.triton.arguments import Flattener

_PROPERTIES = {  # Triton's names, and HIP's
    "max_shared_mem": "sharedMemPerBlock",
    "max_num_regs": "regsPerBlock",
    "multiprocessor_count": "multiProcessorCount",
    "sm_clock_rate": "clockRate",
    "mem_clock_rate": "memoryClockRate",
    "mem_bus_width": "memoryBusWidth",
    "warpSize": "warpSize",
    "max_threads_per_sm": "maxThreadsPerMultiProcessor",
    "cooperativeLaunch": "cooperativeLaunch",
}
_OPTIONS = ("num_warps", "num_stages")
_BENCHMARKS = ("do_bench", "do_bench_cudagraph", "do_bench_proton", "do_bench_cudagraph_proton")
_INSTRUCTIONS_A_MILLISECOND = 1e9  # only so that a count reads like a time
_handles = count(1)


class _Function(int):
    """A kernel's handle. It carries the code, so it is good with any server."""

    image: bytes


class EmulatedDriver(HIPDriver):
    """The driver that is `shared` with torch's device is device 0. Any other keeps its kernels apart."""

    def __init__(self, client: Client, flattener: Flattener, *, shared: bool) -> None:
        self.client, self.flattener, self.shared = client, flattener, shared
        self.utils, self.launcher_cls = self, _Launcher
        self.gpu: messages.Gpu = client.ask(messages.DescribeGpu())
        self.instructions = 0  # of all launches so far

    def get_current_device(self) -> int | str:
        return 0 if self.shared else f"wavesan {self.gpu.target}"  # Triton keeps compiled kernels under this

    def set_current_device(self, device: object) -> None:
        self.get_device_interface().set_device(device)

    def get_device_capability(self, device: object = None) -> tuple[int, int]:
        return self.gpu.properties["major"], self.gpu.properties["minor"]

    def get_current_stream(self, device: object = None) -> int:
        return self.client.device.stream() if self.client.device else 0

    def get_active_torch_device(self) -> Any:
        return import_module("torch").device("cuda", 0) if self.client.device else "cpu"

    def get_benchmarker(self) -> Callable[..., Any]:
        return self.count_instructions

    def get_empty_cache_for_benchmark(self) -> None:
        """There is no cache to flush between the runs of a benchmark."""

    def clear_cache(self, cache: None) -> None:
        """Likewise."""

    def count_instructions(
        self, call: Callable[[], object], quantiles: Sequence[float] | None = None, **_: object
    ) -> Any:
        """Autotuning runs each configuration once, so all are checked, and the choice is always the same."""
        before = self.instructions
        call()
        cost = (self.instructions - before + 1) / _INSTRUCTIONS_A_MILLISECOND
        return cost if quantiles is None else [cost] * len(quantiles)

    # The rest is what Triton calls a driver's `utils`.

    def get_device_properties(self, device: object = None) -> dict[str, object]:
        properties = {name: self.gpu.properties[key] for name, key in _PROPERTIES.items()}
        return {"arch": self.gpu.architecture, **properties}

    def load_binary(self, name: str, image: bytes, shared: int, device: object) -> tuple[object, ...]:
        """Triton gives a module's handle to whichever driver is active at the end, so ours may have none."""
        usage = self.client.ask(messages.DescribeKernel(image, name))
        function = _Function(next(_handles))
        function.image = image
        module = int(function) if self.shared else None
        return module, function, usage.registers, usage.scratch_bytes // 4, usage.max_threads

    def unload_module(self, module: int) -> None:
        """The server unloads what has not been used for long."""


class _Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._metadata = metadata
        self._signature = [
            (key if isinstance(key, str) else f"argument {key}", kind)
            for key, kind in source.signature.items()
        ]
        names = getattr(getattr(source, "fn", None), "arg_names", ())
        constants = [(names[path[0]], value) for path, value in getattr(source, "constants", {}).items()]
        constants += [(name, getattr(metadata, name)) for name in _OPTIONS if hasattr(metadata, name)]
        self._constants = tuple((name, str(getattr(value, "value", value))) for name, value in constants)

    def __call__(self, x: int, y: int, z: int, stream: int | None, function: _Function, *rest: Any) -> None:
        _, description, on_enter, on_exit, *values = rest
        active, metadata, grid = driver.active, self._metadata, (int(x), int(y), int(z))
        if not isinstance(active, EmulatedDriver):
            raise RuntimeError("This kernel was loaded on wavesan's emulator, which is no longer in use.")
        arguments = [
            argument
            for (name, kind), value in zip(self._signature, values, strict=True)
            for argument in active.flattener.flatten(name, kind, value)
        ]
        scratch = {
            name: self._scratch(name, allocator, prod(grid), stream)
            for name, allocator in (("global", "_allocator"), ("profile", "_profile_allocator"))
        }
        arguments += [active.flattener.pointer(f"the {name} scratch", each) for name, each in scratch.items()]
        if min(grid) < 0:
            raise RuntimeError("Triton Error [HIP]:  Code: 1, Messsage: invalid argument")
        if on_enter is not None:
            on_enter(description)
        if all(grid):
            threads = metadata.num_warps * metadata.warp_size
            shape = grid, threads, metadata.shared, tuple(arguments), self._constants
            launch = messages.LaunchKernel(function.image, metadata.name, *shape, stream or 0, call_site())
            if active.client.captured is None:
                _run(active, launch)
            else:
                active.client.captured.append((launch.stream, partial(_replay, launch, (values, scratch))))
        if on_exit is not None:
            on_exit(description)

    def _scratch(self, name: str, allocator: str, programs: int, stream: int | None) -> object:
        size = (getattr(self._metadata, f"{name}_scratch_size", 0) or 0) * programs
        if not size:
            return None
        return getattr(_allocation, allocator).get()(
            size, getattr(self._metadata, f"{name}_scratch_align"), stream
        )


def _replay(launch: messages.LaunchKernel, kept_alive: object) -> None:
    _run(driver.active, launch._replace(stream=driver.active.get_current_stream()))


def _run(active: EmulatedDriver, launch: messages.LaunchKernel) -> None:
    launched: messages.Launched = active.client.ask(launch)
    active.instructions += launched.wave_instructions
    for text, is_error in launched.printed:
        print(text, end="", file=sys.stderr if is_error else sys.stdout)
    if launched.failure and active.shared:  # a GPU would say so at the next wait
        raise RuntimeError(f"HIP error: unspecified launch failure. {launched.failure}")


def install(client: Client) -> None:
    """For the rest of the process, Triton's default driver is the emulator's."""

    class DefaultDriver(EmulatedDriver):
        def __init__(self) -> None:
            super().__init__(client, Flattener(), shared=True)

    backends["amd"] = dataclasses.replace(backends["amd"], driver=DefaultDriver)
    Autotuner.run = tuning_by_instructions(Autotuner.run)
    ASTSource.hash = hashing_the_path(ASTSource.hash)
    for name in _BENCHMARKS:
        if hasattr(triton.testing, name):
            setattr(triton.testing, name, _run_once(getattr(triton.testing, name)))


def hashing_the_path(key: Callable[[Any], str]) -> Callable[[Any], str]:
    """Wraps ASTSource.hash. Triton's cache would give a kernel the line table of a copy in another file."""

    @wraps(key)
    def key_with_path(self: ASTSource) -> str:
        return hashlib.sha256(os.fsencode(f"{key(self)} {self.fn.fn.__code__.co_filename}")).hexdigest()

    return key_with_path


def tuning_by_instructions(run: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps Autotuner.run. Its choices must never be stored, for a GPU to use or to spare a later check."""

    @wraps(run)
    def run_untimed(self: Autotuner, *args: Any, **options: Any) -> Any:
        if not isinstance(driver.active, EmulatedDriver):
            return run(self, *args, **options)
        before = {name: vars(self)[name] for name in ("cache_results", "do_bench") if name in vars(self)}
        self.cache_results, self.do_bench = False, driver.active.count_instructions
        try:
            return run(self, *args, **options)
        finally:
            vars(self).pop("do_bench", None)
            vars(self).update(before)

    return run_untimed


def _run_once(benchmark: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(benchmark)

    @wraps(benchmark)
    def run_once(*args: Any, **options: Any) -> Any:
        given = signature.bind(*args, **options).arguments
        start = time.perf_counter()
        given["fn"]()
        driver.active.get_device_interface().synchronize()
        times = [1e3 * (time.perf_counter() - start)]
        return triton.testing._summarize_statistics(
            times, given.get("quantiles"), given.get("return_mode", "mean")
        )

    return run_once

"""Where wavesan steps into Triton: a driver that names the target, and the launches themselves.

Triton compiles as it would for a GPU but loads nothing, so its caches keep no handle of ours.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NoReturn, Protocol

from triton.backends.compiler import GPUTarget
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction

from cdna.isa import Target
from wavesan.errors import UsageError
from wavesan.triton.tensors import for_launch, for_triton

_RUN_KERNEL, _RUN_AUTOTUNER, _RUN_HEURISTICS = JITFunction.run, Autotuner.run, Heuristics.run
_ABSENT = object()


class Launcher(Protocol):
    def __call__(self, path: Path, grid: Sequence[int], arguments: Sequence[object]) -> int:
        """Runs a compiled kernel, and gives the wave instructions that it took."""


class _Driver:
    """As much of a Triton driver as compiling, and the usual launch code, ask for."""

    def __init__(self, target: Target, launch: Launcher) -> None:
        self.target, self.launch, self.utils = target, launch, self
        self.choices: dict[Autotuner, dict[object, object]] = {}
        self.cost = 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("hip", self.target.name, self.target.wave_size)

    def get_current_device(self) -> str:
        return f"wavesan {self.target}"  # Triton keeps each device's compiled kernels under this

    def get_current_stream(self, device: object = None) -> int:
        return 0

    def get_active_torch_device(self) -> str:
        return "cpu"

    def get_device_properties(self, device: object = None) -> dict[str, object]:
        return {
            "arch": self.target.name,
            "max_shared_mem": self.target.lds_bytes,
            "multiprocessor_count": self.target.compute_units,
            "warpSize": self.target.wave_size,
        }

    def launcher_cls(self, *_: object) -> NoReturn:
        raise UsageError(
            "Under the emulator, launch the @triton.jit function, not a kernel compiled from it."
        )

    def measure(self, call: Callable[[], None], quantiles: Sequence[float], **_: object) -> list[float]:
        """Autotuning runs each configuration once, so all are checked, and picks by instruction count."""
        call()
        return [float(self.cost)] * len(quantiles)


@contextmanager
def installed(target: Target, launch: Launcher) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(_replaced(driver, "_active", _Driver(target, launch)))
        for kind, run in (
            (JITFunction, _run_kernel),
            (Autotuner, _run_autotuner),
            (Heuristics, _run_heuristics),
        ):
            stack.enter_context(_replaced(kind, "run", run))
        yield


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if before is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, before)


def _converted(args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    return [for_triton(each) for each in args], {name: for_triton(each) for name, each in kwargs.items()}


def _run_heuristics(self: Heuristics, *given: Any, **named: Any) -> Any:
    args, kwargs = _converted(given, named)
    return _RUN_HEURISTICS(self, *args, **kwargs)


def _run_autotuner(self: Autotuner, *given: Any, **named: Any) -> Any:
    """Its choices last only for this emulation: they must neither reach a GPU nor spare a later check."""
    args, kwargs = _converted(given, named)
    with (
        _replaced(self, "cache", driver.active.choices.setdefault(self, {})),
        _replaced(self, "cache_results", False),
        _replaced(self, "do_bench", driver.active.measure),
    ):
        return _RUN_AUTOTUNER(self, *args, **kwargs)


def _run_kernel(self: JITFunction, *given: Any, grid: Any, warmup: bool, **named: Any) -> Any:
    args, kwargs = _converted(given, named)
    compiled = _RUN_KERNEL(self, *args, grid=grid, warmup=True, **kwargs)
    if warmup or compiled is None:
        return compiled
    active, needs = driver.active, compiled.metadata
    if needs.shared > active.target.lds_bytes:
        raise OutOfResources(needs.shared, active.target.lds_bytes, "shared memory")
    if (threads := needs.num_warps * needs.warp_size) > active.target.max_workgroup_size:
        raise OutOfResources(threads, active.target.max_workgroup_size, "threads")
    bound = self.signature.bind(*args, **{name: kwargs[name] for name in self.arg_names if name in kwargs})
    bound.apply_defaults()
    sizes = [int(size) for size in (grid(dict(bound.arguments)) if callable(grid) else grid)]
    arguments = [
        argument
        for name, kind in compiled.src.signature.items()
        for argument in for_launch(name, kind, bound.arguments[name])
    ]
    path = next(path for name, path in compiled.metadata_group.items() if name.endswith(".hsaco"))
    active.cost = active.launch(Path(path), sizes, arguments) if all(sizes) else 0
    return compiled

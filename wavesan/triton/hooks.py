"""Makes the emulator Triton's GPU for a stretch of a program, and lets launches take NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from triton.compiler import ASTSource
from triton.runtime import driver
from triton.runtime.autotuner import Autotuner, Heuristics
from triton.runtime.jit import JITFunction

from wavesan.frontend.client import Client
from wavesan.triton.arguments import Flattener
from wavesan.triton.driver import EmulatedDriver, hashing_the_path, tuning_by_instructions
from wavesan.triton.tensors import for_triton

_ABSENT = object()


@contextmanager
def installed(client: Client, *, shared: bool, explicit: bool) -> Iterator[None]:
    """Unless the driver is `shared` with torch's device, Triton is left as it was.

    Code that is `explicit` has asked for the emulator, so it may use CPU tensors, and is tuned afresh.
    """
    with ExitStack() as stack:

        def wrap(kind: type, name: str, wrapper: Callable[[Any], Any]) -> None:
            stack.enter_context(_replaced(kind, name, wrapper(getattr(kind, name))))

        ours = EmulatedDriver(client, Flattener(arrays=True, cpu_tensors=explicit), shared=shared)
        stack.enter_context(_replaced(driver, "_active", ours))
        if not shared:
            wrap(Autotuner, "run", tuning_by_instructions)
            wrap(ASTSource, "hash", hashing_the_path)
        if explicit or not shared:
            wrap(Autotuner, "run", _forgetting_choices)
        for kind in (JITFunction, Autotuner, Heuristics):
            wrap(kind, "run", _taking_arrays)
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


def _taking_arrays(run: Callable[..., Any]) -> Callable[..., Any]:
    def run_with_arrays(self: object, *args: Any, **named: Any) -> Any:
        return run(self, *map(for_triton, args), **{name: for_triton(each) for name, each in named.items()})

    return run_with_arrays


def _forgetting_choices(run: Callable[..., Any]) -> Callable[..., Any]:
    """They must neither reach a GPU nor spare a later emulation its checks."""
    choices: dict[Autotuner, dict[object, object]] = {}

    def run_with_own_choices(self: Autotuner, *args: Any, **named: Any) -> Any:
        with _replaced(self, "cache", choices.setdefault(self, {})):
            return run(self, *args, **named)

    return run_with_own_choices

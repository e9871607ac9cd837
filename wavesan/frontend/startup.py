"""Puts the emulated GPU behind torch and Triton, whenever the program imports them."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from wavesan.frontend.imports import after_import

if TYPE_CHECKING:
    from wavesan.frontend.client import Client

_TRITONS = ("3.5", "3.6", "3.7", "3.8", "3.9")

started = False


def start(make_client: Callable[[], Client]) -> None:
    """It holds for the rest of the process. A program that imports neither library never connects."""
    global started
    started, client = True, cache(make_client)

    def on_torch(torch: Any) -> None:
        if not torch.version.hip:  # a ROCm build has the device, and reaches it through our HIP library
            import_module("wavesan.torch.install").install(client())
            after_import("triton", on_both)

    def on_both(triton: Any) -> None:
        if what := unsupported_triton(triton):
            client().unsupported(what)
        import_module("wavesan.triton.driver").install(client())

    after_import("torch", on_torch)
    # Triton would import torch only while it chooses its driver, which is too late.
    after_import("triton", lambda _: find_spec("torch") and import_module("torch"))


def start_under_run(folder: str) -> None:
    """The same, with the `wavesan run` that owns the folder as the server."""
    start(lambda: import_module("wavesan.frontend.client").connect(folder))


def unsupported_triton(triton: Any) -> str:
    """What to call a Triton that is too old or too new; empty for any other."""
    if ".".join(triton.__version__.split(".")[:2]) in _TRITONS:
        return ""
    return f"a GPU for Triton {triton.__version__}, only for versions {_TRITONS[0]} to {_TRITONS[-1]}"

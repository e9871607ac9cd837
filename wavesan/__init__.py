"""wavesan from Python: `wavesan.check(...)` runs a kernel on NumPy arrays and returns the report as data.

PYTEST_DONT_REWRITE: `wavesan run` imports this package before pytest starts, which pytest would warn of.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wavesan.api import Report, UsageError, Verdict, check, check_recipe

__all__ = ["Report", "UsageError", "Verdict", "check", "check_recipe"]


def __getattr__(name: str) -> object:
    # Late, so that a command pays only for the modules that it uses.
    if name in __all__:
        return getattr(import_module("wavesan.api"), name)
    raise AttributeError(f"module 'wavesan' has no attribute {name!r}")

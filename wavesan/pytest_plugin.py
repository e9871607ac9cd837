"""The pytest plugin: gives torch and Triton the emulated GPU, and fails the test that raced.

Every pytest run loads this file, so it imports nothing more of wavesan until an option or a test asks for it.
"""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from typing import Any

import pytest

_PLUGIN = "wavesan-session"
# The options of `wavesan run`, each with --wavesan- in front. All but the last three are keys of a recipe.
_OPTIONS: dict[str, dict[str, Any]] = {
    "kernel": {"action": "append", "metavar": "GLOB", "help": "check only these kernels"},
    "engine": {"metavar": "E", "help": "exact (the default), record-replay, inline-shadow, ..."},
    "policy": {"metavar": "strict|lenient", "help": "lenient turns gaps in the evidence into warnings"},
    "suppressions": {"metavar": "FILE", "help": "findings to accept, each with a reason"},
    "timeout": {"type": float, "metavar": "SECONDS", "help": "for each launch"},
    "target": {"metavar": "GFX", "help": "gfx950 (the default) or gfx942"},
    "schedule": {"type": int, "metavar": "N", "help": "seeds the order of waves"},
    "schedules": {"type": int, "metavar": "N", "help": "how many schedules to try"},
    "hostile": {"action": "store_const", "const": True, "help": "loads land as late as their waits allow"},
    "threads": {"type": int, "metavar": "N", "help": "emulator threads"},
    "halt-on-first": {"action": "store_const", "const": True, "help": "stop at the first error"},
    "expect-dispatches": {"type": int, "metavar": "N", "help": "of the intended kernels, in the session"},
    "report": {"metavar": "FILE.json", "help": "save a report on the whole session"},
    "all": {"action": "store_const", "const": True, "help": "show every finding in full"},
}


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("wavesan")
    purpose = "give torch and Triton wavesan's emulated GPU, and fail the tests whose kernels are faulty"
    group.addoption("--wavesan", action="store_true", help=purpose)
    for name, settings in _OPTIONS.items():
        group.addoption(f"--wavesan-{name}", **settings)


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """A conftest.py may well ask for the GPU while it is imported."""
    _start_if_asked(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    purpose = "run the test's Triton launches on the emulator; it fails if they race or none is checked"
    config.addinivalue_line("markers", f"wavesan(**settings): {purpose}")
    _start_if_asked(config, config.option)


@pytest.fixture(autouse=True)
def _wavesan_emulation(request: pytest.FixtureRequest) -> Iterator[None]:
    if request.node.get_closest_marker("wavesan") or request.config.getoption("wavesan"):
        yield from _session(request.config, request.config.option).emulating(request.node)
    else:
        yield


def _start_if_asked(config: pytest.Config, namespace: object) -> None:
    if getattr(namespace, "wavesan", False) or _given(namespace):
        _session(config, namespace)


def _given(namespace: object) -> dict[str, Any]:
    names = (name.replace("-", "_") for name in _OPTIONS)
    return {
        name: value for name in names if (value := getattr(namespace, f"wavesan_{name}", None)) is not None
    }


def _session(config: pytest.Config, namespace: object) -> Any:
    if not config.pluginmanager.has_plugin(_PLUGIN):
        make = import_module("wavesan.triton.pytest_session").WavesanSession
        config.pluginmanager.register(
            make(config, _given(namespace), getattr(namespace, "wavesan", False)), _PLUGIN
        )
    return config.pluginmanager.get_plugin(_PLUGIN)

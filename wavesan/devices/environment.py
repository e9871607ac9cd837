"""The environment for a process that must run with no tool inside it."""

import ctypes
from collections.abc import Mapping

from cdna.hip import RUNTIME_VARIABLE
from wavesan.devices.gpus import HELD, LOCKS

# Set by tools/real-runtime to the libraries that it preloads, which stand in for the kernel driver.
MOCK_DRIVER = "WAVESAN_MOCK_DRIVER"

_PREFIXES = ("WAVESAN_", "HSA_TOOLS_", "ROCP_", "ROCPROF", "ROCTRACER_")
_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "IREE_HIP_DYLIB_PATH", "TRITON_LIBHIP_PATH")
# These say where things are, and instrument nothing.
_KEPT = ("WAVESAN_CACHE", RUNTIME_VARIABLE, LOCKS, HELD, MOCK_DRIVER)


def clean_environment(env: Mapping[str, str]) -> dict[str, str]:
    """`env` less every variable by which wavesan or a profiler gets into a program."""
    driver = {"LD_PRELOAD": env[MOCK_DRIVER]} if MOCK_DRIVER in env else {}
    return driver | {
        name: value
        for name, value in env.items()
        if name in _KEPT or not (name in _VARIABLES or name.startswith(_PREFIXES))
    }


def has_mock_driver() -> bool:
    """Whether this process runs under tools/real-runtime, and so cannot reach a real GPU."""
    return hasattr(ctypes.CDLL(None), "mock_kfd_mappings")

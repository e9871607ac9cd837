"""The environment for a process that must run with no tool inside it."""

from collections.abc import Mapping

from cdna.hip import RUNTIME_VARIABLE
from wavesan.devices.gpus import HELD, LOCKS

_PREFIXES = ("WAVESAN_", "HSA_TOOLS_", "ROCP_", "ROCPROF", "ROCTRACER_")
_VARIABLES = ("LD_PRELOAD", "LD_AUDIT", "IREE_HIP_DYLIB_PATH", "TRITON_LIBHIP_PATH")
# These say where things are, and instrument nothing.
_KEPT = ("WAVESAN_CACHE", RUNTIME_VARIABLE, LOCKS, HELD)


def clean_environment(env: Mapping[str, str]) -> dict[str, str]:
    """`env` less every variable by which wavesan or a profiler gets into a program."""
    return {
        name: value
        for name, value in env.items()
        if name in _KEPT or not (name in _VARIABLES or name.startswith(_PREFIXES))
    }

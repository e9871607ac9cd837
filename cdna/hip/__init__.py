"""The real device, through the HIP runtime. None of this has run on hardware yet: see docs/guides/gpu.md."""

from cdna.hip.device import HipDevice
from cdna.hip.runtime import RUNTIME_VARIABLE, Runtime, find_runtime

__all__ = ["RUNTIME_VARIABLE", "HipDevice", "Runtime", "find_runtime"]

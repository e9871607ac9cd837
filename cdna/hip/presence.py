"""Asks whether the HIP runtime has a GPU, and of which target."""

import sys
from functools import cache

from cdna.device import DeviceError
from cdna.hip.abi import PROPERTIES_BYTES, Status, status_name, target_in
from cdna.hip.runtime import find_runtime
from wavesan_support.bounded import run_command
from wavesan_support.limits import Limits

_NO_GPU = (
    Status.Success,
    Status.NoDevice,
    Status.InvalidDevice,
    Status.InsufficientDriver,
    Status.NotInitialized,
)
_LIMITS = Limits(seconds=120, memory=None)
_QUESTION = f"""
import ctypes, sys
count, properties = ctypes.c_int(), ctypes.create_string_buffer({PROPERTIES_BYTES})
try:
    runtime = ctypes.CDLL(sys.argv[1])
    status = runtime.hipGetDeviceCount(ctypes.byref(count))
    if count.value:
        runtime.hipGetDevicePropertiesR0600(properties, 0)
    print(status, count.value, properties.raw.hex())
except (OSError, AttributeError) as error:
    sys.exit(str(error))
"""


def require_gpu() -> str:
    """Gives the first GPU's target. Raises DeviceError."""
    return _ask(find_runtime())


@cache
def _ask(runtime: str) -> str:
    """A bare process asks: the runtime may crash, or need a newer libstdc++ than ours."""
    run = run_command([sys.executable, "-I", "-S", "-c", _QUESTION, runtime], _LIMITS)
    if not run.finished:
        raise DeviceError(f"The HIP runtime {run.reason} when it was asked for its GPUs.")
    if run.value:
        cause = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DeviceError(f"The HIP runtime cannot be loaded ({cause}).")
    status, count, properties = run.stdout.decode(errors="replace").split()[-3:]
    checked_count(int(status), int(count))
    return target_in(bytes.fromhex(properties))


def checked_count(status: int, count: int) -> int:
    """Takes the answer of hipGetDeviceCount, and gives the count unless it is none."""
    if status == Status.Success and count:
        return count
    if status in _NO_GPU:
        raise DeviceError("The HIP runtime is installed but finds no AMD GPU; use --device emulator.")
    raise DeviceError(f"The HIP runtime cannot count its GPUs: {status_name(status)}.")

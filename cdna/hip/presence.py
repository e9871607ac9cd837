"""Asks whether the HIP runtime has a GPU."""

import sys

from cdna.device import DeviceError
from cdna.hip.abi import Status, status_name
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
_QUESTION = """
import ctypes, sys
count = ctypes.c_int()
try:
    print(ctypes.CDLL(sys.argv[1]).hipGetDeviceCount(ctypes.byref(count)), count.value)
except (OSError, AttributeError) as error:
    sys.exit(str(error))
"""


def require_gpu() -> None:
    """Raises DeviceError. A bare process asks: the runtime may crash, or need a newer libstdc++ than ours."""
    run = run_command([sys.executable, "-I", "-S", "-c", _QUESTION, find_runtime()], _LIMITS)
    if not run.finished:
        raise DeviceError(f"The HIP runtime {run.reason} when it was asked for its GPUs.")
    if run.value:
        cause = run.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise DeviceError(f"The HIP runtime cannot be loaded ({cause}).")
    checked_count(*map(int, run.stdout.split()[-2:]))


def checked_count(status: int, count: int) -> int:
    """Takes the answer of hipGetDeviceCount, and gives the count unless it is none."""
    if status == Status.Success and count:
        return count
    if status in _NO_GPU:
        raise DeviceError("The HIP runtime is installed but finds no AMD GPU; use --device emulator.")
    raise DeviceError(f"The HIP runtime cannot count its GPUs: {status_name(status)}.")

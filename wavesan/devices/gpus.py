"""The GPUs of this node, and the locks that give each one user at a time, across processes."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from cdna.device import DeviceError

LOCKS = "WAVESAN_GPU_LOCKS"  # the folder of the lock files
HELD = "WAVESAN_GPU_HELD"  # set for a child whose parent holds the lock

# Not $TMPDIR, which differs between the users and jobs that must see each other's locks.
_LOCK_FOLDER = "/tmp"
_TOPOLOGY = Path("/sys/class/kfd/kfd/topology/nodes")
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class Gpu:
    name: str  # the same for every process on the node
    env: dict[str, str]  # makes it a child's only GPU


def visible_gpus() -> list[Gpu]:
    """Those that this process may use; at least one, so that the health check can say what is wrong."""
    allowed = _listed("ROCR_VISIBLE_DEVICES")
    names = allowed or [str(index) for index in range(max(1, _installed()))]
    # Slurm may renumber a job's GPUs from 0, and keeps the node's numbers here.
    granted = _listed("SLURM_STEP_GPUS") or _listed("SLURM_JOB_GPUS")
    if len(granted) == len(names):
        names = granted
    # HIP counts within what ROCr shows it.
    chosen = (
        _listed("HIP_VISIBLE_DEVICES") or _listed("CUDA_VISIBLE_DEVICES") or list(map(str, range(len(names))))
    )
    return [
        Gpu(
            names[int(each)] if each.isdecimal() and int(each) < len(names) else each,
            {"HIP_VISIBLE_DEVICES": each},
        )
        for each in chosen
    ]


@contextmanager
def turn_on(gpus: Sequence[Gpu], waiting: Callable[[], None] = lambda: None) -> Iterator[Gpu]:
    """Holds the first of `gpus` that is free. `waiting` is called after each round in which none was."""
    locks = [(gpu, _lock(gpu)) for gpu in gpus]
    while not (taken := next(((gpu, lock) for gpu, lock in locks if _take(lock)), None)):
        waiting()
        time.sleep(_POLL_SECONDS)
    gpu, lock = taken
    try:
        yield gpu
    finally:
        lock.release()


@contextmanager
def turn_on_default_gpu() -> Iterator[None]:
    """Holds the GPU that HIP takes by default, unless a parent holds it already."""
    if os.environ.get(HELD):
        yield
        return
    said: list[None] = []

    def waiting() -> None:
        if not said:
            said.append(None)
            print("wavesan: waiting for another wavesan to finish with the GPU", file=sys.stderr)

    with turn_on(visible_gpus()[:1], waiting):
        yield


def _listed(variable: str) -> list[str]:
    return [word.strip() for word in os.environ.get(variable, "").split(",") if word.strip()]


def _installed() -> int:
    count = 0
    for properties in _TOPOLOGY.glob("*/properties"):
        with suppress(OSError):  # a GPU that this job may not use is unreadable
            count += bool(re.search(r"^simd_count [1-9]", properties.read_text(), re.MULTILINE))
    return count


def _lock(gpu: Gpu) -> FileLock:
    name = re.sub(r"[^\w-]", "_", gpu.name)
    return FileLock(Path(os.environ.get(LOCKS) or _LOCK_FOLDER) / f"wavesan-gpu-{name}.lock", mode=0o666)


def _take(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    except OSError as error:
        raise DeviceError(
            f"Cannot lock {lock.lock_file} ({error.strerror}); set {LOCKS} to a shared folder."
        ) from error
    return True

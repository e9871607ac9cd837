"""Opens a device by name."""

from collections.abc import Iterator
from contextlib import contextmanager

from cdna.device import Device
from wavesan.recipe.model import DeviceName


@contextmanager
def open_device(name: DeviceName) -> Iterator[Device]:
    """Raises DeviceError."""
    if name is DeviceName.EMULATOR:
        from cdna.emulator import Emulator

        yield Emulator()
        return
    from cdna.hip import HipDevice

    with gpu_turn():
        yield HipDevice()


@contextmanager
def gpu_turn() -> Iterator[None]:
    """Waits until this build has proved itself and the GPU is free. Raises DeviceError."""
    from cdna.hip.presence import require_gpu
    from wavesan.devices.gpus import turn_on_default_gpu
    from wavesan.devices.selftest import require_proof

    require_gpu()  # first, since the proof takes minutes
    require_proof()
    with turn_on_default_gpu():
        yield

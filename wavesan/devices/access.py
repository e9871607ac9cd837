"""Opens a device by name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from cdna.device import Device
from cdna.hip import HipDevice
from cdna.hip.presence import require_gpu
from wavesan.recipe.model import DeviceName


@contextmanager
def open_device(name: DeviceName) -> Iterator[Device]:
    """Raises DeviceError."""
    if name is DeviceName.EMULATOR:
        from cdna.emulator import Emulator  # noqa: PLC0415 (slow to load)

        with closing(Emulator()) as emulator:
            yield emulator
        return

    with gpu_turn():
        yield HipDevice()


@contextmanager
def gpu_turn() -> Iterator[None]:
    """Waits until this build has passed its self-test and the GPU is free. Raises DeviceError."""
    from wavesan.devices import environment, gpus, selftest  # noqa: PLC0415 (slow, and only for a GPU)

    require_gpu()  # first, since the self-test takes minutes
    if environment.has_mock_driver():  # nobody shares that GPU
        yield
        return
    selftest.require_selftest()
    with gpus.turn_on_default_gpu():
        yield

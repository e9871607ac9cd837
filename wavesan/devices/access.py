"""Opens a device by name."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress

from cdna.device import Device, DeviceError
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
        gpu = HipDevice()
        try:
            yield gpu
        except BaseException:
            with suppress(DeviceError):
                gpu.close()
            raise
        gpu.close()


def require_usable_gpu() -> None:
    """Waits until this build has passed its self-test. Raises DeviceError."""
    from wavesan.devices import environment, selftest  # noqa: PLC0415 (slow, and only a GPU needs them)

    require_gpu()  # first, since the self-test takes minutes
    if not environment.has_mock_driver():  # a bug cannot harm that GPU
        selftest.require_selftest()


@contextmanager
def gpu_turn() -> Iterator[None]:
    """Waits until the GPU may be used and is free. Raises DeviceError."""
    from wavesan.devices import environment, gpus  # noqa: PLC0415 (slow, and only a GPU needs them)

    require_usable_gpu()
    with nullcontext() if environment.has_mock_driver() else gpus.turn_on_default_gpu():
        yield

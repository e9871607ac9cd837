import pytest


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["emulator", "hip"], default="emulator", help="where device tests run"
    )


@pytest.fixture(scope="session", autouse=True)
def private_state(tmp_path_factory):
    """Keeps the failures that tests provoke out of the user's quarantine."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.delenv("WAVESAN_QUARANTINE", raising=False)
        yield


@pytest.fixture
def hip_runtime(request, monkeypatch, tmp_path):
    """The machine's own HIP runtime under `--device hip`; otherwise the emulating library in its place."""
    if request.config.getoption("--device") == "hip":
        yield
        return
    from wavesan.devices import gpus, selftest
    from wavesan.server.command import emulated_runtime
    from wavesan_support.files import write_atomically

    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv(gpus.LOCKS, str(tmp_path))
    write_atomically(selftest.record(), b"")  # the gate has tests of its own
    with emulated_runtime() as library:
        monkeypatch.setenv("WAVESAN_HIP_RUNTIME", str(library))
        yield


@pytest.fixture
def device(request):
    """The device that `--device` names."""
    from wavesan.devices.access import open_device
    from wavesan.recipe.model import DeviceName

    with open_device(DeviceName(request.config.getoption("--device"))) as opened:
        yield opened

"""What every device promises. With `pytest --device hip`, these run on the machine's GPU."""

import struct
from pathlib import Path

import pytest

from cdna.device import DeviceError, Launch, Schedule
from cdna.hip import RUNTIME_VARIABLE, HipDevice, find_runtime
from cdna.toolchain import compile_hip

SOURCE = """
#include <hip/hip_runtime.h>
__device__ int bias;
extern "C" __global__ void reverse(int *data) {
  extern __shared__ int tile[];
  int *own = data + blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = *own;
  __syncthreads();
  *own = tile[blockDim.x - 1 - threadIdx.x] + bias;
}
"""


@pytest.fixture(params=["chosen", "hip"])
def either(request):
    """The device of `--device`, and a HipDevice on a real or an emulated runtime."""
    if request.param == "chosen":
        return request.getfixturevalue("device")
    request.getfixturevalue("hip_runtime")
    return HipDevice()


def test_memory_is_zeroed_named_and_kept(either):
    allocation = either.allocate(5000, "a")
    either.write(allocation.address + 4094, b"four")
    assert either.read(allocation.address, 5000) == bytes(4094) + b"four" + bytes(902)
    assert [either.find(allocation.address + step) for step in (4999, 5000)] == [allocation, None]
    either.free(allocation)
    assert either.find(allocation.address) is None


def test_a_kernel_gets_its_arguments_its_lds_and_its_variables(either):
    code = compile_hip(SOURCE, target=getattr(either, "target", "gfx950"))
    module, data = either.load(code), either.allocate(4 * 256)
    either.write(data.address, struct.pack("<256i", *range(256)))
    either.write(module.variable("bias").address, struct.pack("<i", 1000))
    launch = Launch(code.kernel("reverse"), (256, 1, 1), (128, 1, 1), struct.pack("<Q", data.address), 512)
    assert either.dispatch(module, launch, Schedule(seconds=60)).finished
    expected = [*range(1127, 999, -1), *range(1255, 1127, -1)]
    assert list(struct.unpack("<256i", either.read(data.address, data.size))) == expected
    with pytest.raises(DeviceError, match="absent"):
        module.variable("absent")
    module.unload()


@pytest.mark.usefixtures("hip_runtime")
def test_a_gpu_refuses_code_for_another():
    device = HipDevice()
    other = "gfx942" if device.target == "gfx950" else "gfx950"
    with pytest.raises(DeviceError, match=f"is for {other}"):
        device.load(compile_hip(SOURCE, target=other))


def test_the_runtime_is_found_under_rocm_path(monkeypatch, tmp_path):
    for name in (RUNTIME_VARIABLE, "LD_LIBRARY_PATH"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib/libamdhip64.so.7").touch()
    assert Path(find_runtime()) == tmp_path / "lib/libamdhip64.so.7"


@pytest.mark.usefixtures("hip_runtime")
@pytest.mark.parametrize("written", [(), [range(5000, 5004)]])
def test_tool_memory_is_blank_when_it_is_used_again(written):
    device = HipDevice()
    first = device.allocate(8000, "wavesan report buffer")
    device.write(first.address + 5000, b"four")
    device.free(first, written=written)
    second = device.allocate(7000, "wavesan report buffer")
    assert (second.address, device.read(second.address, 7000)) == (first.address, bytes(7000))

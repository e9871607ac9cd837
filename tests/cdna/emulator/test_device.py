import mmap
import os
import struct

import numpy as np
import pytest

from cdna.asmkernel import AsmKernel
from cdna.device import DeviceError, Launch, Schedule
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.checkers.bounds import OutOfBounds
from tests.cdna.emulator.harness import LANES, WAIT, build, run, save, zeros

KERNEL = 'extern "C" __attribute__((global)) void'


def launch(device, code, grid, block, *addresses, module=None):
    kernarg = struct.pack(f"<{len(addresses)}Q", *addresses)
    return device.dispatch(
        module or device.load(code), Launch(code.kernels[0], grid, block, kernarg), Schedule()
    )


def words(device, allocation):
    return np.frombuffer(device.read(allocation.address, allocation.size), np.uint32)


def test_ids_and_sizes_of_partial_workgroups():
    source = f"""
    #define AXIS(n, a) (__builtin_amdgcn_workgroup_id_##a() * size[n] + __builtin_amdgcn_workitem_id_##a())
    #define SIZE(n, a) hidden[n + (__builtin_amdgcn_workgroup_id_##a() < hidden[2 * n] ? 6 : 9)]
    {KERNEL} ids(unsigned *out) {{
      auto hidden = (const unsigned short *)__builtin_amdgcn_implicitarg_ptr();
      auto size = (const unsigned short *)__builtin_amdgcn_dispatch_ptr() + 2;
      unsigned x = AXIS(0, x), y = AXIS(1, y), z = AXIS(2, z);
      out[(z * __builtin_amdgcn_grid_size_y() + y) * __builtin_amdgcn_grid_size_x() + x] +=
          SIZE(0, x) * 100 + SIZE(1, y) * 10 + SIZE(2, z);
    }}"""
    device = Emulator()
    out = device.allocate(4 * 17 * 11 * 5)
    code = compile_hip(source, flags=["-fno-offload-uniform-block"])
    execution = launch(device, code, (17, 11, 5), (7, 9, 3), out.address)
    z, y, x = np.indices((5, 11, 17))
    expected = np.where(x < 14, 700, 300) + np.where(y < 9, 90, 20) + np.where(z < 3, 3, 2)
    assert (execution.workgroups, execution.faults) == (12, ())
    assert np.array_equal(words(device, out), expected.ravel())


def test_variables_relocations_and_a_dynamic_stack():
    source = f"""
    #define DEVICE __attribute__((device))
    DEVICE unsigned total = 5;
    DEVICE unsigned *target = &total;
    DEVICE __attribute__((noinline)) unsigned fibonacci(unsigned n) {{
      volatile unsigned kept = n;
      return n < 2 ? n : fibonacci(n - 1) + fibonacci(kept - 2);
    }}
    DEVICE unsigned (*table[])(unsigned) = {{nullptr, fibonacci}};
    {KERNEL} call(unsigned long index) {{ *target += table[index](10); }}"""
    device, code = Emulator(), compile_hip(source)
    module = device.load(code)
    total = module.variable("total")
    assert launch(device, code, (1, 1, 1), (1, 1, 1), 1, module=module).faults == ()
    assert (words(device, total)[0], device.find(total.address + 2)) == (60, total)
    with pytest.raises(DeviceError, match="no variable"):
        module.variable("absent")
    module.unload()
    with pytest.raises(DeviceError, match="not loaded"):
        launch(device, code, (1, 1, 1), (1, 1, 1), 1, module=module)


def test_preloaded_arguments_skip_the_prologue():
    body = "s_trap 2\n.p2align 8\nv_mov_b32 v1, s4\nv_mov_b32 v2, 0\nglobal_store_dword v2, v1, s[2:3]"
    directives = {"user_sgpr_kernarg_preload_length": 3, "user_sgpr_kernarg_preload_offset": 2}
    code = AsmKernel(body, args=("ptr", "ptr", "i64"), directives=directives).build()
    device = Emulator()
    out = device.allocate(4)
    assert launch(device, code, (1, 1, 1), (1, 1, 1), 0, out.address, 77).finished
    assert words(device, out)[0] == 77


@pytest.mark.parametrize(
    ("options", "block", "message"),
    [({}, 1025, "work-items"), ({"lds": 163840}, 64, "LDS"), ({"vgprs": 256}, 1024, "does not fit")],
)
def test_a_launch_that_the_gpu_would_refuse(options, block, message):
    with pytest.raises(DeviceError, match=message):
        run(build("", **options), block=block, dynamic_lds=4)


def test_an_empty_grid_finishes():
    assert run("s_trap 2", groups=0).execution.finished


def test_memory_is_zeroed_guarded_and_never_reused_soon():
    device = Emulator()
    first, second = device.allocate(100, "first"), device.allocate(0)
    assert device.read(first.address, 100) == bytes(100)
    assert (device.find(first.address + 99), device.find(first.address + 100)) == (first, None)
    assert second.address - first.address > 1 << 20
    with pytest.raises(DeviceError, match="inside one allocation"):
        device.write(first.address + 98, b"abc")
    device.free(first)
    assert device.allocate(100).address != first.address
    with pytest.raises(DeviceError, match="No allocation"):
        device.free(first)
    stale = launch(device, build("global_load_dword v3, v2, s[8:9]"), (1, 1, 1), (1, 1, 1), first.address)
    assert isinstance(stale.faults[0], OutOfBounds)


def test_a_tight_allocation_ends_at_a_page_and_can_be_read_to_its_last_byte():
    device = Emulator()
    aligned, odd = device.allocate(100, tight=16), device.allocate(63, tight=1)
    assert (aligned.address + 112) % mmap.PAGESIZE == 0 == (odd.address + 63) % mmap.PAGESIZE
    out = device.allocate(256)
    device.write(odd.address, bytes(range(63)))
    code = build("global_load_ushort v3, v1, s[10:11]" + save("v3"))
    assert launch(device, code, (62, 1, 1), (62, 1, 1), out.address, odd.address).faults == ()
    assert np.array_equal(words(device, out)[:62], LANES[:62] * 257 + 256)


def test_shared_memory_can_be_mapped_from_its_file():
    device = Emulator(shared=True)
    result = run(save("v1"), zeros(), device=device)
    descriptor, offset = device.backing(result.buffers[0])
    with mmap.mmap(descriptor, 256, offset=offset) as mapping:
        assert mapping[:] == LANES.tobytes()


def test_adopted_memory_is_the_owners_own():
    device, array = Emulator(), zeros()
    descriptor = os.memfd_create("test")
    os.write(descriptor, bytes(4096) + LANES.tobytes())
    mapped = device.adopt(0x0F00_0000_0000, 256, descriptor=descriptor, offset=4096)
    os.close(descriptor)
    direct = device.adopt(array.ctypes.data, array.nbytes)
    with pytest.raises(DeviceError, match="overlap"):
        device.adopt(array.ctypes.data + 8, 4)
    code = build(f"global_load_dword v3, v2, s[10:11]\n{WAIT}" + save("v3"))
    assert launch(device, code, (64, 1, 1), (64, 1, 1), direct.address, mapped.address).faults == ()
    device.close()
    assert np.array_equal(array, LANES)

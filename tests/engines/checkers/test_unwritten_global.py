import struct

import numpy as np
import pytest

from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from tests.cdna.emulator.harness import WAIT, build, save

LOAD = f"global_load_dword v4, v2, s[10:11]\n{WAIT}\n"
ADD = "v_add_u32 v4, 1, v4\n"
USE = LOAD + ADD + save("v4")


class Memory:
    """`out` is the first argument and `data` the second, of which the first half is written."""

    def __init__(self):
        self.device = Emulator()
        self.out, self.data = (self.device.allocate(256, name) for name in ("out", "data"))
        self.device.mark_unwritten(self.data.address, 256)
        self.device.write(self.data.address, np.ones(32, np.float32).tobytes())

    def uses(self, body, *buffers):
        code = build(body, lds=256, scratch=16)
        kernarg = struct.pack("<2Q", *(each.address for each in buffers or (self.out, self.data)))
        launch = Launch(code.kernels[0], (64, 1, 1), (64, 1, 1), kernarg)
        self.faults = self.device.dispatch(self.device.load(code), launch, Schedule()).faults
        return [fault.use.name.lower() for fault in self.faults]


@pytest.mark.parametrize(
    ("body", "use"),
    [
        (USE, "store"),
        (LOAD + save("v4"), None),
        ("s_mov_b32 exec_hi, 0\n" + USE, None),
        ("global_store_dword v2, v1, s[10:11]\n" + USE, None),
        (LOAD + "v_mul_f32 v4, 0, v4\nv_add_f32 v4, 1.0, v4" + save("v4"), "store"),
        (LOAD + "v_pk_fma_f16 v4, 0, v4, 1.0" + save("v4"), "store"),
        (LOAD + "v_mul_lo_u32 v4, 0, v4" + save("v4"), None),
        (LOAD + "v_max_f32 v4, 1.0, v4" + save("v4"), "store"),
        (LOAD + "v_min_f32 v4, -1.0, v4" + save("v4"), "store"),
        (LOAD + "v_max_i32 v4, 5, v4" + save("v4"), "store"),
        (
            f"s_bfm_b64 exec, 8, 40\nglobal_load_dword v5, v2, s[10:11] offset:4\n"
            f"{LOAD}v_sub_u32 v4, v5, v4{save('v4')}",
            "store",
        ),
        (f"global_load_ubyte v4, v2, s[10:11]\n{WAIT}\nv_cmp_eq_u32 vcc, 3, v4\ns_cbranch_vccz 0", "branch"),
        (f"s_load_dword s20, s[10:11], 200\n{WAIT}\ns_cmp_eq_u32 s20, 9\ns_cbranch_scc1 0", "branch"),
        (f"s_load_dwordx4 s[20:23], s[10:11], 120\n{WAIT}\ns_cmp_eq_u32 s21, 9\ns_cbranch_scc1 0", None),
        (LOAD + "v_and_b32 v4, 12, v4\nglobal_load_dword v5, v4, s[8:9]", "address"),
        (
            f"s_mov_b32 m0, 0\nglobal_load_lds_dword v2, s[10:11]\n{WAIT}\n"
            f"ds_read_b32 v4, v2\n{WAIT}\n{ADD}{save('v4')}",
            "store",
        ),
        (LOAD + ADD + "ds_write_b32 v2, v4", None),
        ("global_atomic_add v2, v1, s[10:11]", "store"),
        ("global_atomic_swap v2, v1, s[10:11]\n" + USE, None),
        (
            "global_store_short v2, v1, s[10:11]\nv_mov_b32 v3, 0x3c00\n"
            "global_atomic_pk_add_f16 v2, v3, s[10:11]",
            None,
        ),
        (f"scratch_load_dword v4, off, off\n{WAIT}\n{ADD}{save('v4')}", "store"),
        (f"scratch_load_dword v4, off, off{save('v4')}", None),
    ],
    ids=lambda value: str(value)[-70:].replace("\n", ";"),
)
def test_only_a_value_that_matters_is_reported(body, use):
    assert Memory().uses(body) == [use] * bool(use)


def test_the_fault_has_the_first_unwritten_bytes():
    memory = Memory()
    memory.uses(USE)
    assert (memory.faults[0].space, memory.faults[0].address) == ("global", memory.data.address + 128)


@pytest.mark.parametrize("by_kernel", [False, True])
def test_a_copy_is_as_unwritten_as_its_source(by_kernel):
    memory = Memory()
    if by_kernel:
        assert memory.uses(LOAD + save("v4")) == []
    else:
        memory.device.copy(memory.out.address, memory.data.address, 256)
    assert [memory.device.is_written(memory.out.address, size) for size in (128, 129)] == [True, False]
    assert memory.uses(USE, memory.data, memory.out) == ["store"]


def test_memory_that_the_host_writes_unseen_never_becomes_unwritten():
    memory = Memory()
    memory.device.mark_hosts(memory.out)
    memory.uses(LOAD + save("v4"))
    memory.device.copy(memory.out.address, memory.data.address, 256)
    assert memory.device.is_written(memory.out.address, 256)


def test_the_host_can_mark_rows():
    memory = Memory()
    starts = memory.data.address + np.arange(128, 256, 8)
    memory.device.mark_written(starts, 4)
    assert memory.uses("s_mov_b32 exec_hi, 0x55555555\n" + USE) == []
    assert memory.uses(USE) == ["store"]
    memory.device.mark_written(starts + 4, 4)
    assert memory.uses(USE) == []


def test_what_one_launch_writes_the_next_may_read():
    memory = Memory()
    assert memory.uses("global_store_dword v2, v1, s[10:11]") == []
    assert memory.device.is_written(memory.data.address, 256) and memory.uses(USE) == []


def test_a_huge_unwritten_allocation_costs_only_what_is_touched():
    memory = Memory()
    huge = memory.device.allocate(1 << 40)
    memory.device.mark_unwritten(huge.address, huge.size)
    assert memory.uses(USE, memory.out, huge) == ["store"]

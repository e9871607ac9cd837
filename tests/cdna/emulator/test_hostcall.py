"""Against ROCm's own device libraries."""

import struct

import numpy as np
import pytest

from cdna.device import Printed
from cdna.emulator import Trap
from cdna.emulator.hostcall import render
from cdna.toolchain import compile_hip
from tests.cdna.emulator.harness import Recorder, run, zeros


def with_libraries(source):
    return compile_hip('#include <hip/hip_runtime.h>\n#define KERNEL extern "C" __global__ void\n' + source)


def test_printf_and_the_text_of_a_failed_assert():
    code = with_libraries("""
    KERNEL talk(int *fails) {
      assert(!*fails);
      printf("a line that is long enough to need two packets, from work-item %d\\n", int(threadIdx.x));
    }""")
    text, recorder = "a line that is long enough to need two packets, from work-item ", Recorder()
    execution = run(code, zeros(1), block=130, groups=3, observer=recorder).execution
    assert execution.finished and not execution.faults
    assert sorted(execution.printed, key=str) == sorted(
        [Printed(f"{text}{n}\n", False) for n in range(130)] * 3, key=str
    )
    assert not any(part.values.size for event in recorder.events for part in event.parts)
    fault = run(code, np.uint32([1]), block=1).fault
    assert (type(fault), "assertion `!*fails' failed" in fault.message) == (Trap, True)


def test_a_cooperative_grid_meets_at_its_barrier():
    code = with_libraries("""
    KERNEL rotate(unsigned *out, unsigned *between) {
      unsigned group = __builtin_amdgcn_workgroup_id_x();
      between[group] = group;
      __ockl_grid_sync();
      out[group] = between[(group + 1) % 40];
    }""")
    assert list(run(code, zeros(40), zeros(40), groups=40).out) == [*range(1, 40), 0]


def test_a_device_malloc_gives_each_thread_its_own_bytes():
    code = with_libraries("""
    KERNEL take(unsigned *out) {
      int item = blockIdx.x * blockDim.x + threadIdx.x, count = item == 3 ? 5000 : 4;
      volatile unsigned *own = (unsigned *)malloc(4 * count);
      own[0] = own[count - 1] = item;
      __syncthreads();
      out[item] = own[0] + own[count - 1];
      free((void *)own);
    }""")
    assert list(run(code, zeros(256), block=128, groups=2).out) == list(range(0, 512, 2))


@pytest.mark.parametrize(
    ("pattern", "arguments", "text"),
    [
        (b"%d|%u|%lld|%#x", struct.pack("<2Qq Q", 2**32 - 1, 2**32 - 1, -5, 255), b"-1|4294967295|-5|0xff"),
        (b"%6.2f%%%c", struct.pack("<dQ", 1.5, 65), b"  1.50%A"),
        (b"%-10s|%*d", b"eight ch" + bytes(8) + struct.pack("<2Q", 3, 7), b"eight ch  |  7"),
        (b"%d %s %q", b"", b"0  %q"),
    ],
)
def test_formats(pattern, arguments, text):
    assert render(pattern + bytes(8 - len(pattern) % 8) + arguments) == text

"""Against ROCm's own device libraries, as Triton's wheel ships them."""

import importlib.util
import struct
from pathlib import Path

import numpy as np
import pytest

from cdna.device import Printed
from cdna.emulator import MissingInstruction, Trap
from cdna.emulator.hostcall import render
from cdna.toolchain import compile_hip
from tests.cdna.emulator.harness import Recorder, run, zeros

DECLARATIONS = """
#define DEVICE extern "C" __attribute__((device))
#define SETTING extern "C" __attribute__((constant, used, visibility("hidden"))) const
#define KERNEL extern "C" __attribute__((global)) void
typedef unsigned long u64;
DEVICE u64 __ockl_printf_begin(u64), __ockl_fprintf_stderr_begin(), __ockl_dm_alloc(u64);
DEVICE u64 __ockl_printf_append_string_n(u64, const char *, u64, unsigned);
DEVICE u64 __ockl_printf_append_args(u64, unsigned, u64, u64, u64, u64, u64, u64, u64, unsigned);
DEVICE void __ockl_grid_sync();
"""


def with_libraries(source):
    folder = Path(importlib.util.find_spec("triton").origin).parent / "backends" / "amd" / "lib"
    settings = "SETTING int __oclc_ISA_version = 9500;\nSETTING bool __oclc_wavefrontsize64 = true;\n"
    settings += "SETTING int __oclc_ABI_version = 600;\n"
    flags = ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", str(folder / "ockl.bc"), "-w"]
    return compile_hip(DECLARATIONS + settings + source, flags=flags)


def test_printf_and_the_text_of_a_failed_assert():
    code = with_libraries("""
    KERNEL talk(int *fails) {
      const char format[] = "a line that is long enough to need two packets, from work-item %d\\n";
      u64 line = *fails ? __ockl_fprintf_stderr_begin() : __ockl_printf_begin(0);
      line = __ockl_printf_append_string_n(line, format, sizeof format, 0);
      __ockl_printf_append_args(line, 1, __builtin_amdgcn_workitem_id_x(), 0, 0, 0, 0, 0, 0, 1);
      if (*fails) __builtin_trap();
    }""")
    text, recorder = "a line that is long enough to need two packets, from work-item ", Recorder()
    execution = run(code, zeros(1), block=130, groups=3, observer=recorder).execution
    assert execution.finished and not execution.faults
    assert sorted(execution.printed, key=str) == sorted(
        [Printed(f"{text}{n}\n", False) for n in range(130)] * 3, key=str
    )
    assert not any(part.values.size for event in recorder.events for part in event.parts)
    fault = run(code, np.uint32([1]), block=1).fault
    assert (type(fault), fault.message) == (Trap, f"{text}0")


def test_a_cooperative_grid_meets_at_its_barrier():
    code = with_libraries("""
    KERNEL rotate(unsigned *out, unsigned *between) {
      unsigned group = __builtin_amdgcn_workgroup_id_x();
      between[group] = group;
      __ockl_grid_sync();
      out[group] = between[(group + 1) % 40];
    }""")
    assert list(run(code, zeros(40), zeros(40), groups=40).out) == [*range(1, 40), 0]


def test_a_device_malloc_is_named_as_missing():
    result = run(with_libraries("KERNEL take(u64 *out) { *out = __ockl_dm_alloc(16); }"), zeros(2), block=1)
    assert (type(result.fault), result.execution.finished) == (MissingInstruction, False)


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

import struct
from functools import cache

import pytest

from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from tests.engines.checkers.launching import findings

SOURCE = """
#include <hip/hip_runtime.h>
#define KERNEL extern "C" __global__ void
#define T threadIdx.x
struct View { long size; int *data; };
__device__ int before[16], counter, table[16], after[16];

KERNEL direct(int *a, int *b, long i) { b[T] = 1; a[i + T] = 2; }
KERNEL in_struct(View a, int *b, long i) { b[T] = 1; a.data[i + T] = 2; }
KERNEL in_loop(int *a, int *b, long i, long n) {
  b[T] = 1;
  for (int *p = a + T; n--; p += i) *p = n;
}
KERNEL from_table(int **a, int *b, long i) { b[T] = 1; a[T % 2][i + T] = 2; }
KERNEL through_buffer(int *a, int *b, long i) {
  b[T] = 1;
  auto all = __builtin_amdgcn_make_buffer_rsrc(a, 0, 0x7ffffffe, 0x27000);
  __builtin_amdgcn_raw_buffer_store_b32(2, all, (i + T) * 4, 0, 0);
}

KERNEL selected(int *a, int *b, long i) { (T < i ? a : b)[T] = 1; }
KERNEL branched(int *a, int *b, long i) {
  int *p = a;
  if (T < i) { p = b; asm volatile("" : "+v"(p)); }
  p[T] = 1;
}
KERNEL swapped(int *a, int *b, long i) {
  while (i--) { a[T] = b[T] + 1; int *c = a; a = b; b = c; }
}
KERNEL by_difference(int *a, int *b, long i) {
  long distance = b - a;
  asm volatile("" : "+s"(distance));
  a[distance + T] = 1;
}
KERNEL shuffled(int *a, int *b, long i) {
  long p = __shfl_xor((long)b, 1);
  (T < i ? a : (int *)p)[T] = 1;
}
KERNEL through_lds(int *a, int *b, long i) {
  __shared__ int *volatile kept;
  kept = b;
  (T < i ? a : kept)[T] = 1;
}
KERNEL rebased(int *a, long *bases) { ((int *)((long)a - bases[0] + bases[1]))[T] = 1; }

KERNEL look_up(int *out, long i) { out[T] = table[T % 16 + i] + before[T % 16] + after[T % 16]; }
KERNEL append(int *out, long i) { if (T == 0) table[i] = counter; }
KERNEL folded(int *out, long i) { out[T] = table[i - 1] + after[i - 2] + before[i - 1] + counter; }
KERNEL joined(int *out, long i) { out[T] = i < 16 ? table[i] * 3 : after[i - 16] + 1; }
KERNEL backwards(int *out, long n) { for (int *p = table + 16; n--;) out[T] = out[T] * 3 + *--p; }
"""


@cache
def code():
    return compile_hip(SOURCE)


@pytest.fixture
def memory():
    device = Emulator()
    return device, device.allocate(512, "a"), device.allocate(512, "b")


@pytest.mark.parametrize("engine", ["exact", "record-replay"])
@pytest.mark.parametrize("kernel", ["direct", "in_struct", "in_loop", "from_table", "through_buffer"])
def test_an_overflow_into_another_allocation_is_blamed_on_its_own(memory, kernel, engine):
    device, a, b = memory
    table = device.allocate(16, "table")
    device.write(table.address, struct.pack("<2Q", a.address, a.address))
    first = {"in_struct": (128, a), "from_table": (table,)}.get(kernel, (a,))
    last = (2,) * (kernel == "in_loop")
    assert findings(code(), kernel, device, *first, b, 64, *last, engine=engine) == ()
    distance = b.address - a.address + 256
    (finding,) = findings(code(), kernel, device, *first, b, distance // 4, *last, engine=engine)
    assert (finding.kind, finding.bytes.buffer, finding.bytes.start) == ("out-of-bounds", "a", distance)
    assert "past the end of a" in finding.message and "lands in b" in finding.message


def test_an_address_near_another_allocation_is_blamed_on_its_own(memory):
    device, a, b = memory
    (finding,) = findings(code(), "direct", device, a, b, (b.address - a.address) // 4 - 1000)
    assert finding.bytes.buffer == "a" and "past the end of a" in finding.message


@pytest.mark.parametrize(
    "kernel", ["selected", "branched", "swapped", "by_difference", "shuffled", "through_lds"]
)
def test_a_pointer_may_come_from_either_argument(memory, kernel):
    assert findings(code(), kernel, *memory, 5) == ()


def test_a_pointer_may_be_moved_by_the_difference_of_two_that_are_loaded(memory):
    device, a, b = memory
    bases = device.allocate(16, "bases")
    device.write(bases.address, struct.pack("<2Q", a.address, b.address))
    assert findings(code(), "rebased", device, a, bases) == ()


@pytest.mark.parametrize(
    ("kernel", "right", "wrong"), [("look_up", 0, 1), ("look_up", 0, -1), ("append", 15, 16)]
)
def test_an_overflow_into_the_next_variable_is_blamed_on_its_own(memory, kernel, right, wrong):
    device, a, _ = memory
    assert findings(code(), kernel, device, a, right) == ()
    (finding,) = findings(code(), kernel, device, a, wrong)
    assert (finding.bytes.buffer, finding.bytes.start) == ("table", 64 if wrong > 0 else -4)


@pytest.mark.parametrize(
    ("kernel", "index"), [("folded", 2), ("folded", 16), ("joined", 20), ("backwards", 16)]
)
def test_an_offset_that_is_folded_into_a_variables_address_is_no_overflow(memory, kernel, index):
    device, a, _ = memory
    assert findings(code(), kernel, device, a, index) == ()

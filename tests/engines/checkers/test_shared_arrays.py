import pytest

from cdna.toolchain import compile_hip
from engines.checkers.shared_arrays import SharedOverflow
from tests.cdna.emulator.harness import run, zeros

SOURCE = """
#include <hip/hip_runtime.h>
__device__ int at(const int *row, int i) { return row[i]; }
extern "C" __global__ void k(int *out) {
  __shared__ int first[128], second[128];
  extern __shared__ int dynamic[];
  int t = threadIdx.x, zero = out[200];
  first[t] = t;
  second[t] = -t;
  dynamic[t] = 1;
  __syncthreads();
  int sum = first[t ^ 1];
  sum += second[t ^ 2];
  BODY;
  out[t] = sum;
}"""


def overflows(body, level):
    code = compile_hip(SOURCE.replace("BODY", body), flags=[level])
    faults = run(code, zeros(256), block=128, dynamic_lds=512).execution.faults
    return [
        (each.array.name, each.offset - each.array.start, each.other.name)
        for each in faults
        if isinstance(each, SharedOverflow)
    ]


@pytest.mark.parametrize("level", ["-O0", "-O2"])
@pytest.mark.parametrize(
    ("body", "wanted"),
    [
        ("sum += at(first, t + 1) - at(first, t)", [("first", 512, "second")]),
        ("sum += second[t - 1]", [("second", -4, "first")]),
        ("if (t == 5) second[128 + zero] = 1", [("second", 512, "dynamic")]),
        ("sum += (t & 1 ? first : second)[t] + dynamic[127 - t]", []),
        ("sum += at(first, t) + at(second, t) + first[127] + second[0]", []),
    ],
)
def test_an_index_that_leaves_its_array_is_found(body, wanted, level):
    assert overflows(body, level) == wanted

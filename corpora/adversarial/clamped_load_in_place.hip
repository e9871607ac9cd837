// Waves past the end load the last element, which another wave updates, and store nothing. The bug clamps too early.
// launch: --grid 2 --block 256 --arg i32[300] --arg i32=300
// compile: -O2
// expect inline-shadow, sampled, supercollider: pass or not_checked
// bug: race global
// bug inline-shadow, sampled, supercollider: maybe race global or not_checked
#include <hip/hip_runtime.h>

__global__ void triple(int *values, int count) {
  int at = blockIdx.x * 256 + threadIdx.x, last = BUG ? 200 : count - 1;
  int value = 3 * values[at < last ? at : last] + 1;
  asm volatile("" : "+v"(value)); // keeps the load ahead of the guard
  if (at < count) values[at] = value;
}

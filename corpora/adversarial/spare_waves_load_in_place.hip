// All waves load a row that is updated in place, and only the first stores it. A value that is thrown away is no race.
// The bugs let the other waves store what they computed elsewhere, or let the value decide whether they store.
// launch: --grid 2 --block 192 --arg f32[2,64] --arg f32[2,192]=0
// compile: -O2
// expect inline-shadow, sampled, supercollider: pass or not_checked
// bug: race global barrier
// bug 2: race global barrier
// bug inline-shadow, sampled, supercollider: maybe race global or not_checked
#include <hip/hip_runtime.h>

__global__ void activate(float *rows, float *spare) {
  int t = threadIdx.x;
  float *cell = rows + blockIdx.x * 64 + t % 64, x = *cell, y;
  if (x > 0.25f) {
    y = __builtin_amdgcn_exp2f(x);
    asm volatile("" : "+v"(y)); // keeps the branch, and the arithmetic ahead of the guard
  } else {
    y = x * x - 1;
    asm volatile("; else" : "+v"(y));
  }
  if (t < 64) *cell = y;
  else if (BUG == 1) spare[blockIdx.x * 192 + t] = y;
  else if (BUG == 2 && y > 100) spare[blockIdx.x * 192 + t] = 1;
}

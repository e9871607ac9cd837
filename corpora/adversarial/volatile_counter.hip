// Workgroups count themselves in, and the first waits for all. A volatile increment can lose an update, even on a flag.
// launch: --grid 3 --block 64 --arg u32[1]=0 --arg u32[1]=0
// ordered by: flags
// output: arg1=u32[1]=3
// bug: race global, maybe hang
// bug inline-shadow, sampled, supercollider: maybe race global, maybe hang or not_checked
#include <hip/hip_runtime.h>

__global__ void count_in(volatile uint *count, uint *out) {
  if (threadIdx.x) return;
  uint before = BUG ? *count : atomicAdd((uint *)count, 1);
  if (BUG) *count = before + 1;
  if (before == 0) {
    while (*count < 3) {}
    *out = *count;
  }
}

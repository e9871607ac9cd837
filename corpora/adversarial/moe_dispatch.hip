// Tokens take their slots from a counter for each expert. Reading the counter back is no way to get one.
// launch: --grid 2 --block 128 --arg u32[256] --arg u32[8]=0 --arg u32[8,257]=0
// bug: race global
#include <hip/hip_runtime.h>

__global__ void dispatch(const uint *scores, uint *counts, uint *slots) {
  uint token = blockIdx.x * 128 + threadIdx.x, expert = scores[token] % 8;
  uint slot = atomicAdd(&counts[expert], 1);
  if (BUG) slot = counts[expert];
  slots[expert * 257 + slot] = token;
}

// A probe also goes round a table until it finds a value, but from a place that the lane or its data chooses.
// launch: --grid 1 --block 128 --arg i32[128]=5 --arg i32[128]=0
// bug: race lds barrier
// bug 2: race lds barrier
#include <hip/hip_runtime.h>

__global__ void find_free(const int *keys, int *out) {
  __shared__ int table[256];
  int t = threadIdx.x, slot = (BUG == 2 ? t * 37 : keys[0]) & 255;
  table[t] = table[t + 128] = 0;
  __syncthreads();
  table[t] = 1;
  if (!BUG) __syncthreads();
#pragma nounroll
  while (table[slot] != 0) slot = (slot + 1) & 255;
  out[t] = slot;
}

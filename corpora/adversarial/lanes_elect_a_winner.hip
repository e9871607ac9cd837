// Lanes with one key all write their id, and the one that reads its own back goes on. Which one wins is no result.
// launch: --grid 1 --block 64 --arg u32[64] --arg u32[16]=0 --arg u32[16]=0
// bug: race lds atomicity
// bug 2: race global atomicity
// expect gpu: lane-conflict global, lane-conflict lds
// bug gpu: lane-conflict global, lane-conflict lds
// bug 2 gpu: lane-conflict global, lane-conflict lds
#include <hip/hip_runtime.h>

__global__ void elect(const unsigned *keys, unsigned *owners, unsigned *present) {
  __shared__ unsigned claims[16];
  unsigned t = threadIdx.x, key = keys[t] % 16;
  claims[key] = t;
  owners[key] = t;
  __syncthreads();
  if (claims[key] == t) present[key] = BUG == 1 ? 0 : 1;
  __syncthreads();
  if (BUG == 1) present[key] = claims[key];
  if (BUG != 2 && owners[key] == t) present[key] += 1;
}

// A bucket index that can equal the table's length counts into the variable that follows the table.
// launch: --grid 2 --block 64 --arg u32[128] --arg u32[128]=0
// bug: out-of-bounds global
#include <hip/hip_runtime.h>

__device__ uint low[32], high[32];

__global__ void classify(const uint *keys, uint *out) {
  uint i = blockIdx.x * 64 + threadIdx.x, bucket = i % (BUG ? 33 : 32);
  out[i] = keys[i] + low[bucket] + high[bucket];
}

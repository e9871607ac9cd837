// Waves draw jobs from a counter in LDS. That is no poll, so the store that clears it needs its barrier.
// launch: --grid 2 --block 256 --arg i32[2048]=3 --arg i32[2048]=0 --arg i32=16
// ordered by: flags
// output: arg1=i32[2048]=6
// bug: race lds barrier
#include <hip/hip_runtime.h>

__global__ void twice(const int *in, int *out, int jobs) {
  __shared__ int next;
  int lane = threadIdx.x % 64;
  if (threadIdx.x == 0) next = 0;
  if (!BUG) __syncthreads();
  for (;;) {
    int job = __shfl(lane ? 0 : atomicAdd(&next, 1), 0);
    if (job >= jobs) break;
    int at = (blockIdx.x * jobs + job) * 64 + lane;
    out[at] = 2 * in[at];
  }
}

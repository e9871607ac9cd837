// The unrolled, volatile end of a reduction is safe within one wave. Written for 128 lanes, it is not.
// launch: --grid 1 --block 256 --arg i32[256]=1 --arg i32[1]=0
// target: gfx942
// output: arg1=i32[1]=256
// bug: race lds barrier
#include <hip/hip_runtime.h>

__global__ void reduce(const int *in, int *out) {
  __shared__ int sums[256];
  auto tail = (volatile __attribute__((address_space(3))) int *)sums;
  int t = threadIdx.x;
  sums[t] = in[t];
  __syncthreads();
  if (t < 128) sums[t] += sums[t + 128];
  __syncthreads();
  if (t < (BUG ? 128 : 64))
    for (int step = 64; step; step /= 2) tail[t] = tail[t] + tail[t + step];
  if (t == 0) *out = tail[0];
}

// Bins in LDS: cleared, counted with atomics, and added to global ones. Each bug breaks one of these steps.
// launch: --grid 2 --block 128 --arg u32[512] --arg u32[128]=0 --arg i32=512
// bug: race lds barrier
// bug 2: race lds atomicity
// bug 3: race lds barrier
// bug 4: race global atomicity
#include <hip/hip_runtime.h>

__global__ void histogram(const uint *in, uint *total, int n) {
  __shared__ uint bins[128];
  int t = threadIdx.x;
  bins[t] = 0;
  if (BUG != 1) __syncthreads();
  for (int i = blockIdx.x * 128 + t; i < n; i += gridDim.x * 128)
    if (BUG == 2) ++bins[in[i]];
    else atomicAdd(&bins[in[i]], 1);
  if (BUG != 3) __syncthreads();
  if (BUG == 4) total[t] += bins[t];
  else atomicAdd(&total[t], bins[t]);
}

// Atomics that the hardware lacks become compare-exchange loops, each seeded by a plain read.
// launch: --grid 2 --block 128 --arg f32[256] --arg f32[8]=0 --arg u8[16]=0 --arg f32[2,4]=0
#include <hip/hip_runtime.h>

__global__ void update(const float *in, float *most, uchar *counts, float *out) {
  __shared__ ushort near[4];
  int t = threadIdx.x;
  if (t < 4) near[t] = 0;
  __syncthreads();
  float mine = in[blockIdx.x * 128 + t];
  if (t % 8 == 0) {
    atomicMax(&most[blockIdx.x + t / 32], mine);
    __hip_atomic_fetch_add(&counts[t / 8], 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
    __hip_atomic_fetch_add(&near[t / 8 % 4], 1, __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT);
  }
  __syncthreads();
  if (t < 4) out[blockIdx.x * 4 + t] = near[t];
}

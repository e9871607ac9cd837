// Loops that read their limit or their step from LDS in each round end by themselves, so those reads are data.
// launch: --grid 1 --block 128 --arg i32[1]=6 --arg f32[128]=0
// bug: race lds barrier
// bug 2: race lds barrier
// bug 3: race lds barrier
#include <hip/hip_runtime.h>

#define reload() asm volatile("" ::: "memory")

__global__ void iterate(const int *in, float *out) {
  __shared__ int count, step;
  __shared__ float tolerance;
  int t = threadIdx.x;
  float x = t + 1;
  if (t == 0) count = step = 1, tolerance = 1;
  __syncthreads();
  if (t == 0) count = *in;
  if (BUG != 1) __syncthreads();
  for (int round = 0; round < count; ++round) x += round, ({ reload(); });
  if (t == 0) tolerance = 1.0f / *in;
  if (BUG != 2) __syncthreads();
  do x *= 0.5f, ({ reload(); });
  while (x > tolerance);
  if (t == 0) step = *in;
  if (BUG != 3) __syncthreads();
  for (int at = t; at < 500; at += step) x += at, ({ reload(); });
  out[t] = x;
}

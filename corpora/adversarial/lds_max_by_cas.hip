// A compare-exchange loop in LDS and its seed are no race. Reading the result with no barrier is one.
// launch: --grid 1 --block 256 --arg f32[256] --arg f32[256]=0
// bug: race lds barrier
// bug 2: race lds barrier
#include <hip/hip_runtime.h>

__global__ void normalize(const float *in, float *out) {
  __shared__ int best;
  int t = threadIdx.x;
  if (t == 0) best = __float_as_int(-2);
  if (BUG != 2) __syncthreads();
  float mine = in[t];
  if (t % 16 == 0) {
    int seen = best, assumed;
    do {
      assumed = seen;
      seen = atomicCAS(&best, assumed, __float_as_int(fmaxf(mine, __int_as_float(assumed))));
    } while (seen != assumed);
  }
  if (BUG != 1) __syncthreads();
  out[t] = mine - __int_as_float(best);
}

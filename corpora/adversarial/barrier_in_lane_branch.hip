// A barrier under a condition that splits every wave. The hardware ignores EXEC, so the result is right by luck.
// launch: --grid 1 --block 128 --arg i32[128] --arg i32[128]=0
// bug: divergent-barrier
// bug gpu: pass
#include <hip/hip_runtime.h>

__global__ void pairs(const int *in, int *out) {
  __shared__ int even[64];
  int t = threadIdx.x;
  if (t % 2 == 0) {
    even[t / 2] = in[t];
    if (BUG) __syncthreads();
  }
  __syncthreads();
  out[t] = even[(t + 64) % 128 / 2];
}

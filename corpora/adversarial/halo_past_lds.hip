// Every thread reads two neighbours, the last of them past the LDS. That is harmless only if they are dropped.
// launch: --grid 1 --block 128 --lds 512 --arg i32[128] --arg i32[128]=0
// bug: out-of-bounds lds
#include <hip/hip_runtime.h>

__global__ void smooth(const int *in, int *out) {
  extern __shared__ int line[];
  int t = threadIdx.x;
  line[t] = in[t];
  __syncthreads();
  int next = line[t + 1], after = line[t + 2];
  asm volatile("" : "+v"(next), "+v"(after));
  out[t] = line[t] + (t < 127 ? next : 0) + (t < 126 + BUG ? after : 0);
}

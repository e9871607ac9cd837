// The loop is in the kernel, and the read of the LDS flag in a function that it calls.
// launch: --grid 1 --block 128 --arg i32[64]=0
// ordered by: flags
// output: arg0=i32[64]=7
// bug: race lds
#include "sync.h"

__shared__ int flag, data[64];

__device__ __noinline__ int is_ready() { return peek(&flag, ACQUIRE, WORKGROUP); }

__global__ void hand_over(int *out) {
  int t = threadIdx.x;
  if (t == 0) flag = 0;
  __syncthreads();
  if (t < 64) {
    if (!BUG) data[t] = 7;
    poke(&flag, 1, RELEASE, WORKGROUP);
    asm volatile("" ::: "memory");
    if (BUG) data[t] = 7;
  } else {
    while (!is_ready()) pause();
    out[t - 64] = data[t - 64];
  }
}

// In tgsplit mode a workgroup's waves may not share an L1, so a bare barrier no longer orders global memory.
// launch: --grid 2 --block 128 --arg i32[256]=0 --arg i32[256]=0
// compile: -mtgsplit
// bug: race global wait
#include <hip/hip_runtime.h>

__global__ void swap_halves(int *staging, int *out) {
  int at = blockIdx.x * 128 + threadIdx.x;
  staging[at] = at;
  if (BUG) asm volatile("s_barrier\n buffer_inv sc0" ::: "memory");
  else __syncthreads();
  out[at] = staging[at ^ 64];
}

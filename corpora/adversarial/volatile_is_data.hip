// Through a generic pointer, volatile has the scope bits of an atomic. It still orders nothing, in LDS or across the grid.
// launch: --grid 2 --block 128 --arg i32[256] --arg i32[256]=0 --arg i32[2]=0
// bug: race lds barrier
// bug 2: race global barrier
// bug 3: race global
// ordered by: flags
#include <hip/hip_runtime.h>

__device__ __noinline__ void keep_larger(volatile int *cells, int t) {
  if (cells[t + 64] > cells[t]) cells[t] = cells[t + 64];
}

__global__ void largest(const int *in, volatile int *staged, volatile int *totals) {
  __shared__ int cells[128];
  int t = threadIdx.x, at = blockIdx.x * 128 + t;
  cells[t] = 0;
  __syncthreads();
  staged[at] = in[at];
  if (BUG != 2) __syncthreads();
  ((volatile int *)cells)[t] = staged[at ^ 64];
  if (BUG != 1) __syncthreads();
  if (t < 64) keep_larger(cells, t);
  if (t == 0) totals[BUG == 3 ? 0 : blockIdx.x] += cells[0] | 1;
}

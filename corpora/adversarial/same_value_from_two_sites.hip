// Two instructions of different widths clear the same bytes. Equal values excuse stores, but never a read.
// launch: --grid 1 --block 128 --arg u32[64]=1 --arg u32[64]=0 --arg u32=0
// bug: race global barrier
#include <hip/hip_runtime.h>

__global__ void clear(uint *cells, uint *out, uint fill) {
  int t = threadIdx.x;
  if (t < 16) ((uint4 *)cells)[t] = {fill, fill, fill, fill};
  if (t >= 64 && BUG) out[t - 64] = cells[t - 64];
  if (t >= 64 && !BUG) ((ushort *)cells)[t] = fill;
}

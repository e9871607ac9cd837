// The grid barrier of cooperative groups has no acquire after its wait: every workgroup invalidates before it arrives.
// That fails if one does not invalidate, if the data is read again before the wait, or if not all of them wait.
// launch: --grid 3 --block 128 --arg i32[4,384]=0 --arg u32[2]=0 --arg u32[1]=3
// ordered by: flags
// bug: race global acquire
// bug 2: race global acquire
// bug 3: race global acquire
#include "sync.h"

__device__ bool grid_sync(uint *counter, const uint *groups, uint round, const int *cells) {
  __shared__ bool last;
  release("agent");
  if (BUG != 1 || blockIdx.x != 1) acquire("agent");
  __syncthreads();
  if (BUG == 2) asm volatile("" ::"v"(cells[blockIdx.x * 128 + threadIdx.x]));
  if (threadIdx.x == 0) {
    uint goal = (round + 1) * *groups;
    last = atomicAdd(counter, 1) == goal - 1;
    while (BUG != 3 && peek(counter, RELAXED, AGENT) < goal) pause();
  }
  __syncthreads();
  return BUG != 3 || last;
}

__global__ void shift(int *cells, uint *counter, const uint *groups) {
  int at = blockIdx.x * 128 + threadIdx.x, value = at;
  for (uint round = 0; round < (BUG == 3 ? 1 : 3); ++round, cells += 384) {
    cells[at] = value;
    if (!grid_sync(counter, groups, round, cells)) return;
    value = cells[(at + 128) % 384] + 1;
  }
  cells[at] = value;
}

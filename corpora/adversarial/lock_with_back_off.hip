// Lanes that lose a lock back off for a random time. That does not help the winner, which waits for them.
// launch: --grid 2 --block 64 --arg u32[1]=0 --arg i32[1]=0
// ordered by: flags
// output: arg1=i32[1]=2
// bug: hang
#include "sync.h"

__global__ void count(uint *lock, int *total) {
  if (!BUG && threadIdx.x) return;
  uint random = threadIdx.x + blockIdx.x;
  while (atomicCAS(lock, 0, 1) != 0) {
    random = random * 1664525 + 1013904223;
#pragma nounroll
    for (uint naps = (random >> 28) + 1; naps; --naps) pause();
  }
  __builtin_amdgcn_wave_barrier();
  acquire("agent");
  ++*total;
  release("agent");
  atomicExch(lock, 0);
}

// An MCS lock: each workgroup spins on a flag of its own, which the one before it in the queue clears.
// launch: --grid 6 --block 64 --arg u32[1]=0 --arg u32[8]=0 --arg u32[8]=0 --arg i32[64]=0
// ordered by: flags
// output: arg3=i32[64]=6
// bug: race global acquire
#include "sync.h"

__device__ void lock(uint *tail, uint *next, uint *waiting, uint me) {
  poke(&waiting[me], 1, RELAXED, AGENT);
  release("agent");
  if (uint before = atomicExch(tail, me)) {
    poke(&next[before], me, RELAXED, AGENT);
    while (peek(&waiting[me], RELAXED, AGENT)) pause();
  }
  if (!BUG) acquire("agent");
}

__device__ void unlock(uint *tail, uint *next, uint *waiting, uint me) {
  release("agent");
  uint after = peek(&next[me], RELAXED, AGENT);
  if (!after && atomicCAS(tail, me, 0u) == me) return;
  while (!after) after = peek(&next[me], RELAXED, AGENT);
  poke(&waiting[after], 0, RELAXED, AGENT);
}

__global__ void count(uint *tail, uint *next, uint *waiting, int *sums) {
  if (threadIdx.x == 0) lock(tail, next, waiting, blockIdx.x + 1);
  __syncthreads();
  sums[threadIdx.x] += 1;
  __syncthreads();
  if (threadIdx.x == 0) unlock(tail, next, waiting, blockIdx.x + 1);
}

// A volatile status is written under a lock. One bug writes it outside the lock, and one overwrites an atomic's count.
// launch: --grid 2 --block 64 --arg i32[1]=0 --arg i32[2]=0
// ordered by: flags
// bug: race global
// bug 2: race global
#include "sync.h"

__global__ void report(int *lock, volatile int *status) {
  if (threadIdx.x) return;
  if (BUG == 1 && blockIdx.x) {
    status[0] = 2;
    return;
  }
  if (BUG == 2 && blockIdx.x) status[1] = 5;
  if (!blockIdx.x) atomicAdd((int *)&status[1], 1);
  while (atomicCAS(lock, 0, 1)) pause();
  acquire("agent");
  status[0] = 1;
  release("agent");
  atomicExch(lock, 0);
}

// One wave goes round a ring of mailboxes until it has emptied them all. The bug takes the row of the next mailbox.
// launch: --grid 1 --block 320 --arg i32[64]=0
// ordered by: flags
// output: arg0=i32[64]=10
// bug: race lds
#include "sync.h"

__global__ void collect(int *out) {
  __shared__ int full[4], rows[4][64];
  int wave = threadIdx.x / 64, lane = threadIdx.x % 64, sum = 0;
  if (threadIdx.x < 4) full[threadIdx.x] = 0;
  if (wave < 4) rows[wave][lane] = 0;
  __syncthreads();
  if (wave < 4) {
    rows[wave][lane] = wave + 1;
    poke(&full[wave], 1, RELEASE, WORKGROUP);
    return;
  }
  for (int box = 0, missing = 4; missing; box = (box + 1) & 3)
    if (peek(&full[box], ACQUIRE, WORKGROUP) == 1) {
      sum += rows[(box + BUG) & 3][lane];
      poke(&full[box], 2, RELAXED, WORKGROUP);
      --missing;
    }
  out[lane] = sum;
}

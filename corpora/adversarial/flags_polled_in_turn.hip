// One wave waits for each of the others. The compiler unrolls that, and tests each flag before it spins.
// launch: --grid 1 --block 256 --arg i32[64]=0 --arg i32=4
// ordered by: flags
// output: arg0=i32[64]=6
// bug: race lds
#include "sync.h"

__global__ void gather(int *out, int waves) {
  __shared__ int done[4], parts[4][64];
  int wave = threadIdx.x / 64, lane = threadIdx.x % 64, sum = 0;
  if (threadIdx.x < 4) done[threadIdx.x] = 0;
  __syncthreads();
  if (wave) {
    parts[wave][lane] = wave;
    if (lane == 0) poke(&done[wave], 1, RELEASE, WORKGROUP);
    return;
  }
  for (int other = 1; other < waves; ++other) {
    while (!peek(&done[BUG ? 1 : other], ACQUIRE, WORKGROUP)) pause();
    sum += parts[other][lane];
  }
  out[lane] = sum;
}

// Volatile words that act as flags are no race: a status that carries its value, and a stop request that is tried once.
// The bug reads the status without waiting for it.
// launch: --grid 3 --block 64 --arg i32[3]=0 --arg i32[1]=0 --arg i32[3]=0
// ordered by: flags
// output: arg0=i32[3]=7
// bug: race global
#include <hip/hip_runtime.h>

__global__ void chain(volatile int *status, volatile int *stop, int *seen) {
  if (threadIdx.x) return;
  int value = 7;
  if (blockIdx.x) do value = status[blockIdx.x - 1];
    while (!BUG && value < 1);
  status[blockIdx.x] = value;
  if (blockIdx.x == 1) *stop = value;
  if (*stop != 0) seen[blockIdx.x] = 1;
}

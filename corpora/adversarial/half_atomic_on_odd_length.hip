// A 16-bit atomic works on the dword around its element, half of which lies past a buffer of odd length.
// launch: --grid 2 --block 64 --arg f16[7]=0 --arg i32=7
// bug: out-of-bounds global
#include "sync.h"

__global__ void count(_Float16 *bins, int n) {
  __hip_atomic_fetch_add(&bins[threadIdx.x % (n + BUG)], 1, RELAXED, AGENT);
}

// A wave takes a row if it is ready, and does without otherwise. The bugs leave out the flag's release, or the barrier
// after its first value.
// launch: --grid 1 --block 128 --arg i32[64] --arg i32[64]=0
// ordered by: flags
// bug: race lds
// bug 2: race lds or uninitialized-read
#include "sync.h"

__global__ void take_if_ready(const int *in, int *out) {
  __shared__ int ready, row[64];
  int t = threadIdx.x;
  if (t == 0) ready = 0;
  if (BUG != 2) __syncthreads();
  if (t < 64) {
    row[t] = in[t];
    if (BUG == 1) ready = 1;
    else poke(&ready, 1, RELEASE, WORKGROUP);
  } else if (peek(&ready, ACQUIRE, WORKGROUP) == 1) {
    out[t - 64] = row[127 - t];
  }
}

// A wave that skips a barrier does not hang: it pairs with the others' next one, and all of them run a phase apart.
// launch: --grid 1 --block 192 --arg i32[192] --arg i32[192]=0 --arg i32=128
// bug: race lds barrier, divergent-barrier
// bug gpu: race lds barrier
#include <hip/hip_runtime.h>

__global__ void shift(const int *in, int *out, int n) {
  __shared__ int first[192], second[192];
  int t = threadIdx.x;
  first[t] = in[t];
  if (!BUG || __builtin_amdgcn_readfirstlane(t) < n) __syncthreads();
  second[t] = first[(t + 64) % 192] + 1;
  __syncthreads();
  out[t] = second[(t + 64) % 192];
}

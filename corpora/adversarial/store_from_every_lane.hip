// All lanes of a wave may store one value to one address. With different values, all but one are lost.
// launch: --grid 2 --block 128 --arg i32[256]=iota --arg i32[4]=0 --arg i32[256]=0
// bug: race lds atomicity
// bug 2: race global atomicity
// bug gpu: lane-conflict lds
// bug 2 gpu: lane-conflict global
#include <hip/hip_runtime.h>

__global__ void broadcast(const int *in, int *sums, int *out) {
  __shared__ int slots[2];
  int t = threadIdx.x, at = blockIdx.x * 128 + t, mine = in[at], sum = mine;
  for (int mask = 32; mask; mask /= 2) sum += __shfl_xor(sum, mask);
  slots[t / 64] = BUG == 1 ? mine : sum;
  sums[at / 64] = BUG == 2 ? mine : sum;
  __syncthreads();
  out[at] = slots[1 - t / 64];
}

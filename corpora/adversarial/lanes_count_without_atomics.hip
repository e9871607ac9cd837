// Each wave counts into its own row of bins, so only its own lanes can meet there. A repeated mark is harmless.
// launch: --grid 2 --block 128 --arg u32[256] --arg u32[4,8]=0 --arg f32[4]=0
// bug: race lds atomicity
// bug 2: race global atomicity
// bug 3: race lds atomicity
// bug gpu: pass
// bug 2 gpu: pass
// bug 3 gpu: lane-conflict lds
#include <hip/hip_runtime.h>

__global__ void count(const unsigned *keys, unsigned *counts, float *totals) {
  __shared__ unsigned bins[2][8], marks[2], largest[2];
  int lane = threadIdx.x % 64, wave = threadIdx.x / 64, row = blockIdx.x * 2 + wave;
  unsigned key = keys[row * 64 + lane];
  if (lane < 8) bins[wave][lane] = 0;
  if (lane == 0) marks[wave] = largest[wave] = key & 2;
  __syncthreads();
  if (BUG == 1) bins[wave][key % 8]++;
  else atomicAdd(&bins[wave][key % 8], 1u);
  if (key > 50) marks[wave] |= 1;
  if (BUG == 2) totals[row] += 0.5f;
  else atomicAdd(&totals[row], 0.5f);
  if (BUG == 3) largest[wave] = max(largest[wave], key);
  else atomicMax(&largest[wave], key);
  __syncthreads();
  if (lane < 8) counts[row * 8 + lane] = bins[wave][lane] + marks[wave] + largest[wave];
}

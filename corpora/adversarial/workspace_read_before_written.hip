// The first kernel fills part of a workspace, and the second must not let the rest into its sum, even at weight 0.
// launch: --kernel fill --grid 1 --block 64 --buffer work=f32[64]=empty --buffer moved=f32[64]=empty --arg work --arg i32=40
// launch: --kernel move --grid 1 --block 64 --arg work --arg moved
// launch: --kernel weigh --grid 1 --block 64 --arg moved --arg f32[64]=0 --arg i32=40
// bug: uninitialized-read global
// bug 2: uninitialized-read global
// bug 3: uninitialized-read scratch
#include <hip/hip_runtime.h>

extern "C" __global__ void fill(float *work, int n) {
  if (threadIdx.x < n) work[threadIdx.x] = threadIdx.x;
}

extern "C" __global__ void move(const float *work, float *moved) { moved[threadIdx.x] = work[threadIdx.x]; }

extern "C" __global__ void weigh(float *moved, float *out, int n) {
  int t = threadIdx.x;
  volatile float local[8];
  for (int i = BUG == 3; i < 8; ++i) local[i] = i;
  float value = moved[t], weight = t < n;
  if (BUG == 2) atomicAdd(&moved[t], 1.f);
  out[t] = (BUG == 1 ? weight * value : t < n ? value : 0) + local[t % 8];
}

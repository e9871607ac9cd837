// Threads past the end return before the wave reduces. Their 0 suits a sum, but not a minimum or a broadcast.
// launch: --grid 1 --block 128 --arg f32[100]=3 --arg f32[2]=0 --arg f32[100]=0 --arg i32=100
// bug: inactive-lane
// bug 2: inactive-lane
// bug 3: inactive-lane
#include <hip/hip_runtime.h>

__global__ void reduce(const float *in, float *out, float *scaled, int n) {
  int t = threadIdx.x, lane = t % 64;
  if (t >= n) return;
  float sum = in[t], least = in[t];
  for (int step = 32; step; step /= 2) {
    float further = __shfl_down(sum, step), other = __shfl_down(least, step);
    if (lane + step < 64) sum += further;
    if (BUG == 1 || t + step < n) least = fminf(least, other);
  }
  if (lane == 0) out[t / 64] = sum + least;
  int last = BUG ? 63 : min(63, n - 1 - (t - lane));
  if (BUG == 3) scaled[t] = __int_as_float(__builtin_amdgcn_readlane(__float_as_int(in[t] + 1), last));
  else if (BUG != 1) scaled[t] = in[t] / __shfl(in[t], last);
}

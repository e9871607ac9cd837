// The sum and the maximum of each column. Four waves share the rows, and the first merges what they found.
#include <hip/hip_runtime.h>

extern "C" __global__ void reduce(const float *x, float *sums, float *peaks, int rows, int cols, int stride) {
  __shared__ float2 found[3][64];
  int tx = threadIdx.x, ty = threadIdx.y;
  int col = blockIdx.x * 64 + tx;
  float sum = 0, peak = -INFINITY;
  for (int row = ty; row < rows && col < cols; row += 4) {
    sum += x[row * stride + col];
    peak = fmaxf(peak, x[row * stride + col]);
  }
  if (ty > 0) found[ty - 1][tx] = make_float2(sum, peak);
  __syncthreads();
  if (ty != 0 || col >= cols) return;
  for (int i = 0; i < 3; i += 1) {
    sum += found[i][tx].x;
    peak = fmaxf(peak, found[i][tx].y);
  }
  sums[col] = sum;
  peaks[col] = peak;
}

// Two waves a row keep a running peak and sum, and merge them through LDS. Rows beyond the grid take turns.
#include <hip/hip_runtime.h>

static __device__ void merge(float &peak, float &sum, float other_peak, float other_sum) {
  float top = fmaxf(peak, other_peak);
  if (top == -INFINITY) return;
  sum = sum * __expf(peak - top) + other_sum * __expf(other_peak - top);
  peak = top;
}

extern "C" __global__ void softmax(const float *x, float *y, int rows, int cols, int ldx, int ldy) {
  __shared__ float peaks[2], sums[2];
  int t = threadIdx.x, wave = t / 64;
  for (int row = blockIdx.x; row < rows; row += gridDim.x) {
    float peak = -INFINITY, sum = 0;
    for (int i = t; i < cols; i += 128) merge(peak, sum, x[row * ldx + i], 1);
    for (int step = 1; step < 64; step *= 2) merge(peak, sum, __shfl_xor(peak, step), __shfl_xor(sum, step));
    if (t % 64 == 0) peaks[wave] = peak, sums[wave] = sum;
    __syncthreads();
    merge(peak, sum, peaks[1 - wave], sums[1 - wave]);
    __syncthreads();
    for (int i = t; i < cols; i += 128) y[row * ldy + i] = __expf(x[row * ldx + i] - peak) / sum;
  }
}

// The sum and the maximum of each row. Three waves take a third each, and fold it with shuffles.
#include <hip/hip_runtime.h>

extern "C" __global__ void reduce(const float *x, float *sums, float *peaks, int cols, int stride) {
  __shared__ float total[3], top[3];
  int lane = threadIdx.x % 64, wave = threadIdx.x / 64, row = blockIdx.x;
  int length = (cols + 2) / 3, end = min(cols, (wave + 1) * length);
  float sum = 0, peak = -INFINITY;
  for (int i = wave * length + lane; i < end; i += 64) {
    float value = x[row * stride + i];
    sum += value;
    peak = value > peak ? value : peak;
  }
  for (int step = 32; step > 0; step /= 2) {
    sum += __shfl_down(sum, step);
    peak = fmaxf(peak, __shfl_down(peak, step));
  }
  if (lane == 0) total[wave] = sum, top[wave] = peak;
  __syncthreads();
  if (wave == 1 && lane == 0) sums[row] = total[0] + total[1] + total[2];
  if (wave == 2 && lane == 0) peaks[row] = fmaxf(top[0], fmaxf(top[1], top[2]));
}

// Sixteen work-items a row and eight rows a workgroup. The powers wait in the output until the sum is known.
#include <hip/hip_runtime.h>

extern "C" __global__ void softmax(const float *x, float *y, int rows, int cols, int ldx, int ldy) {
  int tx = threadIdx.x, row = blockIdx.x * 8 + threadIdx.y;
  int count = row < rows ? cols : 0;
  float peak = -INFINITY, sum = 0;
  for (int i = tx; i < count; i += 16) peak = fmaxf(peak, x[row * ldx + i]);
  for (int step = 8; step > 0; step /= 2) peak = fmaxf(peak, __shfl_xor(peak, step));
  for (int i = tx; i < count; i += 16) {
    float power = __expf(x[row * ldx + i] - peak);
    y[row * ldy + i] = power;
    sum += power;
  }
  for (int step = 8; step > 0; step /= 2) sum += __shfl_xor(sum, step);
  for (int i = tx; i < count; i += 16) y[row * ldy + i] /= sum;
}

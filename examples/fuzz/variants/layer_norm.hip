// One wave a row and four rows a workgroup, in place. Aligned rows are summed four elements at a time.
#include <hip/hip_runtime.h>

static __device__ float wave_sum(float value) {
  for (int step = 1; step < 64; step *= 2) value += __shfl_xor(value, step);
  return value;
}

extern "C" __global__ void layer_norm(float *x, const float *weight, const float *bias, int rows, int cols, int stride) {
  int lane = threadIdx.x % 64, row = blockIdx.x * 4 + threadIdx.x / 64;
  if (row >= rows) return;
  float *data = x + row * stride;
  int quads = (uintptr_t)data % 16 == 0 ? cols / 4 : 0;
  float sum = 0, squares = 0;
  for (int i = lane; i < quads; i += 64) {
    float4 four = ((const float4 *)data)[i];
    sum += four.x + four.y + four.z + four.w;
  }
  for (int i = quads * 4 + lane; i < cols; i += 64) sum += data[i];
  float mean = wave_sum(sum) / cols;
  for (int i = lane; i < cols; i += 64) squares += (data[i] - mean) * (data[i] - mean);
  float scale = rsqrtf(wave_sum(squares) / cols + 1e-3f);
  for (int i = lane; i < cols; i += 64) data[i] = (data[i] - mean) * scale * weight[i] + bias[i];
}

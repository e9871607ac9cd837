// Half precision, in tiles of 16 by 64. The grid is flat, and tiles beyond it take further turns.
#include <hip/hip_runtime.h>

extern "C" __global__ void transpose(const _Float16 *x, _Float16 *y, int rows, int cols, int ldx, int ldy) {
  __shared__ _Float16 tile[16][66];
  int t = threadIdx.x, across = (cols + 63) / 64, down = (rows + 15) / 16;
  for (int index = blockIdx.x; index < across * down; index += gridDim.x) {
    int top = index / across * 16, left = index % across * 64;
    int height = min(16, rows - top), width = min(64, cols - left);
    for (int i = t / 64; i < height; i += 2)
      if (t % 64 < width) tile[i][t % 64] = x[(top + i) * ldx + left + t % 64];
    __syncthreads();
    for (int i = t / 16; i < width; i += 8)
      if (t % 16 < height) y[(left + i) * ldy + top + t % 16] = tile[t % 16][i];
    __syncthreads();
  }
}

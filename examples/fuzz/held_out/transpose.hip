// Doubles, in tiles of 16 by 16. A workgroup walks down a strip of columns, and skews each tile in LDS.
#include <hip/hip_runtime.h>

extern "C" __global__ void transpose(const double *x, double *y, int rows, int cols, int ldx, int ldy) {
  __shared__ double tile[16][16];
  int tx = threadIdx.x % 16, ty = threadIdx.x / 16;
  int left = blockIdx.x * 16;
  for (int top = 0; top < rows; top += 16) {
    if (top + ty < rows && left + tx < cols) tile[ty][(tx + ty) % 16] = x[(top + ty) * ldx + left + tx];
    __syncthreads();
    double value = tile[tx][(tx + ty) % 16];
    __syncthreads();
    if (left + ty >= cols || top + tx >= rows) continue;
    y[(left + ty) * ldy + top + tx] = value;
  }
}

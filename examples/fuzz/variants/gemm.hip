// c += a b', in tiles of 32 by 16 with two results a work-item. Two buffers need only one barrier a step.
#include <hip/hip_runtime.h>

static __device__ float fetch(const float *matrix, int row, int rows, int at, int k, int stride) {
  return row >= rows || at >= k ? 0 : matrix[row * stride + at];
}

extern "C" __global__ void gemm(const float *a, const float *b, float *c, int m, int n, int k, int lda) {
  __shared__ float left[2][32][9], right[2][16][9];
  int t = threadIdx.x, tx = t % 16, ty = t / 16;
  int top = blockIdx.y * 32, first = blockIdx.x * 16;
  float upper = 0, lower = 0;
  for (int start = 0; start < k; start += 8) {
    int side = start / 8 % 2;
    left[side][t / 8][t % 8] = fetch(a, top + t / 8, m, start + t % 8, k, lda);
    if (t < 128) right[side][t / 8][t % 8] = fetch(b, first + t / 8, n, start + t % 8, k, k);
    __syncthreads();
    for (int i = 0; i < 8; i += 1) upper += left[side][ty][i] * right[side][tx][i];
    for (int i = 0; i < 8; i += 1) lower += left[side][ty + 16][i] * right[side][tx][i];
  }
  if (first + tx >= n) return;
  if (top + ty < m) c[(top + ty) * n + first + tx] += upper;
  if (top + ty + 16 < m) c[(top + ty + 16) * n + first + tx] += lower;
}

// c = a b for a wide b. A workgroup keeps 4 rows of a in LDS, 32 columns at a time, for 128 columns of c.
#include <hip/hip_runtime.h>

extern "C" __global__ void gemm(const float *a, const float *b, float *c, int m, int n, int k, int lda) {
  __shared__ float panel[4][33];
  int t = threadIdx.x, top = blockIdx.y * 4, col = blockIdx.x * 128 + t;
  float sums[4] = {};
  for (int first = 0; first < k; first += 32) {
    int length = min(32, k - first);
    __syncthreads();
    if (t % 32 < length) panel[t / 32][t % 32] = top + t / 32 < m ? a[(top + t / 32) * lda + first + t % 32] : 0;
    __syncthreads();
    for (int i = 0; i < length && col < n; i += 1) {
      float value = b[(first + i) * n + col];
      for (int j = 0; j < 4; j += 1) sums[j] += panel[j][i] * value;
    }
  }
  for (int j = 0; j < 4; j += 1)
    if (top + j < m && col < n) c[(top + j) * n + col] = sums[j];
}

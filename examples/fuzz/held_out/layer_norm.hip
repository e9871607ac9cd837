// A workgroup keeps its row in dynamic LDS, and sums by a tree over four waves.
#include <hip/hip_runtime.h>

static __device__ float tree_sum(float value, float *tree, int t) {
  tree[t] = value;
  for (int width = 128; width > 0; width /= 2) {
    __syncthreads();
    if (t < width) tree[t] += tree[t + width];
  }
  __syncthreads();
  return tree[0];
}

extern "C" __global__ void layer_norm(const float *x, const float *weight, const float *bias, float *y, int cols, int ldx, int ldy) {
  __shared__ float trees[2][256];
  extern __shared__ float kept[];
  int t = threadIdx.x, row = blockIdx.x;
  float sum = 0, squares = 0;
  for (int i = t; i < cols; i += 256) sum += kept[i] = x[row * ldx + i];
  float mean = tree_sum(sum, trees[0], t) / cols;
  for (int i = t; i < cols; i += 256) kept[i] -= mean, squares += kept[i] * kept[i];
  float scale = rsqrtf(tree_sum(squares, trees[1], t) / cols + 1e-3f);
  for (int i = cols - 1 - t; i >= 0; i -= 256) y[row * ldy + i] = kept[i] * scale * weight[i] + bias[i];
}

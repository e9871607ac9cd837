// Linear algebra and simulations, which order their waves by barriers alone.
#include "common.h"

// launch: 2 128 f32[2,128] f32[2,128] f32[2,128] f32[2,128]=0
KERNEL cyclic_reduction(const float *below, const float *above, const float *right, float *x) {
  __shared__ float4 row[128];
  int t = threadIdx.x, at = blockIdx.x * 128 + t;
  float4 mine = make_float4(t ? below[at] : 0, 4, t < 127 ? above[at] : 0, right[at]);
  for (int far = 1; far < 128; far *= 2) {
    row[t] = mine;
    __syncthreads();
    float4 none = make_float4(0, 1, 0, 0);
    float4 up = t >= far ? row[t - far] : none, down = t + far < 128 ? row[t + far] : none;
    float p = -mine.x / up.y, q = -mine.z / down.y;
    mine = make_float4(p * up.x, mine.y + p * up.z + q * down.x, q * down.z, mine.w + p * up.w + q * down.w);
    __syncthreads();
  }
  x[at] = mine.w / mine.y;
}

// launch: 1 12,12 f32[12,12]
KERNEL lu_factors(float *matrix) {
  __shared__ float a[12][13];
  int x = threadIdx.x, y = threadIdx.y;
  a[y][x] = matrix[y * 12 + x] + (x == y ? 12 : 0);
#pragma nounroll
  for (int k = 0; k < 11; ++k) {
    __syncthreads();
    if (x == k && y > k) a[y][k] /= a[k][k];
    __syncthreads();
    if (x > k && y > k) a[y][x] -= a[y][k] * a[k][x];
  }
  __syncthreads();
  matrix[y * 12 + x] = a[x][y];
}

// launch: 2 128 f32[256,4] f32[256,4]=0 i32=256
KERNEL gravity(const float4 *bodies, float4 *pull, int count) {
  __shared__ float4 others[32];
  int t = threadIdx.x;
  float4 me = bodies[blockIdx.x * 128 + t], sum = make_float4(0, 0, 0, 0);
  for (int start = 0; start < count; start += 64) {
    if (t % 4 == 0) others[t / 4] = bodies[start + t / 2];
    __syncthreads();
#pragma unroll 2
    for (int i = t % 4; i < 32; i += 4) {
      float4 d = others[i] - me;
      sum += d * (others[i].w * rsqrtf(d.x * d.x + d.y * d.y + d.z * d.z + 0.1f));
    }
    __syncthreads();
  }
  pull[blockIdx.x * 128 + t] = sum;
}

// launch: 2 192 f32[2,194] f32[2,194]=0 i32=3
KERNEL jacobi_in_global_memory(float *a, float *b, int sweeps) {
  int at = blockIdx.x * 194 + threadIdx.x + 1;
  for (int sweep = 0; sweep < sweeps; ++sweep) {
    b[at] = (a[at - 1] + a[at + 1]) / 2;
    __syncthreads();
    a[at] = (b[at - 1] + b[at + 1]) / 2;
    __syncthreads();
  }
}

// launch: 1 16,8 f32[16,16] i32=2
KERNEL red_black_relaxation(float *field, int sweeps) {
  __shared__ float u[16][16];
  int x = threadIdx.x, y = threadIdx.y;
  u[y][x] = field[y * 16 + x];
  u[y + 8][x] = field[(y + 8) * 16 + x];
  __syncthreads();
  for (int half = 0; half < 2 * sweeps; ++half) {
    int row = 2 * y + ((x + half) & 1);
    u[row][x] = (u[(row + 1) & 15][x] + u[(row + 15) & 15][x] + u[row][(x + 1) & 15] + u[row][(x + 15) & 15]) / 4;
    __syncthreads();
  }
  field[x * 16 + y] = u[y][x];
  field[x * 16 + y + 8] = u[y + 8][x];
}

static __device__ __attribute__((noinline)) float dot_of_all(float a, float b, float *room) {
  float product = a * b;
  for (int step = 1; step < 64; step *= 2) product += __shfl_xor(product, step);
  __syncthreads();
  if (threadIdx.x % 64 == 63) room[threadIdx.x / 64] = product;
  __syncthreads();
  return room[0] + room[1] + room[2];
}

// The sums go through LDS in one workgroup and through global memory in the other.
// launch: 2 192 f32[2,3,192] f32[3]=0
KERNEL gram_schmidt(float *vectors, float *spare) {
  __shared__ float partial[3];
  float *room = blockIdx.x ? spare : partial, *mine = vectors + blockIdx.x * 576 + threadIdx.x;
  float u = mine[0], v = mine[192], w = mine[384], norm = dot_of_all(u, u, room);
  v -= u * dot_of_all(u, v, room) / norm;
  w -= u * dot_of_all(u, w, room) / norm;
  mine[192] = v;
  mine[384] = w - v * dot_of_all(v, w, room) / dot_of_all(v, v, room);
}

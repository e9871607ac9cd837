// Dynamic programming, sorting and searching, which order their waves by barriers alone.
#include "common.h"

// launch: 1 96 u8[96] u8[6] i16[96]=0 i32=6
KERNEL edit_distance(const uchar *text, const uchar *word, short *last_row, int length) {
  __shared__ short diagonal[3][97];
  int t = threadIdx.x;
  uchar letter = text[t] % 4;
  for (int d = 0; d < 96 + length - 1; ++d) {
    int row = d - t, now = d % 3, before = (d + 2) % 3, earlier = (d + 1) % 3;
    if (row >= 0 && row < length) {
      int left = t ? diagonal[before][t - 1] : row + 1, up = row ? diagonal[before][t] : t + 1;
      int corner = !t ? row : !row ? t : diagonal[earlier][t - 1];
      int cost = min(min(left, up) + 1, corner + (letter != word[row] % 4));
      diagonal[now][t] = cost;
      if (row == length - 1) last_row[t] = cost;
    }
    __syncthreads();
  }
}

// launch: 2 256 i32[2,5,256] i32[2,256]=0 i32=5
KERNEL cheapest_seam(const int *costs, int *totals, int rows) {
  __shared__ int best[256];
  int t = threadIdx.x;
  costs += blockIdx.x * rows * 256;
  best[t] = costs[t];
  for (int row = 1; row < rows; ++row) {
    __syncthreads();
    int next = costs[row * 256 + t] + min(best[t], min(best[max(t - 1, 0)], best[min(t + 1, 255)]));
    __syncthreads();
    best[t] = next;
  }
  totals[blockIdx.x * 256 + t] = best[t];
}

// launch: 1 16,16 u32[16,16]
KERNEL shortest_paths(uint *lengths) {
  __shared__ uint path[16][16];
  int x = threadIdx.x, y = threadIdx.y;
  path[y][x] = x == y ? 0 : lengths[y * 16 + x];
#pragma unroll 2
  for (int via = 0; via < 16; ++via) {
    __syncthreads();
    uint through = path[y][via] + path[via][x];
    if (through < path[y][x]) path[y][x] = through;
  }
  lengths[y * 16 + x] = path[y][x];
}

// launch: 2 128 u32[2,128]
KERNEL merge_by_ranks(uint *keys) {
  __shared__ uint runs[128];
  int t = threadIdx.x;
  uint key = keys[blockIdx.x * 128 + t] * 128 + t;
  runs[t] = key;
  for (int length = 1; length < 128; length *= 2) {
    __syncthreads();
    key = runs[t];
    int other = (t & -length) ^ length, rank = 0;
    for (int step = length; step; step /= 2)
      if (rank + step <= length && runs[other + rank + step - 1] < key) rank += step;
    __syncthreads();
    runs[(t & -2 * length) + (t & (length - 1)) + rank] = key;
  }
  __syncthreads();
  keys[blockIdx.x * 128 + t] = runs[t] / 128;
}

// launch: 2 256 u32[2,256] i32=3
KERNEL split_by_bits(uint *keys, int bits) {
  __shared__ uint moved[256], zeros[4];
  int t = threadIdx.x, wave = t / 64;
  uint key = keys[blockIdx.x * 256 + t];
  for (int bit = 0; bit < bits; ++bit) {
    bool clear = !(key >> bit & 1);
    ulong vote = __ballot(clear);
    if (t % 64 == 0) zeros[wave] = __popcll(vote);
    __syncthreads();
    int before = __popcll(vote & ((1ul << t % 64) - 1)), all = 0;
    for (int i = 0; i < 4; ++i) all += zeros[i], before += i < wave ? zeros[i] : 0;
    moved[clear ? before : all + t - before] = key;
    __syncthreads();
    key = moved[t];
  }
  keys[blockIdx.x * 256 + t] = key;
}

// launch: 2 128 u32[2,128] u32[2,128]=0
KERNEL depths_by_pointer_jumping(const uint *hops, uint *depths) {
  __shared__ uint2 node[128];
  uint t = threadIdx.x;
  uint2 mine = make_uint2(t - min(t, hops[blockIdx.x * 128 + t] % 40 + 1), t != 0);
#pragma unroll
  for (int round = 0; round < 3; ++round) {
    node[t] = mine;
    __syncthreads();
    uint2 parent = node[mine.x];
    mine = make_uint2(parent.x, mine.y + parent.y);
    __syncthreads();
  }
  depths[blockIdx.x * 128 + t] = mine.y;
}

// launch: 2 128 f32[256,2] f32[4,2] f32[4,3]=0
KERNEL k_means_step(const float2 *points, const float2 *centres, uint *totals) {
  __shared__ float2 centre[4];
  __shared__ uint sums[12];
  int t = threadIdx.x, nearest = 0;
  if (t < 4) centre[t] = centres[t];
  if (t >= 116) sums[t - 116] = 0;
  __syncthreads();
  float2 point = points[blockIdx.x * 128 + t];
  float least = 100;
  for (int i = 0; i < 4; ++i) {
    float2 d = centre[i] - point;
    if (d.x * d.x + d.y * d.y < least) least = d.x * d.x + d.y * d.y, nearest = i;
  }
  atomicAdd(&sums[3 * nearest], 1);
  atomicAdd(&sums[3 * nearest + 1], uint(100 + 100 * point.x));
  atomicAdd(&sums[3 * nearest + 2], uint(100 + 100 * point.y));
  __syncthreads();
  if (t < 12) atomicAdd(&totals[t], sums[t]);
}

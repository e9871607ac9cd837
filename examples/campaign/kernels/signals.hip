// Transforms and filters, which order their waves by barriers alone.
#include "common.h"

// launch: 2 128 f32[2,256,2] f32[2,256,2]=0
KERNEL stockham_fft(const float2 *in, float2 *out) {
  __shared__ float2 stage[2][256];
  int t = threadIdx.x, from = 0;
  stage[0][t] = in[blockIdx.x * 256 + t];
  stage[0][t + 128] = in[blockIdx.x * 256 + t + 128];
  for (int span = 1; span < 256; span *= 2, from ^= 1) {
    __syncthreads();
    int k = t & (span - 1);
    float turn = -0.5f * k / span, c = __builtin_amdgcn_cosf(turn), s = __builtin_amdgcn_sinf(turn);
    float2 a = stage[from][t], b = stage[from][t + 128];
    b = make_float2(b.x * c - b.y * s, b.x * s + b.y * c);
    stage[from ^ 1][2 * t - k] = a + b;
    stage[from ^ 1][2 * t - k + span] = a - b;
  }
  __syncthreads();
  out[blockIdx.x * 256 + t] = stage[from][t];
  out[blockIdx.x * 256 + t + 128] = stage[from][t + 128];
}

// launch: 2 192 f32[2,384] i32=3
KERNEL haar_wavelet(float *signal, int levels) {
  __shared__ float part[384];
  int t = threadIdx.x;
  signal += blockIdx.x * 384;
  part[t] = signal[t];
  part[t + 192] = signal[t + 192];
  for (int half = 192; levels > 0; half /= 2, --levels) {
    __syncthreads();
    float even = 0, odd = 0;
    if (t < half) even = part[2 * t], odd = part[2 * t + 1];
    __syncthreads();
    if (t < half) part[t] = (even + odd) / 2, part[half + t] = (even - odd) / 2;
  }
  __syncthreads();
  signal[2 * t] = part[2 * t];
  signal[2 * t + 1] = part[2 * t + 1];
}

// launch: 2 128 f64[521] f64[9] f64[512]=0
KERNEL fir_filter(const double *in, const double *taps, double *out) {
  __shared__ double window[136], weights[9];
  int t = threadIdx.x;
  if (t >= 119) weights[t - 119] = taps[t - 119];
  for (int start = blockIdx.x * 128; start < 512; start += gridDim.x * 128) {
    window[t] = in[start + t];
    if (t < 8) window[128 + t] = in[start + 128 + t];
    __syncthreads();
    double sum = 0;
    for (int i = 0; i < 9; ++i) sum += weights[i] * window[t + i];
    out[start + t] = sum;
    __syncthreads();
  }
}

// launch: 1,2 32,6 u8[14,34] u8[12,32]=0
KERNEL blur_then_edges(const uchar *image, uchar *edges) {
  __shared__ uchar raw[8][34];
  __shared__ ushort blurred[8][32];
  int x = threadIdx.x, y = threadIdx.y, t = y * 32 + x;
  for (int i = t; i < 8 * 34; i += 192) raw[i / 34][i % 34] = image[blockIdx.y * 6 * 34 + i];
  __syncthreads();
  for (int row = y; row < 8; row += 6) blurred[row][x] = raw[row][x] + 2 * raw[row][x + 1] + raw[row][x + 2];
  __syncthreads();
  int slope = blurred[y + 2][x] - blurred[y][x];
  edges[(blockIdx.y * 6 + y) * 32 + x] = (slope < 0 ? -slope : slope) / 4;
}

// launch: 2 8,8,2 f16[2,2,8,8] f16[2,2,8,8]=0
KERNEL hadamard_by_axes(const _Float16 *in, _Float16 *out) {
  __shared__ _Float16 cube[128];
  int t = threadIdx.x + 8 * threadIdx.y + 64 * threadIdx.z;
  _Float16 value = in[blockIdx.x * 128 + t];
  for (int bit = 64; bit; bit /= 8) {
    cube[t] = value;
    __syncthreads();
    value = t & bit ? cube[t ^ bit] - value : cube[t ^ bit] + value;
    __syncthreads();
  }
  cube[127 - t] = value;
  __syncthreads();
  out[blockIdx.x * 128 + t] = cube[t];
}

// launch: 2 128 f32[2,4,128] f32[2,128]=0 i32=4
KERNEL correlate_by_direct_loads(const float *frames, float *sums, int count) {
  __shared__ float frame[2][128];
  typedef __attribute__((address_space(1))) void *Global;
  typedef __attribute__((address_space(3))) void *Local;
  int t = threadIdx.x, first = __builtin_amdgcn_readfirstlane(t & 64);
  frames += blockIdx.x * count * 128;
  float sum = 0;
  for (int i = 0; i < count; ++i) {
    __builtin_amdgcn_global_load_lds((Global)(frames + i * 128 + t), (Local)&frame[i & 1][first], 4, 0, 0);
    __builtin_amdgcn_s_waitcnt(0x0f70); // vmcnt(0)
    __syncthreads();
    sum += frame[i & 1][(t + 64) & 127] * frame[i & 1][(t + 1 + i) & 127];
  }
  sums[blockIdx.x * 128 + t] = sum;
}

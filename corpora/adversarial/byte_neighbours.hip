// Waves may own different bytes of one dword. A bit field makes the same stores rewrite their neighbours.
// launch: --grid 1 --block 256 --arg u8[256] --arg u8[256]=0 --arg u32[64]=0
// bug: race lds atomicity
// bug 2: race global atomicity
#include <hip/hip_runtime.h>

__global__ void interleave(const uchar *in, uchar *bytes, uint *words) {
  __shared__ __align__(4) uchar packed[256];
  int t = threadIdx.x, wave = t / 64, at = t % 64 * 4 + wave, nibble = t % 64 * 4 + wave / 2;
  packed[t] = 0;
  __syncthreads();
  if (BUG == 1) packed[nibble] |= (in[t] & 15) << wave % 2 * 4;
  else packed[at] = in[t];
  if (BUG == 2) bytes[nibble] |= (in[t] & 15) << wave % 2 * 4;
  else bytes[at] = in[t];
  __syncthreads();
  if (t < 64) words[t] = ((uint *)packed)[t];
}

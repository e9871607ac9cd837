// A 16-bit atomic add made of a compare-exchange on the dword around it, which a plain neighbour breaks.
// launch: --grid 2 --block 128 --arg f16[256] --arg f16[64]=0
// bug: race global atomicity
#include <hip/hip_runtime.h>

__device__ void add_half(_Float16 *to, _Float16 value) {
  uint *word = (uint *)((char *)to - ((size_t)to & 2)), shift = ((size_t)to & 2) * 8;
  uint seen = *word, assumed;
  do {
    assumed = seen;
    _Float16 sum = __builtin_bit_cast(_Float16, ushort(assumed >> shift)) + value;
    seen = atomicCAS(word, assumed, (assumed & ~(0xffffu << shift)) | __builtin_bit_cast(ushort, sum) << shift);
  } while (seen != assumed);
}

__global__ void scatter(const _Float16 *in, _Float16 *out) {
  int t = threadIdx.x;
  if (BUG && blockIdx.x == 1) {
    if (t < 32) out[2 * t + 1] = in[t];
  } else {
    add_half(&out[t % 32 * 2 + (BUG ? 0 : t / 64)], in[blockIdx.x * 128 + t]);
  }
}

// The compiler makes a 16-bit compare-exchange of a loop and a plain read of the dword, which is a seed.
// launch: --grid 3 --block 128 --arg u16[8]=0 --arg u16[384]=0
// bug: race global
#include "sync.h"

__global__ void claim(ushort *owners, ushort *out) {
  int at = blockIdx.x * 128 + threadIdx.x;
  if (at % 16) return;
  ushort *owner = owners + at / 16 % 8, seen = 0;
  __hip_atomic_compare_exchange_strong(owner, &seen, at + 1, RELAXED, RELAXED, AGENT);
  out[at] = BUG ? owners[(at / 16 + 1) % 8] : seen;
}

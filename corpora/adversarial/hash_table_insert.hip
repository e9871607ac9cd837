// Whoever wins a slot's key owns its value. The bug lets the losers with the same key write it too.
// launch: --grid 2 --block 128 --arg u32[256] --arg u32[256]=0 --arg u32[256]=0
// ordered by: flags
// bug: race global
#include <hip/hip_runtime.h>

__global__ void insert(const uint *in, uint *keys, uint *values) {
  uint at = blockIdx.x * 128 + threadIdx.x, key = in[at] + 1;
  for (uint slot = key * 2654435761u >> 24;; slot = (slot + 1) % 256) {
    uint held = atomicCAS(&keys[slot], 0, key);
    if (held == 0 || (BUG && held == key)) values[slot] = at;
    if (held == 0 || held == key) return;
  }
}

// Copying a struct copies padding that nobody wrote. It matters only in an address, a branch or a result.
// launch: --grid 1 --block 128 --arg i32[128] --arg i32[128,4]=0
// bug: uninitialized-read
// bug 2: uninitialized-read
// bug 3: uninitialized-read
#include <hip/hip_runtime.h>

struct alignas(16) Entry {
  int key, index;
  char kind;
  int spare;
};

__global__ void reverse(const int *in, Entry *out) {
  __shared__ Entry entries[128];
  int t = threadIdx.x;
  entries[t].key = in[t], entries[t].index = t, entries[t].kind = 1;
  __syncthreads();
  Entry &other = entries[127 - t];
  if (BUG == 0) out[t] = other;
  if (BUG == 1) out[t].key = in[other.spare & 127];
  if (BUG == 2 && other.spare == 7) out[t].key = 1;
  if (BUG == 3) out[t].key = other.spare * 3 + other.key;
}

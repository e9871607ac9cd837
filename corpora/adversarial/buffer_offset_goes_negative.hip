// The range check gives 0 for a masked lane, and also for a lane whose row lies before the buffer.
// launch: --grid 2 --block 64 --arg u32[128] --arg u32[128]=0 --arg i32=100
// bug: out-of-bounds global
#include <hip/hip_runtime.h>

__global__ void row_above(uint *in, uint *out, int n) {
  auto all = __builtin_amdgcn_make_buffer_rsrc(in, 0, 0x7ffffffe, 0x27000);
  int i = blockIdx.x * 64 + threadIdx.x;
  bool wanted = i < n && (BUG || i >= 16);
  out[i] = __builtin_amdgcn_raw_buffer_load_b32(all, wanted ? (i - 16) * 4 : 0x80000000, 0, 0);
}

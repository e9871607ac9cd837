// With tgsplit, a store must be complete at the barrier and the reader must invalidate its own L1.
// launch: --grid 1 --block 128 --arg u32[128]=0 --arg u32[128]=0 --arg null
// bug: race global wait
// bug 2: race global acquire
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[4:5]
#if BUG != 1
  s_waitcnt vmcnt(0)
#endif
  s_barrier
#if BUG != 2
  buffer_inv sc0
#endif
  global_load_dword v3, v2, s[4:5]
  s_waitcnt vmcnt(0)
  global_store_dword v1, v3, s[6:7]
  s_endpgm
END tgsplit=1

// Without tgsplit, issuing a global store before the barrier is enough. A scalar load bypasses that L1.
// launch: --grid 1 --block 128 --arg u32[128]=0 --arg u32[128]=0 --arg null
// bug: race global wait
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[4:5]
  s_barrier
#if BUG
  s_xor_b32 s10, s3, 1
  s_lshl_b32 s10, s10, 8
  s_load_dword s11, s[4:5], s10 glc
  s_waitcnt lgkmcnt(0)
  v_mov_b32 v3, s11
#else
  global_load_dword v3, v2, s[4:5]
  s_waitcnt vmcnt(0)
#endif
  global_store_dword v1, v3, s[6:7]
  s_endpgm
END

// A wave reads its own vector store through the scalar cache. That takes the wait, and glc or an invalidation.
// launch: --grid 1 --block 64 --arg u32[64]=0 --arg u32[64]=0 --arg null
// output: arg1=u32[64]=3
// bug: race global acquire
// bug 2: missing-wait global
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[4:5]
#if BUG != 2
  s_waitcnt vmcnt(0)
#endif
  s_load_dword s10, s[4:5], 4 glc
#if BUG != 1
  s_dcache_inv
#endif
  s_waitcnt lgkmcnt(0)
  s_load_dword s11, s[4:5], 8
  s_waitcnt lgkmcnt(0)
  s_add_u32 s10, s10, s11
  v_mov_b32 v3, s10
  global_store_dword v1, v3, s[6:7]
  s_endpgm
END

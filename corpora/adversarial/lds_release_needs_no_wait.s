// LDS performs a wave's ds instructions in order, so a flag needs no wait after the data. A direct load is not among them.
// launch: --grid 1 --block 128 --arg u32[128] --arg u32[128]=0 --arg null
// ordered by: flags
// bug: race lds wait
#include "kernel.inc"
BEGIN
  v_mov_b32 v3, 0
  ds_write_b32 v3, v3 offset:512
  s_mov_b32 m0, 0
  s_waitcnt lgkmcnt(0)
  s_barrier
  s_cmp_eq_u32 s3, 0
  s_cbranch_scc0 spin
#if BUG
  global_load_lds_dword v1, s[4:5]
#else
  ds_write_b32 v1, v0
#endif
  v_mov_b32 v4, 1
  ds_write_b32 v3, v4 offset:512
  s_barrier
  s_endpgm
spin:
  ds_read_b32 v4, v3 offset:512
  s_waitcnt lgkmcnt(0)
  v_cmp_eq_u32 vcc, 0, v4
  s_cbranch_vccnz spin
  ds_read_b32 v4, v2
  s_waitcnt lgkmcnt(0)
  global_store_dword v1, v4, s[6:7]
  s_barrier
  s_endpgm
END lds=1024

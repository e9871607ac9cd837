// A branch lands on the literal of a move, which reads as s_barrier. Both readings cannot be moved.
// launch: --grid 1 --block 128 --arg null --arg u32[128]=0 --arg null
// expect: pass
// expect patcher: unsupported
// expect waitcheck: not_checked
#include "kernel.inc"
BEGIN
  ds_write_b32 v1, v0
  s_waitcnt lgkmcnt(0)
  s_cmp_lt_u32 s3, 2
  s_cbranch_scc1 1 // one dword on
  s_mov_b32 s10, 0xbf8a0000
  ds_read_b32 v3, v2
  s_waitcnt lgkmcnt(0)
  global_store_dword v1, v3, s[6:7]
  s_endpgm
END lds=512

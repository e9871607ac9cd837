// A wide buffer store still reads its data one wait state after it issues, also when its offset is an SGPR.
// launch: --grid 1 --block 64 --arg u32[256]=0 --arg null --arg null
// bug: wait-state
#include "kernel.inc"
BEGIN
  DESCRIBE 1024
  s_mov_b32 s10, 0
  v_lshlrev_b32 v3, 4, v0
  v_mov_b64 v[4:5], 1
  v_mov_b64 v[6:7], 2
  buffer_store_dwordx4 v[4:7], v3, s[12:15], s10 offen
#if !BUG
  s_nop 0
#endif
  v_mov_b32 v5, 3
  s_endpgm
END

// A memory instruction needs five wait states after a vector instruction writes its scalar address.
// launch: --grid 1 --block 64 --arg null --arg u32[64]=0 --arg null
// bug: wait-state
#include "kernel.inc"
BEGIN
  v_mov_b32 v3, s6
  s_nop 1
  v_readfirstlane_b32 s6, v3
  s_nop 4 - BUG
  global_store_dword v1, v0, s[6:7]
  s_endpgm
END

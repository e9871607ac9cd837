// The descriptor allots 8 vector registers and the code names v40. Patching must not hide that.
// launch: --grid 1 --block 64 --arg null --arg u32[64]=0 --arg null
// expect: out-of-bounds register
// expect patcher: handled
#include "kernel.inc"
BEGIN
  v_mov_b32 v40, v0
  global_store_dword v1, v40, s[6:7]
  s_endpgm
END vgprs=8, accum=8

// The hardware ignores bit 12 of a flat offset. No assembler sets it, so a probe cannot repeat it.
// expect patcher: handled
// engine: supercollider
#include "kernel.inc"
BEGIN
  v_mov_b64 v[4:5], s[4:5]
  .long 0xdc501000, 0x03000004  // flat_load_dword v3, v[4:5] offset:4096
  s_waitcnt vmcnt(0) lgkmcnt(0)
  global_store_dword v1, v3, s[6:7]
  s_endpgm
END

// Each wave jumps to an address that it computes from its index. A copy must keep that meaning, or be refused.
// launch: --grid 1 --block 128 --arg null --arg u32[128]=0 --arg null
// expect: pass
// expect patcher: unsupported
// expect waitcheck: not_checked
// output: arg1=u32[128]=iota
#include "kernel.inc"
BEGIN
  s_lshl_b32 s12, s3, 4
  s_getpc_b64 s[10:11]
here:
  s_add_u32 s12, s12, arms - here
  s_add_u32 s10, s10, s12
  s_addc_u32 s11, s11, 0
  s_setpc_b64 s[10:11]
arms:
  .rept 2
    global_store_dword v1, v0, s[6:7]
    s_nop 0
    s_endpgm
  .endr
END

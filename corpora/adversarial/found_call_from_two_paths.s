// On one path a pointer is made from the PC, and starts no function. The other path must not hide that.
// expect patcher: unsupported
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_cbranch_vccz 1f
  s_getpc_b64 s[16:17]
1:
  s_add_u32 s16, s16, 20
  s_swappc_b64 s[30:31], s[16:17]
  s_endpgm
  .type first, @function
first:
  s_nop 0
  s_nop 0
  s_setpc_b64 s[30:31]
END

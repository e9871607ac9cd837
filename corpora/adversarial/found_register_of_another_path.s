// A callee reads registers before it writes them. At the call they hold nothing, so its code may use them.
// expect patcher: modified
// rung: spare
#include "kernel.inc"
BEGIN
  global_load_dword v3, v1, s[6:7]
  s_load_dwordx2 s[16:17], s[4:5], 0
  s_waitcnt vmcnt(0) lgkmcnt(0)
  s_swappc_b64 s[30:31], s[16:17]
  s_endpgm
  .type first, @function
first:
  .irp n, 4,5,6,7,8,9,10,11,12,13,14,15,16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31
  v_add_u32 v\n, v\n, v0
  .endr
  s_setpc_b64 s[30:31]
  .type second, @function
second:
  s_setpc_b64 s[30:31]
END

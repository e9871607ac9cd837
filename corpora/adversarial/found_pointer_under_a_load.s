// A call through a pointer that is still loading, with no free pair of registers in which to compare it.
// expect patcher: unsupported
// rung: spare
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_load_dwordx2 s[16:17], s[4:5], 0
  s_swappc_b64 s[30:31], s[16:17]
  s_endpgm
  .type first, @function
first:
  s_setpc_b64 s[30:31]
  .type second, @function
second:
  s_setpc_b64 s[30:31]
END

// Arithmetic on the PC leads a call to the middle of a function. A copy that knows only the starts would trap.
// expect patcher: unsupported
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_getpc_b64 s[16:17]
  s_or_b32 s16, s16, 0xfc
  s_swappc_b64 s[30:31], s[16:17]
  s_endpgm
  .type first, @function
first:
  s_setpc_b64 s[30:31]
  .type second, @function
second:
  .p2align 8
  s_setpc_b64 s[30:31]
END

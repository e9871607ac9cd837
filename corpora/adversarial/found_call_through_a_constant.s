// The pointer of a call is an inline constant, which no function of the object can be at.
// expect patcher: unsupported
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  .long 0xbe9e1e84  // s_swappc_b64 s[30:31], 4
  s_endpgm
  .type first, @function
first:
  s_setpc_b64 s[30:31]
  .type second, @function
second:
  s_setpc_b64 s[30:31]
END

// The source field of s_getpc_b64 is unused, and need not be zero. Its copy must keep it.
// expect patcher: handled
#include "kernel.inc"
BEGIN
  .long 0xbe941c04  // s_getpc_b64 s[20:21]
  global_store_dword v1, v0, s[6:7]
  s_endpgm
END

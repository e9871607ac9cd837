// A jump through a register that leads to the jump itself. Its copy is a branch to itself.
// expect patcher: modified
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_getpc_b64 s[20:21]
  s_setpc_b64 s[20:21]
END

// A load has yet to fill half of the pair that s_getpc_b64 writes, so the pair cannot be corrected.
// expect patcher: unsupported
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_load_dword s21, s[0:1], 0
  s_getpc_b64 s[20:21]
  s_endpgm
END

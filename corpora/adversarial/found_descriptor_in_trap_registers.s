// A buffer's descriptor lies in the trap handler's registers, which no probe can log.
// expect patcher: modified
#include "kernel.inc"
BEGIN
  buffer_store_dword v0, v1, ttmp[8:11], 0 offen
  s_endpgm
END

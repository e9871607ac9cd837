// A second kernel is only another name for the first one's descriptor.
// expect patcher: unsupported
#include "kernel.inc"
BEGIN
  global_store_dword v1, v0, s[6:7]
  s_endpgm
END
.globl twin.kd
.type twin.kd, @object
.set twin.kd, kernel.kd

// A scalar buffer load with a negative offset decodes, but no assembler takes it.
// expect patcher: modified
// engine: supercollider
#include "kernel.inc"
BEGIN
  DESCRIBE 64
  .long 0xc0220406, 0x001ffffc  // s_buffer_load_dword s16, s[12:15], -4
  s_waitcnt lgkmcnt(0)
  global_store_dword v1, v0, s[6:7]
  s_endpgm
END

// The descriptor puts a0 beyond the registers that it asks for, so no AGPR can be spared.
// expect patcher: unsupported
// engine: inline-shadow
// rung: spare

.amdhsa_code_object_version 6

.text
.globl "kernel"
.protected "kernel"
.p2align 8
.type "kernel",@function
"kernel":
  v_add_u32_e32 v1, 9, v0
  s_load_dwordx2 s[6:7], s[0:1], 0x0
  v_lshlrev_b32_e32 v2, 2, v0
  s_waitcnt lgkmcnt(0)
  global_store_dword v2, v1, s[6:7]
  s_endpgm
.size "kernel", . - "kernel"

.rodata
.p2align 6
.globl "kernel.kd"
.type "kernel.kd",@object
.size "kernel.kd", 64
// 32 VGPRs, 0 AGPRs, 40 SGPRs
"kernel.kd":
  .byte 0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x08,0x00,0x00,0x00,0x00,0x00,0x00,0x00
  .quad "kernel"@rel64 + 16
  .byte 0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00
  .byte 0x3f,0x00,0x00,0x00,0x03,0x01,0xaf,0x00,0x84,0x13,0x00,0x00,0x08,0x00,0x00,0x00,0x00,0x00,0x00,0x00

.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {".agpr_count": 0, ".args": [{".address_space": "global", ".offset": 0, ".size": 8, ".value_kind": "global_buffer"}], ".group_segment_fixed_size": 0, ".kernarg_segment_align": 8, ".kernarg_segment_size": 8, ".max_flat_workgroup_size": 1024, ".name": "kernel", ".private_segment_fixed_size": 0, ".sgpr_count": 38, ".symbol": "kernel.kd", ".uses_dynamic_stack": false, ".vgpr_count": 32, ".wavefront_size": 64}
...
.end_amdgpu_metadata

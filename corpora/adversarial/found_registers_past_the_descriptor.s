// The code names a80, which the descriptor lacks. Making room for it and for the probes would cost the
// largest workgroup its place on a compute unit.
// expect patcher: unsupported
// rung: grown

.amdhsa_code_object_version 6

.text
.globl "wide"
.protected "wide"
.p2align 8
.type "wide",@function
"wide":
  tbuffer_load_format_d16_xyz a[80:81], off, s[16:19], s0 format:[BUF_DATA_FORMAT_10_10_10_2] offset:520
  global_store_dwordx2 v1, v[8:9], s[10:11] offset:48
  global_store_dwordx2 v1, v[10:11], s[10:11] offset:56
  s_endpgm
.size "wide", . - "wide"

.rodata
.p2align 6
.globl "wide.kd"
.type "wide.kd",@object
.size "wide.kd", 64
// 124 VGPRs, 4 AGPRs, 32 SGPRs
"wide.kd":
  .byte 0x00,0x24,0x00,0x00,0x00,0x20,0x00,0x00,0x10,0x00,0x00,0x00,0x00,0x00,0x00,0x00
  .quad "wide"@rel64 + 16
  .byte 0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00,0x00
  .byte 0x1e,0x00,0x00,0x00,0xcf,0x00,0xaf,0x00,0x85,0x13,0x00,0x00,0x08,0x00,0x00,0x00,0x00,0x00,0x00,0x00

.amdgpu_metadata
---
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {".agpr_count": 4, ".args": [{".address_space": "global", ".offset": 0, ".size": 8, ".value_kind": "global_buffer"}, {".address_space": "global", ".offset": 8, ".size": 8, ".value_kind": "global_buffer"}], ".group_segment_fixed_size": 9216, ".kernarg_segment_align": 8, ".kernarg_segment_size": 16, ".max_flat_workgroup_size": 1024, ".name": "wide", ".private_segment_fixed_size": 0, ".sgpr_count": 30, ".symbol": "wide.kd", ".uses_dynamic_stack": false, ".vgpr_count": 128, ".wavefront_size": 64}
...
.end_amdgpu_metadata

// All 512 vector registers, s0 to s101, VCC and all of LDS hold live values across the accesses.
// launch: --grid 1 --block 128 --arg null --arg u32[128]=0 --arg null
// bug: race lds barrier
// target: gfx950
#include "kernel.inc"
.macro EACH first, last, line:vararg
  .set n, \first
  .rept \last - \first + 1
    \line
    .set n, n + 1
  .endr
.endm
BEGIN
  EACH 3, 255, v_add_u32 v[n], n, v0
  EACH 0, 255, v_accvgpr_write_b32 a[n], v[n]
  EACH 0, 5, s_movk_i32 s[n], n
  EACH 8, 101, s_movk_i32 s[n], n
  s_mov_b64 vcc, 21
  v_add_u32 v2, 163328, v2
  v_xor_b32 v3, 256, v2
  ds_write_b32 v3, v0
  s_waitcnt lgkmcnt(0)
#if !BUG
  s_barrier
#endif
  ds_read_b32 v4, v2
  s_waitcnt lgkmcnt(0)
  EACH 2, 255, v_mad_u32_u24 v0, v0, 3, v[n]
  EACH 0, 127, v_accvgpr_read_b32 v[n+2], a[n]
  EACH 2, 129, v_mad_u32_u24 v0, v0, 3, v[n]
  EACH 128, 255, v_accvgpr_read_b32 v[n-126], a[n]
  EACH 2, 129, v_mad_u32_u24 v0, v0, 3, v[n]
  EACH 0, 5, v_mad_u32_u24 v0, v0, 3, s[n]
  EACH 8, 101, v_mad_u32_u24 v0, v0, 3, s[n]
  v_add_u32 v0, vcc_lo, v0
  global_store_dword v1, v0, s[6:7]
  s_endpgm
END lds=163840, vgprs=512, accum=256, sgprs=102

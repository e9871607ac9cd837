"""Short runs of assembly to build kernels from, and the kernels that fuzzing starts with.

Every seed sets up the same registers, so that a snippet mostly works wherever it is put: v1 is the lane's
own offset and v[12:13] its address in the output; s[8:9] is the input, s[10:11] the output and s[4:7] a
buffer over it. Snippets compute in v2 to v11 and in s12 to s19, and a seed ends by storing their digest.
"""

from __future__ import annotations

import re
from dataclasses import replace
from random import Random

from cdna.asmkernel import AsmKernel, build_kernels, kernels_source
from cdna.codeobject import CodeObject
from cdna.target import DEFAULT_TARGET
from cdna.toolchain import assemble, compile_hip

_WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
# $v and $s are any register to compute in, $V and $S a pair, $n a small number and $o an offset.
# With a digit after it, each stands for the same thing all through its snippet. A semicolon ends a line.
_SNIPPETS = (
    *("v_add_u32 $v, $v, $v", "v_xor_b32 $v, $s, $v", "v_mul_lo_u32 $v, $v, $v", "v_mov_b32 $v, 0x12345"),
    *("v_fma_f32 $v, $v, $v, $v", "v_exp_f32 $v, $v", "v_pk_add_f32 $V, $V, $V", "v_lshlrev_b64 $V, $n, $V"),
    *("v_add_co_u32 $v, vcc, $v, $v", "v_addc_co_u32 $v, vcc, $v, $v, vcc", "v_cndmask_b32 $v, $v, $v, vcc"),
    *("v_cmp_lt_u32 vcc, $v, $v", "v_cmp_gt_i32 $S, $v, $n", "v_readfirstlane_b32 $s, $v"),
    *("v_readlane_b32 $s, $v, $n", "v_writelane_b32 $v, $s, $n", "v_mov_b32_dpp $v, $v row_shr:1"),
    "v_mov_b32_sdwa $v, $v dst_sel:BYTE_1 dst_unused:UNUSED_PRESERVE src0_sel:WORD_1",
    "v_accvgpr_write_b32 a1, $v; s_nop 4; v_accvgpr_read_b32 $v, a1",
    "v_mfma_f32_4x4x1_16b_f32 v[4:7], v2, v3, v[8:11]; s_nop 7",
    *("s_add_u32 $s, $s, $s", "s_addc_u32 $s, $s, $n", "s_cmp_lt_u32 $s, $s", "s_cselect_b32 $s, $s, $n"),
    *("s_xor_b64 $S, $S, vcc", "s_mov_b32 m0, $s", "s_mov_b32 $s, m0", "s_mov_b64 $S, exec"),
    *("s_mov_b64 exec, 0", "s_mov_b64 exec, -1", "s_and_saveexec_b64 $S, vcc", "s_not_b64 exec, exec"),
    *("v_cmpx_lt_u32 vcc, $n, v0", "s_setvskip 1, 0", "s_setvskip 0, 0", "s_nop $n", "s_sleep 1"),
    "s_set_gpr_idx_on 1, 1; v_mov_b32 $v, v2; s_set_gpr_idx_off",
    "s_set_gpr_idx_on 1, 8; ds_write_b32 v1, $v; s_set_gpr_idx_off",
    "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 0, 4), $n",
    *(_WAIT, "s_waitcnt vmcnt(1)", "s_waitcnt lgkmcnt(1)", f"{_WAIT}; s_barrier", "s_endpgm", "s_trap 2"),
    *("buffer_wbl2 sc1", "buffer_inv sc1", "s_dcache_inv", "s_dcache_wb", "s_sendmsg sendmsg(MSG_INTERRUPT)"),
    *("ds_write_b32 v1, $v", "ds_write_b64 v1, $V offset:$o", "ds_write2_b32 v1, $v, $v offset1:1"),
    *("ds_add_u32 v1, $v", "ds_write_b8 v1, $v offset:$n", "global_store_dword v1, $v, s[10:11] offset:$o"),
    *("flat_store_dword v[12:13], $v", "buffer_store_dword $v, v1, s[4:7], 0 offen offset:$o"),
    *("global_atomic_add v1, $v, s[10:11]", "global_store_dword v1, $v, s[10:11] sc1"),
    "scratch_store_dword off, $v, off offset:$o",
    f"s_mov_b32 m0, 0x2000; s_nop 0; global_load_lds_dword v1, s[8:9]; {_WAIT}",
    "s_cbranch_scc1 over; v_not_b32 $v, $v; over:",
    "s_cbranch_execz over; ds_write_b32 v1, $v; over:",
    "s_cbranch_vccnz over; s_not_b32 $s, $s; over:",
    "s_and_saveexec_b64 s[20:21], vcc; ds_write_b32 v1, $v; v_not_b32 $v, $v; s_mov_b64 exec, s[20:21]",
    "s_mov_b32 s22, 3; top: ds_add_u32 v1, $v; s_sub_u32 s22, s22, 1; s_cbranch_scc0 top",
    "s_call_b64 s[20:21], inner; s_branch over; inner: ds_write_b32 v1, $v; s_setpc_b64 s[20:21]; over:",
    "s_getpc_b64 s[20:21]; s_add_u32 s20, s20, 12; s_addc_u32 s21, s21, 0; s_setpc_b64 s[20:21]",
    f"top: global_load_dword $v1, v1, s[8:9] sc1; {_WAIT}; v_cmp_eq_u32 vcc, 7, $v1; s_cbranch_vccnz top",
    "v_mov_b32 v255, $v; ds_write_b32 v1, v255; v_mov_b32 $v, v255",
    "s_mov_b32 s101, $s; ds_write_b32 v1, $v; s_mov_b32 $s, s101",
)
_LOADS = (
    *(
        "ds_read_b32 $v, v1",
        "ds_read_b64 $V, v1",
        "ds_read2_b32 $V, v1 offset1:1",
        "ds_read_u16_d16_hi $v, v1",
    ),
    *("ds_add_rtn_u32 $v, v1, $v", "ds_cmpst_rtn_b32 $v, v1, $v, $v", "ds_bpermute_b32 $v, v1, $v"),
    *("global_load_dword $v, v1, s[8:9] offset:$o", "global_load_dwordx4 v[4:7], v1, s[8:9]"),
    *("global_load_dword $v, v[12:13], off sc1", "flat_load_dword $v, v[12:13]"),
    *("global_atomic_swap $v, v1, $v, s[10:11] sc0", "global_atomic_cmpswap $v, v1, $V, s[10:11] sc0"),
    *("buffer_load_dword $v, v1, s[4:7], 0 offen", "buffer_atomic_add $v, v1, s[4:7], 0 offen sc0"),
    *("s_load_dword $s, s[8:9], $o", "s_load_dwordx2 $S, s[8:9], $o glc", "scratch_load_dword $v, off, off"),
)
_STARTS = (
    *("s_load_dwordx4 s[8:11], s[0:1], 0", "v_and_b32 v0, 0x3ff, v0", "v_lshlrev_b32 v1, 6, v0", _WAIT),
    *("s_mov_b64 s[4:5], s[10:11]", "s_mov_b32 s6, 0x4000", "s_mov_b32 s7, 0x20000", "s_mov_b32 m0, 0"),
    *("v_mov_b32 v13, s11", "v_add_co_u32 v12, vcc, s10, v1", "v_addc_co_u32 v13, vcc, 0, v13, vcc"),
    *(f"v_add_u32 v{number}, {number}, v{number - 1}" for number in range(2, 12)),
    *(f"s_add_u32 s{number}, {number}, s2" for number in range(12, 20)),
    "ds_write_b128 v1, v[4:7]",
)
_ENDS = (
    *("s_setvskip 0, 0", _WAIT, "s_mov_b64 s[20:21], exec", "s_mov_b64 exec, -1", "s_addc_u32 s12, s12, m0"),
    # Each site costs as much to patch as fifty other instructions, so there is one store. A change in any
    # one register changes the digest.
    *(f"v_xad_u32 v2, v2, v{number}, v{number + 1}" for number in range(4, 12, 2)),
    *(
        f"v_xad_u32 v3, v3, {name}, v0"
        for name in ("vcc_lo", "vcc_hi", *(f"s{each}" for each in range(12, 22)))
    ),
    "global_store_dwordx2 v1, v[2:3], s[10:11] offset:24",
    "s_endpgm",
)
# These need more than every seed allocates, or stop a kernel before it has stored anything.
_NOT_IN_SEEDS = re.compile("v255|s101|scratch|endpgm|trap|sendmsg")
_ROOM = ".fill 96, 4, 0xbf800000"  # s_nop, for insertions to take

_CALLS = """
#include <hip/hip_runtime.h>
__device__ __noinline__ int bump(int *p, int n) { return n > 0 ? bump(p + 1, n - 1) * 3 + *p : 1; }
__device__ __noinline__ int first(int *p, int n) { return p[n]; }
__device__ int (*const table[])(int *, int) = {bump, first};
__global__ void calls(int *in, int *out, int n) { out[threadIdx.x] = table[n & 1](in, n) + first(in, 1); }
"""
_SUMS = """
#include <hip/hip_runtime.h>
__global__ void sums(int *in, int *out, int n) {
  __shared__ int tile[128];
  tile[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  int sum = 0;
#pragma nounroll
  for (int i = 0; i < n; ++i) sum += tile[(threadIdx.x + i) % blockDim.x];
  atomicAdd(out, sum);
}
"""


def snippet(chance: Random) -> str:
    if chance.random() < 0.25:
        between = chance.choice(("", "", "ds_write_b32 v1, v0;", "global_store_dword v1, v0, s[10:11];"))
        text = f"{chance.choice(_LOADS)}; {between} {_WAIT}"
    else:
        text = chance.choice(_SNIPPETS)
    named: dict[str, str] = {}

    def fill(match: re.Match[str]) -> str:
        vector, scalar = chance.randrange(2, 12), chance.randrange(12, 20)
        choices = {
            "v": f"v{vector}",
            "s": f"s{scalar}",
            "V": f"v[{vector & ~1}:{vector | 1}]",
            "S": f"s[{scalar & ~1}:{scalar | 1}]",
            "n": str(chance.randrange(8)),
            "o": str(8 * chance.randrange(3)),
        }
        return named.setdefault(match[0], choices[match[1]]) if match[2] else choices[match[1]]

    return re.sub(r"\$([vsVSno])(\d?)", fill, text).replace(";", "\n")


def _kernel(name: str, chance: Random, count: int) -> AsmKernel:
    parts: list[str] = []
    while len(parts) < count:
        text = snippet(chance)
        if not _NOT_IN_SEEDS.search(text):
            parts.append(re.sub(r"\b(over|top|inner)\b", rf".L{name}_\g<1>{len(parts)}", text))
    body = "\n".join([*_STARTS, *parts, *_ENDS, _ROOM])
    return AsmKernel(
        body, name, ("ptr", "ptr"), vgprs=16, agprs=4, sgprs=24, lds=0x2400, max_block=128, end=False
    )


def _built(*kernels: AsmKernel, target: str = DEFAULT_TARGET) -> CodeObject:
    """With no DWARF. One seed has it, since every reader of an object pays for its sections."""
    return assemble(kernels_source(kernels), target=target, flags=["-g0"])


def seed_objects() -> list[bytes]:
    chance = Random(0)
    preload = {"user_sgpr_kernarg_preload_length": 2, "user_sgpr_kernarg_preload_offset": 2}
    load = f"s_load_dwordx2 s[2:3], s[0:1], 8\n{_WAIT}\n"
    prologue = f"{load}s_branch .Lin\n.p2align 8\n.Lin:\n"
    store = f"v_lshlrev_b32 v1, 2, v0\nglobal_store_dword v1, v0, s[2:3]\ns_endpgm\n{_ROOM}"
    built = [
        _built(_kernel("roomy", chance, 4)),
        _built(replace(_kernel("older", chance, 6), scratch=32), target="gfx942"),
        _built(replace(_kernel("full", chance, 6), vgprs=256, agprs=256, sgprs=102)),
        _built(
            replace(_kernel("wide", chance, 2), vgprs=124, max_block=1024),
            AsmKernel(load + store, "twin", ("ptr", "ptr"), end=False),
        ),
        build_kernels(
            [AsmKernel(prologue + store, "preloads", ("ptr", "ptr"), directives=preload, end=False)]
        ),
        *(compile_hip(text, flags=["-fdebug-compilation-dir=.", "-g0"]) for text in (_CALLS, _SUMS)),
    ]
    return [code.data for code in built]

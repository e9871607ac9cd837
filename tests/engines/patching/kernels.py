"""Kernels and a runner that the tests of all patching engines share."""

import struct
from contextlib import closing
from dataclasses import dataclass
from functools import cache

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator
from cdna.toolchain import compile_hip
from engines.engine import EngineOptions
from engines.result import EngineResult
from patcher.probes import find_instrumenter
from patcher.rewrite import RewriteOptions, rewrite

WAVE_BYTES = 1 << 13

# Each wave has WAVE_BYTES of the buffer at s[8:9], through the descriptor s[12:15] and at v[4:5], and
# 4 KiB of LDS from s11. v1 is the lane, v2 the lane times 16, v3 that in the wave's LDS, v[8:11] data.
SET_UP = f"""
    s_load_dwordx2 s[8:9], s[0:1], 0
    v_readfirstlane_b32 s10, v0
    s_lshr_b32 s10, s10, 6
    s_lshl_b32 s11, s10, 12
    s_lshl1_add_u32 s10, s2, s10
    s_mul_i32 s10, s10, {WAVE_BYTES}
    s_waitcnt lgkmcnt(0)
    s_add_u32 s8, s8, s10
    s_addc_u32 s9, s9, 0
    s_mov_b64 s[12:13], s[8:9]
    s_mov_b32 s14, 1000
    s_mov_b32 s15, 0x20000
    v_and_b32 v1, 63, v0
    v_lshlrev_b32 v2, 4, v1
    v_add_u32 v3, s11, v2
    v_mov_b32 v4, v2
    v_mov_b32 v5, 0
    v_lshl_add_u64 v[4:5], v[4:5], 0, s[8:9]
    v_mul_u32_u24 v8, 0x10305, v0
    v_add_u32 v9, 1, v8
    v_add_u32 v10, 2, v8
    v_add_u32 v11, 3, v8
    .irp at, 0, 1024, 2048, 3072
    ds_write_b128 v3, v[8:11] offset:\\at
    .endr
"""

ACCESSES = {
    "shared": """
        v_xor_b32 v6, 0x50, v3
        v_accvgpr_write_b32 a0, v9
        ds_write_b8_d16_hi v3, v8 offset:1
        ds_write_b16 v6, v9 offset:2
        ds_write_b32 v6, a0 offset:4
        ds_write2_b64 v3, v[8:9], v[10:11] offset0:1 offset1:128
        ds_write2st64_b32 v3, v8, v11 offset0:4 offset1:9
        ds_write_b96 v3, v[8:10] offset:2048
        ds_read2_b32 v[12:13], v6 offset0:1 offset1:3
        ds_read_b64_tr_b16 v[14:15], v3
        ds_read_u8 v16, v3 offset:3
        ds_bpermute_b32 v17, v2, v8
        v_add_u32 v7, -4000, v3
        ds_read_b32 v7, v7 offset:4004
        s_waitcnt lgkmcnt(0)
        v_add_u32 v3, 8, v3
        ds_read_b32 v18, v3
        s_mov_b32 m0, s11
        s_nop 0
        ds_write_addtid_b32 v8 offset:512
        ds_append v19 offset:16
        ds_add_u32 v3, v8
        ds_max_rtn_u64 v[20:21], v3, v[8:9]
    """,
    "pointers": """
        global_store_dwordx4 v2, v[8:11], s[8:9] offset:1024
        global_store_short_d16_hi v[4:5], v8, off offset:2
        global_load_dwordx3 v[12:14], v[4:5], off offset:1028
        v_mul_u32_u24 v6, v1, v1
        v_add_u32 v6, 2048, v6
        global_load_ubyte v15, v6, s[8:9] offset:-2000
        s_mov_b64 s[20:21], exec
        s_and_b32 exec_lo, exec_lo, 0x10400
        global_store_dword v2, v9, s[8:9]
        s_mov_b64 exec, 0
        global_store_dword v2, v10, s[8:9]
        s_mov_b64 exec, s[20:21]
        global_store_dword v2, v9, s[8:9] offset:8
        global_atomic_add v2, v8, s[8:9] offset:12
    """,
    "apertures": """
        s_mov_b64 s[20:21], src_shared_base
        s_mov_b64 s[22:23], src_private_base
        v_mov_b32 v6, s21
        v_mov_b32 v7, s23
        v_cmp_gt_u32 vcc, 10, v1
        s_nop 1
        v_cndmask_b32 v4, v4, v3, vcc
        v_cndmask_b32 v5, v5, v6, vcc
        v_cmp_eq_u32 vcc, 20, v1
        s_nop 1
        v_cndmask_b32 v4, v4, 0, vcc
        v_cndmask_b32 v5, v5, v7, vcc
        flat_store_dwordx2 v[4:5], v[8:9] offset:8
        flat_load_dword v12, v[4:5] offset:12
        scratch_store_dword off, v8, off
    """,
    "buffer": """
        s_mov_b32 s20, 32
        buffer_store_dwordx4 v[8:11], v2, s[12:15], 0 offen
        buffer_load_dwordx2 v[12:13], v2, s[12:15], s20 offen offset:4
        buffer_store_short v8, v2, s[12:15], 8 offen offset:2
        buffer_load_dword v14, off, s[12:15], 0 offset:996
        buffer_load_dword v15, off, s[12:15], 0 offset:1000
        buffer_atomic_add_x2 v[8:9], v2, s[12:15], 0 offen offset:8
        s_or_b32 s13, s13, 24 << 16
        s_mov_b32 s14, 20
        v_mov_b32 v6, v1
        v_mov_b32 v7, 4
        buffer_store_dword v8, v1, s[12:15], 0 idxen
        buffer_load_dwordx2 v[16:17], v[6:7], s[12:15], s20 idxen offen offset:8
        s_mov_b32 s15, 1 << 23
        buffer_store_dword v9, off, s[12:15], 0 offset:12
        s_bitset1_b32 s13, 31
        buffer_store_dwordx2 v[8:9], off, s[12:15], 0 offset:8
    """,
    "direct": """
        s_waitcnt lgkmcnt(0)
        s_mov_b32 m0, s11
        s_nop 0
        buffer_load_dwordx4 v2, s[12:15], 0 offen offset:4 lds
        s_add_u32 m0, s11, 2048
        s_nop 0
        global_load_lds_dword v2, s[8:9] offset:64
        s_add_u32 m0, s11, 3072
        s_nop 0
        global_load_lds_ubyte v[4:5], off
        s_waitcnt vmcnt(0)
        ds_read_b128 v[12:15], v3
    """,
    "scalar": """
        s_mov_b32 s20, 64
        s_mov_b32 s21, 7
        s_load_dwordx8 s[24:31], s[8:9], 0x100
        s_load_dword s22, s[8:9], s20 offset:8
        s_buffer_load_dwordx4 s[32:35], s[12:15], 992
        s_store_dwordx2 s[20:21], s[8:9], 0x800
        s_atomic_add s21, s[8:9], 0x810
        s_dcache_wb
        s_dcache_inv
    """,
    "flags": """
        v_and_b32 v7, 1, v1
        v_mov_b32 v6, 5
        global_store_dword v2, v7, s[8:9] sc1
        buffer_wbl2 sc1
        s_waitcnt vmcnt(0)
        v_mov_b32 v7, 1
        global_atomic_cmpswap v2, v[6:7], s[8:9]
        v_mov_b32 v7, 0
        global_atomic_cmpswap v12, v[4:5], v[6:7], off sc0
        v_mov_b32 v7, 5
        flat_atomic_cmpswap v[4:5], v[6:7]
        s_waitcnt vmcnt(0) lgkmcnt(0)
        buffer_inv sc1
        global_load_dword v13, v2, s[8:9] sc0 sc1
        v_mov_b32 v6, 0
        v_mov_b32 v7, 1
        ds_cmpst_b32 v3, v6, v9
        ds_cmpst_rtn_b64 v[14:15], v3, v[8:9], v[10:11] offset:1024
        buffer_atomic_cmpswap v[6:7], v2, s[12:15], 0 offen sc0
        s_mov_b64 s[20:21], 1
        s_atomic_cmpswap s[20:21], s[8:9], 0x800
    """,
    "skipped": """
        s_setvskip s2, 0
        s_nop 1
        global_store_dword v2, v8, s[8:9]
        s_load_dword s20, s[8:9], 0x800
        ds_write_b32 v3, v9
        s_barrier
        s_setvskip 0, 0
        s_nop 1
        global_store_dword v2, v9, s[8:9] offset:4
    """,
    "looping": """
        s_mov_b32 s20, 12
        again:
        .irp at, 0, 1024, 2048, 3072
        v_add_u32 v8, v8, v9
        ds_write_b128 v3, v[8:11] offset:\\at
        v_add_u32 v9, v8, v10
        v_add_u32 v10, v9, v11
        v_add_u32 v11, v10, v8
        .endr
        s_waitcnt lgkmcnt(0)
        s_barrier
        s_sub_u32 s20, s20, 1
        s_cbranch_scc0 again
    """,
}

# What the loads gave goes into the buffer, so that a probe that spoils a register shows there.
_SUM_UP = """
    s_waitcnt vmcnt(0) lgkmcnt(0)
    global_store_dwordx4 v2, v[12:15], s[8:9] offset:3072
"""


@cache
def every_access():
    """Correct kernels, for 2 workgroups of 96. In each, every wave uses one family of accesses."""
    clear = "\n".join(f"v_mov_b32 v{number}, 0" for number in range(12, 16))
    resources = {"args": ("ptr",), "lds": 8192, "scratch": 16, "agprs": 4, "sgprs": 40}
    return build_kernels(
        [AsmKernel(SET_UP + clear + body + _SUM_UP, name, **resources) for name, body in ACCESSES.items()]
    )


@cache
def patched(engine, code, force=None):
    """In this process, which is quicker than the transaction that a session would start."""
    return CodeObject(rewrite(code, find_instrumenter(engine), options=RewriteOptions(True, force)).data)


_SOURCE = r"""
#define KERNEL extern "C" __attribute__((global)) void
#define SHARED __attribute__((shared))
#define T __builtin_amdgcn_workitem_id_x()
#define GROUP __builtin_amdgcn_workgroup_id_x()
#define NAP __builtin_amdgcn_s_sleep(1)
#define FENCE(order, scope) __builtin_amdgcn_fence(__ATOMIC_##order, scope)
#define SYNC FENCE(RELEASE, "workgroup"); __builtin_amdgcn_s_barrier(); FENCE(ACQUIRE, "workgroup")
#define RELEASE FENCE(RELEASE, "agent"); asm volatile("s_waitcnt vmcnt(0)" ::: "memory")
#define AGENT __ATOMIC_RELAXED, __HIP_MEMORY_SCOPE_AGENT
#define UNLESS_BUG if (!bug)

KERNEL exchange(int *p, int bug) {
  SHARED int tile[256];
  int value = T;
  tile[T] = -1;
  SYNC;
#pragma nounroll
  for (int round = 0; round < 40; ++round) {
    tile[T] = value;
    UNLESS_BUG { SYNC; }
    value = tile[T ^ 64] + 1;
    SYNC;
  }
  p[GROUP * 256 + T] = value;
}

KERNEL lock(int *p, int bug) {
  if (T % 64) return;
#pragma nounroll
  for (int round = 0; round < 4; ++round) {
    UNLESS_BUG while (__hip_atomic_exchange(p, 1, AGENT)) NAP;
    FENCE(ACQUIRE, "agent");
    p[64] += 1;
    RELEASE;
    __hip_atomic_exchange(p, 0, AGENT);
  }
}

KERNEL hand_over(int *p, int bug) {
  SHARED int flag, message[64];
  if (T < 64) message[T] = flag = 0;
  SYNC;
  if (T < 64) {
    if (bug) __hip_atomic_store(&flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
#pragma nounroll
    for (int i = 0; i < 3; ++i) NAP;
    message[T] = T + 1;
    UNLESS_BUG __hip_atomic_store(&flag, 1, __ATOMIC_RELEASE, __HIP_MEMORY_SCOPE_WORKGROUP);
  } else {
    while (!__hip_atomic_load(&flag, __ATOMIC_ACQUIRE, __HIP_MEMORY_SCOPE_WORKGROUP)) NAP;
    p[GROUP * 256 + T] = message[T % 64];
  }
}

// Workgroup 1 spins for long. With the bug, nobody ever sets the flag.
KERNEL long_spin(int *p, int bug) {
  if (GROUP == 0) {
#pragma nounroll
    for (int i = 0; i < 5000; ++i) NAP;
    p[64 + T] = T;
    RELEASE;
    SYNC;
    UNLESS_BUG if (T == 0) __hip_atomic_store(p, 1, AGENT);
  } else {
    if (T == 0) while (!__hip_atomic_load(p, AGENT));
    FENCE(ACQUIRE, "agent");
    SYNC;
    p[1024 + GROUP * 256 + T] = p[64 + T];
  }
}

KERNEL same_value(int *p, int bug) { p[T % 64] = bug ? T : 7; }
KERNEL past_end(int *p, int bug) { p[GROUP * 256 + T + bug * 8192] = 1; }
KERNEL fails(int *p, int bug) { p[T % 64] = T; if (bug) { SYNC; __builtin_trap(); } }
KERNEL idle(int *p, int bug) { if (bug) p[GROUP * 256 + T] = 1; }
"""


@cache
def programs():
    """Kernels for workgroups of 128 or 256. Each is wrong if its second argument is 1."""
    return compile_hip(_SOURCE)


@dataclass(frozen=True)
class Result:
    engine_result: EngineResult
    memory: bytes
    address: int

    @property
    def errors(self):
        return {(each.kind, each.space) for each in self.engine_result.findings if each.severity == "error"}

    @property
    def is_clean(self):
        return not self.engine_result.findings and not self.engine_result.gaps


def launch_on(device, code, kernel, bug=0, groups=2, block=128):
    buffer = device.allocate(4 * WAVE_BYTES, "p")
    kernarg = struct.pack("<Qi", buffer.address, bug)[: code.kernel(kernel).kernarg_size]
    return Launch(code.kernel(kernel), (groups * block, 1, 1), (block, 1, 1), kernarg), buffer


def run(engine, code, kernel, *, seed=0, trace=None, device=None, **launch):
    device = device or Emulator()
    described, buffer = launch_on(device, code, kernel, **launch)
    with closing(engine.open(code, device, EngineOptions(trace=trace))) as session:
        session.dispatch(described, Schedule(seed=seed))
        return Result(session.result(), device.read(buffer.address, buffer.size), buffer.address)

"""Liveness and outstanding loads. Each case is examined before its `s_sleep`."""

import pytest

from cdna.asmkernel import AsmKernel, build_kernels
from cdna.flow import Program
from cdna.isa import registers

HERE = "s_sleep 1"
USE = "global_store_dword v0, v1, s[0:1]"
LOAD = "global_load_dword v{}, v0, s[0:1]"
OLD = "v_mov_b32 v1, 1"
NEW = "v_mov_b32 v1, 2"
NARROW, RESTORE = "s_and_saveexec_b64 s[8:9], vcc", "s_or_b64 exec, exec, s[8:9]"
CALLEE = "s_endpgm; 9: v_mov_b32 v2, 0; s_setpc_b64 s[30:31]"

# Code, and whether v1 is live.
LIVENESS = [
    (f"{OLD}; {HERE}; {USE}", True),
    (f"{OLD}; {HERE}; {NEW}; {USE}", False),
    (f"{HERE}; s_branch 1f; 1: {NARROW}; {NEW}; {RESTORE}; {USE}", False),
    (f"{OLD}; {NARROW}; {HERE}; {NEW}; {RESTORE}; {USE}", True),
    (f"{OLD}; {HERE}; {NARROW}; {NEW}; {RESTORE}; {USE}", True),
    (f"{OLD}; {NARROW}; {HERE}; {NEW}; {USE}; {RESTORE}", False),
    (f"{OLD}; {HERE}; v_cmpx_eq_u32 vcc, 0, v0; {NEW}; s_mov_b64 exec, -1; {USE}", True),
    (f"{OLD}; {NARROW}; {HERE}; {NEW}; v_readlane_b32 s4, v1, 3", True),
    (f"v_writelane_b32 v1, s2, 63; {HERE}; {NEW}; v_readlane_b32 s4, v1, 63", True),
    (f"{OLD}; {HERE}; v_writelane_b32 v1, s2, 0; {USE}", True),
    (f"{OLD}; {HERE}; v_mov_b32_dpp v1, v0 row_shr:1; {USE}", True),
    (f"{OLD}; {HERE}; s_setvskip s2, 0; {NEW}; s_setvskip 0, 0; {USE}", True),
    (f"{OLD}; s_setvskip s2, 0; s_setvskip 0, 0; {HERE}; {NEW}; {USE}", False),
    (f"{OLD}; {HERE}; s_set_gpr_idx_on s2, gpr_idx(SRC0); v_mov_b32 v2, v0; s_set_gpr_idx_off", True),
    (f"{OLD}; {HERE}; s_set_gpr_idx_on s2, gpr_idx(DST); {NEW}; s_set_gpr_idx_off; {USE}", True),
    (f"{OLD}; 1: {USE}; {HERE}; s_cbranch_scc1 1b", True),
    (f"{OLD}; s_call_b64 s[30:31], 9f; {USE}; s_endpgm; 9: {HERE}; s_setpc_b64 s[30:31]", True),
    (f"{OLD}; {HERE}; s_call_b64 s[30:31], 9f; {USE}; {CALLEE}", True),
]

# Code, and the registers that loads have yet to fill.
OUTSTANDING = [
    (f"{LOAD.format(1)}; {LOAD.format(2)}; s_waitcnt vmcnt(1)", "v2"),
    (f"{LOAD.format(2)}; {USE}; s_waitcnt vmcnt(1)", ""),
    (f"{LOAD.format(2)}; s_cbranch_scc1 1f; {USE}; 1: s_waitcnt vmcnt(1)", "v2"),
    (f"{LOAD.format(2)}; s_setvskip s2, 0; {USE}; s_setvskip 0, 0; s_waitcnt vmcnt(1)", "v2"),
    ("s_load_dword s4, s[0:1], 0; ds_read_b32 v1, v0; ds_read_b32 v2, v0; s_waitcnt lgkmcnt(1)", "s4, v2"),
    ("ds_read_b32 v1, v0; s_load_dword s4, s[0:1], 0; s_waitcnt lgkmcnt(1)", "s4, v1"),
    ("flat_load_dword v1, v[2:3]; s_waitcnt vmcnt(0)", "v1"),
    ("flat_load_dword v1, v[2:3]; s_waitcnt vmcnt(0); s_waitcnt lgkmcnt(0)", ""),
    ("ds_read_b32 v1, v0; .rept 14; ds_write_b32 v0, v0; .endr", "v1"),
    ("ds_read_b32 v1, v0; .rept 15; ds_write_b32 v0, v0; .endr", ""),
    (f"{LOAD.format(2)}; .rept 62; {USE}; .endr", "v2"),
    (f"{LOAD.format(2)}; .rept 63; {USE}; .endr", ""),
    (f"1: {LOAD.format(2)}; 2: {USE}; s_cbranch_scc1 2b; s_cbranch_vccz 1b", "v2"),
    (f"{LOAD.format(1)}; s_call_b64 s[30:31], 9f; {HERE}; {CALLEE}", "v1"),
]

# Code, and whether the instruction after the marker comes too early.
CONFLICTS = [
    (f"{LOAD.format(1)}; {HERE}; {USE}", True),
    (f"{LOAD.format(1)}; {HERE}; {NEW}", True),
    (f"{LOAD.format(1)}; {HERE}; {LOAD.format(1)}", False),
    (f"{LOAD.format(0)}; {HERE}; {LOAD.format(0)}", True),
    (f"{LOAD.format(1)}; {HERE}; ds_read_b32 v1, v0", True),
    (f"ds_read_u16_d16 v1, v0; {HERE}; ds_read_u16_d16_hi v1, v0", False),
]

ALIASED = f"v_accvgpr_write_b32 a1, 0; {HERE}; global_store_dword v0, v33, s[0:1]"
SOURCES = [source for source, _ in LIVENESS + OUTSTANDING + CONFLICTS] + [ALIASED]


@pytest.fixture(scope="module")
def marker():
    kernels = [
        AsmKernel(f"{source}; {HERE}".replace(";", "\n"), name=f"k{index}", agprs=8)
        for index, source in enumerate(SOURCES)
    ]
    program = Program(build_kernels(kernels))

    def find(source):
        graph = program.graph(program.code.kernel(f"k{SOURCES.index(source)}"))
        address = next(address for address, instruction in graph if instruction.mnemonic == "s_sleep")
        return program, graph, *graph.locate(address)

    return find


@pytest.mark.parametrize(("source", "live"), LIVENESS)
def test_liveness(marker, source, live):
    program, graph, block, position = marker(source)
    assert bool(program.liveness(graph).before(block)[position] & registers.vgpr_mask(1)) == live


def test_a_vgpr_past_accum_offset_is_an_agpr(marker):
    program, graph, block, position = marker(ALIASED)
    live = program.liveness(graph).before(block)[position]
    assert registers.describe(live) == "s[0:1], exec, v0, v33, a1"


def test_an_index_reaches_every_allocated_register_and_no_other():
    code = AsmKernel("s_set_gpr_idx_on s2, gpr_idx(DST)\nv_mov_b32 v4, 0", vgprs=16).build()
    program = Program(code)
    touched = program.liveness(program.graph(code.kernels[0])).touched
    assert registers.describe(touched & registers.ALL_VECTORS) == "v[4:15]"


@pytest.mark.parametrize(("source", "pending"), OUTSTANDING)
def test_outstanding(marker, source, pending):
    program, graph, block, position = marker(source)
    assert registers.describe(program.outstanding(graph).before(block)[position].registers) == pending


@pytest.mark.parametrize(("source", "early"), CONFLICTS)
def test_conflicts(marker, source, early):
    program, graph, block, position = marker(source)
    pending = program.outstanding(graph).before(block)[position]
    assert bool(pending.conflicts(block.body.instructions[position + 1])) == early

"""The wait-state rules: each by example, the scan against the pairwise rule, and MFMAs against clang."""

import random

import pytest

from cdna.flow import Program
from cdna.isa import GFX942, GFX950, Encoding, assemble, assemble_lines, hazards
from cdna.toolchain import compile_hip

MFMA = "v_mfma_f32_32x32x8_f16 v[0:15], v[40:41], v[42:43], v[16:31]"
CMPX = "v_cmpx_eq_u32 vcc, 0, v9"
TO_S4 = "v_readfirstlane_b32 s4, v9"
TO_V1 = "v_mov_b32 v1, 0"
# A rule, the wait states that it asks on gfx950, a producer and a consumer.
PAIRS = [
    ("setreg", 2, "s_setreg_b32 hwreg(HW_REG_MODE, 0, 2), s0", "s_getreg_b32 s1, hwreg(HW_REG_MODE)"),
    ("setreg-rfe", 1, "s_setreg_b32 hwreg(HW_REG_TRAPSTS), s0", "s_rfe_b64 s[2:3]"),
    ("setreg-vskip", 2, "s_setreg_b32 hwreg(HW_REG_MODE, 28, 1), s0", "v_nop"),
    ("vskip-getreg", 2, "s_setvskip 0, 0", "s_getreg_b32 s1, hwreg(HW_REG_MODE)"),
    ("salu-m0", 1, "s_mov_b32 m0, s0", "global_load_lds_dword v[2:3], off"),
    ("salu-m0-buffer", 1, "s_mov_b32 m0, s0", "buffer_load_dword off, s[0:3], 0 lds"),
    ("valu-sgpr-vmem", 5, TO_S4, "global_load_dword v0, v1, s[4:5]"),
    ("valu-sgpr-lane", 4, TO_S4, "v_readlane_b32 s0, v1, s4"),
    ("valu-vcc-div-fmas", 4, "v_div_scale_f32 v0, vcc, v1, v1, v2", "v_div_fmas_f32 v3, v4, v5, v6"),
    ("valu-zero-flag", 5, CMPX, "v_mov_b32 v0, src_execz"),
    ("valu-sgpr-valu", 2, TO_S4, "v_add_u32 v0, s4, v1"),
    ("valu-sgpr-carry", 2, "v_add_co_u32 v0, vcc, v1, v2", "v_addc_co_u32 v3, vcc, v4, v5, vcc"),
    ("valu-exec-dpp", 5, CMPX, "v_mov_b32 v0, v1 row_shr:1"),
    ("valu-exec-lane", 4, CMPX, "v_writelane_b32 v0, s0, 1"),
    ("valu-exec-mfma", 4, CMPX, MFMA),
    ("valu-exec-vmem", 5, CMPX, "global_load_dword v0, v[2:3], off"),
    ("valu-dpp", 2, TO_V1, "v_mov_b32 v0, v1 row_shr:1"),
    ("valu-dpp-operand", 2, TO_V1, "v_add_u32 v0, v2, v1 row_shr:1"),
    ("valu-readlane", 1, TO_V1, "v_readfirstlane_b32 s0, v1"),
    ("valu-permlane", 2, TO_V1, "v_permlane32_swap_b32 v1, v2"),
    ("valu-mfma", 2, "v_mov_b32 v41, 0", MFMA),
    ("transcendental", 1, "v_exp_f32 v1, v0", "v_add_f32 v2, v1, v1"),
    ("shifted-result", 1, "v_mov_b32 v1, v0 dst_sel:WORD_1", "v_add_u32 v2, v1, v1"),
    ("wide-store", 2, "global_store_dwordx3 v[4:5], v[0:2], off", TO_V1),
    ("wide-store", 1, "buffer_store_dwordx4 v[0:3], off, s[0:3], s4", TO_V1),
    ("dot", 3, "v_dot4_i32_i8 v1, v2, v3, v1", "ds_write_b32 v0, v1"),
    ("mfma-read", 12, MFMA, "v_mov_b32 v50, v15"),
    ("mfma-write", 12, MFMA, "ds_read_b32 v1, v50"),
    ("mfma-factor", 12, MFMA, "v_mfma_f32_4x4x1_16b_f32 a[0:3], v1, v50, 0"),
    ("mfma-accumulator", 10, MFMA, "v_mfma_f32_16x16x16_f16 v[60:63], v[40:41], v[42:43], v[4:7]"),
    ("mfma-input", 7, MFMA, "v_mov_b32 v16, 0"),
    (
        "dgemm-fma",
        2,
        "v_mfma_f64_4x4x4_4b_f64 a[0:1], a[2:3], a[4:5], 0",
        "v_fmac_f64 v[0:1], v[2:3], v[4:5]",
    ),
]
FREE = [
    (TO_S4, "s_load_dword s0, s[4:5], 0"),
    ("s_mov_b32 s4, 0", "global_load_dword v0, v1, s[4:5]"),
    ("v_exp_f32 v1, v0", "v_rcp_f32 v2, v1"),
    ("global_store_dwordx2 v[4:5], v[0:1], off", TO_V1),
    ("buffer_store_dwordx2 v[0:1], off, s[0:3], s4", TO_V1),
    ("v_dot4_i32_i8 v1, v2, v3, v1", "v_dot4_i32_i8 v1, v4, v5, v1"),
    (MFMA, "v_mfma_f32_32x32x8_f16 v[0:15], v[40:41], v[42:43], v[0:15]"),
    (MFMA, "v_mov_b32 v40, 0"),
    ("s_setreg_b32 hwreg(HW_REG_MODE, 0, 4), s0", "v_nop"),
]


def test_every_rule_has_an_example():
    assert [rule.name for rule in hazards.RULES] == list(dict.fromkeys(pair[0] for pair in PAIRS))


@pytest.mark.parametrize(("rule", "count", "first", "second"), PAIRS, ids=[pair[0] for pair in PAIRS])
def test_one_wait_state_short_is_a_hazard(rule, count, first, second):
    producer, consumer = assemble(GFX950, first), assemble(GFX950, second)
    filler = [assemble(GFX950, "s_sleep 0")]
    assert hazards.required(producer, consumer) == count <= hazards.reach(producer) <= hazards.LONGEST_WINDOW
    assert hazards.scan([producer, *filler * (count - 1), consumer])[0] == [
        hazards.Hazard(rule, producer, 0, count, count, count - 1)
    ]
    assert hazards.scan([producer, *filler * count, consumer])[0] == []
    assert hazards.pad([producer, consumer])[0] == [
        producer,
        assemble(GFX950, f"s_nop {count - 1}"),
        consumer,
    ]


@pytest.mark.parametrize("pair", FREE)
def test_pairs_that_may_be_adjacent(pair):
    assert hazards.required(*assemble_lines(GFX950, "\n".join(pair))) == 0


def test_a_scan_in_pieces_finds_just_the_pairs_that_are_too_close():
    generator = random.Random(0)
    pool = [assemble(GFX950, line) for pair in PAIRS for line in (*pair[2:], "s_nop 1")]
    for _ in range(300):
        run, cut = generator.choices(pool, k=24), generator.randrange(25)
        expected = {
            (run[first], second, gap)
            for second in range(len(run))
            for first in range(second)
            if (gap := sum(map(hazards.wait_states, run[first + 1 : second])))
            < hazards.required(run[first], run[second])
        }
        head, window = hazards.scan(run[:cut])
        tail, _ = hazards.scan(run[cut:], window)
        found = {(each.producer, each.consumer_index, each.found) for each in head}
        assert found | {(each.producer, cut + each.consumer_index, each.found) for each in tail} == expected
        assert hazards.scan(hazards.pad(run)[0])[0] == []


# A builtin, and the types of its result and of its factors.
BUILTINS = [
    ("mfma_f32_4x4x1f32", "f4", "float"),
    ("mfma_f32_16x16x4f32", "f4", "float"),
    ("mfma_f32_32x32x2f32", "f16", "float"),
    ("mfma_f32_4x4x4f16", "f4", "h4"),
    ("mfma_f32_16x16x16f16", "f4", "h4"),
    ("mfma_f32_16x16x4f16", "f16", "h4"),
    ("mfma_f32_32x32x8f16", "f16", "h4"),
    ("mfma_f32_32x32x4f16", "f32", "h4"),
    ("mfma_f32_16x16x32_fp8_fp8", "f4", "long"),
    ("mfma_f64_4x4x4f64", "double", "double"),
    ("mfma_f64_16x16x4f64", "d4", "double"),
]
SCALED = [("16x16x128", "f4"), ("32x32x64", "f16")]


@pytest.mark.parametrize("target", [GFX950, GFX942], ids=str)
def test_an_mfma_needs_exactly_the_wait_states_that_clang_gives_it(target):
    types = {"f": "float", "h": "_Float16", "d": "double", "i": "int"}
    source = [
        f"typedef {types[name[0]]} {name} __attribute__((ext_vector_type({name[1:]})));"
        for name in ("f4", "f16", "f32", "h4", "d4", "i8")
    ]
    calls = [(name, result, factor, "0, 0, 0") for name, result, factor in BUILTINS]
    for formats in ("0, 0", "4, 1", "2, 4") if target is GFX950 else ():
        calls += [
            (f"mfma_scale_f32_{shape}_f8f6f4", kind, "i8", f"{formats}, 0, 0, 0, 0") for shape, kind in SCALED
        ]
    for index, (name, result, factor, rest) in enumerate(calls):
        source.append(
            f'extern "C" __attribute__((global)) void k{index}({result} *c, {factor} *a) {{'
            f" *c = __builtin_amdgcn_{name}(*a, *a, *c, {rest}); }}"
        )
    code = compile_hip("\n".join(source), target=target.name)
    assert len(code.kernels) == len(calls)
    for kernel in code.kernels:
        run = [instruction for _, instruction in Program(code).graph(kernel)]
        assert hazards.scan(run)[0] == []
        start = next(index for index, each in enumerate(run) if each.encoding is Encoding.MFMA)
        nop = next(index for index in range(start, len(run)) if run[index].mnemonic == "s_nop")
        count = run[nop]["simm16"].value
        run[nop : nop + 1] = [assemble(target, f"s_nop {count - 1}")] if count else []
        assert hazards.scan(run)[0][0].rule == "mfma-read", run[start]

"""The decoder: against LLVM, on any bytes, and on what it says that instructions read and write."""

import pickle
import random
import re

import pytest

from benchmarks import vendor
from cdna.isa import (
    GFX942,
    GFX950,
    TARGETS,
    AssemblyError,
    Encoding,
    File,
    Flow,
    assemble,
    decode,
    decode_range,
    registers,
)
from tests.cdna.isa.samples import disagreements, random_encodings
from tools.llvm_disassembler import Disassembler

# LLVM's disassembler prints these, though neither its assembler nor the hardware takes them.
NOT_ON_THIS_HARDWARE = re.compile(
    r"\bnull\b|src_flat_scratch|lds_direct|[va]\[\d*[13579]:|ld_scale|ds_gws\w+ a"
)
# The hardware takes these, though LLVM has no entry for them or remarks on them.
UNKNOWN_TO_LLVM = re.compile(r"_atomic_\w+_f64 a.* sc1|v_mfma_scale")
# The last: LLVM prints a float constant of a 16-bit integer operand as bits that are no inline constant.
ILLEGAL = re.compile(
    "only one scalar|dot product|partly overlaps|four bits|offset cannot be|register s10|16 bits"
    "|_[iub]16.*0x[34bc].* cannot be a literal"
)


@pytest.fixture(scope="module", params=TARGETS)
def samples(request):
    target = TARGETS[request.param]
    codes = list(random_encodings(target, each=2))
    return target, codes, Disassembler(target.name).each(codes)


def is_rightly_refused(code, size, text):
    past_the_last_register = any(int(last) > 255 for last in re.findall(r"[va]\[\d+:(\d+)\]", text))
    literal_in_a_long_encoding = size == 12
    reserved_sdwa_value = "_sdwa" in text and code[5] >> 3 & 3 == 3
    unused_source = text in ("v_nop", "v_clrexcp")
    special_for_a_vector = re.match(r"v_(s?mfma|swap|permlane|accvgpr|read|cvt_scalef32).* src_", text)
    return any(
        (
            past_the_last_register,
            literal_in_a_long_encoding,
            reserved_sdwa_value,
            unused_source,
            special_for_a_vector,
        )
    )


def test_random_encodings_read_as_llvm_reads_them(samples):
    target, codes, answers = samples
    agreed = 0
    for code, (size, text) in zip(codes, answers, strict=True):
        instruction, text = decode(target, code), text.partition(" ;")[0]
        if not size or "/*" in text:
            assert not instruction.valid or UNKNOWN_TO_LLVM.search(instruction.text), code.hex()
        elif not instruction.valid:
            assert NOT_ON_THIS_HARDWARE.search(text) or is_rightly_refused(code, size, text), (
                code.hex(),
                text,
            )
        else:
            assert (instruction.size, instruction.text) == (size, text), code.hex()
            agreed += 1
    assert agreed > len(codes) // 2


def test_text_assembles_back_to_the_same_instruction(samples):
    target, codes, _ = samples
    same_bytes = 0
    for instruction in filter(lambda each: each.valid, (decode(target, code) for code in codes)):
        try:
            again = assemble(target, instruction.text)
        except AssemblyError as error:
            assert ILLEGAL.search(str(error))
        else:
            same_bytes += again is instruction
            if all(operand.file is not File.LITERAL for operand in instruction.operands):
                assert (again.text, again.reads, again.writes) == (
                    instruction.text,
                    instruction.reads,
                    instruction.writes,
                )
    assert same_bytes > len(codes) // 3


@pytest.mark.parametrize("target", TARGETS)
def test_a_sample_of_vendor_kernels_reads_as_llvm_reads_it(target):
    objects = vendor.sample("aiter", target, 8)
    total, _, wrong = disagreements(TARGETS[target], Disassembler(target), objects)
    assert total > 5000
    assert wrong == []


def test_a_range_is_its_instructions_one_by_one_whatever_the_bytes(samples):
    target, codes, _ = samples
    generator = random.Random(1)
    code = b"".join(generator.sample(codes, 2000)) + generator.randbytes(8003)
    listing, offset = decode_range(target, code, 0x100), 0
    for address, instruction in zip(listing.addresses, listing.instructions, strict=True):
        assert (address, instruction) == (0x100 + offset, decode(target, code, offset))
        assert instruction.raw == code[offset : offset + instruction.size]
        assert instruction.text
        offset += instruction.size
    assert offset == len(code)


def test_a_cut_instruction_is_invalid_even_once_the_whole_is_known():
    whole = assemble(GFX950, "v_mov_b32 v0, 0x12345678")
    cut = decode(GFX950, whole.raw[:6])
    assert (cut.encoding, cut.flow, cut.size, cut.text) == (
        Encoding.INVALID,
        Flow.INVALID,
        4,
        ".long 0x7e0002ff",
    )


def test_instructions_are_interned_by_target_and_bytes():
    one = assemble(GFX950, "v_nop")
    assert one.raw.hex() == "0000007e"
    assert decode(GFX950, b"\0" * 4 + one.raw, 4) is one is pickle.loads(pickle.dumps(one))
    assert decode(GFX942, one.raw) is not one
    assert not decode(GFX942, assemble(GFX950, "v_permlane16_swap_b32 v0, v1").raw).valid


@pytest.mark.parametrize(
    ("line", "reads", "writes", "partial"),
    [
        ("s_addc_u32 s0, s1, 1", "s1, scc", "s0, scc", ""),
        ("s_mul_i32 s0, s1, s2", "s[1:2]", "s0", ""),
        ("s_addk_i32 s3, 4", "s3", "s3, scc", ""),
        ("s_cmpk_eq_u32 s3, 4", "s3", "scc", ""),
        ("s_cmov_b32 s0, s4", "s0, s4, scc", "s0", "s0"),
        ("s_and_saveexec_b64 s[2:3], vcc", "vcc, exec", "s[2:3], exec, scc", ""),
        ("s_cbranch_vccz 3", "vcc", "", ""),
        ("s_set_gpr_idx_on s2, gpr_idx(DST)", "s2, m0, mode", "m0, mode", "m0, mode"),
        ("s_movrels_b32 s0, s4", "s[0:101], m0", "s0", ""),
        ("s_atomic_cmpswap s[4:5], s[0:1], 0 glc", "s[0:1], s[4:5]", "s4", ""),
        ("v_addc_co_u32 v0, vcc, v2, v4, vcc", "vcc, exec, v2, v4", "vcc, v0", ""),
        ("v_cmpx_eq_u32 s[4:5], v0, 1", "exec, v0", "s[4:5], exec", ""),
        ("v_fmac_f32 v0, v2, v4", "exec, mode, v0, v2, v4", "v0", ""),
        ("v_div_fmas_f32 v0, v2, v2, v2", "vcc, exec, mode, v2", "v0", ""),
        ("v_mov_b32 v0, src_scc", "exec, scc", "v0", ""),
        ("v_readlane_b32 s0, v1, 3", "v1", "s0", ""),
        ("v_writelane_b32 v1, s0, 3", "s0, v1", "v1", "v1"),
        ("v_swap_b32 v0, v2", "exec, v0, v2", "v0, v2", ""),
        ("v_mov_b32 v0, v2 row_shr:1", "exec, v0, v2", "v0", "v0"),
        ("v_mov_b32 v0, v2 row_shr:1 bound_ctrl:1", "exec, v2", "v0", ""),
        ("v_mov_b32 v0, v2 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE", "exec, v0, v2", "v0", "v0"),
        ("v_mov_b32 v0, v2 dst_sel:WORD_1 dst_unused:UNUSED_PAD", "exec, v2", "v0", ""),
        ("v_mad_u16 v0, v2, v2, v2", "exec, v0, v2", "v0", "v0"),
        (
            "v_smfmac_i32_16x16x64_i8 a[0:3], v[0:1], v[4:7], v9",
            "exec, v[0:1], v[4:7], v9, a[0:3]",
            "a[0:3]",
            "",
        ),
        ("ds_read_u16_d16_hi v0, v2", "exec, v0, v2", "v0", "v0"),
        ("ds_write_addtid_b32 v2", "m0, exec, v2", "", ""),
        ("buffer_load_dword v2, s[4:7], 0 offen lds", "s[4:7], m0, exec, v2", "", ""),
        ("buffer_atomic_cmpswap v[0:1], off, s[4:7], 0 sc0", "s[4:7], exec, v[0:1]", "v0", ""),
        ("global_atomic_add v0, v2, s[0:1]", "s[0:1], exec, v0, v2", "", ""),
        ("buffer_wbl2 sc1", "", "", ""),
    ],
)
def test_reads_and_writes_include_the_implicit(line, reads, writes, partial):
    instruction = assemble(GFX950, line)
    masks = instruction.reads, instruction.writes, instruction.partial
    assert [registers.describe(mask) for mask in masks] == [reads, writes, partial]


@pytest.mark.parametrize(
    ("line", "role", "value"),
    [
        ("v_add_f16 v0, 1.0, v1", "src0", 0x3C00),
        ("v_add_f64 v[0:1], -2.0, v[2:3]", "src0", 0xC000000000000000),
        ("v_rcp_f64 v[0:1], 1.5", "src0", 0x3FF8000000000000),
        ("v_ldexp_f64 v[0:1], v[0:1], -3", "src1", 0xFFFFFFFD),
        ("v_pk_add_f32 v[0:1], 0.5, v[2:3]", "src0", 0x3F000000),
        ("v_dot2_f32_f16 v0, v1, v2, 1.0", "src2", 0x3F800000),
        ("s_mov_b64 s[0:1], -1", "src0", 2**64 - 1),
        ("s_mov_b64 s[0:1], 0xffffff00", "src0", 0xFFFFFF00),
        ("v_cmp_lt_i64 vcc, -256, v[0:1]", "src0", 2**64 - 256),
        ("v_fmamk_f32 v0, v1, 1.0, v2", "src1", 0x3F800000),
    ],
)
def test_constants_have_the_bits_of_their_type(line, role, value):
    assert assemble(GFX950, line)[role].value == value

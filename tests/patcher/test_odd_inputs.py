"""Objects that no compiler makes are patched faithfully or refused, and never patched wrongly."""

import struct
from dataclasses import replace

import pytest

import wavesan
from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObject, elf
from cdna.toolchain import compile_hip
from patcher.manifest import RegisterSource, read_manifest
from patcher.plan.kernel import Planner
from patcher.rewrite import RewriteOptions, rewrite
from patcher.validate import validate
from patcher.validate.problems import ValidationCheck
from tests.patcher.harness import STORE_V1, assert_same_output, patched
from tests.patcher.instrumenters import Trasher

PLAIN = AsmKernel("v_add_u32 v1, 9, v0" + STORE_V1, args=("ptr",))
READS_SIZE = AsmKernel(
    "v_add_u32 v1, s2, v0" + STORE_V1,
    args=("ptr",),
    scratch=8,
    directives={"user_sgpr_private_segment_size": 1},
)


def refusal(code, force=None):
    return rewrite(code, Trasher(), (), RewriteOptions(fail_closed=True, force=force))


def overwritten(code, offset, content):
    return CodeObject(code.data[:offset] + content + code.data[offset + len(content) :])


def test_scratch_grows_only_under_a_kernel_that_does_not_read_its_size():
    code = READS_SIZE.build()
    assert "size that it reads from s2" in refusal(code, RegisterSource.SCRATCH).reason
    assert_same_output(code, patched(code))
    ignores = replace(READS_SIZE, body=PLAIN.body).build()
    assert_same_output(ignores, patched(ignores, force=RegisterSource.SCRATCH))


def test_the_validator_notices_a_changed_size_of_scratch(monkeypatch):
    monkeypatch.setattr(Planner, "_refuse_if_scratch_size_is_read", lambda *_: None)
    code = READS_SIZE.build()
    answer = rewrite(code, Trasher(), (), RewriteOptions(force=RegisterSource.SCRATCH))
    assert [each.check for each in validate(code.data, answer.data)] == [ValidationCheck.PROLOGUE]


def test_a_pointer_that_is_still_loading_is_not_compared_in_place():
    functions = "".join(f".type {name},@function\n{name}:\ns_setpc_b64 s[30:31]\n" for name in "fg")
    body = "s_load_dwordx2 s[16:17], s[0:1], 0\n{}\ns_swappc_b64 s[30:31], s[16:17]"
    hasty, patient = (
        AsmKernel(body.format(wait), args=("ptr",), after=functions).build()
        for wait in ("", "s_waitcnt lgkmcnt(0)")
    )
    assert "s[16:17], which a load has yet to fill" in refusal(hasty, RegisterSource.SPARE).reason
    patched(hasty)
    patched(patient, force=RegisterSource.SPARE)


def test_a_pc_that_a_load_may_overwrite_is_not_corrected():
    code = AsmKernel("s_load_dword s9, s[0:1], 0\ns_getpc_b64 s[8:9]", args=("ptr",)).build()
    assert "s9, which a load has yet to fill" in refusal(code).reason


@pytest.mark.parametrize("source", [0x04, 0xFF])
def test_s_getpc_keeps_the_bits_that_it_does_not_use(source):
    getpc = 0xBE881C00 | source  # into s[8:9]
    code = replace(PLAIN, body=f".long {getpc:#x}\n{PLAIN.body}").build()
    assert_same_output(code, patched(code))


def test_no_agprs_are_taken_behind_an_accum_offset_beyond_the_registers():
    built = PLAIN.build()
    kernel = built.kernels[0]
    descriptor = replace(kernel.descriptor, granulated_accum_offset=63)
    code = overwritten(built, built.file_offset(kernel.descriptor_address), descriptor.encode())
    assert "accum_offset of 256" in refusal(code, RegisterSource.SPARE).reason
    assert_same_output(code, patched(code, force=RegisterSource.GROWN))


def test_a_dynamic_table_in_a_section_of_data_is_refused():
    built = PLAIN.build()
    row = built.header.e_shoff + built.section(".dynamic").index * elf.SECTION.size
    answer = refusal(overwritten(built, row + 4, struct.pack("<I", elf.SHT_PROGBITS)))
    assert answer.cause == "section-overlap"
    assert ".dynamic" in answer.reason


@pytest.mark.parametrize(
    ("symbol", "offset", "kind", "reason"),
    [
        ("kernel.kd", 16, elf.R_AMDGPU_ABS64, "writes into its descriptor"),
        ("kernel", 0, elf.R_AMDGPU_ABS32_LO, "where no literal lies"),
        ("kernel", 4, elf.R_AMDGPU_ABS64, "where no literal lies"),
        ("kernel", 6, elf.R_AMDGPU_ABS32_LO, "where no literal lies"),
        ("kernel", 16, elf.R_AMDGPU_ABS32_LO, "where no literal lies"),
    ],
)
def test_the_loader_may_change_nothing_of_a_kernel_but_literals(symbol, offset, kind, reason):
    after = ".data\n.globl datum\ndatum: .quad datum"
    built = replace(PLAIN, body=f"s_mov_b32 s8, 1000\n{PLAIN.body}", after=after).build()
    entry = struct.pack("<QI", built.symbol(symbol).address + offset, kind)
    assert reason in refusal(overwritten(built, built.relocations[0].offset, entry)).reason


UNREACHABLE = """
#define KERNEL extern "C" __attribute__((global)) void
KERNEL kernel0(int *p) { __builtin_unreachable(); }
KERNEL kernel1(int4 *p) { p[threadIdx.x] = p[threadIdx.x + 64]; }
KERNEL last(int *p, int n) {
  if (n == 9) { asm volatile("s_nop 1"); __builtin_unreachable(); }
  p[threadIdx.x] = n;
}
"""


@pytest.mark.parametrize("flags", [[], ["-mllvm", "-amdgpu-kernarg-preload-count=2"]])
def test_unreachable_kernels_and_branches_compile_to_nothing(flags):
    """The first two names also collide in .gnu.hash, where pyelftools used to lose its place."""
    code = compile_hip("#include <hip/hip_runtime.h>" + UNREACHABLE, flags=flags)
    assert [code.is_empty(each) for each in code.kernels] == [True, False, False]
    assert code.function_at(code.kernel("kernel1").entry).name == "kernel1"
    copy = patched(code)
    assert [each.name for each in read_manifest(copy.data).kernels] == ["kernel1", "last"]
    assert copy.kernel("kernel0").entry == code.kernel("kernel0").entry


def test_launching_an_empty_kernel_is_no_pass(tmp_path):
    source = UNREACHABLE.replace("p[threadIdx.x] = p[threadIdx.x + 64];", "p->x = 1;")
    (tmp_path / "k.hsaco").write_bytes(compile_hip("#include <hip/hip_runtime.h>" + source).data)
    options = {"kernel": "kernel0", "grid": 1, "block": 1, "args": ["i32[4]"], "engine": "record-replay"}
    report = wavesan.check(tmp_path / "k.hsaco", **options)
    assert report.verdict == "not_checked" and "has no code" in report.gaps[0]

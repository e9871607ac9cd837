"""Every vector and matrix instruction, many generated programs, and all that Triton and IREE make of MFMA."""

import itertools
import os
import platform
import re
import subprocess
import sys

import pytest
from iree.compiler.dialects import iree_gpu

from benchmarks import vendor
from cdna.codeobject import CodeObject
from cdna.emulator import Emulator, missing
from cdna.isa import TARGETS
from examples import triton
from tests.cdna.emulator.alu import footprint, iree_matmul, matrix_cases, scaled_cases
from tests.cdna.emulator.alu.differential import differences
from tests.cdna.emulator.alu.lanewise_cases import CASES
from tests.cdna.emulator.alu.machine import compile_together

pytestmark = pytest.mark.long


def test_every_vector_instruction_meets_its_definition():
    compile_together(case.line for case in CASES)
    for case, seed in itertools.product(CASES, range(8)):
        case.check(seed)


@pytest.mark.parametrize(("mnemonic", "target"), matrix_cases.every_instruction(), ids=str)
def test_every_matrix_instruction(mnemonic, target):
    for formats in itertools.product(range(5), repeat=2) if "f8f6f4" in mnemonic else [(0, 0)]:
        matrix_cases.check(mnemonic, target, formats)


@pytest.mark.parametrize("mnemonic", scaled_cases.EVERY)
def test_every_scaled_conversion(mnemonic):
    scaled_cases.check(mnemonic)


@pytest.mark.parametrize("seed", range(1, 101))
def test_generated_programs_agree_with_the_host(seed, tmp_path):
    assert differences(seed, 40, ("gfx950", "gfx942")[seed % 2], tmp_path) == []


def run(example):
    code = CodeObject(example.path.read_bytes())
    example.check(example.run(Emulator(), code))
    return iree_matmul.matrix_instructions(code)


EIGHT_BIT = {"gfx950": ("float8_e4m3fn", "float8_e5m2"), "gfx942": ("float8_e4m3fnuz", "float8_e5m2fnuz")}
TRITON_TYPES = [
    (dtype, target)
    for target, own in EIGHT_BIT.items()
    for dtype in ("float16", "bfloat16", "float32", "int8", *own)
]


@pytest.mark.parametrize(("dtype", "target"), TRITON_TYPES)
@pytest.mark.parametrize(("size", "depth"), [(16, 32), (32, 16), (16, 128), (32, 64)])
def test_triton_matmul(dtype, target, size, depth):
    used = run(triton.matmul(dtype=dtype, tile=(64, 64, depth), target=target, matrix_instr_nonkdim=size))
    assert used and all(f"_{size}x{size}x" in name for name in used)


def test_triton_matmul_in_f64():
    assert run(triton.matmul(dtype="float64", tile=(64, 64, 32))) == {"v_mfma_f64_16x16x4_f64"}


@pytest.mark.parametrize("formats", list(itertools.product(("e2m1", "e4m3", "e5m2"), repeat=2)), ids="-".join)
@pytest.mark.parametrize("size", [16, 32])
def test_triton_scaled_matmul(formats, size):
    used = run(triton.scaled_matmul(formats=formats, matrix_instr_nonkdim=size))
    assert used == {f"v_mfma_scale_f32_{size}x{size}x{2048 // size}_f8f6f4"}


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
@pytest.mark.parametrize("make", [triton.softmax, triton.attention, triton.split_k, triton.scaled_matmul])
def test_other_triton_kernels(make, target):
    run(make(target=target))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_amds_math_library(dtype):
    run(triton.functions(dtype=dtype))


@pytest.mark.parametrize("target", TARGETS.values(), ids=str)
def test_any_form_touches_only_the_registers_that_the_decoder_names(target):
    instructions = footprint.random_instructions(target, seed=0)
    assert len(instructions) > 1000
    assert footprint.violations(instructions) == []


def iree_intrinsics():
    older = (
        "I32_16x16x16_I8",
        "I32_32x32x8_I8",
        "F32_16x16x8_BF16",
        "F32_32x32x4_BF16",
    )  # of gfx90a and before
    for name in map(str, [*iree_gpu.MMAIntrinsic, *iree_gpu.VirtualMMAIntrinsic]):
        # IREE's x1 forms lay out B as on gfx942, which gfx950 does not: see docs/reference/instructions.md.
        if name.startswith(("MFMA", "VDMFMA")) and not name.endswith(older) and not re.match("VD.*x1_", name):
            yield name, "gfx942" if "FNUZ" in name or name.startswith("V") else "gfx950"


@pytest.mark.parametrize(("intrinsic", "target"), list(iree_intrinsics()))
def test_iree_matmul(intrinsic, target, tmp_path):
    assert len(iree_matmul.check(intrinsic, target, tmp_path)) == 1


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
@pytest.mark.parametrize("name", vendor.SETS)
def test_no_vendor_binary_needs_a_missing_instruction(name, target):
    objects = vendor.objects(name, target)
    assert objects
    assert {each.name: lacking for each in objects if (lacking := missing(each.code()))} == {}


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
@pytest.mark.parametrize("processor", ["x86-64-v3", "x86-64-v2"])
def test_hosts_with_narrower_vectors(processor):
    command = [sys.executable, "-m", "pytest", "-q", "tests/cdna/emulator/alu"]
    done = subprocess.run(
        command, env=os.environ | {"WAVESAN_CPU": processor}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-3000:]

"""The emulator on code that others wrote. Made-up arguments must raise only faults that they can cause."""

import random

import ml_dtypes
import numpy as np
import pytest
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget

from benchmarks import vendor
from cdna.codeobject import CodeObject
from cdna.device import Launch, Schedule
from cdna.emulator import Emulator, MissingInstruction, RanOffCode, missing
from engines.checkers.bounds import RegisterOutOfRange
from engines.checkers.missing_wait import EarlyUse
from tests.cdna.emulator.harness import run, zeros

pytestmark = pytest.mark.long


def executions(code, kernels):
    """Each aligned word of the arguments is a pointer or a pair of small numbers."""
    device = Emulator(instruction_budget=1_000_000)
    module, buffer = device.load(code), device.allocate(1 << 20)
    for number, kernel in enumerate(kernels):
        chance = random.Random(number)
        pointers = {argument.offset for argument in kernel.explicit_args if argument.pointer}
        by_value = {
            each.offset + start
            for each in kernel.explicit_args
            if each.size > 8
            for start in range(0, each.size, 8)
        }
        kernarg = b""
        for offset in range(0, kernel.kernarg_size, 8):
            points = offset in pointers or (offset in by_value and chance.random() < 0.5)
            word = (
                buffer.address + offset * 1024 % buffer.size if points else chance.choice((1, 64, 256, 1000))
            )
            kernarg += word.to_bytes(8, "little")
        items = min(kernel.metadata.max_flat_workgroup_size, 512 // kernel.descriptor.vector_registers * 256)
        launch = Launch(kernel, (2 * items, 1, 1), (items, 1, 1), kernarg)
        schedule = Schedule(seed=number, hostile=number % 2 == 1, seconds=20)
        yield kernel, device.dispatch(module, launch, schedule, footprint=True)


def of_kinds(execution, *kinds):
    return [fault for fault in execution.faults if isinstance(fault, kinds)]


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_compiler_output_waits_for_its_loads(target):
    executed = 0
    for each in vendor.objects("cupy", target):
        code = each.code()
        assert missing(code) == ()
        for kernel, execution in executions(code, code.kernels[::5]):
            assert not of_kinds(execution, EarlyUse, RegisterOutOfRange, MissingInstruction), kernel.name
            executed += execution.wave_instructions
    assert executed > 1_000_000


@pytest.mark.parametrize("target", ["gfx950", "gfx942"])
def test_hand_written_kernels_stay_in_their_code_and_registers(target):
    for each in vendor.objects("aiter", target)[::8]:
        code = each.code()
        assert missing(code) == ()
        for kernel, execution in executions(code, code.kernels):
            assert not of_kinds(execution, RanOffCode, RegisterOutOfRange, MissingInstruction), kernel.name


@triton.jit
def _packed_along_columns(out, left, right):
    rows, depth, pairs = tl.arange(0, 64), tl.arange(0, 128), tl.arange(0, 32)
    a = tl.load(left + rows[:, None] * 64 + rows[None, :])
    b = tl.load(right + depth[:, None] * 32 + pairs[None, :])
    ones = tl.full((64, 4), 127, tl.uint8)
    tl.store(
        out + rows[:, None] * 64 + rows[None, :],
        tl.dot_scaled(a, ones, "e2m1", b, ones, "e2m1", rhs_k_pack=False),
    )


def test_the_four_bit_transposed_read_is_what_triton_expects():
    types = {"out": "*fp32", "left": "*u8", "right": "*u8"}
    aligned = {(index,): [["tt.divisibility", 16]] for index in range(3)}
    source = triton.compiler.ASTSource(_packed_along_columns, types, {}, aligned)
    compiled = triton.compile(
        source, target=GPUTarget("hip", "gfx950", 64), options={"enable_fp_fusion": True}
    )
    assert "ds_read_b64_tr_b4" in compiled.asm["amdgcn"]
    generator = np.random.default_rng(0)
    codes = [generator.integers(0, 16, shape, np.uint8) for shape in ((64, 128), (128, 64))]
    left, right = (each.view(ml_dtypes.float4_e2m1fn).astype(np.float32) for each in codes)
    arrays = zeros((64, 64), np.float32), *(each[:, ::2] | each[:, 1::2] << 4 for each in codes)
    result = run(CodeObject(compiled.asm["hsaco"]), *arrays, block=256, dynamic_lds=compiled.metadata.shared)
    assert np.array_equal(result.out, left @ right)

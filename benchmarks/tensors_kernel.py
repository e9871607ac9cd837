# mypy: ignore-errors
"""The kernel of tensors.py, which may import Triton only once the device is there."""

import triton
import triton.language as tl


@triton.jit
def add(x, out, addend, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + addend)

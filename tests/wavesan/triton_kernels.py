"""Triton kernels for the tests of launching in process."""

import triton
import triton.language as tl


@triton.jit
def scale(x, out, stride, factor, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at * stride, mask=at < n) * factor, mask=at < n)


@triton.jit
def total(x, out, ATOMIC: tl.constexpr):
    part = tl.sum(tl.load(x + tl.program_id(0) * 64 + tl.arange(0, 64)))
    if ATOMIC:
        tl.atomic_add(out, part, sem="relaxed")
    else:
        tl.store(out, tl.load(out) + part)


@triton.jit
def copy_tile(source, pair):
    at = tl.arange(0, 4)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(pair[0] + at, source.load([4, 0]) + pair[1])


@triton.jit
def add_each(x, out):
    tl.atomic_add(out, tl.load(x + tl.program_id(0)))

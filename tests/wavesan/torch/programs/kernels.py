import triton
import triton.language as tl


@triton.jit
def copy(source, target, n, BLOCK: tl.constexpr = 64):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + at, tl.load(source + at, mask=at < n) + 1, mask=at < n)


@triton.jit
def fill_rows(target, stride, width, BLOCK: tl.constexpr = 64):
    columns = tl.arange(0, BLOCK)
    tl.store(target + tl.program_id(0) * stride + columns, 7, mask=columns < width)


@triton.jit
def total(source, out, ATOMIC: tl.constexpr, BLOCK: tl.constexpr = 64):
    part = tl.sum(tl.load(source + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)))
    if ATOMIC:
        tl.atomic_add(out, part)
    else:
        tl.store(out, part)


@triton.jit
def scatter(places, target):
    program = tl.program_id(0)
    tl.store(target + tl.load(places + program), program)


@triton.jit
def first_of_each(table, out):
    pointer = tl.load(table + tl.program_id(0)).to(tl.pointer_type(tl.float32))
    tl.store(out + tl.program_id(0), tl.load(pointer))


@triton.jit
def own_address(out):
    tl.store(out, out.to(tl.int64))


@triton.jit
def talk(x):
    tl.device_print("seen", tl.load(x))
    tl.device_assert(tl.load(x) > 0, "must be positive")


@triton.jit
def idle(x):
    pass

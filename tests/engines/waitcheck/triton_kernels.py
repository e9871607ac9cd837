"""More Triton kernels: locks, look-back, sorting, and pipelines of other shapes than the examples have."""

import triton
import triton.language as tl


@triton.jit
def layer_norm_backward(dx, dw, locks, dy, x, N, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < N
    values = tl.load(x + row * N + columns, mask=inside, other=0.0)
    slope = tl.load(dy + row * N + columns, mask=inside, other=0.0)
    centred = tl.where(inside, values - tl.sum(values) / N, 0.0)
    normal = centred * tl.rsqrt(tl.sum(centred * centred) / N + 1e-5)
    tl.store(
        dx + row * N + columns, slope - (normal * tl.sum(normal * slope) + tl.sum(slope)) / N, mask=inside
    )
    while tl.atomic_cas(locks + row % 2, 0, 1) == 1:
        pass
    part = dw + row % 2 * N + columns
    tl.store(part, tl.load(part, mask=inside) + slope * normal, mask=inside)
    tl.debug_barrier()
    tl.atomic_xchg(locks + row % 2, 0)


@triton.jit
def histogram(out, x, BLOCK: tl.constexpr):
    keys = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)) & 63
    tl.atomic_add(out + tl.arange(0, 64), tl.histogram(keys, 64), sem="relaxed")


@triton.jit
def chained_scan(out, totals, flags, x, BLOCK: tl.constexpr):
    tile = tl.atomic_add(flags, 1, sem="relaxed")
    at = tile * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + at)
    before = 0.0
    if tile > 0:
        while tl.atomic_add(flags + tile, 0, sem="acquire") == 0:
            pass
        before = tl.load(totals + tile - 1)
    tl.store(totals + tile, before + tl.sum(values))
    tl.debug_barrier()
    tl.atomic_xchg(flags + tile + 1, 1, sem="release")
    tl.store(out + at, before + tl.cumsum(values))


@triton.jit
def top_k(out, x, BLOCK: tl.constexpr):
    values = tl.load(x + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK))
    tl.store(out + tl.program_id(0) * 8 + tl.arange(0, 8), tl.topk(values, 8))
    tl.atomic_max(out + 63, tl.argmax(values, 0).to(tl.float32) - 100)


@triton.jit
def transpose(out, x, N, BLOCK: tl.constexpr):
    side = tl.arange(0, BLOCK)
    rows = tl.program_id(0) * BLOCK + side
    for start in range(0, N, BLOCK):
        tile = tl.load(x + rows[:, None] * N + start + side[None, :])
        tl.store(out + (start + side[:, None]) * N + rows[None, :], tl.trans(tile))


@triton.jit
def gated(out, a, w, v, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns, depth = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
    gate, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        left = tl.load(a + rows[:, None] * K + k + depth[None, :])
        gate = tl.dot(left, tl.load(w + (k + depth[:, None]) * N + columns[None, :]), gate)
        up = tl.dot(left, tl.load(v + (k + depth[:, None]) * N + columns[None, :]), up)
    tl.store(out + rows[:, None] * N + columns[None, :], (gate * tl.sigmoid(gate) * up).to(tl.float16))


@triton.jit
def persistent(c, a, b, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    for tile in range(tl.program_id(0), M // BM * (N // BN), tl.num_programs(0)):
        rows, columns = tile // (N // BN) * BM + tl.arange(0, BM), tile % (N // BN) * BN + tl.arange(0, BN)
        total = tl.zeros((BM, BN), tl.float32)
        for k in range(0, K, BK):
            depth = k + tl.arange(0, BK)
            left = tl.load(a + rows[:, None] * K + depth[None, :])
            total = tl.dot(left, tl.load(b + columns[None, :] * K + depth[:, None]), total)
        tl.store(c + rows[:, None] * N + columns[None, :], total.to(tl.float16))


@triton.jit
def gathered(c, a, b, order, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    rows, columns = tl.load(order + tl.program_id(0) * BM + tl.arange(0, BM)) & 63, tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        depth = k + tl.arange(0, BK)
        left = tl.load(a + rows[:, None] * K + depth[None, :])
        total = tl.dot(left, tl.load(b + depth[:, None] * N + columns[None, :]), total)
    tl.atomic_add(c + rows[:, None] * N + columns[None, :], total, sem="relaxed")


@triton.jit
def linear_attention(out, q, k, v, length, B: tl.constexpr, D: tl.constexpr):
    steps, dims, state = tl.arange(0, B), tl.arange(0, D), tl.zeros((D, D), tl.float32)
    for start in range(0, length, B):
        at = (start + steps[:, None]) * D + dims[None, :]
        queries, keys, values = tl.load(q + at), tl.load(k + at), tl.load(v + at)
        scores = tl.where(steps[:, None] >= steps[None, :], tl.dot(queries, tl.trans(keys)), 0.0)
        tl.store(out + at, tl.dot(scores.to(tl.float16), values) + tl.dot(queries, state.to(tl.float16)))
        state = tl.dot(tl.trans(keys), values, state)

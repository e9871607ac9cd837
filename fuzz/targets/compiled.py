"""Generates HIP programs that are hard on the patcher's registers. Their compiled code must never be refused.

They have what template libraries have: values that stay live across memory accesses up to the register
limit, matrix accumulators, calls, and kernels or branches that are unreachable and so compile to nothing.
"""

from __future__ import annotations

from random import Random

from cdna.target import TARGETS
from cdna.toolchain import compile_hip

_PRELUDE = """#include <hip/hip_runtime.h>
typedef float float16 __attribute__((ext_vector_type(16)));
__device__ __noinline__ float called(const float *p, int n) { return p[n] + p[n + 64]; }
"""
_ACCESSES = (
    "tile[t] = {v}; __syncthreads(); {w} += tile[(t + 1) % 64]; __syncthreads();",
    "{v} += in[t + {n}];",
    "out[128 * {n} + t] = {v} * {w};",
    "{{ float4 q = ((const float4 *)in)[t]; {v} += q.x * q.y; {w} += q.z * q.w; }}",
    "{v} += __builtin_nontemporal_load(in + t) * in[n + {n}];",
    "atomicAdd((int *)out + 4096 + t, (int){v});",
    "if (t < {n}) {v} += (n & 1 ? tile : in)[t];",
    "{v} += called(in, t);",
    "{{ volatile float own[{n} + 8]; own[n & 7] = {v}; {w} += own[n & 7]; }}",
    "if (n == 99) {{ out[t] = {v}; __builtin_unreachable(); }}",
    'if (n == 98) {{ asm volatile("s_nop 1"); __builtin_unreachable(); }}',
    "sum = __builtin_amdgcn_mfma_f32_32x32x2f32({v}, {w}, sum, 0, 0, 0);",
)


def compiled_object(seed: int) -> bytes:
    chance = Random(seed)
    text = _PRELUDE + "".join(_kernel(f"kernel{index}", chance) for index in range(chance.randint(2, 4)))
    flags = [chance.choice(("-O1", "-O2", "-O3", "-Os")), "-g0"]
    flags += ["-mllvm", "-amdgpu-kernarg-preload-count=4"] * (chance.random() < 0.3)
    return compile_hip(text, target=chance.choice(list(TARGETS)), flags=flags).data


def _kernel(name: str, chance: Random) -> str:
    limits = f"__launch_bounds__({chance.choice((128, 256, 1024))})"
    head = f'extern "C" __global__ {limits} void {name}(const float *in, float *out, int n)'
    if chance.random() < 0.3:
        return f"{head} {{ __builtin_unreachable(); }}\n"
    vectors = [f"v{index}" for index in range(chance.choice((1, 1, 6, 60, 120, 250)))]
    scalars = [f"s{index}" for index in range(chance.choice((0, 0, 40, 90)))]
    # An empty asm statement keeps a value in a register of its file, from there on or up to there.
    held = [f'asm volatile("" : "+{name[0]}"({name}));' for name in vectors + scalars]
    accesses = [
        access.format(v=chance.choice(vectors), w=chance.choice(vectors), n=chance.randrange(8, 24))
        for access in chance.sample(_ACCESSES, chance.randint(1, 5))
    ]
    lines = [
        "__shared__ float tile[128]; int t = threadIdx.x; float16 sum = {};",
        *(f"float {name} = t + {index};" for index, name in enumerate(vectors)),
        *(f"int {name} = n + {index};" for index, name in enumerate(scalars)),
        *held,
        *accesses,
        *held,
        f"out[t] = {' + '.join([*vectors, *scalars, 'sum[0]', 'sum[15]'])};",
    ]
    return head + " {\n" + "\n".join(lines) + "\n}\n"

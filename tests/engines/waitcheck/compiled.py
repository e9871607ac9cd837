"""Output of Triton and IREE, as a corpus that must be clean."""

import json

import numpy as np

from cdna.codeobject import CodeObject
from cdna.codeobject.containers import load_bytes
from examples import triton
from examples.triton.build import build

_MATMUL = """
func.func @f(%a: tensor<{m}x{k}x{t}>, %b: tensor<{k}x{n}x{t}>) -> tensor<{m}x{n}x{sum}> {{
  %zero = arith.constant dense<{zero}> : tensor<{m}x{n}x{sum}>
  %r = linalg.matmul ins(%a, %b : tensor<{m}x{k}x{t}>, tensor<{k}x{n}x{t}>)
       outs(%zero : tensor<{m}x{n}x{sum}>) -> tensor<{m}x{n}x{sum}>
  return %r : tensor<{m}x{n}x{sum}>
}}"""
_SOFTMAX = """
func.func @f(%a: tensor<64x4096xf32>) -> tensor<64x4096xf32> {
  %empty = tensor.empty() : tensor<64x4096xf32>
  %r = linalg.softmax dimension(1) ins(%a : tensor<64x4096xf32>)
       outs(%empty : tensor<64x4096xf32>) -> tensor<64x4096xf32>
  return %r : tensor<64x4096xf32>
}"""
_CONVOLUTION = """
func.func @f(%a: tensor<2x34x34x64xf16>, %w: tensor<3x3x64x128xf16>) -> tensor<2x32x32x128xf32> {
  %zero = arith.constant dense<0.0> : tensor<2x32x32x128xf32>
  %r = linalg.conv_2d_nhwc_hwcf ins(%a, %w : tensor<2x34x34x64xf16>, tensor<3x3x64x128xf16>)
       outs(%zero : tensor<2x32x32x128xf32>) -> tensor<2x32x32x128xf32>
  return %r : tensor<2x32x32x128xf32>
}"""


def triton_examples(target):
    return {
        "softmax": triton.softmax(target=target),
        "matmul": triton.matmul(target=target),
        "matmul, 3 stages": triton.matmul(k=336, target=target, num_stages=3),
        "matmul bf16, 16x16": triton.matmul(dtype="bfloat16", target=target, matrix_instr_nonkdim=16),
        "matmul f32": triton.matmul(dtype="float32", tile=(64, 64, 32), target=target),
        "matmul f64": triton.matmul(dtype="float64", tile=(32, 32, 32), target=target),
        "matmul i8": triton.matmul(dtype="int8", target=target),
        "scaled fp4": triton.scaled_matmul(target=target),
        "scaled fp8": triton.scaled_matmul(formats=("e4m3", "e2m1"), target=target),
        "attention": triton.attention(target=target),
        "split-k": triton.split_k(target=target),
        **_further_examples(target),
    }


def _further_examples(target):
    """These have no reference output. An array is given by its size, and all but the inputs start as 0."""

    def example(name, grid, outputs, inputs, numbers, constants, **options):
        chance = np.random.default_rng(0)
        arguments = {key: np.zeros(size, kind) for key, (kind, size) in outputs.items()}
        for key, (kind, size) in inputs.items():
            arguments[key] = (chance.uniform(-1, 1, size) * (64 if kind == "i4" else 1)).astype(kind)
        arguments |= {key: np.int32(value) for key, value in numbers.items()}
        path = build(name, arguments, constants, target, options, f"{__package__}.triton_kernels")
        compiled = json.loads(path.with_suffix(".json").read_text())
        block, lds = 64 * compiled["num_warps"], compiled["shared"]
        return triton.Example(path, name, (grid, 1, 1), block, lds, arguments, "", np.zeros(0), 0)

    def gated(stages):
        inputs = dict.fromkeys("awv", ("f2", 64 * 384))
        sizes, tile = {"N": 64, "K": 384}, {"BM": 64, "BN": 64, "BK": 64}
        return example("gated", 1, {"out": ("f2", 4096)}, inputs, sizes, tile, num_stages=stages)

    def persistent(side, **options):
        inputs = {"a": ("f2", 2 * side * 320), "b": ("f2", side * 320)}
        sizes, tile = {"M": 2 * side, "N": side, "K": 320}, {"BM": side, "BN": side, "BK": 64}
        return example("persistent", 1, {"c": ("f2", 2 * side * side)}, inputs, sizes, tile, **options)

    rows, row, block = ("f4", 4000), ("f4", 2048), {"BLOCK": 512}
    norm = {"dx": rows, "dw": row, "locks": ("i4", 2)}, {"dy": rows, "x": rows}, {"N": 1000}, {"BLOCK": 1024}
    scan = {"out": row, "totals": ("f4", 4), "flags": ("i4", 8)}, {"x": row}, {}, block
    square = {"out": ("f2", 128 * 128)}, {"x": ("f2", 128 * 128)}, {"N": 128}, {"BLOCK": 64}
    experts = {"c": row}, {"a": ("f2", 64 * 256), "b": ("f2", 256 * 32), "order": ("i4", 64)}
    chunks = {"out": ("f4", 160 * 32)}, dict.fromkeys("qkv", ("f2", 160 * 32)), {"length": 160}
    return {
        "layer norm, backward": example("layer_norm_backward", 4, *norm),
        "histogram": example("histogram", 3, {"out": ("i4", 64)}, {"x": ("i4", 1536)}, {}, block),
        "chained scan": example("chained_scan", 4, *scan),
        "top k": example("top_k", 2, {"out": ("f4", 64)}, {"x": row}, {}, block),
        "transpose": example("transpose", 2, *square),
        "gathered": example("gathered", 2, *experts, {"N": 32, "K": 256}, {"BM": 32, "BN": 32, "BK": 64}),
        "linear attention": example("linear_attention", 1, *chunks, {"B": 32, "D": 32}),
        **{f"gated, {stages} stages": gated(stages) for stages in (1, 2, 4)},
        "persistent": persistent(64),
        "persistent, ping-pong": persistent(128, num_stages=3, num_warps=8),
    }


def triton_objects(target):
    return {name: CodeObject(each.path.read_bytes()) for name, each in triton_examples(target).items()}


def iree_objects(target):
    from iree import compiler

    programs = {"softmax": _SOFTMAX, "convolution": _CONVOLUTION}
    for kind, total, sizes in (
        ("f16", "f32", (1024, 1024, 1024)),
        ("bf16", "f32", (250, 130, 500)),
        ("f32", "f32", (512, 512, 512)),
        ("i8", "i32", (1024, 1024, 1024)),
    ):
        zero = "0" if total == "i32" else "0.0"
        programs[f"matmul {kind}"] = _MATMUL.format(
            t=kind, sum=total, zero=zero, **dict(zip("mnk", sizes, strict=True))
        )
    flags = ["--iree-hal-target-device=hip", f"--iree-rocm-target={target}"]
    modules = {
        name: load_bytes(compiler.compile_str(text, extra_args=flags)) for name, text in programs.items()
    }
    return {name: module.pick(target)[0].code() for name, module in modules.items()}

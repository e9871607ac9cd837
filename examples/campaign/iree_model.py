"""Compiles an ONNX model with IREE, and restates the commands of its host program as a recipe."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from wavesan.launch.elements import TYPES

# With these the host program is one straight list of dispatches that name their buffers.
_FLAGS = (
    *("--iree-hal-target-device=hip", "--iree-rocm-target=gfx950"),
    *("--iree-hal-indirect-command-buffers=false", "--iree-hal-memoization=false"),
)
_FUNCTION = re.compile(r"%(\w+) = hal\.executable\.lookup\.function .*::@([\w$]+)\)")
_INPUT = re.compile(r"%(\w+) = hal\.buffer_view\.buffer<%arg(\d+) ")
_TEMPORARY = re.compile(r"%(\w+) = hal\.device\.queue\.alloca.*\{%c(\d+)\}")
_RESULT = re.compile(r"hal\.buffer_view\.create buffer\(%(\w+) ")
_DISPATCH = re.compile(
    r"hal\.command_buffer\.dispatch<.*\[%(\w+)\] workgroups\((.*?)\)"
    r"(?: constants\((.*?)\))? bindings\(([\s\S]*?)\]\) "
)
_BINDING = re.compile(r"\(%(\w+) : !hal\.buffer\)\[%c(\d+),")
_CONSTANT = re.compile(r"%c(-?\d+)")


def model_recipe(source: Path, folder: Path) -> dict[str, object]:
    """Leaves the module, seeded inputs, and the output that ONNX's NumPy evaluator gives in `folder`."""
    model = onnx.parser.parse_model(source.read_text())
    inputs = _inputs(model)
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    (expected,) = map(np.asarray, ReferenceEvaluator(model).run(None, inputs))
    np.save(folder / "expected.npy", expected)
    host = _compile(model, folder / "model.vmfb")
    buffers = {name: f"@{list(inputs)[int(index)]}.npy" for name, index in _INPUT.findall(host)}
    buffers |= {name: f"u8[{size}]=0" for name, size in _TEMPORARY.findall(host)}
    (result,) = _RESULT.findall(host)
    element = TYPES[f"f{8 * expected.itemsize}"].name
    buffers[result] = f"{element}[{','.join(map(str, expected.shape))}]=0"
    functions = dict(_FUNCTION.findall(host))
    launches = [
        {
            "kernel": functions[function],
            "grid": list(map(int, _CONSTANT.findall(grid))),
            "args": [
                *(f"{name}+{offset}" for name, offset in _BINDING.findall(bindings)),
                *(f"i32={value}" for value in _CONSTANT.findall(constants)),
            ],
        }
        for function, grid, constants, bindings in _DISPATCH.findall(host)
    ]
    bound = 32 * float(np.finfo(expected.dtype).eps * np.abs(expected).max())
    outputs = [{"buffer": result, "equals": "@expected.npy", "atol": bound}]
    return {"object": "model.vmfb", "buffers": buffers, "launch": launches, "expect": {"outputs": outputs}}


def _inputs(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    random, arrays = np.random.default_rng(0), {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [each.dim_value for each in tensor.shape.dim]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        arrays[value.name] = random.uniform(-0.5, 0.5, shape).astype(dtype)
    return arrays


def _compile(model: onnx.ModelProto, module: Path) -> str:
    """Gives the host program's text."""
    tools = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as work:
        onnx.save(model, Path(work, "model.onnx"))
        for tool, *words in (
            ("iree-import-onnx", "model.onnx", "-o", "model.mlir"),
            ("iree-compile", "model.mlir", *_FLAGS, "--compile-to=hal", "-o", "host.mlir"),
            ("iree-compile", "host.mlir", *_FLAGS, "--compile-from=hal", "-o", str(module.absolute())),
        ):
            subprocess.run([tools / tool, *words], cwd=work, check=True)
        return Path(work, "host.mlir").read_text()

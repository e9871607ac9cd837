"""Compiles and fetches the workloads, and writes the recipes that the campaign files here name.

`data/development` has those that the engines were developed against, and `data/held_out` the others.
"""

import re
import shutil
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import vendor
from examples import aiter, triton
from examples.campaign.iree_model import model_recipe
from wavesan.recipe.tomlfile import toml_value
from wavesan_support.wheels import WheelUnavailable

KERNELS = Path(__file__).parent / "kernels"
DATA = Path(__file__).parent / "data"
DEVELOPMENT, HELD_OUT = DATA / "development", DATA / "held_out"

_LAUNCH = re.compile(r"^// launch: (\S+) (\S+) (.*)\nKERNEL (\w+)", re.MULTILINE)
# The reference model is slow, so an aiter example runs one workgroup, and these cut its loop short.
_SHORTER = {
    "bf16gemm": {"256:u32=512": "256:u32=256"},
    "f4gemm": {"256:u32=2048": "256:u32=1024"},
    "fmha_v3_fwd": {"272:u32=512": "272:u32=192"},
    "fmoe": {"192:u32=1024": "192:u32=512"},
    "fmoe_race": {"192:u32=1024": "192:u32=256"},
    "pa": {"80:lengths": "80:lengths+4"},
}


def _write(folder: Path, recipe: Mapping[str, object]) -> None:
    table = {"name": folder.name, **recipe}
    (folder / "recipe.toml").write_text(
        "".join(f"{key} = {toml_value(each)}\n" for key, each in table.items())
    )


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def write_triton(folder: Path, example: triton.Example) -> None:
    shutil.copyfile(example.path, _made(folder) / "kernel.hsaco")
    shutil.copyfile(example.path.with_suffix(".json"), folder / "kernel.json")
    flags = example.flags(folder)
    pairs = list(zip(flags[::2], flags[1::2], strict=True))
    names = [value.partition("=")[0] for flag, value in pairs if flag == "--buffer"]
    np.save(folder / "expected.npy", example.expected)
    bound = example.tolerance * float(np.abs(example.expected).max())
    launch = {"grid": example.grid, "args": [value for flag, value in pairs if flag == "--arg"]}
    outputs = [{"buffer": example.output, "equals": "@expected.npy", "atol": bound}]
    buffers = {each: f"@{each}.npy" for each in names}
    recipe = {
        "object": "kernel.hsaco",
        "buffers": buffers,
        "launch": [launch],
        "expect": {"outputs": outputs},
    }
    _write(folder, recipe)


def write_iree(folder: Path, model: str) -> None:
    _write(folder, model_recipe(KERNELS / f"{model}.onnxtxt", _made(folder)))


def write_aiter(folder: Path, name: str, kernel: str | None = None) -> None:
    """An example, or its launch with another `kernel`. The control's own output is what is expected."""
    aiter.prepare(name, _made(folder))
    recipe: dict[str, Any] = tomllib.loads((aiter.FOLDER / f"{name}.toml").read_text())
    if kernel:
        shutil.copyfile(vendor.folder("aiter") / "gfx950" / kernel, folder / recipe["object"])
    (launch,) = recipe["launch"]
    launch |= {"grid": [1], "args": [_SHORTER[name].get(each, each) for each in launch["args"]]}
    _write(folder, {key: recipe[key] for key in ("object", "buffers", "launch")})


def hip_recipes(source: Path) -> Iterator[tuple[str, dict[str, object]]]:
    for grid, block, arguments, kernel in _LAUNCH.findall(source.read_text()):
        sizes = {key: list(map(int, each.split(","))) for key, each in (("grid", grid), ("block", block))}
        yield (
            kernel,
            {"source": str(source), "launch": [{"kernel": kernel, **sizes, "args": arguments.split()}]},
        )


def development(folder: Path) -> None:
    write_triton(folder / "triton-softmax", triton.softmax(2, 1000))
    write_triton(folder / "triton-matmul", triton.matmul(32, 32, 96, tile=(32, 32, 32)))
    write_triton(folder / "triton-attention", triton.attention(1, 64, 16, tile=(32, 32), num_warps=2))
    write_triton(folder / "triton-split-k", triton.split_k(32, 32, 64, splits=2))
    write_iree(folder / "iree-encoder", "encoder")
    for name in aiter.EXAMPLES:
        write_aiter(folder / f"aiter-{name}", name)


def held_out(folder: Path) -> None:
    for source in sorted(KERNELS.glob("*.hip")):
        for name, recipe in hip_recipes(source):
            _write(_made(folder / name), recipe)
    examples = {
        "softmax-8-waves": triton.softmax(2, 1500, num_warps=8),
        "matmul-3-stages": triton.matmul(32, 16, 160, tile=(32, 16, 32), num_warps=2, num_stages=3),
        "matmul-int8": triton.matmul(20, 48, 128, dtype="int8", tile=(16, 64, 64), num_warps=4),
        "matmul-f32": triton.matmul(
            30, 18, 40, dtype="float32", tile=(32, 32, 16), num_warps=2, num_stages=1
        ),
        "attention-full": triton.attention(1, 32, 32, causal=False, tile=(32, 16), num_warps=4, num_stages=1),
        "split-k-3": triton.split_k(16, 32, 96, splits=3, tile=(16, 32, 16), num_warps=2),
        "scan-and-sort": triton.functions(128, num_warps=2),
    }
    for name, example in examples.items():
        write_triton(folder / f"triton-{name}", example)
    write_iree(folder / "iree-classifier", "classifier")
    write_aiter(folder / "aiter-bf16gemm-48x64", "bf16gemm", "bf16gemm/bf16gemm_outf32_tn_48x64_pf3.co")
    tile = "f4gemm/f4gemm_bf16_per1x32Fp4_BpreShuffle_32x128.co"
    write_aiter(folder / "aiter-f4gemm-32x128", "f4gemm", tile)


def main() -> None:
    (_made(DATA) / ".gitignore").write_text("*\n")
    try:
        development(DEVELOPMENT)
        held_out(HELD_OUT)
    except WheelUnavailable as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

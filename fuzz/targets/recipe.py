"""Fuzzes recipes and the argument notation: a recipe is accepted, or is refused as a usage error.

Nothing is run or compiled, and every file name in a recipe leads into a scratch folder.
"""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from random import Random

import numpy as np

from cdna.asmkernel import AsmKernel
from cdna.codeobject import CodeObjectError
from fuzz.targets.target import require
from fuzz.targets.values import change_bytes
from quarantine.entry import FailureCase
from wavesan.errors import UsageError
from wavesan.execution import runner
from wavesan.execution.input_file import is_source
from wavesan.recipe import job
from wavesan.recipe.files import Folder, mirrored
from wavesan.recipe.job import load_recipe

STAGES = ("read", "had the right shape", "had sound notation", "fitted the kernel")

_SEEDS = (
    """object = "k.hsaco"
engine = "exact"
buffers = { a = "f32[64,2]", out = "bf16[4096]=0", table = "{0:a,8:out+16}" }
expect = { verdict = "pass", outputs = [{ buffer = "out", equals = "@x.npy", rtol = 1e-3 }] }

[[launch]]
kernel = "k*"
grid = [4]
block = [64, 2]
args = ["a+128", "i32[512]=iota", "i32=7", "{0:table,8:f16=1.5}"]
""",
    """object = "k.hsaco"
policy = "lenient"
seed = 3

[[launch]]
grid = [1, 2, 3]
block = [64]
lds = 256
args = ["0:bf16@x.npy", "8:null", "16:u8=0xff", "24:bytes=@x.bin"]
""",
    """command = ["./k.hsaco", "--flag"]
env = { A = "1" }
kernels = ["k"]
timeout = 5
expect = { dispatches = { k = 2 }, findings = ["race"] }
""",
)
_TOKEN = re.compile(rb"[A-Za-z_][\w.]*|\d+|\s+|.", re.DOTALL)
_NUMBERS = (
    "0",
    "1",
    "-1",
    "7",
    "64",
    "1025",
    "4294967296",
    "9" * 20,
    "9" * 5000,
    "0x",
    "1e999",
    "nan",
    "1_0",
    "0.5",
)
_WORDS = (
    "i8",
    "u64",
    "f64",
    "fp8",
    "fp4",
    "iota",
    "null",
    "bytes",
    "true",
    "a",
    "x.npy",
    "waitcheck",
    "source",
    "é",
)
_MARKS = (
    *"[]{}=,:@+-\"'\\ *~/#.",
    "\\u0000",
    "\\n",
    "\r\n",
    "\u201c",
    "\ufeff",
    "[[",
    "{0:" * 40,
    "..",
    '""',
)


def seeds() -> list[bytes]:
    return [text.encode() for text in _SEEDS]


def mutate(data: bytes, chance: Random) -> bytes:
    lines = data.splitlines(keepends=True) or [b"\n"]
    index = chance.randrange(len(lines))
    match chance.randrange(12):
        case 0:
            return change_bytes(data, chance)
        case 1:
            del lines[index]
        case 2:
            lines.insert(index, chance.choice(chance.choice(seeds()).splitlines(keepends=True)))
        case _:
            lines[index] = _changed_line(lines[index], chance)
    return b"".join(lines)


def _changed_line(line: bytes, chance: Random) -> bytes:
    tokens = _TOKEN.findall(line)
    # Mostly on the right of the first equals sign, where the values are.
    index = chance.randrange(min(4 * (chance.random() < 0.9), len(tokens) - 1), len(tokens))
    if chance.random() < 0.25:
        tokens[index : index + chance.randrange(2)] = [chance.choice((*_MARKS, "")).encode()]
    elif tokens[index].isdigit():
        tokens[index] = chance.choice(_NUMBERS).encode()
    elif tokens[index][:1].isalpha():
        tokens[index] = chance.choice(_WORDS).encode()
    return b"".join(tokens)


def unpack(data: bytes) -> FailureCase:
    return FailureCase(data)


def check(case: FailureCase) -> str:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Folder(Path("/recipes"), mirror=Path(scratch))
        place = mirrored(Path(scratch), folder.base)
        place.mkdir()
        (place / "k.hsaco").write_bytes(AsmKernel("", "k", ("ptr", "ptr", "i32", 16)).build().data)
        (place / "x.bin").write_bytes(bytes(16))
        np.save(place / "x.npy", np.zeros(4096, np.float32))
        (place / "recipe.toml").write_bytes(case.data)
        return STAGES[_reach(place / "recipe.toml", folder)]


def _reach(path: Path, folder: Folder) -> int:
    stage = 0
    try:
        recipe = load_recipe(path)
        stage = 1
        ready = job.prepare(recipe, folder)
        job.check_pointers(ready)
        stage = 2
        if recipe.object and not is_source(ready.file):
            runner.validate(ready)
            stage = 3
    except (UsageError, CodeObjectError) as error:
        require(str(error).strip(), "an error says something")
    return stage

"""Runs programs under the server, and compiles for IREE's."""

import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

from wavesan.execution import runner
from wavesan.recipe.files import Folder
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.tomlfile import convert

BIN = Path(sys.executable).parent
# The program itself: the script of that name in BIN would start Python first.
IREE_RUN_MODULE = Path(*find_spec("iree._runtime_libs").submodule_search_locations, "iree-run-module")


def run(*command, **settings):
    table = {"command": list(map(str, command)), "timeout": 300, **settings}
    return runner.run(prepare(convert(table, Recipe), Folder()))


def compile_for_iree(source, module):
    target = ["--iree-hal-target-device=hip", "--iree-rocm-target=gfx950"]
    subprocess.run([BIN / "iree-compile", source, *target, "-o", module], check=True)
    return module

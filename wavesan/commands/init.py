"""`wavesan init`: writes a starting recipe."""

import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesan.commands import options
from wavesan.errors import UsageError
from wavesan.execution.input_file import InputFile
from wavesan.recipe.files import Folder, write_whole
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.starter import starter_recipe
from wavesan_support.commandline import JsonFlag, print_json


def init(
    file: Annotated[Path, Argument(metavar="FILE", help="A code object, a container or a source file.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE.toml", help="Default: print it.")
    ] = None,
    kernel: options.Kernels = None,
    object_hash: options.ObjectHash = None,
    target: options.Target = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    json: JsonFlag = False,
) -> None:
    """Write a starting recipe from a kernel's metadata."""

    if output and os.path.lexists(output):
        raise UsageError(f"{output} exists already; remove it or choose another name.")
    recipe = Recipe(
        object=str(file),
        kernels=tuple(kernel or ()),
        object_hash=object_hash,
        target=target,
        defines=tuple(defines or ()),
        include=tuple(include or ()),
    )
    job = prepare(recipe, Folder())
    text = starter_recipe(job, InputFile(job), output.parent if output else _folder_of_stdout())
    if output:
        write_whole(output, text.encode())
    if json:
        print_json({"recipe": text, "file": output})
    else:
        print(
            f"Wrote {output}; set its sizes, then run `wavesan check {output}`." if output else text.rstrip()
        )


def _folder_of_stdout() -> Path | None:
    """Where a printed recipe will lie, if that can be told."""
    if sys.stdout.isatty():
        return Path()
    file = Path("/dev/stdout").resolve()
    return file.parent if file.suffix == ".toml" else None

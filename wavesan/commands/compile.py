"""`wavesan compile`: builds a code object as `wavesan check` would."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from wavesan.commands import options
from wavesan.errors import UsageError
from wavesan.execution.input_file import compile_source, is_source
from wavesan.execution.inputs import files_of
from wavesan.recipe.files import Folder, refuse_overwriting, write_whole
from wavesan.recipe.job import prepare
from wavesan.recipe.model import Recipe
from wavesan_support.commandline import JsonFlag, print_json


def compile(
    source: Annotated[Path, Argument(metavar="SOURCE", help="A .hip or .s file.")],
    output: Annotated[Path, Option("-o", "--output", metavar="OUT", help="The code object to write.")],
    target: options.Target = None,
    defines: options.Defines = None,
    include: options.Includes = None,
    json: JsonFlag = False,
) -> None:
    """Compile HIP or assembly to a code object, with no ROCm."""
    if is_source(output):
        raise UsageError(f"{output} is the name of a source file; write a .hsaco.")
    recipe = Recipe(
        source=str(source), target=target, defines=tuple(defines or ()), include=tuple(include or ())
    )
    job = prepare(recipe, Folder())
    refuse_overwriting(output, files_of(job), "The object")
    write_whole(output, compile_source(job))
    if json:
        print_json({"file": output})

"""Loads a recipe, parses its notation and checks that its parts agree. It reads no code object."""

import re
import shlex
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from msgspec import structs

from cdna.codeobject import TARGETS
from cdna.device import STEERING, KernelSite
from engines import engine as engines
from wavesan.errors import MissingInput, UsageError, about, suggestion
from wavesan.launch import grammar
from wavesan.launch.grammar import Argument, BufferPointer, GeneratedBuffer, LoadedBuffer, Spec, Value
from wavesan.recipe.files import Folder
from wavesan.recipe.model import VERSION, DeviceName, Output, Recipe
from wavesan.recipe.space import one_case
from wavesan.recipe.tomlfile import choose, convert_file, read_table
from wavesan.report.suppressions import Suppression, load_suppressions

EXACT = "exact"
RECORD_REPLAY = "record-replay"


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    folder: Folder
    engine: str | None  # as asked for; a patched object may carry its own
    target: str | None
    buffers: Mapping[str, Spec]
    arguments: tuple[tuple[Argument, ...], ...]  # of each launch
    outputs: tuple[tuple[Output, GeneratedBuffer | LoadedBuffer], ...]
    suppressions: tuple[Suppression, ...]
    steering: Mapping[str, KernelSite]  # by the field of a Schedule

    @property
    def file(self) -> Path:
        return self.folder.path(self.recipe.object or self.recipe.source or "")

    @property
    def program(self) -> Path | None:
        """The command's executable, if it can be found."""
        name = self.recipe.command[0]
        found = (
            self.folder.path(name) if "/" in name else shutil.which(name, path=self.recipe.env.get("PATH"))
        )
        return Path(found).absolute() if found and Path(found).is_file() else None

    @property
    def default_engine(self) -> str:
        return self.engine or default_engine(self.recipe.device)

    def values(self) -> Iterator[Value]:
        """Every buffer and argument, with all that is nested in them."""
        arguments = (argument.value for launch in self.arguments for argument in launch)
        for value in (*self.buffers.values(), *arguments, *(expected for _, expected in self.outputs)):
            yield from grammar.parts(value)


def load_recipe(path: Path) -> Recipe:
    """One with a `[fuzz]` table gives one of its cases."""
    table = read_table(path)
    if "fuzz" in table:
        with about(str(path)):
            table = one_case(table, shlex.join(["fuzz", "run", "kernel", str(path)]))
    recipe = convert_file(path, table, Recipe, VERSION)
    return structs.replace(recipe, name=recipe.name or path.stem)


def prepare(recipe: Recipe, folder: Folder) -> Job:
    """Raises UsageError for whatever is wrong with the recipe in itself."""
    _check_driver(recipe)
    job = Job(
        recipe=recipe,
        folder=folder,
        engine=None if recipe.engine is None else engine_name(recipe.engine),
        target=recipe.target and recipe.target.strip().lower(),
        buffers={name: grammar.parse_spec(name, text, folder) for name, text in recipe.buffers.items()},
        arguments=tuple(
            tuple(grammar.parse_argument(arg, folder) for arg in each.args) for each in recipe.launch
        ),
        outputs=tuple((output, _expected(output, folder)) for output in recipe.expect.outputs),
        suppressions=load_suppressions(folder.path(recipe.suppressions)) if recipe.suppressions else (),
        steering={key: _site(key, text) for key in STEERING if (text := getattr(recipe, key)) is not None},
    )
    if job.target not in (None, *TARGETS):
        raise UsageError(f"The target must be {' or '.join(TARGETS)}, not {recipe.target!r}.")
    if job.engine == EXACT and recipe.device is not DeviceName.EMULATOR:
        raise UsageError(f"The {EXACT} engine runs only on the emulator; on a GPU, use {RECORD_REPLAY}.")
    if (recipe.witness or job.steering) and job.default_engine != EXACT:
        raise UsageError(f"A witness or a steered schedule needs the {EXACT} engine, on the emulator.")
    if recipe.command and job.program is None:
        raise MissingInput(f"There is no program {recipe.command[0]}.")
    return job


@contextmanager
def offering_setup(recipe: Recipe) -> Iterator[None]:
    """If an input is found missing within, says how the recipe's author makes it."""
    try:
        yield
    except MissingInput as error:
        if recipe.setup:
            raise UsageError(f"{str(error).rstrip('.')}; make it with `{recipe.setup}`.") from error
        raise


def check_pointers(job: Job) -> None:
    for value in job.values():
        if isinstance(value, BufferPointer) and value.buffer is not None and value.buffer not in job.buffers:
            problem = grammar.unknown_buffer(value.buffer)
            raise UsageError(problem + (suggestion(value.buffer, job.buffers) if job.buffers else "."))


def default_engine(device: DeviceName) -> str:
    return EXACT if device is DeviceName.EMULATOR else RECORD_REPLAY


@cache
def engine_name(spelling: str) -> str:
    with about(""):
        return choose(spelling, engines.engine_names(), "The engine")


@cache
def find_engine(name: str) -> engines.Engine:
    """Looked up once, since a matrix asks for each of its cells."""
    return engines.find_engine(name)


def _site(key: str, text: str) -> KernelSite:
    parts = re.fullmatch(r"\s*(?:(.+)@)?(?:0x)?([0-9a-f]{1,15})\s*", text, re.IGNORECASE)
    if parts is None:
        raise UsageError(f"--{key} takes KERNEL@ADDRESS or just the address, as in 0x17e8, not {text!r}.")
    return KernelSite(parts[1] or "*", int(parts[2], 16))


def _check_driver(recipe: Recipe) -> None:
    if [bool(recipe.object), bool(recipe.source), bool(recipe.command)].count(True) != 1:
        raise UsageError("A recipe needs exactly one of the keys object, source and command.")
    if recipe.command:
        own = {"launch": recipe.launch, "buffers": recipe.buffers, "expect.outputs": recipe.expect.outputs}
        if stray := [key for key, value in own.items() if value]:
            raise UsageError(f"A command makes its own launches and buffers, so remove {stray[0]}.")
    elif recipe.env:
        raise UsageError("Only a command has an environment, so remove env.")
    elif recipe.expect.outputs and not recipe.launch:
        raise UsageError("With no [[launch]] there are no outputs to check.")


def _expected(output: Output, folder: Folder) -> GeneratedBuffer | LoadedBuffer:
    value = grammar.parse_argument(output.equals, folder).value
    if not isinstance(value, GeneratedBuffer | LoadedBuffer):
        raise UsageError(
            f"An output must equal a buffer such as @expected.npy or f32[64]=0, not {output.equals}."
        )
    return value

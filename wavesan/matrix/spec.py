"""The matrix file, and the cells that it stands for."""

import glob
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated

from msgspec import Meta, structs

from wavesan.errors import UsageError, about
from wavesan.matrix.cell import Budget, Cell
from wavesan.recipe.files import Folder
from wavesan.recipe.job import EXACT, default_engine, engine_name, find_engine, load_recipe
from wavesan.recipe.model import Count, DeviceName, Recipe, Seconds, Size, TomlTable
from wavesan.recipe.tomlfile import load_toml
from wavesan_support.limits import GIB

VERSION = 1


class Group(TomlTable, frozen=True, kw_only=True):
    """Recipes with engines and devices of their own; by default, the matrix's."""

    recipes: tuple[str, ...]
    engines: tuple[str, ...] = ()
    devices: tuple[DeviceName, ...] = ()
    informational: bool = False


class Expected(TomlTable, frozen=True, kw_only=True):
    """Cells that are known to give no verdict, for exactly this reason."""

    cells: str
    reason: str


class Slurm(TomlTable, frozen=True, kw_only=True):
    jobs: Count = 1
    cores: Count = 1
    memory: str = "16GB"
    gpus: Size = 0
    walltime: str = "02:00:00"
    queue: str | None = None
    account: str | None = None
    interface: str | None = None
    python: str | None = None
    directives: tuple[str, ...] = ()
    prologue: tuple[str, ...] = ()


class Matrix(TomlTable, frozen=True, kw_only=True):
    version: Annotated[int, Meta(ge=1, le=VERSION)] = VERSION
    recipes: tuple[str, ...] = ()
    engines: tuple[str, ...] = ()
    devices: tuple[DeviceName, ...] = ()
    group: tuple[Group, ...] = ()
    exclude: tuple[str, ...] = ()
    informational: tuple[str, ...] = ()
    expected: tuple[Expected, ...] = ()
    timeout: Seconds = Budget.seconds
    memory_gib: Annotated[float, Meta(gt=0, le=1e6)] = Budget.memory / GIB
    retries: Annotated[int, Meta(ge=0, le=100)] = Budget.retries
    jobs: Count | None = None
    slurm: Slurm | None = None

    @property
    def budget(self) -> Budget:
        return Budget(self.timeout, int(self.memory_gib * GIB), self.retries)


def load_matrix(path: Path) -> Matrix:
    return load_toml(path, Matrix, VERSION)


def names_cell(pattern: str, cell: str) -> bool:
    """A glob over `recipe/engine/device`, or over its first one or two parts."""
    return pattern == cell or fnmatchcase(cell, pattern) or fnmatchcase(cell, f"{pattern}/*")


def expand(matrix: Matrix, path: Path) -> list[Cell]:
    cells = []
    for group in (Group(recipes=matrix.recipes), *matrix.group):
        with about(str(path)):
            files = dict.fromkeys(file for pattern in group.recipes for file in _recipe_files(pattern, path))
        for file in files:
            recipe = load_recipe(file)
            with about(str(file)):
                variants = list(
                    _variants(recipe, group.engines or matrix.engines, group.devices or matrix.devices)
                )
                if not variants:
                    raise UsageError(f"{EXACT} runs only on the emulator, which leaves this recipe no cell")
            for variant in variants:
                name = f"{variant.name}/{variant.engine}/{variant.device}"
                informational = group.informational or any(
                    names_cell(each, name) for each in matrix.informational
                )
                cells.append(Cell(name, variant, file.parent, informational))
    for pattern in (*matrix.exclude, *matrix.informational, *(each.cells for each in matrix.expected)):
        if not any(names_cell(pattern, cell.id) for cell in cells):
            raise UsageError(f"{path}: {pattern!r} matches no cell; cells are named recipe/engine/device.")
    cells = [cell for cell in cells if not any(names_cell(each, cell.id) for each in matrix.exclude)]
    if not cells:
        raise UsageError(f'{path} has no cells; list some, as in recipes = ["recipes/*.toml"].')
    return cells


def _recipe_files(pattern: str, matrix: Path) -> list[Path]:
    named = Folder(matrix.parent).path(pattern)
    if named.is_file():
        return [named]
    pattern = f"{glob.escape(pattern)}/*.toml" if named.is_dir() else pattern.replace("\\", "/")
    names = glob.glob(pattern, root_dir=matrix.parent, recursive=True)  # noqa: PTH207 (it may be absolute)
    found = (matrix.parent / name for name in sorted(names))
    files = [file for file in found if file.is_file() and not file.samefile(matrix)]
    if not files:
        raise UsageError(f"no recipe matches {pattern!r}")
    return files


def _variants(recipe: Recipe, engines: tuple[str, ...], devices: tuple[DeviceName, ...]) -> Iterator[Recipe]:
    """A recipe for a static engine has no launch for the others, and so keeps its engine."""
    own = recipe.engine and engine_name(recipe.engine)
    static = own and not recipe.launch and not find_engine(own).dispatches
    pairs: dict[tuple[str, DeviceName], None] = {}
    for device in devices or (recipe.device,):
        chosen = map(engine_name, engines) if engines and not static else [own or default_engine(device)]
        for engine in chosen:
            if not find_engine(engine).dispatches:
                pairs[engine, DeviceName.EMULATOR] = None
            elif engine != EXACT or device is DeviceName.EMULATOR:
                pairs[engine, device] = None
    return (structs.replace(recipe, engine=engine, device=device) for engine, device in pairs)

"""A recipe with a `[fuzz]` table: its reference, and the launch that each choice of sizes gives."""

from __future__ import annotations

import inspect
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wavesan.errors import UsageError, about
from wavesan.recipe.files import Folder
from wavesan.recipe.formulas import Number
from wavesan.recipe.job import Job, prepare
from wavesan.recipe.model import Recipe
from wavesan.recipe.space import FuzzSpace, filled, split
from wavesan.recipe.tomlfile import convert, read_table


@dataclass(frozen=True)
class Plan:
    table: dict[str, Any]  # the recipe without `[fuzz]`, its formulas still open
    space: FuzzSpace
    folder: Folder
    reference: Callable[[Mapping[str, Any]], Any] | None

    def job(self, names: Mapping[str, Number], seed: int) -> Job:
        job = prepare(convert(filled(self.table, names) | {"seed": seed}, Recipe), self.folder)
        if not job.recipe.launch:
            raise UsageError("Only a recipe with a [[launch]] has inputs to fuzz; `wavesan init` writes one.")
        return job


def load_plan(path: Path, overrides: Mapping[str, Any]) -> Plan:
    """`overrides` replace keys of the recipe, such as its engine."""
    table = read_table(path) | dict(overrides)
    with about(str(path)):
        table, space = split(table)
        folder = Folder(path.parent)
        return Plan(table, space, folder, _reference(space, folder))


def _reference(space: FuzzSpace, folder: Folder) -> Callable[[Mapping[str, Any]], Any] | None:
    if space.reference is None:
        return None
    file, _, name = space.reference.rpartition(":")
    if not file:
        raise UsageError(f"Write the reference as FILE.py:FUNCTION, not as {space.reference!r}.")
    try:
        function = runpy.run_path(str(folder.path(file)))[name]
        parameters = inspect.signature(function).parameters
    except Exception as error:  # the user's own code
        raise UsageError(
            f"Cannot load the reference {space.reference} ({type(error).__name__}: {error})."
        ) from None

    def call(known: Mapping[str, Any]) -> Any:
        try:
            return function(**{each: known[each] for each in parameters if each in known})
        except Exception as error:
            raise UsageError(
                f"The reference {space.reference} raised {type(error).__name__}: {error}."
            ) from None

    return call
